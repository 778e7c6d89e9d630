"""Geometry of boxes given as (x1, y1, x2, y2) in continuous pixels."""

import numpy as np

from yolo_edge.support.arrays import Floats

_TINY = np.float32(1e-12)


def iou(a: Floats, b: Floats) -> Floats:
    """Intersection over union along the last axis. The others broadcast. Empty boxes give 0."""
    shared = shared_area(a, b)
    ratio: Floats = np.divide(shared, np.maximum(area(a) + area(b) - shared, _TINY))
    return ratio


def shared_area(a: Floats, b: Floats) -> Floats:
    """The area of the intersection, along the last axis. The others broadcast."""
    sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    np.maximum(sides, 0, out=sides)
    shared: Floats = sides[..., 0] * sides[..., 1]
    return shared


def area(boxes: Floats) -> Floats:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def centre_distance(a: Floats, b: Floats) -> Floats:
    """Squared distance between the centres, over the enclosing box's squared diagonal."""
    apart = ((a[..., :2] + a[..., 2:]) - (b[..., :2] + b[..., 2:])) / 2
    enclosing = np.maximum(a[..., 2:], b[..., 2:]) - np.minimum(a[..., :2], b[..., :2])
    ratio: Floats = (apart * apart).sum(-1) / np.maximum((enclosing * enclosing).sum(-1), _TINY)
    return ratio
