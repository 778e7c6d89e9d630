"""Geometry of boxes given as (x1, y1, x2, y2) in continuous pixels, and of fitting a frame."""

from dataclasses import dataclass

import numpy as np

from yolo_edge.arrays import Floats
from yolo_edge.description import InputSpec

_TINY = np.float32(1e-12)


def iou(a: Floats, b: Floats) -> Floats:
    """Intersection over union along the last axis. The others broadcast. Empty boxes give 0."""
    sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    np.maximum(sides, 0, out=sides)
    shared = sides[..., 0] * sides[..., 1]
    ratio: Floats = shared / np.maximum(area(a) + area(b) - shared, _TINY)
    return ratio


def area(boxes: Floats) -> Floats:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def centre_distance(a: Floats, b: Floats) -> Floats:
    """Squared distance between the centres, over the enclosing box's squared diagonal."""
    apart = ((a[..., :2] + a[..., 2:]) - (b[..., :2] + b[..., 2:])) / 2
    enclosing = np.maximum(a[..., 2:], b[..., 2:]) - np.minimum(a[..., :2], b[..., :2])
    ratio: Floats = (apart * apart).sum(-1) / np.maximum((enclosing * enclosing).sum(-1), _TINY)
    return ratio


@dataclass(frozen=True)
class Placement:
    """The rectangle of the network's input that a frame of the source size fills."""

    left: int
    top: int
    width: int
    height: int
    source_width: int
    source_height: int

    @classmethod
    def fit(cls, source_width: int, source_height: int, spec: InputSpec) -> "Placement":
        width, height = spec.width, spec.height
        if spec.resize == "letterbox":
            gain = min(width / source_width, height / source_height)
            width = max(1, round(source_width * gain))
            height = max(1, round(source_height * gain))
        if spec.align == "top-left":
            return cls(0, 0, width, height, source_width, source_height)
        left, top = (spec.width - width) // 2, (spec.height - height) // 2
        return cls(left, top, width, height, source_width, source_height)

    def to_source(self, boxes: Floats) -> Floats:
        """Input pixels to source pixels, clipped to the frame."""
        origin = np.array((self.left, self.top) * 2, np.float32)
        limit = np.array((self.source_width, self.source_height) * 2, np.float32)
        gain = limit / np.array((self.width, self.height) * 2, np.float32)
        mapped: Floats = np.minimum(np.maximum((boxes - origin) * gain, 0), limit)
        return mapped
