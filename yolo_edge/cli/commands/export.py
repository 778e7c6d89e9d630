"""yolo-edge export"""

from pathlib import Path
from typing import Any, get_args

import click

from yolo_edge.cli.options import MODEL_HELP, model_options, options_of, together
from yolo_edge.export import export
from yolo_edge.export.handover import TARGETS
from yolo_edge.export.options import ExportOptions
from yolo_edge.model.description import Precision

_HELP = f"""Write model.onnx and its report, and build the TensorRT engine.

{MODEL_HELP} Left out, it is the newest checkpoint under ./runs. The export's folder is printed.
"""
_DECLARED = ExportOptions.declared()
_PRECISIONS = [
    click.option(f"--{name}", is_flag=True, help=_DECLARED[name].help)
    for name in get_args(Precision)
]
_OUTPUT_HELP = f"{_DECLARED['output'].help}  [default: {_DECLARED['output'].otherwise}]"


@click.command("export", help=_HELP)
@model_options
@together(*_PRECISIONS)
@options_of(ExportOptions, "calib", "data", "max_drop", "ranges", "classes", "batch", "dla")
@click.option("--for", "for_", type=click.Choice(TARGETS), help=_DECLARED["for_"].help)
@click.option("-o", "--output", metavar="DIR", help=_OUTPUT_HELP)
def command(model: Path | None, **options: Any) -> None:
    click.echo(export(model, **options).folder)
