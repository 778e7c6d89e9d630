"""Finds which family a DETR belongs to, and so which pixels it takes and how it scores."""

import numpy as np
import onnx

from yolo_edge.loading.foreign.detr.tails import Activation
from yolo_edge.loading.foreign.families import DETR_FAMILIES
from yolo_edge.loading.foreign.refusals import CONVOLUTIONS
from yolo_edge.model import graph
from yolo_edge.model.activations import softmax
from yolo_edge.support.arrays import Floats
from yolo_edge.support.errors import YoloEdgeError

_SMALLEST_PATCH = 8
_SURE = 0.9
_CHOICES = (
    "rt-detr (pixels from 0 to 1, sigmoid scores), rf-detr (ImageNet's mean and deviation, "
    "sigmoid scores) or detr (ImageNet's mean and deviation, a softmax with a background class)"
)


def family_of(
    proto: onnx.ModelProto, logits: Floats, activation: Activation | None, forced: str | None
) -> str:
    """`logits` are those of an image of noise, and `activation` is the graph's own, if any."""
    samples = any(node.op_type == "GridSample" for node in proto.graph.node)
    if activation is None and not samples and _ends_in_background(logits):
        activation = "softmax"
    if forced:
        family = DETR_FAMILIES.get(forced)
        if family is None:
            raise YoloEdgeError(f"It is a DETR, not a YOLO. Leave out --family {forced}.")
        # Every DETR with deformable attention is trained with sigmoids, unless its graph says not.
        if (activation or ("sigmoid" if samples else family.activation)) != family.activation:
            raise YoloEdgeError(
                f"Its scores are no {family.activation}, as those of the family {forced} are. "
                f"The families are {_CHOICES}."
            )
        return forced
    if activation == "softmax" and not samples:
        return "detr"
    if activation != "softmax" and samples:
        if _cuts_patches(proto):
            return "rf-detr"
        if _selects_before_sampling(proto):
            return "rt-detr"
    raise YoloEdgeError(
        "It is a DETR, but its graph does not tell which pixels it expects or how it scores. "
        f"Name its family with --family: {_CHOICES}."
    )


def _ends_in_background(logits: Floats) -> bool:
    """Under a softmax, most queries are sure of the last class, which means "no object"."""
    is_sure = (softmax(logits)[:, -1] > _SURE) & (logits[:, -1] > 0)
    return bool(logits.shape[1] > 1 and np.mean(is_sure) > 0.5)


def _cuts_patches(proto: onnx.ModelProto) -> bool:
    """Whether its backbone is a vision transformer. Those are all trained on normalised pixels."""
    convolutions = (node for node in proto.graph.node if node.op_type in CONVOLUTIONS)
    return any(min(graph.attribute(c, "strides", [1])) >= _SMALLEST_PATCH for c in convolutions)


def _selects_before_sampling(proto: onnx.ModelProto) -> bool:
    """Whether it has RT-DETR's encoder. Deformable DETR's samples before any query is chosen."""
    chosen = [name for node in proto.graph.node if node.op_type == "TopK" for name in node.output]
    decoder = {node.name for node in graph.nodes_after(proto.graph, chosen)}
    return all(node.name in decoder for node in proto.graph.node if node.op_type == "GridSample")
