"""Raw heads to detections, on the CPU."""

from collections.abc import Sequence

import numpy as np

from yolo_edge.arrays import Floats, Indices
from yolo_edge.boxes import Placement, area, centre_distance, iou
from yolo_edge.description import Description
from yolo_edge.detections import MAX_CANDIDATES, Detections, Thresholds
from yolo_edge.runtime.decode import decode_head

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
            decode_head(raw, head, description, thresholds)
            for raw, head in zip(outputs, description.heads, strict=True)
        ]
        boxes, scores, classes = (np.concatenate(part) for part in zip(*decoded, strict=True))
        best = _best_first(scores)
        best = best[_suppress(boxes[best], classes[best], description, thresholds)]
        found = Detections(
            place.to_source(boxes[best]), scores[best], classes[best].astype(np.int32)
        )
    return found[area(found.xyxy) > 0]


def _best_first(scores: Floats) -> Indices:
    among = np.arange(len(scores))
    if len(scores) > MAX_CANDIDATES:
        among = np.flatnonzero(scores >= np.partition(scores, -MAX_CANDIDATES)[-MAX_CANDIDATES])
    return among[np.argsort(-scores[among], kind="stable")[:MAX_CANDIDATES]]


def _suppress(
    boxes: Floats, classes: Indices, description: Description, thresholds: Thresholds
) -> Indices:
    """Greedy per-class NMS over candidates sorted best first. Gives the rows that stay."""
    if description.nms_kind == "none":
        return np.arange(min(len(boxes), thresholds.max_det))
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
