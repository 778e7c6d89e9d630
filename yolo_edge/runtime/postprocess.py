"""Raw heads to detections, on the CPU."""

import math
from collections.abc import Sequence

import numpy as np

from yolo_edge.arrays import Floats, Indices
from yolo_edge.boxes import Placement, area, centre_distance, iou
from yolo_edge.description import Description, Head
from yolo_edge.detections import MAX_CANDIDATES, Detections, Thresholds

_NMS_CHUNK = 256


def postprocess(
    outputs: Sequence[Floats], description: Description, thresholds: Thresholds, place: Placement
) -> Detections:
    """One frame's heads, each shaped (channels, rows, columns), to boxes in source pixels.

    NMS runs in input pixels, before clipping. Equal scores keep the order head, anchor, row,
    column, class. A box left with no area inside the frame is dropped last, after `max_det`.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        decoded = [
            _decode(raw, head, description, thresholds)
            for raw, head in zip(outputs, description.heads, strict=True)
        ]
        boxes, scores, classes = (np.concatenate(part) for part in zip(*decoded, strict=True))
        best = _best_first(scores)
        best = best[_suppress(boxes[best], classes[best], description, thresholds)]
        found = Detections(
            place.to_source(boxes[best]), scores[best], classes[best].astype(np.int32)
        )
    return found[area(found.xyxy) > 0]


def sigmoid(logits: Floats) -> Floats:
    squashed: Floats = np.reciprocal(1 + np.exp(-logits))
    return squashed


def class_scores(logits: Floats, description: Description) -> Floats:
    """The class activation along the last axis. What a non-finite logit touches is NaN."""
    logits = np.where(np.isfinite(logits), logits, np.float32("nan"))
    if description.class_activation == "sigmoid":
        return sigmoid(logits)
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    shares: Floats = powers / powers.sum(-1, keepdims=True)
    return shares


def _decode(
    raw: Floats, head: Head, description: Description, thresholds: Thresholds
) -> tuple[Floats, Floats, Indices]:
    """The boxes, scores and classes of every (anchor, class) pair over the threshold."""
    cells = raw.reshape(len(head.anchors), -1, head.rows, head.columns)
    # No score exceeds its objectness, so most anchors are ruled out before any exponential.
    anchor, row, column = np.nonzero(cells[:, 4] > logit_floor(thresholds.conf))
    logits = cells[anchor, :, row, column]

    squashed = sigmoid(logits[:, :5])
    gain = np.float32(head.centre_gain)
    spec = description.input
    stride = np.array((spec.width / head.columns, spec.height / head.rows), np.float32)
    cell = np.stack((column, row), 1).astype(np.float32)
    centre = (cell + gain * squashed[:, :2] - (gain - 1) / 2) * stride
    growth = np.exp(logits[:, 2:4]) if head.size_coding == "exp" else (2 * squashed[:, 2:4]) ** 2
    half = growth * np.array(head.anchors, np.float32)[anchor] / 2
    boxes = np.concatenate((centre - half, centre + half), 1)

    scores = squashed[:, 4:] * class_scores(logits[:, 5:], description)
    passed = scores > np.float32(thresholds.conf)
    passed &= (np.isfinite(logits[:, :5]).all(1) & np.isfinite(area(boxes)))[:, None]
    if thresholds.class_ids is not None:
        passed &= np.isin(np.arange(scores.shape[1]), thresholds.class_ids)
    box, class_id = np.nonzero(passed)
    return boxes[box], scores[box, class_id], class_id


def logit_floor(conf: float) -> float:
    """A logit safely under the one whose sigmoid is `conf`, whatever the rounding."""
    conf = min(conf, 0.999)
    return math.log(conf / (1 - conf)) - 0.01 if conf > 0 else -math.inf


def _best_first(scores: Floats) -> Indices:
    among = np.arange(len(scores))
    if len(scores) > MAX_CANDIDATES:
        among = np.flatnonzero(scores >= np.partition(scores, -MAX_CANDIDATES)[-MAX_CANDIDATES])
    return among[np.argsort(-scores[among], kind="stable")[:MAX_CANDIDATES]]


def _suppress(
    boxes: Floats, classes: Indices, description: Description, thresholds: Thresholds
) -> Indices:
    """Greedy per-class NMS over candidates sorted best first. Gives the rows that stay."""
    kept = np.empty(0, np.intp)
    # A box's fate depends only on better ones, so the work stops once `max_det` are kept.
    for start in range(0, len(boxes), _NMS_CHUNK):
        fresh = np.arange(start, min(start + _NMS_CHUNK, len(boxes)))
        rows = np.concatenate((kept, fresh))
        better, worse = np.nonzero(
            (classes[rows, None] == classes[fresh]) & (rows[:, None] < fresh)
        )
        worse += len(kept)
        a, b = boxes[rows[better]], boxes[rows[worse]]
        overlap = iou(a, b)
        if description.nms_kind == "diou":
            overlap -= centre_distance(a, b) ** np.float32(description.nms_beta)
        clash = overlap > np.float32(thresholds.iou)
        kept = rows[_survivors(len(rows), better[clash], worse[clash])]
        if len(kept) >= thresholds.max_det:
            break
    return kept[: thresholds.max_det]


def _survivors(count: int, better: Indices, worse: Indices) -> Indices:
    """Only a surviving box suppresses. Repeating that rule settles on the greedy result."""
    alive = np.ones(count, bool)
    while True:
        updated = np.ones(count, bool)
        updated[worse[alive[better]]] = False
        if np.array_equal(updated, alive):
            return np.flatnonzero(alive)
        alive = updated
