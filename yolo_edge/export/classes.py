"""Cutting classes out of a model's heads."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import onnx
from msgspec import structs
from numpy.typing import NDArray

from yolo_edge.model import graph
from yolo_edge.model.description import Description
from yolo_edge.model.onnx_model import OnnxModel
from yolo_edge.model.queries import with_classes
from yolo_edge.support.errors import YoloEdgeError


def channels_of(description: Description, names: Collection[str]) -> NDArray[np.bool_]:
    """Which of an anchor's channels these classes need."""
    return np.array([True] * description.first_class + [n in names for n in description.names])


def keep_classes(model: OnnxModel, wanted: tuple[str | int, ...]) -> OnnxModel:
    """A float model that computes only these classes, numbered from 0 in their old order."""
    description = model.description
    chosen = {description.names[index] for index in description.class_ids(wanted)}
    names = tuple(name for name in description.names if name in chosen)
    if names == description.names:
        return model
    if description.has_queries:
        ids = [index for index, name in enumerate(description.names) if name in chosen]
        return with_classes(model, ids, names)
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    ends = [graph.head_makers(proto.graph, head.output) for head in description.heads]
    if obstacle := _obstacle(model, [node for nodes in ends for node in nodes]):
        raise YoloEdgeError(
            f"Classes cannot be cut out of this model, as {obstacle}. "
            "`yolo-edge run --classes` filters them instead."
        )
    stays = channels_of(description, names)
    values = graph.constants(proto.graph)
    outputs = {output.name: output for output in proto.graph.output}
    for head, convs in zip(description.heads, ends, strict=True):
        filters = np.cumsum([len(values[conv.input[1]]) for conv in convs])
        parts = np.split(np.tile(stays, len(head.anchors)), filters[:-1])
        for conv, part in zip(convs, parts, strict=True):
            for position, weights in enumerate(conv.input[1:]):
                name = f"{conv.name}.{len(names)}.{position}"
                conv.input[1 + position] = graph.add_constant(proto, name, values[weights][part])
        outputs[head.output].type.tensor_type.shape.dim[1].dim_value = sum(map(np.sum, parts))
    graph.drop_unread_constants(proto.graph)
    del proto.graph.value_info[:]
    return replace(model, proto=proto, description=structs.replace(description, names=names))


def _obstacle(model: OnnxModel, ends: list[onnx.NodeProto]) -> str | None:
    """Why classes cannot be cut out, if they cannot. `ends` are the heads' last nodes."""
    readers = graph.consumers(model.proto.graph)
    if model.description.class_activation == "softmax":
        return "its softmax makes each score depend on all the others"
    if any(node.op_type != "Conv" or graph.groups(node) > 1 for node in ends):
        return "its heads do not end in plain convolutions"
    outputs = {head.output for head in model.description.heads}
    read_by = {reader.output[0] for node in ends for reader in readers[node.output[0]]}
    if read_by - outputs or any(readers[output] for output in outputs):
        return "later layers read its heads"
    return None
