"""The options of `yolo-edge export` and of `export()`."""

# ruff: noqa: RUF009  # `option` makes a field, not a default.

from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from yolo_edge.calibration.range_methods import RANGE_METHODS
from yolo_edge.export.handover import TARGETS
from yolo_edge.loading.options import ModelOptions
from yolo_edge.model.description import Precision
from yolo_edge.support import kinds
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.options import Kind, option


@dataclass(frozen=True, kw_only=True)
class ExportOptions(ModelOptions):
    """An option that is left out stays as an earlier export has it, or takes its default."""

    fp16: bool | None = option(kinds.FLAG, "Half precision, checked for overflow.  [default]")
    int8: bool | None = option(kinds.FLAG, "INT8, calibrated and checked for accuracy.")
    fp32: bool | None = option(kinds.FLAG, "Full precision.")
    calib: str | None = option(
        Kind("SOURCE", kinds.check_path_text),
        "Images to calibrate and check on: a folder, a list file, a video, a data set, camera:0 "
        "or a stream's URL.",
        otherwise="the training images",
    )
    data: Path | None = option(kinds.path("PATH"), "A labelled set on which to measure INT8's AP.")
    max_drop: float | None = option(
        kinds.number("PERCENT", 0, 100),
        "The most of the AP that INT8 may lose: the upper end of its loss range.",
        otherwise="2.5",
    )
    ranges: str | None = option(
        kinds.choice(RANGE_METHODS),
        "How INT8 ranges are chosen.",
        otherwise="mse",
    )
    classes: tuple[str | int, ...] | None = option(kinds.CLASSES, "Keep only these classes.")
    batch: int | None = option(kinds.whole(), "Most frames at once.", otherwise="1")
    dla: int | None = option(kinds.whole(0, 1), "Run on this DLA core.")
    # `for` is a keyword of Python.
    for_: str | None = option(
        kinds.choice(TARGETS), "Also write a folder from which this runtime can run the model."
    )
    output: Path | None = option(
        kinds.path("DIR"), "The folder to write.", otherwise="a new folder under ./runs"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self._precisions) > 1:
            raise YoloEdgeError(f"Choose one of --{' and --'.join(self._precisions)}.")
        if self.classes == ():
            raise YoloEdgeError("classes must name at least one class.")

    @property
    def precision(self) -> Precision | None:
        return next(iter(self._precisions), None)

    @property
    def _precisions(self) -> list[Precision]:
        return [name for name in get_args(Precision) if getattr(self, name)]
