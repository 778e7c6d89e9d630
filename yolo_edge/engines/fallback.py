"""Taking out of INT8 the layers for which TensorRT finds no implementation."""

import re
from collections.abc import Collection
from dataclasses import replace

import onnx

from yolo_edge.model.graph import attribute, consumers, groups, keep_only, producers
from yolo_edge.model.onnx_model import OnnxModel

_NO_IMPLEMENTATION = re.compile(r"Could not find any implementation for node (.*)")
_COMPILED_SPAN = re.compile(r"ForeignNode\[(.+?)\.\.\.(.+?)\]")
_QUANTISE, _DEQUANTISE = "QuantizeLinear", "DequantizeLinear"


def int8_nodes(graph: onnx.GraphProto) -> list[str]:
    """The nodes that read a quantised tensor, and so may be computed in INT8."""
    quantised = {node.output[0] for node in graph.node if node.op_type == _DEQUANTISE}
    readers = (node for node in graph.node if quantised.intersection(node.input))
    return [node.name for node in readers if node.op_type != _QUANTISE]


def unimplemented_nodes(graph: onnx.GraphProto, errors: str) -> list[str]:
    """The INT8 nodes that a failed build's errors blame. There are none for any other failure."""
    layers = "\n".join(_NO_IMPLEMENTATION.findall(errors))
    named = {node.name for node in graph.node if _mentions(layers, node.name)}
    # A compiled part of the network has only its first and last nodes in its name.
    for span in _COMPILED_SPAN.finditer(layers):
        ends = [index for index, node in enumerate(graph.node) if _mentions(span[0], node.name)]
        if ends:
            named.update(node.name for node in graph.node[ends[0] : ends[-1] + 1])
    candidates = int8_nodes(graph)
    if named.isdisjoint(candidates):
        named = _readers_after_quantising(graph, named)
    return [name for name in candidates if name in named]


def _mentions(layer: str, node: str) -> bool:
    """A fused layer has a name such as "conv1.kernel.q + conv1 + PWN(leaky1)"."""
    before, after = r"(?:^|[\s(\[]|\.\.\.)", r"(?:$|[\s,)\]]|\.(?!\w)|\.\.\.)"
    return bool(node) and re.search(before + re.escape(node) + after, layer) is not None


def _readers_after_quantising(graph: onnx.GraphProto, names: set[str]) -> set[str]:
    """The nodes for whose sake the named ones write INT8."""
    readers = consumers(graph)
    reached = [node for node in graph.node if node.name in names]
    for kind in (_QUANTISE, _DEQUANTISE):
        following = [reader for node in reached for reader in readers[node.output[0]]]
        reached += [node for node in following if node.op_type == kind]
    pairs = (node for node in reached if node.op_type == _DEQUANTISE)
    return {reader.name for node in pairs for reader in readers[node.output[0]]}


def with_their_like(graph: onnx.GraphProto, names: Collection[str]) -> list[str]:
    """These INT8 nodes, and the others with the same operator, window, stride and grouping."""

    def form(node: onnx.NodeProto) -> str:
        window = attribute(node, "kernel_shape"), attribute(node, "strides")
        return repr((node.op_type, window, groups(node) > 1))

    forms = {form(node) for node in graph.node if node.name in names}
    alike = {node.name for node in graph.node if form(node) in forms}
    return [name for name in int8_nodes(graph) if name in alike]


def without_int8(model: OnnxModel, names: Collection[str]) -> OnnxModel:
    """A copy in which these nodes read their inputs and weights as they were before quantising."""
    if not names:
        return model
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    made_by = producers(proto.graph)
    unquantised = {
        node.output[0]: made_by[node.input[0]].input[0]
        for node in proto.graph.node
        if node.op_type == _DEQUANTISE
    }
    for node in proto.graph.node:
        while node.name in names and unquantised.keys() & node.input:
            node.input[:] = [unquantised.get(name, name) for name in node.input]
    keep_only(proto.graph, [output.name for output in model.proto.graph.output])
    for output, declared in zip(proto.graph.output, model.proto.graph.output, strict=True):
        output.CopyFrom(declared)
    return replace(model, proto=proto)
