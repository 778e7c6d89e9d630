"""A detector's ONNX graph, with its heads changed to another set's classes."""

import copy
import logging
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from msgspec import structs

from yolo_edge.datasets.classes import match_classes, numbered
from yolo_edge.model import graph
from yolo_edge.model.description import BuildOptions
from yolo_edge.model.onnx_model import OnnxModel
from yolo_edge.support.arrays import Floats, Indices
from yolo_edge.support.errors import YoloEdgeError, some

log = logging.getLogger(__name__)


def adapted(source: OnnxModel, names: tuple[str, ...], origin: object) -> OnnxModel:
    """`source` with heads for `names`. Boxes, objectness and classes of the same name stay.

    A new class starts as the mean of the source's classes. The result needs NMS even if the source
    did not, since training makes several cells answer for one object.
    """
    require_trainable(source, origin)
    old = source.description
    new = structs.replace(
        old,
        input=structs.replace(old.input, resize="letterbox"),
        names=names,
        class_activation="sigmoid",
        nms_kind="iou",
    )
    known = same_classes(names, old.names)
    if kept := [name for name, index in zip(names, known, strict=True) if index >= 0]:
        log.info("The weights already know %s.", some(kept))
    proto = copy.deepcopy(source.proto)
    stored = graph.constants(proto.graph)
    outputs = {output.name: output for output in proto.graph.output}
    for head in old.heads:
        # Classes are the last of an anchor's channels, so the last convolution has them all.
        conv = graph.head_makers(proto.graph, head.output)[-1]
        sizes = len(head.anchors), len(old.names)
        weights = [_with_classes(part, *sizes, known) for part in weights_of(conv, stored)]
        set_weights(proto, {conv.output[0]: weights})
        outputs[head.output].CopyFrom(graph.declare(head.output, ("batch", *new.shape_of(head))))
    del proto.graph.value_info[:]
    model = OnnxModel(proto, new, BuildOptions())
    model.check(origin)
    return model


def same_classes(names: Sequence[str], known: Sequence[str]) -> Indices:
    """Each name's index among `known`, or -1. Bare numbers match only in equal lists."""
    if (numbered(names) or numbered(known)) and list(names) != list(known):
        return np.full(len(names), -1)
    return match_classes(names, known)


def set_weights(proto: onnx.ModelProto, weights: Mapping[str, Sequence[Floats]]) -> None:
    """Gives convolutions, named by their outputs, a new kernel and bias.

    Each gets constants of its own, since exporters let layers share equal ones.
    """
    convs = [node for node in proto.graph.node if node.output[0] in weights]
    for conv in convs:
        del conv.input[1:]
    graph.drop_unread_constants(proto.graph)
    for conv in convs:
        name = conv.output[0]
        for part, values in zip(("kernel", "bias"), weights[name], strict=True):
            conv.input.append(graph.add_constant(proto, f"{name}.learnt.{part}", values))


def weights_of(conv: onnx.NodeProto, stored: Mapping[str, Floats]) -> tuple[Floats, Floats]:
    """The kernel and the bias, which is zero if the convolution has none."""
    kernel, *biases = (stored[name] for name in conv.input[1:] if name)
    return kernel, biases[0] if biases else np.zeros(len(kernel), np.float32)


def plain_convolutions(body: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    """By output, those whose weights are stored and not computed."""
    stored = {"", *(tensor.name for tensor in body.initializer)}
    convs = (node for node in body.node if node.op_type == "Conv")
    return {conv.output[0]: conv for conv in convs if stored.issuperset(conv.input[1:])}


def head_ends(model: OnnxModel) -> set[str]:
    """The outputs of the nodes that compute the heads' channels."""
    ends = (graph.head_makers(model.proto.graph, head.output) for head in model.description.heads)
    return {node.output[0] for nodes in ends for node in nodes}


def _with_classes(values: Floats, anchors: int, classes: int, known: Indices) -> Floats:
    """A kernel or a bias, in which each anchor's last `classes` filters are replaced."""
    by_anchor = values.reshape(anchors, -1, *values.shape[1:])
    others, old = by_anchor[:, :-classes], by_anchor[:, -classes:]
    choices = np.concatenate((old, old.mean(1, keepdims=True)), 1)  # -1 picks the mean
    return np.concatenate((others, choices[:, known]), 1).reshape(-1, *values.shape[1:])


def require_trainable(source: OnnxModel, origin: object) -> None:
    if source.description.has_queries:
        raise YoloEdgeError(
            f"{origin} is a DETR, and yolo-edge trains only YOLOs. Fine-tune it with its own "
            "project, or have it teach a YOLO with `yolo-edge distill`."
        )
    if source.build.precision == "int8" or source.why_cpu_only():
        raise YoloEdgeError(
            f"{origin} is quantised, so it cannot be trained. Start from the float model."
        )
    convs = plain_convolutions(source.proto.graph)
    dense = {name for name, conv in convs.items() if graph.groups(conv) == 1}
    if source.keeps_box_arithmetic or not head_ends(source) <= dense:
        raise YoloEdgeError(
            f"{origin} cannot be trained, as its box arithmetic cannot be separated from its "
            "network. Start from a plain export of YOLOv5, v8, 11, 26 or YOLOX."
        )
