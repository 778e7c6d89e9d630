"""The families of YOLO and DETR that we read: how each takes its input, and what its head means."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from msgspec import structs

from yolo_edge.model.description import Description, InputSpec

# What a graph's own output holds for one image, with C classes and N anchors:
# rows: (N, 5 + C) of cx, cy, w, h in pixels, objectness and class scores.
# grid: the same, but the box is still offsets from its cell.
# columns: (4 + C, N) of cx, cy, w, h in pixels and class scores.
# ranked: (K, 6) of x1, y1, x2, y2, score and class, for the best K boxes or for all.
Layout: TypeAlias = Literal["rows", "grid", "columns", "ranked"]
Exporter: TypeAlias = Literal["yolov5", "ultralytics"]

_ULTRALYTICS = InputSpec(1, 1, "letterbox", "rgb", 1 / 255, 114)
_MEGVII = InputSpec(1, 1, "letterbox", "bgr", 1.0, 114, "top-left")


@dataclass(frozen=True, kw_only=True)
class Family:
    """All that the reader knows of a family. A new one is an entry in `FAMILIES`.

    `head_convs` is how many convolutions end each scale of its head. `layouts` are the outputs that
    its exporters write, the usual one first. `exporter` is whose metadata its files carry.
    `box_coding` names an entry of model/codings.py.
    """

    input: InputSpec
    head_convs: int
    layouts: tuple[Layout, ...]
    box_coding: str
    objectness: bool
    centre_gain: float = 1.0
    size_coding: Literal["exp", "squared"] = "exp"
    nms_kind: Literal["iou", "none"] = "iou"
    exporter: Exporter | None = None

    def describe(self, width: int, height: int, classes: int) -> Description:
        """A description with no heads yet, and with numbers for class names."""
        return Description(
            structs.replace(self.input, width=width, height=height),
            (),
            tuple(map(str, range(classes))),
            nms_kind=self.nms_kind,
            box_coding=self.box_coding,
            objectness=self.objectness,
        )


FAMILIES: dict[str, Family] = {
    "v5": Family(
        input=_ULTRALYTICS,
        head_convs=1,
        layouts=("rows", "ranked"),
        box_coding="anchored",
        objectness=True,
        centre_gain=2.0,
        size_coding="squared",
        exporter="yolov5",
    ),
    "v8": Family(
        input=_ULTRALYTICS,
        head_convs=2,
        layouts=("columns", "ranked"),
        box_coding="distances",
        objectness=False,
        exporter="ultralytics",
    ),
    "end-to-end": Family(
        input=_ULTRALYTICS,
        head_convs=2,
        layouts=("ranked",),
        box_coding="distances",
        objectness=False,
        nms_kind="none",
        exporter="ultralytics",
    ),
    "yolox": Family(
        input=_MEGVII,
        head_convs=3,
        layouts=("grid", "rows", "ranked"),
        box_coding="offsets",
        objectness=True,
    ),
}


class Normalisation(NamedTuple):
    """Of red, green and blue from 0 to 1. A network takes (pixel - mean) / deviation."""

    mean: tuple[float, float, float]
    deviation: tuple[float, float, float]


UNCHANGED = Normalisation((0, 0, 0), (1, 1, 1))
_IMAGENET = Normalisation((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


class DetrFamily(NamedTuple):
    """Every DETR takes a stretched RGB image. Under a softmax, its last logit is the background."""

    normalisation: Normalisation
    activation: Literal["sigmoid", "softmax"]


DETR_FAMILIES: dict[str, DetrFamily] = {
    "rt-detr": DetrFamily(UNCHANGED, "sigmoid"),
    "rf-detr": DetrFamily(_IMAGENET, "sigmoid"),
    "detr": DetrFamily(_IMAGENET, "softmax"),
}
