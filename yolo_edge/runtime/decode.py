"""A head's channels to boxes and scores, on the CPU. `Description` defines the codings."""

import math

import numpy as np

from yolo_edge.arrays import Floats, Indices
from yolo_edge.boxes import area
from yolo_edge.description import Description, Head
from yolo_edge.detections import Thresholds


def decode_head(
    raw: Floats, head: Head, description: Description, thresholds: Thresholds
) -> tuple[Floats, Floats, Indices]:
    """The boxes, scores and classes of every (anchor, class) pair over the threshold.

    `raw` is shaped (channels, rows, columns). A value that is not finite rules out the scores
    that it touches: all of an anchor's, if it is in the box or the objectness.
    """
    cells = raw.reshape(len(head.anchors), -1, head.rows * head.columns)
    first = description.first_class
    # No score exceeds either of its factors, so most anchors are ruled out before any exponential.
    bound = cells[:, first - 1] if description.objectness else np.fmax.reduce(cells[:, first:], 1)
    anchor, cell = np.nonzero(bound > raw_floor(description, thresholds.conf))
    rows = cells[anchor, :, cell]

    boxes = decode_boxes(rows, anchor, cell, head, description)
    scores = decode_scores(rows, description)
    passed = scores > np.float32(thresholds.conf)
    passed &= (np.isfinite(rows[:, :first]).all(1) & np.isfinite(area(boxes)))[:, None]
    if thresholds.class_ids is not None:
        passed &= np.isin(np.arange(scores.shape[1]), thresholds.class_ids)
    box, class_id = np.nonzero(passed)
    return boxes[box], scores[box, class_id], class_id


def raw_floor(description: Description, conf: float) -> float:
    """A channel's value safely under the one that scores `conf`, whatever the rounding."""
    if description.class_activation == "none":
        return conf - 0.001
    conf = min(conf, 0.999)
    return math.log(conf / (1 - conf)) - 0.01 if conf > 0 else -math.inf


def decode_boxes(
    rows: Floats, anchor: Indices, cell: Indices, head: Head, description: Description
) -> Floats:
    """Corners in input pixels. Each of `rows` holds the channels of one anchor in one cell."""
    spec, coding = description.input, description.box_coding
    stride = np.array((spec.width / head.columns, spec.height / head.rows), np.float32)
    corner = np.stack(np.divmod(cell, head.columns)[::-1], 1).astype(np.float32)
    if coding == "distances":
        reach = side_distances(rows, description.distance_bins)
        centre = corner + np.float32(0.5)
        return np.hstack(((centre - reach[:, :2]) * stride, (centre + reach[:, 2:]) * stride))
    if coding == "pixels":
        centre, half = rows[:, :2], rows[:, 2:4] / 2
    else:
        gain, place, size = np.float32(head.centre_gain), rows[:, :2], rows[:, 2:4]
        if coding == "anchored":
            centre = (corner + gain * sigmoid(place) - (gain - 1) / 2) * stride
        else:
            centre = (corner + place) * stride
        growth = np.exp(size) if head.size_coding == "exp" else (2 * sigmoid(size)) ** 2
        half = growth * np.array(head.anchors, np.float32)[anchor] / 2
    return np.hstack((centre - half, centre + half))


def side_distances(rows: Floats, bins: int) -> Floats:
    """Left, top, right and bottom, in strides."""
    if bins == 1:
        return rows[:, :4]
    shares = softmax(rows[:, : 4 * bins].reshape(-1, 4, bins))
    return np.asarray(shares @ np.arange(bins, dtype=np.float32), np.float32)


def decode_scores(rows: Floats, description: Description) -> Floats:
    """Shaped (anchors, classes)."""
    first = description.first_class
    scores = class_scores(rows[..., first:], description)
    if description.objectness:
        presence = rows[..., first - 1 : first]
        scores *= presence if description.class_activation == "none" else sigmoid(presence)
    return scores


def class_scores(values: Floats, description: Description) -> Floats:
    """The class activation along the last axis. What a non-finite value touches is NaN."""
    values = np.where(np.isfinite(values), values, np.float32("nan"))
    if description.class_activation == "none":
        return values
    return sigmoid(values) if description.class_activation == "sigmoid" else softmax(values)


def sigmoid(logits: Floats) -> Floats:
    squashed: Floats = np.reciprocal(1 + np.exp(-logits))
    return squashed


def softmax(logits: Floats) -> Floats:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    shares: Floats = powers / powers.sum(-1, keepdims=True)
    return shares
