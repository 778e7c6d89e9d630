"""Reduces a graph's outputs to one table of boxes, shaped (batch, rows, columns)."""

from functools import partial

import numpy as np
import onnx
from onnx import TensorProto, helper

from yolo_edge.loading.foreign.plausibility import are_corners, probe
from yolo_edge.model import graph

_TABLE = "yolo_edge.table"
# Takes cx, cy, w and h to x1, y1, x2 and y2.
CENTRE_TO_CORNERS = np.kron([[1, 1], [-0.5, 0.5]], np.eye(2)).astype(np.float32)


def keep_one_table(proto: onnx.ModelProto) -> None:
    """Changes the graph in place. Outputs of another rank than the first are raw feature maps."""
    shapes = graph.shapes(proto)
    first = proto.graph.output[0].name
    names = [value.name for value in proto.graph.output]
    tables = {name: shapes[name] for name in names if len(shapes[name]) == len(shapes[first])}
    if len(shapes[first]) == 2:
        table = graph.add_node(proto, "Unsqueeze", first, [0], name=_TABLE)
    else:
        table = _joined(proto, tables)
    if names != [table]:
        graph.keep_only(proto.graph, [table])
        proto.graph.output[0].CopyFrom(
            helper.make_tensor_value_info(table, TensorProto.FLOAT, None)
        )


def _joined(proto: onnx.ModelProto, tables: dict[str, tuple[int, ...]]) -> str:
    """The tensor that holds all of the model's boxes, added to the graph if there is none."""
    names, shapes = list(tables), list(tables.values())
    if len(set(shapes)) == 1:
        # YOLOv9 lists its auxiliary branches, which are for training, before the main one.
        return names[-1]
    batch, boxes, _ = shapes[0]
    if shapes == [(batch, boxes, 4), (batch, boxes, 1), (batch, boxes, 1)]:
        return _boxes_scores_and_classes(proto, *names)
    for axis, other_axis in ((1, 2), (2, 1)):
        # One table for each scale has a quarter of the boxes of the one before.
        counts = sorted(shape[axis] for shape in shapes)
        are_scales = counts == [counts[0] * 4**level for level in range(len(counts))]
        if are_scales and len({shape[other_axis] for shape in shapes}) == 1:
            return graph.add_node(proto, "Concat", *names, name=_TABLE, axis=axis)
    return names[0]


def _boxes_scores_and_classes(proto: onnx.ModelProto, boxes: str, scores: str, ids: str) -> str:
    """Older DeepStream exports give these three apart. They are joined in the layout "ranked"."""
    add = partial(graph.add_node, proto)
    if not are_corners(probe(proto)[0]):
        boxes = add("MatMul", boxes, CENTRE_TO_CORNERS, name=f"{_TABLE}.corners")
    ids = add("Cast", ids, name=f"{_TABLE}.classes", to=TensorProto.FLOAT)
    return add("Concat", boxes, scores, ids, name=_TABLE, axis=2)
