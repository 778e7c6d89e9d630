"""Finds a DETR's logits and boxes, behind whatever top-k and box arithmetic its exporter added."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice, product
from typing import Literal, NamedTuple

import numpy as np
import onnx
from onnx.utils import Extractor

from yolo_edge.loading.foreign.outputs import CENTRE_TO_CORNERS
from yolo_edge.model import graph
from yolo_edge.model.activations import sigmoid, softmax
from yolo_edge.model.onnx_model import INPUT_NAME
from yolo_edge.runtime.reference import cpu_session
from yolo_edge.support.arrays import Floats
from yolo_edge.support.errors import YoloEdgeError

Activation = Literal["sigmoid", "softmax"]

# Each exporter's names for its raw logits and boxes. RF-DETR calls its logits "labels".
_RAW_NAMES = (("logits", "pred_boxes"), ("pred_logits", "pred_boxes"), ("labels", "dets"))
_MOST_PLANTED = 8
_MOST_TRIED = 64
_BACKGROUND_LOGIT = -12
_FOUND = 0.3
# Of a box in shares of the input, a score and a class.
_TOLERANCE = 0.001


class Queries(NamedTuple):
    """The tensors that end in (queries, classes) and in (queries, 4).

    A box is cx, cy, width and height, as shares of the input. `activation` is None if the graph
    ends in these tensors, and so does not show it.
    """

    logits: str
    boxes: str
    activation: Activation | None


def find_queries(proto: onnx.ModelProto) -> Queries:
    """`proto` has fixed shapes, for one image."""
    shapes = graph.shapes(proto)
    if raw := _raw_outputs(proto, shapes):
        return raw
    # Only small constants are needed, and each extraction copies what it is given.
    light = graph.without_weights(proto, 4096)
    light.graph.value_info.extend(graph.value_types(proto))
    extractor = Extractor(light)
    outputs = [value.name for value in proto.graph.output]
    fits = {}
    for queries in islice(_candidates(proto, shapes), _MOST_TRIED):
        tail = extractor.extract_model([queries.logits, queries.boxes], outputs)
        known = {"", queries.logits, queries.boxes, *graph.producers(tail.graph)}
        known |= {tensor.name for tensor in tail.graph.initializer}
        is_whole = all(known.issuperset(node.input) for node in tail.graph.node)
        if is_whole and (steps := _steps_to_outputs(tail, queries, shapes)) is not None:
            fits[queries] = steps
    if fits:
        # Finished boxes also pass through unchanged, so the pair with the most steps to go is it.
        return max(fits, key=fits.__getitem__)
    listed = ", ".join(f"{name:.40} {shapes[name]}" for name in outputs[:5])
    raise YoloEdgeError(
        f"It seems to be a DETR, but its outputs are not a top-k of its queries' boxes: {listed}. "
        "Export it with its own project's script, or so that it ends in `logits` and `pred_boxes`."
    )


def _raw_outputs(proto: onnx.ModelProto, shapes: graph.Shapes) -> Queries | None:
    names = [value.name for value in proto.graph.output]
    pairs = [pair for pair in _RAW_NAMES if set(pair) <= set(names)]
    if not pairs and len(names) == 2:
        pairs = [(a, b) for a, b in (names, names[::-1]) if shapes[a][-1:] != (4,)]
    makers = graph.producers(proto.graph)
    for logits, boxes in pairs:
        fit = len(shapes[logits]) == 3 and shapes[boxes] == (1, shapes[logits][1], 4)
        # A softmax may be followed by a Slice that drops the background.
        if fit and makers[logits].op_type not in ("Sigmoid", "Softmax", "Slice"):
            return Queries(logits, boxes, None)
    return None


def _candidates(proto: onnx.ModelProto, shapes: graph.Shapes) -> Iterator[Queries]:
    """Pairs of tensors that no layer with weights reads, those nearest to the outputs first."""
    layers = graph.weighted_layers(proto.graph)
    inner = {name for node in graph.nodes_before(proto.graph, layers) for name in node.input}
    tail = [node for node in reversed(proto.graph.node) if node.output[0] not in inner]

    def is_table(name: str) -> bool:
        return len(shapes[name]) > 1 and math.prod(shapes[name][:-2]) == 1

    for node in tail:
        if node.op_type not in ("Sigmoid", "Softmax") or not is_table(logits := node.input[0]):
            continue
        ranked = {n for after in graph.nodes_after(proto.graph, [logits]) for n in after.output}
        for boxes in (other.output[0] for other in tail):
            fits = is_table(boxes) and shapes[boxes][-2:] == (shapes[logits][-2], 4)
            if fits and boxes not in ranked and boxes != logits:
                yield Queries(logits, boxes, "sigmoid" if node.op_type == "Sigmoid" else "softmax")


def _steps_to_outputs(tail: onnx.ModelProto, queries: Queries, shapes: graph.Shapes) -> int | None:
    """How many of two steps the graph takes with made-up objects: to corners, and to pixels.

    None if its outputs are not those objects.
    """
    random = np.random.default_rng(0)
    count, slots = shapes[queries.logits][-2:]
    boxes = random.uniform((0.3, 0.3, 0.1, 0.1), (0.7, 0.7, 0.4, 0.4), (count, 4)).astype("f4")
    logits = np.full((count, slots), _BACKGROUND_LOGIT, np.float32)
    has_background = queries.activation == "softmax"
    if has_background:
        logits[:, -1] = 0
    chosen = random.permutation(count)[:_MOST_PLANTED]
    classes = random.integers(max(1, slots - has_background), size=len(chosen))
    logits[chosen, classes] = np.linspace(3, 1, len(chosen))
    scores = (softmax if has_background else sigmoid)(logits)[chosen, classes]

    feeds = {queries.logits: logits, queries.boxes: boxes}
    feeds = {name: values.reshape(shapes[name]) for name, values in feeds.items()}
    outputs = cpu_session(tail).run(None, feeds)
    height, width = shapes[INPUT_NAME][2:]
    forms = enumerate((boxes[chosen], boxes[chosen] @ CENTRE_TO_CORNERS))
    units = ((1, 1), (width, height), (height, width))
    readings = _readings(outputs, slots - has_background)
    for table, (is_corners, form), unit in product(readings, forms, units):
        found = table[table[:, 4] > _FOUND]
        found = found[np.argsort(-found[:, 4])] / (*unit, *unit, 1, 1)
        # A top-k may keep fewer than were planted.
        planted = np.column_stack((form, scores, classes))[: len(table)]
        if found.shape == planted.shape and np.allclose(found, planted, 0, _TOLERANCE):
            return int(is_corners + (unit != (1, 1)))
    return None


def _readings(outputs: Sequence[Floats], classes: int) -> Iterator[Floats]:
    """The ways to read the outputs as rows of a box, a score and a class."""
    if any(output.ndim < 2 or output.shape[:2] != (1, outputs[0].shape[1]) for output in outputs):
        return
    tables = [output.reshape(output.shape[1], -1) for output in outputs]
    boxes_first = sorted(tables, key=lambda table: table.shape[1] != 4)
    for parts in (boxes_first, boxes_first[::-1]):
        table = np.column_stack(parts)
        if table.shape[1] == 6:
            yield table
            yield table[:, [0, 1, 2, 3, 5, 4]]
        if table.shape[1] - 4 in (classes, classes + 1):
            scores = table[:, 4 : 4 + classes]
            yield np.column_stack((table[:, :4], scores.max(1), scores.argmax(1)))
