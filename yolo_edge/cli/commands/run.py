"""yolo-edge run"""

import os
from typing import Any

import click

from yolo_edge.cli.options import (
    ANY_MODEL_HELP,
    EXISTING_FILE,
    options_of,
    source_options,
    typed_options,
    typed_sources,
)
from yolo_edge.streams.config import RunConfig, read_config

_HELP = f"""Detect objects on cameras, streams, videos and images.

{ANY_MODEL_HELP}

With no output named, it opens a window, or without a display prints JSON Lines.
"""


@click.command(help=_HELP, context_settings={"allow_extra_args": True})
@source_options
@click.option("--config", type=EXISTING_FILE, help="A TOML file of these options.")
@options_of(RunConfig)
@click.pass_context
def command(context: click.Context, /, **options: Any) -> None:
    config = _configure(context)

    from yolo_edge.streams.runner import Runner

    runner = Runner(config, [options["config"]] if options["config"] else [])
    detector = runner.load_detector()
    context.with_resource(runner.stopping_on_signals())
    # After a fatal error the detector is left open: a failed GPU may hang while it is freed.
    status = 0 if runner.run(detector) else 1
    if runner.signalled or runner.left_threads:
        # Every output is closed, and unloading the libraries would use up the time for a stop.
        os._exit(status)
    detector.close()
    context.exit(status)


def _configure(context: click.Context) -> RunConfig:
    """The config file, overridden by what was typed. Typed sources replace the file's."""
    typed = typed_options(context)
    locations = typed_sources(context, typed)
    config = read_config(typed.pop("config")) if "config" in typed else RunConfig()
    if locations:
        typed["sources"] = locations
    elif not config.sources:
        hint = f" {typed['model']} is taken as the model." if "model" in typed else ""
        raise click.UsageError(f"Name a source, such as --camera 0 or --source video.mp4.{hint}")
    return config.changed(**typed)
