"""Heads' channels to boxes and scores, on the CPU. model/codings.py defines the box codings.

Anchors are numbered through all heads, in the order head, anchor shape, row, column. A row holds
one anchor's channels.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from yolo_edge.detections import Thresholds
from yolo_edge.detections.boxes import area
from yolo_edge.model.activations import sigmoid, softmax
from yolo_edge.model.codings import CODINGS, AnchorGeometry
from yolo_edge.model.description import Description, Head, InputSpec
from yolo_edge.support.arrays import Floats, Indices


def likely_anchors(
    outputs: Sequence[Floats], description: Description, conf: float
) -> tuple[Indices, Floats]:
    """The numbers and rows of the anchors that could score over `conf`.

    `outputs` are one frame's heads, each shaped (channels, rows, columns). No score exceeds either
    of its factors, so most anchors are ruled out before any exponential.
    """
    first, floor = description.first_class, raw_floor(description, conf)
    numbers, rows, before = [], [], 0
    for raw, head in zip(outputs, description.heads, strict=True):
        cells = raw.reshape(len(head.anchors), -1, head.rows * head.columns)
        bound = (
            cells[:, first - 1] if description.objectness else np.fmax.reduce(cells[:, first:], 1)
        )
        likely = np.flatnonzero(bound > floor)
        anchor, cell = np.divmod(likely, cells.shape[2])
        numbers.append(likely + before)
        rows.append(cells[anchor, :, cell])
        before += bound.size
    return np.concatenate(numbers), np.concatenate(rows)


def raw_floor(description: Description, conf: float) -> float:
    """A channel's value safely under the one that scores `conf`, whatever the rounding."""
    if description.class_activation == "none":
        return conf - 0.001
    conf = min(conf, 0.999)
    return math.log(conf / (1 - conf)) - 0.01 if conf > 0 else -math.inf


def decode(
    numbers: Indices, rows: Floats, description: Description, thresholds: Thresholds
) -> tuple[Floats, Floats, Indices]:
    """The boxes, scores and classes of every (anchor, class) pair over the threshold.

    A value that is not finite rules out the scores that it touches: all of an anchor's, if it is
    in the box or the objectness.
    """
    rows = np.where(np.isfinite(rows), rows, np.float32("nan"))
    first = description.first_class
    scores = class_scores(rows[:, first:], description)
    if description.objectness:
        presence = rows[:, first - 1 : first]
        scores = scores * (
            presence if description.class_activation == "none" else sigmoid(presence)
        )
    passed = scores > np.float32(thresholds.conf)
    if thresholds.class_ids is not None:
        passed &= np.isin(np.arange(scores.shape[1]), thresholds.class_ids)
    boxes = _boxes(numbers, rows, description)
    passed[~np.isfinite(area(boxes))] = False
    (pairs,) = passed.ravel().nonzero()
    box, class_id = np.divmod(pairs, scores.shape[1])
    return boxes.take(box, 0), scores.take(pairs), class_id


def _boxes(numbers: Indices, rows: Floats, description: Description) -> Floats:
    """Corners in input pixels."""
    table = anchor_table(description.input, description.heads)[numbers]
    anchors = AnchorGeometry(*table.transpose(1, 0, 2))
    return CODINGS[description.box_coding].corners(rows, anchors, description.distance_bins)


@lru_cache(4)
def anchor_table(spec: InputSpec, heads: tuple[Head, ...]) -> Floats:
    """Shaped (anchors, 6, 2): the fields of `AnchorGeometry` for every anchor of every head."""
    parts = []
    for head in heads:
        part = np.empty((len(head.anchors), head.rows, head.columns, 6, 2), np.float32)
        part[..., 0, :] = np.stack(np.meshgrid(range(head.columns), range(head.rows)), -1)
        part[..., 1, :] = spec.width / head.columns, spec.height / head.rows
        part[..., 2, :] = np.divide(head.anchors, 2)[:, None, None]
        part[..., 3, :] = head.centre_gain
        part[..., 4, :] = (head.centre_gain - 1) / 2
        part[..., 5, :] = head.size_coding == "squared"
        parts.append(part.reshape(-1, 6, 2))
    return np.concatenate(parts)


def class_scores(values: Floats, description: Description) -> Floats:
    """The class activation along the last axis."""
    if description.class_activation == "none":
        return values
    return sigmoid(values) if description.class_activation == "sigmoid" else softmax(values)
