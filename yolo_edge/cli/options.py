"""Declared options as click's, and those that several commands share."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from yolo_edge.loading.options import DetectorOptions, ModelOptions
from yolo_edge.loading.published import DEFAULT_MODEL
from yolo_edge.support import values
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.options import Option, Options
from yolo_edge.support.thresholds import DEFAULT_CONF

Command = TypeVar("Command", bound=Callable[..., Any])


class _ExpandedPath(click.Path):
    """A shell leaves the ~ in --output=~/export as it is."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(os.path.expanduser(value), param, ctx)  # noqa: PTH111


EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
EXISTING_PATH = click.Path(exists=True, path_type=Path)
OUTPUT_FOLDER = _ExpandedPath(file_okay=False, path_type=Path)

MODEL_HELP = (
    "MODEL is a training or export folder, a checkpoint, Darknet's .weights, another YOLO's .onnx "
    f"file, or a published model's name such as {DEFAULT_MODEL}."
)
ANY_MODEL_HELP = f"{MODEL_HELP} Left out, it is the newest under ./runs, else {DEFAULT_MODEL}."


def together(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def as_click(name: str, declared: Option) -> Callable[[Command], Command]:
    """The command gets the checked value, or the declared default where nothing was typed."""
    kind, flag = declared.kind, name.replace("_", "-")
    label = kind.metavar if declared.typed_as == "argument" else f"--{flag}"

    def check(_: click.Context, __: click.Parameter, typed: Any) -> Any:
        if typed is None or typed == ():
            return declared.default
        try:
            if kind.metavar is not None:
                typed = list(map(kind.from_text, typed)) if kind.repeats else kind.from_text(typed)
            return declared.check(str(label), typed)
        except YoloEdgeError as error:
            raise click.UsageError(str(error)) from None

    if declared.typed_as == "argument":
        return click.argument(name, required=False, callback=check)
    shown = declared.otherwise or declared.default
    described = f"{declared.help}  [default: {shown}]" if shown else declared.help
    if kind.metavar is None:
        return click.option(f"--{flag}/--no-{flag}", default=None, callback=check, help=described)
    return click.option(
        f"--{flag}", metavar=kind.metavar, multiple=kind.repeats, callback=check, help=described
    )


def options_of(group: type[Options], *names: str) -> Callable[[Command], Command]:
    """The named options of a group, or all of them that can be typed."""
    declared = group.declared()
    typed = names or [name for name in declared if declared[name].typed_as]
    return together(*(as_click(name, declared[name]) for name in typed))


def typed_options(context: click.Context) -> dict[str, Any]:
    """The values that the user typed, without the defaults."""
    return {
        name: value
        for name, value in context.params.items()
        if context.get_parameter_source(name) == ParameterSource.COMMANDLINE
    }


def source_options(command: Command) -> Command:
    """--camera and --source. The command allows extra arguments, and calls `typed_sources`."""
    camera = click.option(
        "--camera", multiple=True, metavar="N", help="A USB or CSI camera. May be repeated."
    )
    source = click.option(
        "--source",
        multiple=True,
        metavar="PATH|URL",
        help="A video, image, folder or quoted glob, an RTSP or HTTP URL, csi://N or gst:PIPELINE. "
        "May be repeated. Write a password as '${VARIABLE}'.",
    )
    return together(camera, source)(command)


def typed_sources(context: click.Context, typed: dict[str, Any]) -> tuple[str | int, ...]:
    """Takes the cameras and the sources out of `typed`, which `typed_options` gave."""
    # click's own complaint would repeat the argument, and a URL's password with it.
    if context.args or ":/" in str(typed.get("model")):
        raise click.UsageError("Give each source with its own --source, and put a glob in quotes.")
    cameras = (int(text) if text.isdecimal() else text for text in typed.pop("camera", ()))
    return (*cameras, *typed.pop("source", ()))


def size_option(command: Command) -> Command:
    return options_of(ModelOptions, "size")(command)


def parse_size(
    _: click.Context, parameter: click.Parameter, text: str | None
) -> values.Size | None:
    """A callback for a size that has no declaration."""
    try:
        return None if text is None else values.parse_size(parameter.opts[0], text)
    except YoloEdgeError as error:
        raise click.UsageError(str(error)) from None


def model_options(command: Command) -> Command:
    """MODEL and what may be said of it: the like-named arguments of `Detector`."""
    model = click.argument("model", required=False, type=click.Path(path_type=Path))
    return together(model, model_file_options)(command)


def model_file_options(command: Command) -> Command:
    return options_of(ModelOptions)(command)


def detection_options(conf: float = DEFAULT_CONF) -> Callable[[Command], Command]:
    """--conf, --iou, --max-det and --backend, for commands that give every model one `conf`."""
    same_for_all = replace(DetectorOptions.declared()["conf"], default=conf, otherwise="")
    return together(
        as_click("conf", same_for_all), options_of(DetectorOptions, "iou", "max_det", "backend")
    )
