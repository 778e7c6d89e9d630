"""yolo-edge data"""

import logging
from pathlib import Path
from typing import Any

import click

from yolo_edge.cli.labelling import collect, label
from yolo_edge.cli.options import EXISTING_PATH, size_option
from yolo_edge.cli.training import (
    arch_option,
    given_settings,
    recipe_options,
    require_training_extra,
    seed_option,
)

log = logging.getLogger(__name__)

_path_argument = click.argument("path", type=EXISTING_PATH)


@click.group("data")
def command() -> None:
    """Collect and label images, or look at a data set.

    A data set may be in the format of VOC, COCO, YOLO, CVAT or LabelMe.
    """


command.add_command(collect)
command.add_command(label)


@command.command()
@_path_argument
def check(path: Path) -> None:
    """Count images and boxes, and list every bad label and image.

    The exit status is 1 if the set has errors that stop `train` and `eval`.
    """
    from yolo_edge.datasets import read_dataset
    from yolo_edge.datasets.damage import without_damage
    from yolo_edge.datasets.summary import summary

    dataset = without_damage(read_dataset(path))
    for line in summary(dataset):
        click.echo(line)
    if any(problem.outcome == "error" for problem in dataset.problems):
        raise click.exceptions.Exit(1)


@command.command()
@_path_argument
@arch_option
@click.option(
    "--weights",
    type=click.Path(path_type=Path),
    metavar="MODEL",
    help="Compare with this model's anchors.",
)
@size_option
@click.option(
    "--count", metavar="N", type=click.IntRange(1, 99), help="Clusters.  [default: as the model]"
)
def anchors(path: Path, count: int | None, **options: Any) -> None:
    """Say whether clustered box sizes beat the model's anchors."""
    from yolo_edge.darknet.cfg import parse_cfg
    from yolo_edge.datasets import load_dataset
    from yolo_edge.train.anchors import comparison
    from yolo_edge.train.settings import Settings
    from yolo_edge.train.transfer import chosen_architecture

    settings = Settings("train", str(path), **given_settings(options))
    cfg, origin, start = chosen_architecture(settings)
    samples = load_dataset(path).split("train")
    click.echo(comparison(samples, parse_cfg(cfg, origin, settings.size), count, start))


@command.command()
@_path_argument
@recipe_options
@seed_option
@click.option(
    "--count", metavar="N", type=click.IntRange(1, 100), default=9, help="Images.  [default: 9]"
)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A .jpg or .png file.  [default: samples.jpg in a new folder in ./runs]",
)
def show(path: Path, count: int, output: Path | None, **options: Any) -> None:
    """Draw augmented samples as training sees them.

    True boxes have their class's colour, and ignored ones are grey. Positive anchors are white,
    with a dot of their box's colour at the middle of their cell.
    """
    output = output and output.expanduser()
    if output and output.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        raise click.BadParameter("expected a .jpg or .png file.", param_hint="-o")
    if output and output.exists():
        raise click.BadParameter(f"{output} exists. Name a new file.", param_hint="-o")
    require_training_extra()
    from yolo_edge.datasets import load_dataset, usable
    from yolo_edge.support.files import new_run_folder, require_local
    from yolo_edge.train.preview import save_preview
    from yolo_edge.train.settings import Settings

    if output:
        require_local(output)
    settings = Settings("train", str(path), **given_settings(options))
    dataset = usable(load_dataset(path), "train", "val")
    output = output or new_run_folder("data") / "samples.jpg"
    save_preview(settings, dataset, count, output)
    log.info("Wrote %s", output)
