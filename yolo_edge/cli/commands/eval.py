"""yolo-edge eval"""

import json
import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from yolo_edge.cli.options import ANY_MODEL_HELP, EXISTING_PATH, detection_options, model_options

log = logging.getLogger(__name__)


@click.command("eval", help=f"Score a model on labelled images.\n\n{ANY_MODEL_HELP}")
@model_options
@click.option("--data", type=EXISTING_PATH, required=True, help="A VOC, COCO or YOLO data set.")
@click.option(
    "--split", metavar="NAME", help="train, val, test or all.  [default: val, else test, else all]"
)
@detection_options(conf=0.001)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with figures from 0 to 1.")
def command(data: Path, split: str | None, as_json: bool, **detector_options: Any) -> None:
    from yolo_edge.datasets import load_dataset
    from yolo_edge.detector import Detector
    from yolo_edge.evaluation.splits import score_split
    from yolo_edge.evaluation.table import table

    dataset = load_dataset(data)
    with Detector(**detector_options) as detector:
        split, scores = score_split(detector, dataset, split)
        backend = detector.backend
    if unknown := scores.unknown_to_model:
        log.warning("Not scored, because the model lacks these classes: %s.", ", ".join(unknown))
    if as_json:
        click.echo(json.dumps(asdict(scores) | {"split": split, "backend": backend}, indent=2))
    else:
        click.echo(table(scores))
