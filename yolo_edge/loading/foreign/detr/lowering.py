"""Restates a transformer's nodes at opset 17. ONNX's converter lacks the steps for several."""

import math
from itertools import pairwise

import numpy as np
import onnx
from onnx import helper, numpy_helper

from yolo_edge.model import graph
from yolo_edge.model.onnx_model import OPSET

_SAMPLING_MODES = {b"linear": "bilinear", b"cubic": "bicubic"}


def at_our_opset(source: onnx.ModelProto) -> onnx.ModelProto:
    """A copy with no Split, and no batch size in a Resize. `source` has fixed shapes.

    Attributes that opset 17 lacks are dropped, so check that the result computes the same.
    """
    proto = onnx.ModelProto()
    proto.CopyFrom(source)
    del proto.graph.node[:], proto.opset_import[:]
    proto.opset_import.append(helper.make_opsetid("", OPSET))
    shapes = graph.shapes(source)
    stored = {tensor.name: tensor for tensor in source.graph.initializer}
    for original in source.graph.node:
        if original.op_type == "Split":
            _add_slices(proto, original, shapes)
            continue
        if original.op_type == "Gelu":
            _add_gelu(proto, original)
            continue
        node = proto.graph.node.add()
        node.CopyFrom(original)
        if node.op_type.startswith("Reduce") and node.op_type != "ReduceSum" and node.input[1:]:
            axes = numpy_helper.to_array(stored[node.input.pop()])
            graph.set_attribute(node, "axes", axes.tolist())
        elif node.op_type == "Resize":
            factors = _factors(shapes[node.input[0]], shapes[node.output[0]])
            node.input[1:] = ["", graph.add_constant(proto, f"{node.name}.factors", factors)]
        elif node.op_type == "GridSample" and graph.attribute(node, "mode") in _SAMPLING_MODES:
            graph.set_attribute(node, "mode", _SAMPLING_MODES[graph.attribute(node, "mode")])
        if onnx.defs.has(node.op_type, OPSET):
            known = onnx.defs.get_schema(node.op_type, OPSET).attributes
            for item in [item for item in node.attribute if item.name not in known]:
                node.attribute.remove(item)
    return proto


def _factors(before: tuple[int, ...], after: tuple[int, ...]) -> np.ndarray:
    """Resize rounds a size down, so a factor must not fall short."""
    factors = np.divide(after, before).astype(np.float32)
    is_short = factors.astype(np.float64) * before < after
    return np.where(is_short, np.nextafter(factors, np.float32("inf")), factors)


def _add_slices(proto: onnx.ModelProto, split: onnx.NodeProto, shapes: graph.Shapes) -> None:
    axis = graph.attribute(split, "axis", 0)
    ends = np.cumsum([shapes[name][axis] for name in split.output]).tolist()
    for name, (start, end) in zip(split.output, pairwise([0, *ends]), strict=True):
        graph.add_node(proto, "Slice", split.input[0], [start], [end], [axis], name=name)


def _add_gelu(proto: onnx.ModelProto, gelu: onnx.NodeProto) -> None:
    def add(kind: str, *inputs: str | float) -> str:
        values = (item if isinstance(item, str) else np.float32(item) for item in inputs)
        return graph.add_node(proto, kind, *values, name=f"{gelu.name}.{len(proto.graph.node)}")

    (x,) = gelu.input
    if graph.attribute(gelu, "approximate") == b"tanh":
        cubic = add("Add", x, add("Mul", add("Pow", x, 3), 0.044715))
        step = add("Tanh", add("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        step = add("Erf", add("Div", x, math.sqrt(2)))
    graph.add_node(proto, "Mul", add("Mul", x, 0.5), add("Add", step, 1), name=gelu.output[0])
