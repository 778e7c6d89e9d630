"""Reads a graph's own output, box arithmetic and all, by restating it as heads."""

from functools import partial

import numpy as np
import onnx
from msgspec import structs
from onnx import TensorProto, helper

from yolo_edge import graph
from yolo_edge.description import Description, Head
from yolo_edge.errors import YoloEdgeError
from yolo_edge.foreign.families import Layout

_GRID_STRIDES = (8, 16, 32, 64)
# Takes x1, y1, x2, y2, score and class to cx, cy, w and h.
_CORNERS_TO_CENTRE = np.kron([[0.5, -1], [0.5, 1], [0, 0]], np.eye(2)).astype(np.float32)


def classes_in(layout: Layout, shape: tuple[int, ...]) -> int | None:
    """How many classes an output of this shape has, where its layout tells."""
    return {"rows": shape[2] - 5, "grid": shape[2] - 5, "columns": shape[1] - 4}.get(layout)


def fits(layout: Layout, shape: tuple[int, ...], classes: int) -> bool:
    return shape[2] == 6 if layout == "ranked" else classes_in(layout, shape) == classes > 0


def restate(proto: onnx.ModelProto, layout: Layout, base: Description) -> Description:
    """Replaces the graph's one output by heads, and describes them. `base` has input and names."""
    (output,) = (value.name for value in proto.graph.output)
    shape = graph.shapes(proto)[output]
    count = shape[2 if layout == "columns" else 1]
    description = structs.replace(
        base,
        box_coding="offsets" if layout == "grid" else "pixels",
        distance_bins=1,
        objectness=layout in ("rows", "grid"),
        class_activation="none",
        nms_kind="none" if layout == "ranked" else "iou",
        heads=_grid_heads(base, count)
        if layout == "grid"
        else (Head("yolo0", 1, count, ((1, 1),)),),
    )

    add = partial(graph.add_node, proto)
    if layout == "ranked":
        ids = np.arange(len(base.names), dtype=np.float32)
        chosen = add(
            "Cast", add("Equal", add("Slice", output, [5], [6], [2]), ids), to=TensorProto.FLOAT
        )
        scores = add("Mul", chosen, add("Slice", output, [4], [5], [2]))
        output = add("Concat", add("MatMul", output, _CORNERS_TO_CENTRE), scores, axis=2)
    if layout != "columns":
        output = add("Transpose", output, perm=[0, 2, 1])
    del proto.graph.output[:]
    end = 0
    for head in description.heads:
        sides = (shape[0], description.anchor_channels, head.rows, head.columns)
        cells = add("Slice", output, [end], [end := end + head.rows * head.columns], [2])
        add("Reshape", cells, sides, name=head.output)
        proto.graph.output.append(
            helper.make_tensor_value_info(head.output, TensorProto.FLOAT, sides)
        )
    return description


def _grid_heads(base: Description, count: int) -> tuple[Head, ...]:
    width, height = base.input.width, base.input.height
    heads: tuple[Head, ...] = ()
    for index, stride in enumerate(_GRID_STRIDES):
        heads += (Head(f"yolo{index}", height // stride, width // stride, ((stride, stride),)),)
        if sum(head.rows * head.columns for head in heads) == count:
            return heads
    raise YoloEdgeError(f"Its {count} boxes do not fill YOLOX's grids at {width}x{height}.")
