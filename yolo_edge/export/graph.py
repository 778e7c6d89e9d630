"""Looking things up in an ONNX graph."""

from collections import defaultdict
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    found = (helper.get_attribute_value(item) for item in node.attribute if item.name == name)
    return next(found, default)


def constants(graph: onnx.GraphProto) -> dict[str, NDArray[Any]]:
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}


def producers(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    return {name: node for node in graph.node for name in node.output}


def consumers(graph: onnx.GraphProto) -> defaultdict[str, list[onnx.NodeProto]]:
    readers = defaultdict(list)
    for node in graph.node:
        for name in dict.fromkeys(node.input):
            readers[name].append(node)
    return readers


def shapes(model: onnx.ModelProto) -> dict[str, tuple[int, ...]]:
    """Every computed tensor's shape, and the input's. A free batch axis counts as 1."""
    # Inference copies its model several times, so it gets the kernels' shapes without their values.
    small = [tensor for tensor in model.graph.initializer if np.prod(tensor.dims) <= 64]
    large = [
        helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        for tensor in model.graph.initializer
        if np.prod(tensor.dims) > 64
    ]
    light = helper.make_graph(
        model.graph.node, "shapes", [*model.graph.input, *large], model.graph.output, small
    )
    inferred = onnx.shape_inference.infer_shapes(
        helper.make_model(light, opset_imports=model.opset_import), strict_mode=True
    ).graph
    return {
        value.name: tuple(axis.dim_value or 1 for axis in value.type.tensor_type.shape.dim)
        for value in (*model.graph.input, *inferred.value_info, *inferred.output)
    }
