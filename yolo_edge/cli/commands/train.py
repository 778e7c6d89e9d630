"""yolo-edge train"""

from pathlib import Path
from typing import Any

import click

from yolo_edge.cli.options import EXISTING_PATH
from yolo_edge.cli.training import recipe_options, run_options, start_or_resume


@click.command("train")
@click.option(
    "--data", type=EXISTING_PATH, help="A VOC, COCO or YOLO set. Required, except to resume."
)
@recipe_options
@click.option(
    "--weights",
    type=click.Path(path_type=Path),
    metavar="MODEL",
    help="Start from a checkpoint, a run's folder, Darknet weights (whole or backbone only), "
    "or a published model such as yolov4-tiny.",
)
@click.option(
    "--epochs",
    metavar="N",
    type=click.IntRange(min=1),
    help="Passes over the images.  [default: 100, or more for a small set]",
)
@run_options
def command(output: Path | None, resume: bool, **options: Any) -> None:
    """Train a detector on labelled images."""
    if options["epochs"] and options["minutes"]:
        raise click.UsageError("Give --epochs or --minutes, not both.")
    start_or_resume("train", options, output, resume=resume)
