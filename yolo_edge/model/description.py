"""What a model says about itself, so that training, calibration and the runtimes agree."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Literal, TypeAlias

import msgspec

from yolo_edge.model.names import class_ids
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.limits import (
    MAX_CLASSES,
    MAX_HEAD_ANCHORS,
    MAX_HEADS,
    MAX_OUTPUT_BYTES,
    require_input_within,
    require_within,
)
from yolo_edge.support.thresholds import DEFAULT_CONF

DESCRIPTION_VERSION = 4

Resize: TypeAlias = Literal["stretch", "letterbox"]
Precision: TypeAlias = Literal["fp32", "fp16", "int8"]
Anchors: TypeAlias = tuple[tuple[float, float], ...]

Count: TypeAlias = Annotated[int, msgspec.Meta(gt=0)]


WARP_STRIPS = 16
# Two sizes of one camera's picture differ in shape by less than this share.
_SAME_SHAPE = 0.03
# Sizes are derived from a warp, so these bound the memory that a damaged one could ask for.
_MOST_ZOOM = 16
_MOST_ASPECT = 32


class Warp(msgspec.Struct, frozen=True):
    """An uneven resize that gives most of the input to the parts of one camera's view that need it.

    It is for frames whose width over their height is `aspect`. The input is cut into `WARP_STRIPS`
    equal columns and as many rows, and `columns` and `rows` are their edges as shares of the frame.
    """

    aspect: Annotated[float, msgspec.Meta(ge=1 / _MOST_ASPECT, le=_MOST_ASPECT)]
    columns: tuple[float, ...]
    rows: tuple[float, ...]

    def __post_init__(self) -> None:
        for edges in (self.columns, self.rows):
            strips = [after - before for before, after in pairwise(edges)]
            rises = all(strip > 0 for strip in strips)
            if len(edges) != WARP_STRIPS + 1 or (edges[0], edges[-1]) != (0, 1) or not rises:
                raise ValueError(f"a warp needs {WARP_STRIPS + 1} edges that rise from 0 to 1")
            if min(strips) * WARP_STRIPS * _MOST_ZOOM < 1:
                raise ValueError(f"a warp may enlarge a strip at most {_MOST_ZOOM} times")

    def suits(self, width: int, height: int) -> bool:
        return abs(width / height / self.aspect - 1) < _SAME_SHAPE


class InputSpec(msgspec.Struct, frozen=True):
    """How a frame becomes the network's float32 (batch, 3, height, width) input."""

    width: Count
    height: Count
    resize: Resize = "stretch"
    color: Literal["rgb", "bgr"] = "rgb"
    scale: float = 1 / 255
    pad: Annotated[int, msgspec.Meta(ge=0, le=255)] = 128
    # Where a letterboxed frame sits.
    align: Literal["centre", "top-left"] = "centre"
    # The user chose this size, so a letterbox is not fitted to the frame's shape.
    fixed: bool = False
    # A frame that it suits fills the whole input through it. Any other is placed as `resize` says.
    warp: Warp | None = None

    def at(self, width: int, height: int) -> "InputSpec":
        """The input at another size. A warp only fits the size that it was made for."""
        warp = self.warp if (width, height) == (self.width, self.height) else None
        return msgspec.structs.replace(self, width=width, height=height, warp=warp)


class Head(msgspec.Struct, frozen=True):
    """One output, shaped (batch, anchors * channels, rows, columns).

    Each anchor's channels are the box, the objectness if there is one, then the classes. Anchors
    are (width, height) in input pixels, and a stride is the input's side over the cells along it.
    """

    output: str
    rows: Count
    columns: Count
    anchors: Anchors
    centre_gain: float = 1.0
    size_coding: Literal["exp", "squared"] = "exp"


class Description(msgspec.Struct, frozen=True):
    """A detector's input, heads and scoring. A classifier has no heads.

    model/codings.py says what an anchor's first channels mean under each box_coding.

    A score is sigmoid(objectness), if there is one, times the class activation. With "none", both
    are probabilities already. With nms_kind "diou", the overlap that NMS tests is
    IoU - (centre distance ** 2 / enclosing diagonal ** 2) ** nms_beta. With "none", all boxes stay.
    """

    input: InputSpec
    heads: tuple[Head, ...]
    names: tuple[str, ...]
    class_activation: Literal["sigmoid", "softmax", "none"] = "sigmoid"
    nms_kind: Literal["iou", "diou", "none"] = "iou"
    nms_beta: float = 0.6
    # Digests of some training images' names, by which `eval` knows not to score on them.
    trained_on: str = ""
    box_coding: str = "anchored"
    distance_bins: Count = 1
    objectness: bool = True
    # The licence of the weights that this model came from, as their file states it.
    licence: str = ""
    # The threshold that did best on the validation images, if one was measured.
    conf: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    version: int = DESCRIPTION_VERSION

    def __post_init__(self) -> None:
        from yolo_edge.model.codings import CODINGS  # late, to keep numpy out of --help

        if self.box_coding not in CODINGS:
            raise ValueError(f"unknown box_coding {self.box_coding!r}")
        if self.class_activation == "softmax" and not self.objectness:
            raise ValueError("softmax scores need an objectness")

    @property
    def threshold(self) -> float:
        """The least score of a detection, unless the user chooses another."""
        return DEFAULT_CONF if self.conf is None else self.conf

    @property
    def first_class(self) -> int:
        """How many of an anchor's channels come before its classes."""
        return 4 * self.distance_bins + self.objectness

    @property
    def anchor_channels(self) -> int:
        return self.first_class + len(self.names)

    @property
    def has_queries(self) -> bool:
        """Whether it is a detection transformer, with the head that model/queries.py describes."""
        return self.box_coding == "pixels" and self.class_activation == "sigmoid"

    @property
    def largest_stride(self) -> int:
        return self.input.width // min(head.columns for head in self.heads)

    def shape_of(self, head: Head) -> tuple[int, int, int]:
        """Of a head's output, without the batch axis."""
        return len(head.anchors) * self.anchor_channels, head.rows, head.columns

    def class_ids(self, wanted: Sequence[str | int]) -> tuple[int, ...]:
        """The ids of the classes that `wanted` gives by name or by number. An int is an id."""
        return class_ids(self.names, wanted)


class BuildOptions(msgspec.Struct, frozen=True):
    """How an exported model asks for its engine to be built, on whichever device it lands."""

    precision: Precision = "fp16"
    max_batch: Count = 1
    dla_core: int | None = None
    # Nodes whose values would overflow FP16 or lose too much in it, and so
    # must be computed in FP32.
    fp32_nodes: tuple[str, ...] = ()
    # The width and height of the frames that are expected, to which the engine's input is fitted.
    frame_size: tuple[Count, Count] | None = None
    version: int = 1

    def __post_init__(self) -> None:
        if self.dla_core is not None and self.precision == "fp32":
            raise YoloEdgeError(
                "DLA has no FP32. Use --fp16 or --int8, or export the weights without --dla."
            )


def check_description(description: Description, origin: object) -> None:
    """Refuses a model whose input, classes or anchors are past the limits. Errors name `origin`."""
    require_input_within(origin, description.input.width, description.input.height)
    if not (heads := description.heads):
        return
    require_within(origin, len(description.names), "classes", MAX_CLASSES)
    require_within(origin, len(heads), "heads", MAX_HEADS)
    most = max(len(head.anchors) for head in heads)
    require_within(origin, most, "anchors in one head", MAX_HEAD_ANCHORS)
    boxes = sum(head.rows * head.columns * len(head.anchors) for head in heads)
    size = 4 * boxes * description.anchor_channels
    require_within(origin, size, "bytes of output", MAX_OUTPUT_BYTES, "Use a smaller --size.")
