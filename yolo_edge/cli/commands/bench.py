"""yolo-edge bench"""

import logging
from pathlib import Path
from typing import Any

import click

from yolo_edge.cli.options import (
    ANY_MODEL_HELP,
    EXISTING_PATH,
    detection_options,
    model_file_options,
    parse_size,
)
from yolo_edge.cli.training import POSITIVE

log = logging.getLogger(__name__)

_HELP = f"""Measure latency, throughput, memory and, on a Jetson, power.

{ANY_MODEL_HELP}

Several models are compared in one table and a plot. The exit status is 1 if any failed.
"""


@click.command("bench", help=_HELP)
@click.argument("models", metavar="[MODEL]...", nargs=-1, type=click.Path(path_type=Path))
@model_file_options
@click.option(
    "--source",
    type=EXISTING_PATH,
    help="A video, image or folder.  [default: the images of --data, else built-in photographs]",
)
@click.option("--data", type=EXISTING_PATH, help="A labelled set on which to measure AP.")
@click.option(
    "--frame-size",
    metavar="WxH",
    callback=parse_size,
    help="Frames are scaled to this beforehand.  "
    "[default: 1920x1080, or a warped model's own shape]",
)
@click.option(
    "--streams",
    metavar="N",
    type=click.IntRange(1, 256),
    default=4,
    show_default=True,
    help="Measure throughput for 1, 2, 4 and so on, up to this many.",
)
@click.option(
    "--seconds",
    metavar="S",
    type=POSITIVE,
    default=3.0,
    show_default=True,
    help="For each measurement.",
)
@detection_options()
@click.option(
    "--plot",
    "plot_file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A .png file.  [default: for several models, plot.png in a new folder in ./runs]",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(
    models: tuple[Path, ...], plot_file: Path | None, as_json: bool, **options: Any
) -> None:
    from yolo_edge.support.files import new_run_folder
    from yolo_edge.support.own_files import require_replaceable, write_own

    if plot_file and plot_file.suffix.lower() != ".png":
        raise click.BadParameter("expected a .png file.", param_hint="--plot")
    if plot_file:
        require_replaceable(plot_file := plot_file.expanduser())

    import msgspec

    from yolo_edge.bench.compare import BenchPlan, compare
    from yolo_edge.bench.plot import plot
    from yolo_edge.bench.report import BenchSettings
    from yolo_edge.bench.table import render
    from yolo_edge.loading.options import ModelOptions

    settings = BenchSettings(*map(options.pop, BenchSettings.__struct_fields__))
    overrides = ModelOptions(**{name: options.pop(name) for name in ModelOptions.declared()})
    report = compare(models, BenchPlan(settings, overrides=overrides, **options))
    click.echo(msgspec.json.format(msgspec.json.encode(report)) if as_json else render(report))
    if plot_file or len(report.results) > 1:
        plot_file = plot_file or new_run_folder("bench") / "plot.png"
        write_own(plot_file, plot(report))
        log.info("Wrote %s", plot_file)
    if report.failures:
        raise click.ClickException(f"These models failed: {', '.join(report.failures)}.")
