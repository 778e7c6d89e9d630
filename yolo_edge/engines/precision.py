"""The portable graph's precision, restated in the forms that each TensorRT takes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from yolo_edge.model.graph import (
    add_constant,
    attribute,
    constants,
    consumers,
    float_tensors,
    producers,
    set_attribute,
)
from yolo_edge.model.onnx_model import INPUT_NAME, OnnxModel
from yolo_edge.support.errors import YoloEdgeError

_QDQ = ("QuantizeLinear", "DequantizeLinear")
_FP16_QDQ_OPSET, _FP16_QDQ_IR_VERSION = 19, 9
_FP16 = np.finfo(np.float16)


def fp32_node_names(model: OnnxModel) -> frozenset[str]:
    """The nodes that the model lists, and those whose own weights are too large for FP16."""
    graph = model.proto.graph
    large = {
        tensor.name
        for tensor in graph.initializer
        if tensor.data_type == TensorProto.FLOAT
        and np.abs(numpy_helper.to_array(tensor)).max(initial=0) > _FP16.max
    }
    large |= {after for after, quantise in _pairs(graph).items() if quantise.input[0] in large}
    return frozenset(
        node.name
        for node in graph.node
        if node.op_type not in _QDQ
        and (
            node.name in model.build.fp32_nodes
            or large.intersection(node.input[position] for position in _data_inputs(node))
        )
    )


def fp16_ports(model: onnx.ModelProto, fp32_nodes: frozenset[str]) -> frozenset[str]:
    """The input and the outputs that can be FP16, because no FP32 node reads or writes them."""
    made_by, readers = producers(model.graph), consumers(model.graph)
    neighbours = {output.name: [made_by[output.name]] for output in model.graph.output}
    neighbours[INPUT_NAME] = readers[INPUT_NAME]
    return frozenset(
        port
        for port, nodes in neighbours.items()
        if not any(node.name in fp32_nodes for node in nodes)
    )


def typed_fp16(model: onnx.ModelProto, fp32_nodes: frozenset[str]) -> onnx.ModelProto:
    """The graph with FP16 tensors, for a TensorRT that takes precision from types alone.

    The input and the outputs are FP16 too, unless an FP32 node reads or writes them.
    """
    typed = _emptied(model)
    if INPUT_NAME in fp16_ports(model, fp32_nodes):
        typed.graph.input[0].type.tensor_type.elem_type = TensorProto.FLOAT16
    retyper = _Retyper(model, typed.graph, fp32_nodes)
    for node in model.graph.node:
        retyper.add(node)
    for output in typed.graph.output:
        output.type.tensor_type.elem_type = retyper.types[output.name]
    if _pairs(model.graph):
        _raise_opset(typed)
    return typed


def _raise_opset(model: onnx.ModelProto) -> None:
    """From 17 to the first with FP16 Q/DQ. Of our operators, only the reductions have changed.

    ONNX's version converter would do the same, at the cost of several copies of the weights.
    """
    model.opset_import[0].version = _FP16_QDQ_OPSET
    model.ir_version = max(model.ir_version, _FP16_QDQ_IR_VERSION)
    for node in (node for node in model.graph.node if node.op_type.startswith("Reduce")):
        for item in [item for item in node.attribute if item.name == "axes"]:
            axes = np.array(item.ints, np.int64)
            node.input.append(add_constant(model, f"{node.output[0]}.axes", axes))
            node.attribute.remove(item)


class _Retyper:
    def __init__(
        self, model: onnx.ModelProto, target: onnx.GraphProto, fp32_nodes: frozenset[str]
    ) -> None:
        source = model.graph
        self._floats = float_tensors(model)
        self.types = {value.name: value.type.tensor_type.elem_type for value in target.input}
        self._target = target
        self._fp32_nodes = fp32_nodes
        self._constants = constants(source)
        self._producers, self._consumers = producers(source), consumers(source)

    def add(self, source: onnx.NodeProto) -> None:
        node = onnx.NodeProto()
        node.CopyFrom(source)
        kind = TensorProto.FLOAT if self._is_fp32(source) else TensorProto.FLOAT16
        for position, name in enumerate(source.input):
            wanted = kind if position in _data_inputs(source) else TensorProto.FLOAT
            if name in self._constants:
                value = self._constants[name]
                if source.op_type in _QDQ and position == 1:
                    # A scale that rounds to zero would divide by it.
                    value = np.maximum(value, np.float32(_FP16.smallest_subnormal))
                elif source.op_type == "QuantizeLinear" and position == 0:
                    # Values already on the grid keep their integers when the scale is rounded.
                    value = _rounded(source, self._constants)
                node.input[position] = self._store(name, value, wanted)
            elif name in self._floats and self.types[name] != wanted:
                node.input[position] = self._cast(name, wanted)
        if node.op_type == "Cast" and node.output[0] in self._floats:
            set_attribute(node, "to", kind)
        self.types |= dict.fromkeys(self._floats.intersection(node.output), kind)
        self._target.node.append(node)

    def _is_fp32(self, node: onnx.NodeProto) -> bool:
        """Q/DQ nodes follow their neighbours, since a cast between them would stop a fusion."""
        if node.op_type == "QuantizeLinear" and node.input[0] not in self._constants:
            producer = self._producers.get(node.input[0])
            return producer is not None and self._is_fp32(producer)
        if node.op_type in _QDQ:
            readers = self._consumers[node.output[0]]
            return any(r.op_type != "QuantizeLinear" and self._is_fp32(r) for r in readers)
        return node.name in self._fp32_nodes

    def _store(self, name: str, value: NDArray[Any], kind: int) -> str:
        if value.dtype == np.float32 and kind == TensorProto.FLOAT16:
            name, value = f"{name}.fp16", value.astype(np.float16)
        if name not in self.types:
            self.types[name] = helper.np_dtype_to_tensor_dtype(value.dtype)
            self._target.initializer.append(numpy_helper.from_array(value, name))
        return name

    def _cast(self, source: str, kind: int) -> str:
        name = f"{source}.{'fp16' if kind == TensorProto.FLOAT16 else 'fp32'}"
        if name not in self.types:
            self.types[name] = kind
            self._target.node.append(helper.make_node("Cast", [source], [name], name, to=kind))
        return name


@dataclass(frozen=True)
class ImplicitInt8:
    """A Q/DQ graph as DLA takes it before TensorRT 11: a float graph, and its tensors' scales.

    `fp16_nodes` are the convolutions whose weights were not quantised. TensorRT would otherwise
    quantise any of them that has scales on both sides.
    """

    proto: onnx.ModelProto
    scales: dict[str, float]
    fp16_nodes: frozenset[str]


def implicit_int8(model: onnx.ModelProto) -> ImplicitInt8:
    graph = model.graph
    values, pairs = constants(graph), _pairs(graph)
    weights = {name: pairs.pop(name) for name in list(pairs) if pairs[name].input[0] in values}
    outputs = {output.name for output in graph.output}
    # The tensors on both sides of a pair become one, which keeps an output's name.
    merged = {after: quantise.input[0] for after, quantise in pairs.items()}
    renamed = {merged[name]: name for name in outputs & merged.keys()}

    def survivor(name: str) -> str:
        return survivor(merged[name]) if name in merged else renamed.get(name, name)

    scales: dict[str, float] = {}
    for after, quantise in pairs.items():
        scale = values[quantise.input[1]].item()
        if scales.setdefault(survivor(after), scale) != scale:
            raise YoloEdgeError(
                f"The tensor {survivor(after)} has two INT8 scales, and DLA holds only one. "
                "Export the model again with --dla."
            )
    plain = _emptied(model)
    plain.graph.node.extend(node for node in graph.node if node.op_type not in _QDQ)
    for node in plain.graph.node:
        node.input[:] = [survivor(name) for name in node.input]
        node.output[:] = [survivor(name) for name in node.output]
    for name in consumers(plain.graph):
        if name in weights or name in values:
            value = _rounded(weights[name], values) if name in weights else values[name]
            plain.graph.initializer.append(numpy_helper.from_array(value, name))
    unquantised = (n.name for n in graph.node if n.op_type == "Conv" and n.input[1] not in weights)
    return ImplicitInt8(plain, scales, frozenset(unquantised))


def _pairs(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    """Each Q/DQ pair's first node, under the name of the pair's output."""
    made_by = producers(graph)
    return {n.output[0]: made_by[n.input[0]] for n in graph.node if n.op_type == "DequantizeLinear"}


def _rounded(quantise: onnx.NodeProto, values: dict[str, NDArray[Any]]) -> NDArray[Any]:
    """What the Q/DQ pair that starts with this node makes of its constant."""
    kernel, scale = values[quantise.input[0]], values[quantise.input[1]]
    if scale.ndim:
        scale = scale.reshape(-1, *[1] * (kernel.ndim - 1 - attribute(quantise, "axis", 1)))
    rounded: NDArray[Any] = np.clip(np.rint(kernel / scale), -128, 127) * scale
    return rounded


def _data_inputs(node: onnx.NodeProto) -> range:
    """The positions of inputs whose floats share the node's type. Resize's factors do not."""
    return range(1 if node.op_type == "Resize" else len(node.input))


def _emptied(model: onnx.ModelProto) -> onnx.ModelProto:
    graph = helper.make_graph([], model.graph.name, model.graph.input, model.graph.output)
    return helper.make_model(graph, ir_version=model.ir_version, opset_imports=model.opset_import)
