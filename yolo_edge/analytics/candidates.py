"""Which of a frame's boxes are worth tracking."""

import math
from collections.abc import Sequence

import numpy as np

from yolo_edge.analytics.geometry import Box
from yolo_edge.analytics.motion import LEAST, MOST
from yolo_edge.detections import Detections
from yolo_edge.detections.boxes import iou
from yolo_edge.support.arrays import Indices

# Only this many of a frame's boxes are tracked: those with the best scores.
MAX_BOXES = 1000
# Boxes of two classes that overlap by more are one object.
_TWIN_IOU = 0.7
# A box starts no track where it overlaps a tracked one by more. A rider and a bicycle overlap less.
_OTHER_CLASS_IOU, _SAME_CLASS_IOU = 0.55, 0.8


def usable_rows(detections: Detections) -> Indices:
    """The rows to track.

    A box with no area or no score is left out, and so is one that has a twin with a better score.
    """
    xyxy, scores = detections.xyxy, detections.confidence
    rows = np.flatnonzero((np.abs(xyxy) < MOST).all(axis=1) & (scores < MOST))
    sides = np.subtract(xyxy[rows, 2:], xyxy[rows, :2], dtype=float)
    rows = rows[(sides > LEAST).all(axis=1) & (scores[rows].astype(float) > LEAST)]
    rows = rows[np.argsort(-scores[rows], kind="stable")[:MAX_BOXES]]
    boxes, classes = xyxy[rows], detections.class_id[rows]
    twins = (iou(boxes[:, None], boxes) > _TWIN_IOU) & (classes[:, None] != classes)
    kept: Indices = rows[~np.triu(twins).any(axis=0)]
    return kept


def covered_share(
    box: int, taken: list[int], corners: Sequence[Box], classes: Sequence[int], enough: float
) -> float:
    """The largest share of a box that lies in one taken box of its class. Boxes go by number.

    It is infinite where the box is a duplicate of a taken one, or once it is over `enough`.
    """
    x1, y1, x2, y2 = corners[box]
    class_id, area, most = classes[box], (x2 - x1) * (y2 - y1), 0.0
    for other in taken:
        left, top, right, bottom = corners[other]
        if left >= x2 or right <= x1 or top >= y2 or bottom <= y1:
            continue
        # Conditions, because min and max would double the time of the tracker's busiest loop.
        width = (right if right < x2 else x2) - (left if left > x1 else x1)
        height = (bottom if bottom < y2 else y2) - (top if top > y1 else y1)
        shared = width * height
        union = area + (right - left) * (bottom - top) - shared
        if shared > union * (_SAME_CLASS_IOU if classes[other] == class_id else _OTHER_CLASS_IOU):
            return math.inf
        if classes[other] == class_id and shared > most:
            if shared > enough * area:
                return math.inf
            most = shared
    return most / area
