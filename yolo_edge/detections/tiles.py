"""Cutting a large picture into tiles, and joining what was found in them across the seams."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, product
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from yolo_edge.detections import Detections, Thresholds
from yolo_edge.detections.boxes import area, iou
from yolo_edge.support.arrays import Floats, Indices
from yolo_edge.support.limits import require_within
from yolo_edge.support.values import Size

# Left, top, right and bottom, in pixels.
Window: TypeAlias = tuple[int, int, int, int]
# Whether a picture of some width and height would be taken for a camera's whole view.
WholeView: TypeAlias = Callable[[int, int], bool]

MAX_TILES = 512
# Neighbours share at least this much of a tile's side.
_OVERLAP = 0.05
# A tile's side may grow by this factor to spare a row or a column of tiles.
_MOST_GROWTH = 1.2
# One side grows by this factor where a tile would have the shape of a whole view.
_OTHER_SHAPE = 1.1
# A box that ends within this share of its tile's side from a seam is taken to be cut by it.
_CUT = 0.005
# Its score is multiplied by this, since part of an object is easily mistaken.
_CUT_TRUST = 0.75
# Two boxes show one object if they overlap by more than this where both tiles can see.
_SAME_IOU = 0.5
# A cut box is part of another if more than this share of it lies inside that one.
_PART = 0.7


def tile_windows(size: Size, tile: Size, is_whole_view: WholeView | None = None) -> list[Window]:
    """The whole picture, and then overlapping tiles of one size, which is near to `tile`.

    A picture that is hardly larger than a tile gets none. Tiles start on even pixels, as the
    colour planes of YUV need. They avoid a shape that `is_whole_view`, to which a model would
    apply its warp.
    """
    counts = list(map(_tiles_along, size, tile))
    count = math.prod(counts)
    require_within(f"A {size[0]}x{size[1]} picture", count, "tiles", MAX_TILES, "Enlarge --tile.")
    if count == 1:
        return [(0, 0, *size)]
    sides = [length / (n - (n - 1) * _OVERLAP) for length, n in zip(size, counts, strict=True)]
    # A tile may be flatter, as the picture is, since that makes the network's input smaller.
    # The other way, the input must still hold the whole picture, so more overlap costs little.
    long, short = (0, 1) if size[0] >= size[1] else (1, 0)
    sides[long] = max(sides[long], sides[short] * tile[long] / tile[short])
    columns, rows = map(_spans, size, counts, sides)
    if is_whole_view and is_whole_view(columns[0][1], rows[0][1]):
        sides[short if counts[short] > 1 else long] *= _OTHER_SHAPE
        columns, rows = map(_spans, size, counts, sides)
    return [(0, 0, *size), *((x1, y1, x2, y2) for (y1, y2), (x1, x2) in product(rows, columns))]


def input_sizes(size: Size, tile: Size | None, is_whole_view: WholeView | None = None) -> set[Size]:
    """The sizes of what the network is given for a picture: its own, and that of its tiles."""
    windows = tile_windows(size, tile or size, is_whole_view)
    return {(x2 - x1, y2 - y1) for x1, y1, x2, y2 in windows}


def _tiles_along(length: int, side: int) -> int:
    return max(1, math.ceil((length / side - _OVERLAP) / (_MOST_GROWTH - _OVERLAP)))


def _spans(length: int, count: int, side: float) -> list[tuple[int, int]]:
    """The start and the end of each tile along one axis, evenly spread."""
    span = math.ceil(side)
    span += (length - span) % 2
    if count == 1 or span >= length:
        return [(0, length)]
    starts = (2 * round(index * (length - span) / (count - 1) / 2) for index in range(count))
    return [(start, start + span) for start in starts]


def merge_tiles(
    parts: Sequence[Detections], windows: Sequence[Window], thresholds: Thresholds
) -> Detections:
    """One box for each object, from each window's detections in that window's own pixels.

    An object keeps its best box that no seam cuts. If all are cut, it gets the box around them.
    """
    if len(parts) == 1:
        return parts[0]
    frames = np.array(windows, np.float32)
    window_of = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    own = frames[window_of]
    boxes = np.concatenate([part.xyxy for part in parts]) + own[:, [0, 1, 0, 1]]
    scores = np.concatenate([part.confidence for part in parts])
    class_ids = np.concatenate([part.class_id for part in parts])
    kinds = np.zeros_like(class_ids) if thresholds.agnostic_nms else class_ids
    cut = _is_cut(boxes, own, frames[0])
    scores[cut] *= _CUT_TRUST

    objects = _objects(_matches(boxes, kinds, window_of, frames), window_of)
    # Sorted so, each object's first row is the one that it keeps.
    order = np.lexsort((-scores, cut, objects))
    starts = np.flatnonzero(np.diff(objects[order], prepend=-1))
    kept = order[starts]
    top_left = np.minimum.reduceat(boxes[order, :2], starts)
    bottom_right = np.maximum.reduceat(boxes[order, 2:], starts)
    joined = np.where(cut[kept, None], np.hstack([top_left, bottom_right]), boxes[kept])
    best_scores = np.maximum.reduceat(scores[order], starts)

    ranked = np.argsort(-best_scores, kind="stable")
    merged, kept = Detections(joined, best_scores, class_ids[kept])[ranked], kept[ranked]
    is_part = _is_part(merged.xyxy, kinds[kept], cut[kept], window_of[kept])
    return merged[~is_part & (merged.confidence > thresholds.conf)][: thresholds.max_det]


def _is_cut(boxes: Floats, own_windows: Floats, picture: Floats) -> NDArray[np.bool_]:
    sides = np.tile(own_windows[:, 2:] - own_windows[:, :2], 2)
    at_edge = abs(boxes - own_windows) < _CUT * sides
    return np.asarray((at_edge & (own_windows != picture)).any(1))


def _matches(
    boxes: Floats, kinds: NDArray[np.int32], window_of: Indices, windows: Floats
) -> list[tuple[float, int, int]]:
    """The pairs of rows that two windows agree on, each after its overlap, the closest first."""
    matches: list[tuple[float, int, int]] = []
    bounds = np.searchsorted(window_of, np.arange(len(windows) + 1))
    for one, other, shared in _shared_parts(windows, np.unique(window_of)):
        rows_a, a = _within(boxes, bounds[one], bounds[one + 1], shared)
        rows_b, b = _within(boxes, bounds[other], bounds[other + 1], shared)
        overlap = iou(a[:, None], b) * (kinds[rows_a, None] == kinds[rows_b])
        i, j = (overlap > _SAME_IOU).nonzero()
        matches += zip(overlap[i, j].tolist(), rows_a[i].tolist(), rows_b[j].tolist(), strict=True)
    return sorted(matches, reverse=True)


def _shared_parts(windows: Floats, among: Indices) -> Iterator[tuple[int, int, Floats]]:
    touching = iou(windows[:, None], windows) > 0
    for one, other in combinations(among.tolist(), 2):
        if touching[one, other]:
            pair = windows[[one, other]]
            yield one, other, np.concatenate([pair[:, :2].max(0), pair[:, 2:].min(0)])


def _within(boxes: Floats, start: int, end: int, window: Floats) -> tuple[Indices, Floats]:
    """Those of a run of rows that reach into the window, and their boxes clipped to it."""
    clipped = boxes[start:end].clip(window[[0, 1, 0, 1]], window[[2, 3, 2, 3]])
    inside = np.flatnonzero(area(clipped) > 0)
    return start + inside, clipped[inside]


def _objects(matches: list[tuple[float, int, int]], window_of: Indices) -> Indices:
    """A number for each row, which it shares with the other boxes of its object.

    Two boxes that one window tells apart are never joined.
    """
    objects = list(range(len(window_of)))
    rows_by_window = [{window: row} for row, window in enumerate(window_of.tolist())]
    for _, one, other in matches:
        staying, joining = rows_by_window[objects[one]], rows_by_window[objects[other]]
        if staying.keys().isdisjoint(joining):
            staying |= joining
            for row in joining.values():
                objects[row] = objects[one]
    return np.array(objects, np.intp)


def _is_part(
    boxes: Floats, kinds: NDArray[np.int32], cut: NDArray[np.bool_], window_of: Indices
) -> NDArray[np.bool_]:
    """Which cut boxes lie inside a better one from another window. The best come first."""
    is_part = np.zeros(len(boxes), bool)
    for row in np.flatnonzero(cut).tolist():
        rivals = (kinds[:row] == kinds[row]) & (window_of[:row] != window_of[row]) & ~is_part[:row]
        _, shared = _within(boxes[:row][rivals], 0, row, boxes[row])
        is_part[row] = (area(shared) > _PART * area(boxes[row])).any()
    return is_part
