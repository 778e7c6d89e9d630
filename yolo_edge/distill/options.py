"""The options of `yolo-edge distill` and of `distill()`."""

# ruff: noqa: RUF009  # `option` makes a field, not a default.

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from yolo_edge.loading.options import ModelOptions
from yolo_edge.sources.options import Decoder, SourceOptions, Transport
from yolo_edge.sources.view import Crop
from yolo_edge.support import kinds
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.options import Options, option
from yolo_edge.support.values import Size

DEFAULT_MINUTES, DEFAULT_SPEED_UP = 10, 4
# These say how to read the teacher's files, and those how to read the sources, as for `run`.
TEACHER_OPTIONS = ("cfg", "names", "family")
SOURCE_OPTIONS = ("transport", "decoder", "certificate", "rotate", "crop")


def _as_in(group: type[Options], name: str) -> Any:
    declared = group.declared()[name]
    return option(declared.kind, declared.help, default=declared.default)


@dataclass(frozen=True, kw_only=True)
class DistillOptions(Options):
    classes: tuple[str | int, ...] | None = option(
        kinds.CLASSES,
        "The teacher's classes that the student is to find.",
        otherwise="those in the footage, and those that --weights knows",
    )
    weights: Path | None = option(
        kinds.path("MODEL"), "What the student starts from, as for `train`.", otherwise="yolox-nano"
    )
    minutes: float | None = option(
        kinds.positive("M", 7 * 24 * 60),
        "The most time for the whole command, from collecting to the report.",
        otherwise=str(DEFAULT_MINUTES),
    )
    steps: int | None = option(
        kinds.whole(), "Train for this many steps, however long that and the rest take."
    )
    speed_up: float | None = option(
        kinds.number("TIMES", 1, 1000),
        "The student gets the largest input at which it is this many times as fast as the teacher.",
        otherwise=str(DEFAULT_SPEED_UP),
    )
    size: Size | None = option(kinds.SIZE, "The student's input size, in place of --speed-up.")
    warp: bool = option(
        kinds.FLAG,
        "Give more of the input to the parts of the view with small objects. For a fixed camera.",
        default=True,
    )
    output: Path | None = option(
        kinds.path("DIR"), "The folder to write.", otherwise="a new folder under ./runs"
    )
    cfg: Path | None = _as_in(ModelOptions, "cfg")
    names: Path | None = _as_in(ModelOptions, "names")
    family: str | None = _as_in(ModelOptions, "family")
    transport: Transport = _as_in(SourceOptions, "transport")
    decoder: Decoder = _as_in(SourceOptions, "decoder")
    certificate: Path | None = _as_in(SourceOptions, "certificate")
    rotate: int = _as_in(SourceOptions, "rotate")
    crop: Crop | None = _as_in(SourceOptions, "crop")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.size and self.speed_up:
            raise YoloEdgeError("Give --size or --speed-up, not both.")
        if self.classes == ():
            raise YoloEdgeError("classes must name at least one class.")

    def among(self, names: tuple[str, ...]) -> dict[str, Any]:
        """Those of the named options that were given."""
        return {name: value for name, value in self.given().items() if name in names}
