"""Measures what FP16 costs a transformer, and keeps more of it in FP32 if that is too much."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import onnx
from msgspec import structs
from onnx import TensorProto, helper, numpy_helper

from yolo_edge.calibration.agreement import CLEAR_SCORE, FEWEST_OBJECTS, clear_objects
from yolo_edge.calibration.holdout import HoldOut
from yolo_edge.calibration.inference import detect
from yolo_edge.calibration.pictures import Picture
from yolo_edge.datasets.dataset import spread
from yolo_edge.engines.precision import fp32_node_names, typed_fp16
from yolo_edge.model import graph
from yolo_edge.model.onnx_model import INPUT_NAME, OnnxModel

# Per cent of the AP.
MAX_DROP = 0.5
# The estimate is fitted to INT8's even noise, and would excuse FP16's rare but gross errors.
# DEIMv2 disagrees with itself by 0.6% in sound FP16, and by 2.9% where it loses 6% of its AP.
_MOST_DISAGREEMENT = 1.2
_MOST_PICTURES = 16


class GuardedHalf(NamedTuple):
    """`drop` is the estimated per cent of the AP lost, or None with too few objects to tell."""

    model: OnnxModel
    drop: float | None


def guard_fp16(model: OnnxModel, pictures: list[Picture]) -> GuardedHalf:
    """The model with the fewest FP32 nodes, of three choices, that loses at most MAX_DROP.

    The choices are the nodes that it lists, all but the convolutions' part, and all of them.
    """
    pictures = spread(pictures, _MOST_PICTURES)
    exact = detect(model.proto, model.description, pictures, CLEAR_SCORE) if pictures else []
    if clear_objects(exact) < FEWEST_OBJECTS:
        return GuardedHalf(model, None)
    holdout = HoldOut(model.proto, model.description, pictures)
    for more in ([], _transformer(model.proto.graph)):
        candidate = _with_fp32(model, more)
        accuracy = holdout.measure(with_fp16_rounding(candidate))
        if accuracy.drop <= MAX_DROP and accuracy.evidence.disagreement <= _MOST_DISAGREEMENT:
            return GuardedHalf(candidate, accuracy.drop)
    return GuardedHalf(_with_fp32(model, list(model.proto.graph.node)), 0.0)


def with_fp16_rounding(model: OnnxModel) -> onnx.ModelProto:
    """The graph that TensorRT is given for FP16, in a form that a CPU computes alike.

    ONNX Runtime would run FP16 layers in float32 and skip the rounding between them. Here every
    FP16 tensor is rounded. The sums inside a layer stay float32, which a GPU's need not.
    """
    proto = typed_fp16(model.proto, fp32_node_names(model))
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_types(proto)}
    for tensor in proto.graph.initializer:
        if tensor.data_type == TensorProto.FLOAT16:
            values = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    for value in (*proto.graph.input, *proto.graph.output):
        value.type.tensor_type.elem_type = TensorProto.FLOAT

    nodes = list(proto.graph.node)
    if types[INPUT_NAME] == TensorProto.FLOAT16:
        rounded = f"{INPUT_NAME}.rounded"
        for node in nodes:
            node.input[:] = [rounded if name == INPUT_NAME else name for name in node.input]
        nodes.insert(0, helper.make_node("Identity", [INPUT_NAME], [rounded]))
        types[rounded] = TensorProto.FLOAT16
    del proto.graph.node[:]
    for node in nodes:
        halves = [name for name in node.output if types.get(name) == TensorProto.FLOAT16]
        if halves and node.op_type == "Cast":
            graph.set_attribute(node, "to", TensorProto.FLOAT)
        node.output[:] = [f"{name}.exact" if name in halves else name for name in node.output]
        proto.graph.node.append(node)
        for name in halves:
            half = graph.add_node(
                proto, "Cast", f"{name}.exact", name=f"{name}.half", to=TensorProto.FLOAT16
            )
            proto.graph.node.append(helper.make_node("Cast", [half], [name], to=TensorProto.FLOAT))
    return proto


def _transformer(source: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The matrix products, and the nodes that follow one with no convolution in between."""
    reached: set[str] = set()
    nodes = []
    for node in source.node:
        follows = node.op_type != "Conv" and reached.intersection(node.input)
        if follows or node.op_type in ("Gemm", "MatMul"):
            reached.update(node.output)
            nodes.append(node)
    return nodes


def _with_fp32(model: OnnxModel, nodes: list[onnx.NodeProto]) -> OnnxModel:
    names = dict.fromkeys((*model.build.fp32_nodes, *(node.name for node in nodes)))
    return replace(model, build=structs.replace(model.build, fp32_nodes=tuple(names)))
