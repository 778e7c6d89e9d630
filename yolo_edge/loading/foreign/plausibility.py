"""Checks that an output holds what a family says, where the graph's arithmetic cannot show it.

Many outputs share a shape, so the graph is run on noise and its values are looked at.
"""

import numpy as np
import onnx

from yolo_edge.loading.foreign.families import Layout
from yolo_edge.model import graph
from yolo_edge.model.onnx_model import INPUT_NAME
from yolo_edge.runtime.reference import cpu_session
from yolo_edge.support.arrays import Floats
from yolo_edge.support.errors import YoloEdgeError

# Quantisation can round a score to over 1, and a box's centre can lie just outside the image.
_SCORE_SLACK = 0.5
_LARGEST_SHARE = 1.5
# A table this long has a box for every cell of a grid, whatever the image shows.
_DENSE_ROWS = 100
# In cells. A typical box's centre lies far nearer to its own cell than this.
_LARGEST_OFFSET = 8
# The share of corners that have x2 and y2 past x1 and y1. A background's box may be inside out.
_LEAST_ORDERED = 0.75


def noise_image(proto: onnx.ModelProto) -> Floats:
    return np.random.default_rng(0).random(graph.shapes(proto)[INPUT_NAME], np.float32)


def probe(proto: onnx.ModelProto) -> list[Floats]:
    """The graph's outputs for an image of noise, without the batch axis."""
    outputs = cpu_session(proto).run(None, {INPUT_NAME: noise_image(proto)})
    return [output[0] for output in outputs]


def are_corners(boxes: Floats) -> bool:
    """Whether a grid's boxes are x1, y1, x2 and y2, and not centres and sizes.

    From one cell to the next, x2 moves right as x1 does, where a width would stay about the same.
    """
    first_step, _, third_step, _ = np.median(np.diff(boxes, axis=0), 0)
    return bool(third_step > first_step / 2 > 0)


def require_plausible(proto: onnx.ModelProto, family: str, layout: Layout, classes: int) -> None:
    (table,) = probe(proto)
    table = table.T if layout == "columns" else table
    boxes = table[:, :4]
    scores = table[:, 4:5] if layout == "ranked" else table[:, 4:]
    _, _, height, width = graph.shapes(proto)[INPUT_NAME]
    if (abs(scores - 0.5) > 0.5 + _SCORE_SLACK).any():
        fault: str | None = "where the scores belong, it has values outside 0 to 1"
    elif layout == "grid":
        fault = _fault_in_offsets(boxes)
    elif 0 < boxes[:, :2].max(initial=0) < _LARGEST_SHARE:
        fault = "its boxes are shares of the image, not pixels"
    elif layout == "ranked":
        fault = _fault_in_ranked(table)
    else:
        fault = _fault_in_centres(boxes, width, height)
    if fault:
        raise YoloEdgeError(f"Its output is not that of the family {family}: {fault}.")
    if layout == "ranked" and (last := table[:, 5].max(initial=0)) >= classes:
        raise YoloEdgeError(
            f"It finds class {last:.0f}, but only {classes} are named. List all with --names."
        )


def _fault_in_offsets(boxes: Floats) -> str | None:
    if ((boxes >= 0) & (boxes <= 1)).all():
        return "where the boxes belong, it has only values from 0 to 1, as scores are"
    if np.median(abs(boxes[:, :2])) > _LARGEST_OFFSET:
        return "its boxes are not offsets from the cells of a grid"
    return None


def _fault_in_ranked(table: Floats) -> str | None:
    if (table[:, 5] % 1).any():
        return "its last column holds no class ids"
    ordered = (table[:, 2:4] >= table[:, :2]).all(1)
    if len(table) >= _DENSE_ROWS and ordered.mean() < _LEAST_ORDERED:
        return "its boxes are not corners"
    return None


def _fault_in_centres(boxes: Floats, width: int, height: int) -> str | None:
    if len(boxes) < _DENSE_ROWS:
        return None
    if (np.ptp(boxes[:, :2], axis=0) < (width / 2, height / 2)).any():
        return "its boxes do not spread over the image, so they are not in pixels"
    if are_corners(boxes):
        return "its boxes are corners, not centres and sizes"
    return None
