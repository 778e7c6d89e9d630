"""The head of a detection transformer (DETR).

A DETR has a fixed number of queries, each of which finds at most one object. Its one head is shaped
(batch, 4 + classes, 1, queries): a box as cx, cy, width and height in input pixels, then the logits
whose sigmoids are the scores. So a query decodes as an anchor of the box coding "pixels" does.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import onnx
from msgspec import structs

from yolo_edge.model import graph
from yolo_edge.model.activations import sigmoid
from yolo_edge.model.description import InputSpec
from yolo_edge.model.onnx_model import OnnxModel
from yolo_edge.support.arrays import Floats, Indices

HEAD = "queries"


def add_head(
    proto: onnx.ModelProto, boxes: str, logits: str, shape: tuple[int, int], spec: InputSpec
) -> None:
    """`boxes` are shares of the input, and `shape` is how many queries and classes there are."""
    add = partial(graph.add_node, proto)
    queries, classes = shape
    sides = np.array((spec.width, spec.height) * 2, np.float32)
    pixels = add("Mul", add("Reshape", boxes, [-1, queries, 4]), sides)
    rows = add("Concat", pixels, add("Reshape", logits, [-1, queries, classes]), axis=2)
    columns = add("Transpose", rows, perm=[0, 2, 1])
    add("Reshape", columns, [-1, 4 + classes, 1, queries], name=HEAD)


def with_classes(model: OnnxModel, ids: Sequence[int], names: Sequence[str]) -> OnnxModel:
    """A DETR that gives only the classes with these ids, under these names.

    The others are still computed, as the network chooses its queries by all of them.
    """
    description = structs.replace(model.description, names=tuple(names))
    if list(ids) == list(range(len(model.description.names))):
        return replace(model, description=description)
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    (head,) = description.heads
    maker = graph.producers(proto.graph)[head.output]
    maker.name = maker.output[0] = f"{head.output}.of{len(model.description.names)}"
    channels = [*range(4), *(4 + index for index in ids)]
    graph.add_node(proto, "Gather", maker.name, channels, axis=1, name=head.output)
    proto.graph.node[-1].input[1] = proto.graph.initializer[-1].name = f"{maker.name}.kept"
    proto.graph.output[0].type.tensor_type.shape.dim[1].dim_value = len(channels)
    build = structs.replace(model.build, fp32_nodes=(*model.build.fp32_nodes, maker.name))
    return OnnxModel(proto, description, build)


def same_queries(exact: Floats, noisy: Floats) -> Indices:
    """For each of the `exact` rows of a head, the `noisy` row that is most like it.

    Most DETRs number their queries by a ranking, which the least noise changes.
    """
    sizes = np.tile(np.maximum(exact[:, None, 2:4], 1), 2)
    shifts = np.square((exact[:, None, :4] - noisy[:, :4]) / sizes).sum(2)
    before, after = sigmoid(exact[:, 4:]), sigmoid(noisy[:, 4:])
    # The squared distance between the scores, less a term that is the same for every noisy row.
    changes = np.square(after).sum(1) - 2 * before @ after.T
    nearest: Indices = (shifts + changes).argmin(1)
    return nearest
