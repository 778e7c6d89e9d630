"""The nodes of a transformer that FP16 would spoil, though their values may well fit it."""

from collections.abc import Collection, Iterable

import numpy as np
import onnx

from yolo_edge.model import graph

# Half of FP16's largest value, to leave room for images that were not tried.
FP16_LIMIT = float(np.finfo(np.float16).max) / 2
# Norms square and sum their inputs, and a softmax takes their exponentials.
_SUMMING = frozenset(
    {"InstanceNormalization", "LayerNormalization", "LogSoftmax", "ReduceL2", "Softmax"}
)


def fragile_nodes(proto: onnx.ModelProto) -> tuple[str, ...]:
    """Norms, softmaxes, and all arithmetic on positions: of samples, of sines and of the boxes.

    FP16 has about three digits, so a position near an input's far edge is off by up to a quarter
    of a pixel at each step. Convolutions and matrix products, the bulk of the work, stay in FP16.
    """
    source = proto.graph
    makers, readers = graph.producers(source), graph.consumers(source)
    layers = set(graph.weighted_layers(source))

    def back_to_layers(tensors: Iterable[str]) -> set[str]:
        found, waiting = set(), list(tensors)
        while waiting:
            tensor = waiting.pop()
            if tensor not in layers and (node := makers.get(tensor)) and node.name not in found:
                found.add(node.name)
                waiting += node.input
        return found

    names = {node.name for node in source.node if node.op_type in _SUMMING}
    positions = [value.name for value in source.output]
    for node in source.node:
        if node.op_type in ("GridSample", "Sin", "Cos"):
            names.add(node.name)
            positions.append(node.input[-1])
        elif node.op_type == "Sqrt":
            names |= _written_out_norm(node, makers, readers)
    names |= back_to_layers(positions)
    floats = graph.float_tensors(proto)
    return tuple(
        node.name
        for node in source.node
        if node.name in names and floats.intersection((*node.input, *node.output))
    )


def nodes_holding(proto: onnx.ModelProto, tensors: Collection[str]) -> tuple[str, ...]:
    """The nodes that write these large tensors, and all that carry them on up to a norm."""
    reached, names = set(tensors), []
    layers = set(graph.weighted_layers(proto.graph))
    for node in proto.graph.node:
        if reached.intersection((*node.input, *node.output)):
            names.append(node.name)
            if node.op_type not in _SUMMING and node.output[0] not in layers:
                reached.update(node.output)
    return tuple(names)


def _written_out_norm(
    root: onnx.NodeProto,
    makers: dict[str, onnx.NodeProto],
    readers: dict[str, list[onnx.NodeProto]],
) -> set[str]:
    """A norm that is spelt out, from its square through `root` to the division by that."""
    nodes = [root]
    while nodes[-1].op_type not in ("Pow", "Mul"):
        sources = [makers[name] for name in nodes[-1].input if name in makers]
        if len(sources) != 1 or sources[0].op_type in ("Conv", "Gemm", "MatMul"):
            break
        nodes.append(sources[0])
    divisions = readers[root.output[0]]
    # x * (1 / root) takes one more step than x / root.
    products = [node for d in divisions for node in readers[d.output[0]] if node.op_type == "Mul"]
    return {node.name for node in (*nodes, *divisions, *products)}
