"""yolo-edge eval"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from yolo_edge.cli.options import (
    ANY_MODEL_HELP,
    EXISTING_PATH,
    OUTPUT_FOLDER,
    detection_options,
    model_file_options,
    options_of,
)
from yolo_edge.loading.options import DetectorOptions

_HELP = "Score a model on labelled images, or several side by side."


@click.command("eval", help=f"{_HELP}\n\n{ANY_MODEL_HELP}")
@click.argument("models", metavar="[MODEL]...", nargs=-1, type=click.Path(path_type=Path))
@click.option("--data", type=EXISTING_PATH, required=True, help="The labelled images.")
@click.option(
    "--split", metavar="NAME", help="train, val, test or all.  [default: val, else test, else all]"
)
@click.option(
    "--report",
    metavar="DIR",
    type=OUTPUT_FOLDER,
    help="Write a page there that shows the model's errors, and likely mistakes in the labels.",
)
@click.option(
    "--min-precision",
    metavar="SHARE",
    type=click.FloatRange(0, 1),
    help="Find the threshold with the most recall at this precision, such as 0.9. The exit "
    "status is 1 if there is none.  [default: the threshold with the best F1]",
)
@model_file_options
@detection_options(conf=0.001)
@options_of(DetectorOptions, "agnostic_nms", "tile")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with figures from 0 to 1.")
def command(
    models: tuple[Path, ...], data: Path, min_precision: float | None, as_json: bool, **options: Any
) -> None:
    from yolo_edge.evaluation import evaluate
    from yolo_edge.evaluation.table import side_by_side, table
    from yolo_edge.loading.models import find_model

    results = evaluate(models or (find_model(None),), data, min_precision=min_precision, **options)
    if as_json:
        objects = [
            asdict(r.scores)
            | {"model": r.model, "split": r.split, "backend": r.backend}
            | {"model_labelled": r.model_labelled}
            for r in results
        ]
        click.echo(json.dumps(objects if len(objects) > 1 else objects[0], indent=2))
    elif len(results) == 1:
        click.echo(table(results[0].scores, min_precision))
    else:
        for result in results:
            click.echo(f"{result.model}\n{table(result.scores, min_precision)}\n")
        click.echo(side_by_side({result.model: result.scores for result in results}))
    if results[0].caveat:
        click.echo(results[0].caveat, err=as_json)
    if any(result.scores.precision < (min_precision or 0) for result in results):
        raise click.exceptions.Exit(1)
