"""Looking things up in an ONNX graph, and adding to it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Shapes: TypeAlias = dict[str, tuple[int, ...]]


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    found = (helper.get_attribute_value(item) for item in node.attribute if item.name == name)
    return next(found, default)


def set_attribute(node: onnx.NodeProto, name: str, value: Any) -> None:
    others = [item for item in node.attribute if item.name != name]
    del node.attribute[:]
    node.attribute.extend([*others, helper.make_attribute(name, value)])


def groups(conv: onnx.NodeProto) -> int:
    return int(attribute(conv, "group", 1))


def declare(name: str, shape: Sequence[int | str]) -> onnx.ValueInfoProto:
    """A float32 input or output."""
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)


def constants(graph: onnx.GraphProto) -> dict[str, NDArray[Any]]:
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}


def add_constant(proto: onnx.ModelProto, name: str, value: NDArray[Any]) -> str:
    # Filled in place, since appending a finished tensor copies its values twice more.
    tensor = proto.graph.initializer.add(name=name, dims=value.shape)
    tensor.data_type = helper.np_dtype_to_tensor_dtype(value.dtype)
    tensor.raw_data = value.tobytes()
    return name


def add_node(
    proto: onnx.ModelProto, kind: str, *inputs: Any, name: str = "", **attributes: Any
) -> str:
    """Gives the name of the node and its output. An input that is no name becomes a constant."""
    name = name or f"added.{len(proto.graph.node)}"
    names = [
        item
        if isinstance(item, str)
        else add_constant(proto, f"{name}.{position}", np.asarray(item))
        for position, item in enumerate(inputs)
    ]
    proto.graph.node.append(helper.make_node(kind, names, [name], name, **attributes))
    return name


def keep_only(graph: onnx.GraphProto, outputs: list[str]) -> None:
    """Makes these tensors the outputs, and drops all that they do not need."""
    needed = {tuple(node.output) for node in nodes_before(graph, outputs)}
    for index in reversed(range(len(graph.node))):
        if tuple(graph.node[index].output) not in needed:
            del graph.node[index]
    del graph.output[:], graph.value_info[:]
    graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
    drop_unread_constants(graph)


def drop_unread_constants(graph: onnx.GraphProto) -> None:
    read = {name for node in graph.node for name in node.input}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in read:
            del graph.initializer[index]


def producers(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    return {name: node for node in graph.node for name in node.output}


def consumers(graph: onnx.GraphProto) -> defaultdict[str, list[onnx.NodeProto]]:
    readers = defaultdict(list)
    for node in graph.node:
        for name in dict.fromkeys(node.input):
            readers[name].append(node)
    return readers


def head_makers(graph: onnx.GraphProto, output: str) -> list[onnx.NodeProto]:
    """The nodes that compute a head's channels, in their order. Usually they are convolutions."""
    makers = producers(graph)
    last = makers[output]
    return (
        [makers[name] for name in last.input] if last.op_type in ("Concat", "Identity") else [last]
    )


def weighted_layers(graph: onnx.GraphProto) -> list[str]:
    """The results of the convolutions and linear layers. Box arithmetic's matrices do not count."""
    # From centres to corners takes a matrix of 4 x 4, and D-FINE's mean over bins takes a vector.
    weights = {t.name for t in graph.initializer if len(t.dims) > 1 and math.prod(t.dims) > 16}
    return [
        node.output[0]
        for node in graph.node
        if node.op_type == "Conv"
        or (node.op_type in ("Gemm", "MatMul") and weights.intersection(node.input[:2]))
    ]


def nodes_before(graph: onnx.GraphProto, tensors: Iterable[str]) -> list[onnx.NodeProto]:
    """The nodes that any of the tensors depends on, last first."""
    needed, nodes = set(tensors), []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(node.input)
            nodes.append(node)
    return nodes


def nodes_after(graph: onnx.GraphProto, tensors: Iterable[str]) -> list[onnx.NodeProto]:
    """The nodes whose results depend on any of the tensors."""
    reached, nodes = set(tensors), []
    for node in graph.node:
        if reached.intersection(node.input):
            reached.update(node.output)
            nodes.append(node)
    return nodes


def computed_tensors(graph: onnx.GraphProto) -> set[str]:
    """The inputs, and all that depends on them."""
    inputs = {value.name for value in graph.input}
    return inputs | {name for node in nodes_after(graph, inputs) for name in node.output}


def shapes(model: onnx.ModelProto, batch: int = 1) -> Shapes:
    """Every computed tensor's shape, and the input's. Any other free axis counts as 1."""
    return {
        value.name: tuple(axis.dim_value or 1 for axis in value.type.tensor_type.shape.dim)
        for value in value_types(model, batch)
    }


def float_tensors(model: onnx.ModelProto) -> set[str]:
    """The computed tensors that hold float32, and the input."""
    float32 = onnx.TensorProto.FLOAT
    return {v.name for v in value_types(model) if v.type.tensor_type.elem_type == float32}


def without_weights(model: onnx.ModelProto, most_values: int) -> onnx.ModelProto:
    """A copy in which each constant with more values is one more input, of the same name."""
    source = model.graph
    small = [tensor for tensor in source.initializer if math.prod(tensor.dims) <= most_values]
    large = [
        helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        for tensor in source.initializer
        if math.prod(tensor.dims) > most_values
    ]
    light = helper.make_graph(source.node, "light", [*source.input, *large], source.output, small)
    return helper.make_model(light, opset_imports=model.opset_import, ir_version=model.ir_version)


def value_types(model: onnx.ModelProto, batch: int = 1) -> list[onnx.ValueInfoProto]:
    """The inferred type of every computed tensor, and the input's, with a free batch axis set."""
    # Inference copies its model several times.
    light = without_weights(model, most_values=64)
    inputs = light.graph.input[: len(model.graph.input)]
    for axis in (axis for value in inputs for axis in value.type.tensor_type.shape.dim[:1]):
        axis.dim_value = axis.dim_value or batch
    inferred = onnx.shape_inference.infer_shapes(light, strict_mode=True).graph
    return [*inputs, *inferred.value_info, *inferred.output]
