"""runtime/decode.py's arithmetic as ONNX nodes, for runtimes that expect finished boxes.

Tensors here are shaped (batch, channels, anchors). A test holds each coding equal to its twin in
model/codings.py.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx

from yolo_edge.export.handover.nodes import Tensor, joined
from yolo_edge.model.codings import AnchorGeometry
from yolo_edge.model.description import Description
from yolo_edge.runtime.decode import anchor_table


class Boxes(NamedTuple):
    """In input pixels. Both have two channels: x and y."""

    centre: Tensor
    size: Tensor


def decoded(proto: onnx.ModelProto, description: Description) -> tuple[Boxes, Tensor]:
    """Adds the nodes that turn the heads into every anchor's box and its score for each class."""
    channels, parts = description.anchor_channels, []
    for head in description.heads:
        part, cells = Tensor(proto, head.output), head.rows * head.columns
        if len(head.anchors) > 1:
            part = part.reshaped(-1, len(head.anchors), channels, cells)
            part = part.apply("Transpose", perm=(0, 2, 1, 3))
        parts.append(part.reshaped(-1, channels, len(head.anchors) * cells))
    rows = joined(parts, axis=2)
    table = anchor_table(description.input, description.heads)
    anchors = AnchorGeometry(*table.transpose(1, 2, 0)[:, None])
    return _CODINGS[description.box_coding](rows, anchors, description), _scores(rows, description)


def _scores(rows: Tensor, description: Description) -> Tensor:
    first, activation = description.first_class, description.class_activation
    scores = rows.channels(first, description.anchor_channels)
    if activation != "none":
        scores = scores.apply("Softmax", axis=1) if activation == "softmax" else _sigmoid(scores)
    if description.objectness:
        presence = rows.channels(first - 1, first)
        scores = scores * (presence if activation == "none" else _sigmoid(presence))
    return scores


def _anchored(rows: Tensor, anchors: AnchorGeometry, _: Description) -> Boxes:
    offset = _sigmoid(rows.channels(0, 2)) * (anchors.centre_gain * anchors.stride)
    centre = offset + (anchors.cell - anchors.centre_shift) * anchors.stride
    return Boxes(centre, _sizes(rows, anchors))


def _offsets(rows: Tensor, anchors: AnchorGeometry, _: Description) -> Boxes:
    return Boxes((rows.channels(0, 2) + anchors.cell) * anchors.stride, _sizes(rows, anchors))


def _sizes(rows: Tensor, anchors: AnchorGeometry) -> Tensor:
    logits, squared = rows.channels(2, 4), anchors.squared_size
    terms = []
    if squared.any():
        growth = _sigmoid(logits)
        terms.append(growth * growth * (8 * anchors.half_size * squared))
    if not squared.all():
        terms.append(logits.apply("Exp") * (2 * anchors.half_size * (1 - squared)))
    return sum(terms[1:], terms[0])


def _distances(rows: Tensor, anchors: AnchorGeometry, description: Description) -> Boxes:
    bins, count = description.distance_bins, anchors.cell.shape[2]
    sides = rows.channels(0, 4 * bins)
    if bins > 1:
        by_bin = sides.reshaped(-1, 4, bins, count).apply("Transpose", perm=(0, 2, 1, 3))
        steps = np.arange(bins, dtype=np.float32).reshape(1, bins, 1, 1)
        sides = by_bin.apply("Softmax", axis=1).apply("Conv", steps, kernel_shape=(1, 1))
        sides = sides.reshaped(-1, 4, count)
    before, after = sides.channels(0, 2), sides.channels(2, 4)
    centre = ((after - before) * 0.5 + (anchors.cell + np.float32(0.5))) * anchors.stride
    return Boxes(centre, (before + after) * anchors.stride)


def _pixels(rows: Tensor, _anchors: AnchorGeometry, _: Description) -> Boxes:
    return Boxes(rows.channels(0, 2), rows.channels(2, 4))


def _sigmoid(logits: Tensor) -> Tensor:
    return logits.apply("Sigmoid")


_CODINGS: dict[str, Callable[[Tensor, AnchorGeometry, Description], Boxes]] = {
    "anchored": _anchored,
    "offsets": _offsets,
    "distances": _distances,
    "pixels": _pixels,
}
