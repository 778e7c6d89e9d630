"""Refuses graphs that would be misread as one of the families, and says what each is."""

import math
from typing import NamedTuple

import onnx
from onnx import TensorProto, helper

from yolo_edge.loading.foreign.detr.inputs import SECOND_INPUTS
from yolo_edge.model import graph
from yolo_edge.model.onnx_model import INPUT_NAME
from yolo_edge.support.errors import YoloEdgeError

CONVOLUTIONS = ("Conv", "ConvInteger", "QLinearConv")
_ARITHMETIC = {"Add", "BatchNormalization", "Div", "Mul", "Sub"}
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16)
_POOLING = {"AveragePool", "Gemm", "GlobalAveragePool", "GlobalMaxPool", "MatMul", "ReduceMean"}
# ImageNet-21k has 21,843. A longer row is a flattened table of boxes.
_MOST_LABELS = 30_000
_TASKS = {
    "segment": "a segmentation",
    "pose": "a pose",
    "obb": "an oriented-box",
    "classify": "a classification",
}


class ImageInput(NamedTuple):
    """A graph's input. `free` says that the graph leaves a side open, which is 0 until chosen."""

    width: int
    height: int
    grey: bool = False
    free: bool = False


def not_a_detector(task: str) -> YoloEdgeError:
    kind = _TASKS.get(task) or f"a {task!r:.40}"
    return YoloEdgeError(f"It is {kind} model, and yolo-edge runs only detectors of upright boxes.")


def require_standard_operators(proto: onnx.ModelProto) -> None:
    used = {node.op_type for node in proto.graph.node}
    private = {node.op_type for node in proto.graph.node if node.domain not in ("", "ai.onnx")}
    if private := private | {kind for kind in used if not onnx.defs.has(kind)}:
        raise YoloEdgeError(
            f"It uses operators that are not ONNX's own: {', '.join(sorted(private)):.200}. Use "
            "the file as it was before a plug-in, an optimiser or a quantiser added them."
        )


def require_image_input(proto: onnx.ModelProto) -> ImageInput:
    others = {*SECOND_INPUTS, *(tensor.name for tensor in proto.graph.initializer)}
    inputs = [value for value in proto.graph.input if value.name not in others]
    if len(inputs) == 1:
        image = inputs[0].type.tensor_type
        sides = [max(axis.dim_value, 0) for axis in image.shape.dim]
        if image.elem_type in _FLOATS and len(sides) == 4 and sides[1] in (0, 1, 3):
            _, channels, height, width = sides
            return ImageInput(width, height, grey=channels == 1, free=not (width and height))
    found = ", ".join(helper.printable_type(value.type) for value in inputs) or "none"
    raise YoloEdgeError(
        "A detector takes one input of floats shaped (batch, 3 or 1, height, width), but its "
        f"inputs are: {found}."
    )


def require_list_of_boxes(proto: onnx.ModelProto, shapes: dict[str, tuple[int, ...]]) -> None:
    """The first output has to be a table of upright boxes. For one image it may be flat."""
    output, *others = (shapes.get(value.name, ()) for value in proto.graph.output)
    operators = {node.op_type for node in proto.graph.node}
    batch = shapes[INPUT_NAME][0]
    if _is_classifier(output, batch, operators):
        raise not_a_detector("classify")
    is_flat_table = len(output) == 2 and batch == 1 and output[0] > 1
    if len(output) != 3 and not is_flat_table:
        raise YoloEdgeError(
            f"Its first output is shaped {output}, which is no YOLO's list of boxes. Export it "
            "with its detection layer and without NMS."
        )
    # Heads' raw maps may come beside the table, and then it has a box for each of their cells.
    grids = {shape[2:] for shape in others if len(shape) == 4}
    if grids and sum(map(math.prod, grids)) not in output[1:]:
        raise not_a_detector("segment")
    if {"Sin", "Cos"} <= operators:
        raise not_a_detector("obb")


def _is_classifier(output: tuple[int, ...], batch: int, operators: set[str]) -> bool:
    """Whether it pools each image down to one row of scores."""
    if len(output) != 2 or operators & {"NonMaxSuppression", "TopK"}:
        return False
    return output[0] == batch and output[1] <= _MOST_LABELS and bool(operators & _POOLING)


def require_plain_input(proto: onnx.ModelProto) -> None:
    """Refuses a graph that scales its own pixels: we would scale them a second time."""
    first = next((node for node in proto.graph.node if node.op_type in CONVOLUTIONS), None)
    before = graph.nodes_before(proto.graph, first.input[:1] if first else ())
    if found := sorted(_ARITHMETIC.intersection(node.op_type for node in before)):
        raise YoloEdgeError(
            f"It has its own preprocessing ({', '.join(found)} before the first convolution), so "
            "nothing tells which pixels it expects. Export it without that step."
        )
