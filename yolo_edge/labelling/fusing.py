"""Joining what a model found in several views of one picture into one set of boxes."""

from collections.abc import Iterator, Sequence

import numpy as np

from yolo_edge.detections import Detections, Thresholds
from yolo_edge.detections.boxes import iou
from yolo_edge.support.arrays import Indices

# Boxes from two views show the same object if they overlap by more than this.
_SAME_IOU = 0.5
# An object has one label, so of two classes on boxes that overlap by this, the better one stays.
_SAME_PLACE_IOU = 0.85


def fused(
    views: Sequence[Detections], hints: Sequence[Detections], thresholds: Thresholds
) -> Detections:
    """Each object's mean box, weighted by score, with its mean score, best first.

    A view that misses the object counts as a score of 0. `hints` are views of other frames, so an
    object that only one of them shows is left out.
    """
    every = [*views, *hints]
    view_of = np.repeat(np.arange(len(every)), [len(view) for view in every])
    found = Detections(
        np.concatenate([view.xyxy for view in every]),
        np.concatenate([view.confidence for view in every]),
        np.concatenate([view.class_id for view in every]),
    )
    objects = [
        found[rows]
        for rows in _objects(found, view_of)
        if len(rows) > 1 or view_of[rows[0]] < len(views)
    ]
    boxes = [np.average(own.xyxy, axis=0, weights=own.confidence) for own in objects]
    means = Detections(
        np.array(boxes, np.float32).reshape(-1, 4),
        np.array([own.confidence.sum() / len(every) for own in objects], np.float32),
        np.array([own.class_id[0] for own in objects], np.int32),
    )
    ranked = means[np.argsort(-means.confidence, kind="stable")]
    return _one_class_each(ranked, thresholds)[: thresholds.max_det]


def _objects(found: Detections, view_of: Indices) -> Iterator[Indices]:
    """The rows of each object: its best box, and the closest of its class from each other view."""
    free = np.ones(len(found), bool)
    for best in np.argsort(-found.confidence, kind="stable").tolist():
        if not free[best]:
            continue
        same_class = found.class_id == found.class_id[best]
        rows = np.flatnonzero(free & same_class & (view_of != view_of[best]))
        overlap = iou(found.xyxy[best], found.xyxy[rows])
        closest_first = rows[np.argsort(-overlap)][: np.count_nonzero(overlap > _SAME_IOU)]
        _, first_of_each_view = np.unique(view_of[closest_first], return_index=True)
        members = np.array([best, *closest_first[first_of_each_view]])
        free[members] = False
        yield members


def _one_class_each(ranked: Detections, thresholds: Thresholds) -> Detections:
    limit = thresholds.iou if thresholds.agnostic_nms else _SAME_PLACE_IOU
    kept = np.ones(len(ranked), bool)
    for row in range(len(ranked)):
        if kept[row]:
            kept[row + 1 :] &= iou(ranked.xyxy[row], ranked.xyxy[row + 1 :]) <= limit
    return ranked[kept]
