"""Turns a DETR's graph into a model of ours. model/queries.py describes the head that it gets."""

from contextlib import suppress
from functools import partial

import numpy as np
import onnx
from msgspec import structs

from yolo_edge.loading.foreign.detr.batching import with_any_batch
from yolo_edge.loading.foreign.detr.families import family_of
from yolo_edge.loading.foreign.detr.inputs import fix_second_inputs
from yolo_edge.loading.foreign.detr.lowering import at_our_opset
from yolo_edge.loading.foreign.detr.stated import Stated
from yolo_edge.loading.foreign.detr.tails import Activation, Queries, find_queries
from yolo_edge.loading.foreign.families import DETR_FAMILIES, UNCHANGED, Normalisation
from yolo_edge.loading.foreign.normalise import at_fixed_size, in_colour, rename, repackaged
from yolo_edge.loading.foreign.plausibility import noise_image, probe
from yolo_edge.loading.foreign.recognition import GRAPH_ERRORS, unrunnable
from yolo_edge.loading.foreign.refusals import ImageInput, not_a_detector, require_plain_input
from yolo_edge.model import graph
from yolo_edge.model.description import BuildOptions, Description, Head, InputSpec
from yolo_edge.model.fragile import FP16_LIMIT, fragile_nodes, nodes_holding
from yolo_edge.model.onnx_model import INPUT_NAME, IR_VERSION, OnnxModel, shapes_within_limits
from yolo_edge.model.queries import HEAD, add_head
from yolo_edge.runtime.reference import cpu_session
from yolo_edge.support.arrays import Floats
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.limits import MAX_CLASSES, require_within

_OTHER_TASKS = {"masks": "segment", "pred_masks": "segment", "keypoints": "pose"}
# Keeps a logarithm finite. It is far under any threshold.
_TINY = np.float32(1e-7)
# A box may reach past the image, but not typically by this share of it.
_LARGEST_SHARE = 2
_TOLERANCE = 0.01


def recognise_detr(
    proto: onnx.ModelProto, image: ImageInput, stated: Stated, forced: str | None
) -> OnnxModel:
    """The model, with a numbered class for every logit but a background. `proto` may be changed.

    `forced` is the user's --family.
    """
    for output in proto.graph.output:
        if task := _OTHER_TASKS.get(output.name):
            raise not_a_detector(task)
    try:
        fix_second_inputs(proto, image.width, image.height)
        proto = at_fixed_size(proto, image)
        if (batch := shapes_within_limits(proto, "It")[INPUT_NAME][0]) > 1:
            raise YoloEdgeError(
                f"It is fixed to {batch} images at once. Export it with batch 1 or a free batch. "
                "Either then takes any --batch."
            )
        require_plain_input(proto)
        return _read(in_colour(proto) if image.grey else proto, image, stated, forced)
    except GRAPH_ERRORS as error:
        raise unrunnable(image, error) from error


def _read(
    proto: onnx.ModelProto, image: ImageInput, stated: Stated, forced: str | None
) -> OnnxModel:
    queries = find_queries(proto)
    graph.keep_only(proto.graph, [queries.logits, queries.boxes])
    logits, boxes = (values.reshape(-1, values.shape[-1]) for values in probe(proto))
    require_within("It", logits.shape[1], "classes", MAX_CLASSES)
    _require_centres(proto, queries, boxes)
    family = DETR_FAMILIES[family_of(proto, logits, queries.activation, forced or stated.family)]
    normalisation = family.normalisation if forced else stated.normalisation or family.normalisation
    if normalisation != UNCHANGED:
        if image.grey:
            raise YoloEdgeError("It takes grey images, and does not say how they are normalised.")
        _normalise_input(proto, normalisation)

    spec = InputSpec(image.width, image.height)
    class_logits, classes = _class_logits(proto, queries.logits, logits.shape, family.activation)
    add_head(proto, queries.boxes, class_logits, (len(logits), classes), spec)
    graph.keep_only(proto.graph, [HEAD])
    proto = repackaged(proto, 1)
    proto.ir_version = IR_VERSION
    description = Description(
        spec,
        (Head(HEAD, 1, len(logits), ((1, 1),)),),
        tuple(map(str, range(classes))),
        nms_kind="none",
        box_coding="pixels",
        objectness=False,
    )
    if (batched := _batched(proto)) is None:
        # Such a model counts as keeping its arithmetic, and so runs one frame at a time.
        _end_in_scores(proto, classes)
        description = structs.replace(description, class_activation="none")
    proto = batched or proto
    fp32_nodes = dict.fromkeys((*fragile_nodes(proto), *nodes_holding(proto, _overflowing(proto))))
    return OnnxModel(proto, description, BuildOptions(fp32_nodes=tuple(fp32_nodes)))


def _end_in_scores(proto: onnx.ModelProto, classes: int) -> None:
    raw = f"{HEAD}.logits"
    rename(proto.graph, {HEAD: raw})
    proto.graph.node[-1].name = raw
    is_box = (np.arange(4 + classes) < 4).reshape(-1, 1, 1)
    graph.add_node(proto, "Where", is_box, raw, graph.add_node(proto, "Sigmoid", raw), name=HEAD)


def _require_centres(proto: onnx.ModelProto, queries: Queries, boxes: Floats) -> None:
    """A graph may give its boxes as they are, which shows nothing. So their values are checked."""
    if graph.producers(proto.graph)[queries.boxes].op_type == "Sigmoid":
        return
    if np.median(boxes[:, :2]) > _LARGEST_SHARE:
        raise YoloEdgeError("Its boxes are pixels, where a DETR's are shares of the image.")
    if (boxes[:, 2:] > boxes[:, :2]).all():
        raise YoloEdgeError("Its boxes are corners, where a DETR's are centres and sizes.")


def _normalise_input(proto: onnx.ModelProto, normalisation: Normalisation) -> None:
    """Inside the graph, so that every runtime feeds it pixels from 0 to 1.

    The first convolution cannot take this over, since it pads with normalised zeros.
    """
    rename(proto.graph, {INPUT_NAME: f"{INPUT_NAME}.normalised"})
    network = list(proto.graph.node)
    del proto.graph.node[:]
    mean, deviation = np.array(normalisation, np.float32).reshape(2, 1, 3, 1, 1)
    centred = graph.add_node(proto, "Sub", INPUT_NAME, mean, name=f"{INPUT_NAME}.centred")
    graph.add_node(proto, "Div", centred, deviation, name=f"{INPUT_NAME}.normalised")
    proto.graph.node.extend(network)


def _class_logits(
    proto: onnx.ModelProto, logits: str, shape: tuple[int, ...], activation: Activation
) -> tuple[str, int]:
    """The logits whose sigmoids are the scores, and how many a query has.

    Under a softmax, the background is dropped and a query keeps only its best class.
    """
    classes = shape[1]
    if activation == "sigmoid":
        return logits, classes
    if classes < 2:
        raise YoloEdgeError("It has no class but the background.")
    add = partial(graph.add_node, proto)
    scores = add("Slice", add("Softmax", logits, axis=-1), [0], [classes - 1], [-1])
    # From opset 18, ReduceMax takes its axes in another way.
    best = add("TopK", scores, [1], axis=-1)
    proto.graph.node[-1].output.append(f"{best}.class")
    scores = add("Where", add("Less", scores, best), np.float32(0), scores)
    rest = add("Sub", np.float32(1), scores)
    odds = add("Div", add("Add", scores, _TINY), add("Add", rest, _TINY))
    return add("Log", odds), classes - 1


def _batched(proto: onnx.ModelProto) -> onnx.ModelProto | None:
    """The graph at our opset and with a free batch, if that computes the same."""
    with suppress(*GRAPH_ERRORS):
        batched = with_any_batch(at_our_opset(proto))
        onnx.checker.check_model(graph.without_weights(batched, 64))
        noise = noise_image(proto)
        (alone,) = probe(proto)
        (together,) = cpu_session(batched).run(
            None, {INPUT_NAME: np.concatenate((1 - noise, noise))}
        )
        if together.shape == (2, *alone.shape):
            # The least rounding can reorder queries, or swap one of them for another.
            errors = np.abs(np.sort(together[1]) - np.sort(alone)) / (1 + np.abs(np.sort(alone)))
            return batched if np.median(errors, -1).max() < _TOLERANCE else None
    return None


def _overflowing(proto: onnx.ModelProto) -> set[str]:
    """The layers' results that are too large for FP16, on noise.

    Some vision transformers have a few such values whatever the image shows.
    """
    if not (layers := graph.weighted_layers(proto.graph)):  # Another tool has quantised them all.
        return set()
    watched = onnx.ModelProto()
    watched.CopyFrom(proto)
    add = partial(graph.add_node, watched)
    graph.keep_only(watched.graph, [add("ReduceMax", add("Abs", name)) for name in layers])
    peaks = probe(watched)
    return {name for name, peak in zip(layers, peaks, strict=True) if peak.max() > FP16_LIMIT}
