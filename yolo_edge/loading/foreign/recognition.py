"""Finds which family a graph belongs to, and turns the graph into a model of ours."""

from dataclasses import replace

import onnx
from msgspec import structs

from yolo_edge.loading.foreign.cutting import Cut, box_arithmetic_nodes
from yolo_edge.loading.foreign.families import FAMILIES, Family, Layout
from yolo_edge.loading.foreign.layouts import classes_in, fits, output_as_heads
from yolo_edge.loading.foreign.metadata import Metadata
from yolo_edge.loading.foreign.normalise import (
    at_fixed_size,
    in_colour,
    repackaged,
    takes_batches,
    with_free_batch,
)
from yolo_edge.loading.foreign.outputs import keep_one_table
from yolo_edge.loading.foreign.plausibility import require_plausible
from yolo_edge.loading.foreign.refusals import (
    ImageInput,
    not_a_detector,
    require_list_of_boxes,
    require_plain_input,
)
from yolo_edge.model import graph
from yolo_edge.model.description import BuildOptions
from yolo_edge.model.onnx_model import INPUT_NAME, OnnxModel, shapes_within_limits
from yolo_edge.runtime.reference import ONNX_RUNTIME_ERRORS
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.limits import MAX_CLASSES, require_within

# What ONNX's libraries raise over a graph.
GRAPH_ERRORS = (
    RuntimeError,
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    onnx.version_converter.ConvertError,
    *ONNX_RUNTIME_ERRORS,
)
_SELECTING_OPS = {"ArgMax", "NonMaxSuppression", "TopK"}


def recognise_graph(
    proto: onnx.ModelProto, image: ImageInput, metadata: Metadata, forced: str | None, named: int
) -> OnnxModel:
    """The model, with numbers for class names. `proto` may be changed.

    `forced` is the user's --family, and `named` is how many classes have names, if any do.
    """
    try:
        proto = at_fixed_size(proto, image)
        require_list_of_boxes(proto, shapes_within_limits(proto, "It"))
        keep_one_table(proto)
        require_plain_input(proto)
        if not image.grey:
            return _read(proto, metadata, forced, named)
        model = _read(in_colour(proto), metadata, forced, named)
    except GRAPH_ERRORS as error:
        raise unrunnable(image, error) from error
    spec = structs.replace(model.description.input, color="rgb")
    return replace(model, description=structs.replace(model.description, input=spec))


def unrunnable(image: ImageInput, error: Exception) -> YoloEdgeError:
    hint = "A free size has to be a multiple of its largest stride, usually 32. "
    return YoloEdgeError(f"Its graph cannot be run. {hint * image.free}\n{error}")


def _read(proto: onnx.ModelProto, metadata: Metadata, forced: str | None, named: int) -> OnnxModel:
    """Cuts the box arithmetic off where a family's is confirmed, and otherwise keeps it."""
    cut = Cut(proto)
    operators = {node.op_type for node in proto.graph.node}
    is_end_to_end = "TopK" in operators and "NonMaxSuppression" not in operators
    shaped_like = []
    for name, family in FAMILIES.items():
        if (family.nms_kind == "none") != is_end_to_end:
            continue
        for layout in family.layouts:
            if (description := cut.describe(family, layout)) is None:
                continue
            shaped_like.append(name)
            if not cut.confirms(layout, description):
                continue
            if forced not in (None, name):
                raise YoloEdgeError(
                    f"Its graph is of the family {name}. Leave out --family {forced}."
                )
            if takes_batches(body := with_free_batch(cut.body(description))):
                return OnnxModel(body, description, BuildOptions())
            return _with_own_arithmetic(proto, name, len(description.names))

    if _is_pose(cut, operators):
        raise not_a_detector("pose")
    if forced and shaped_like and forced not in shaped_like:
        raise YoloEdgeError(
            f"Its output, shaped {cut.output_shape}, is not that of the family {forced}: its last "
            "convolutions do not fit that family's head."
        )
    chosen = forced or (None if shaped_like else _family_by_metadata(metadata, cut, named))
    if not chosen:
        raise YoloEdgeError(
            "Neither its graph nor its metadata says how to read its output, shaped "
            f"{cut.output_shape}. If it follows one of these families, name it with --family: "
            f"{', '.join(FAMILIES)}."
        )
    return _with_own_arithmetic(proto, chosen, named)


def _is_pose(cut: Cut, operators: set[str]) -> bool:
    """Whether it is an Ultralytics pose model, with keypoints beside its boxes and classes."""
    if len(cut.channels) != 3:
        return False
    _, classes, extra = cut.channels
    _, rows, columns = cut.output_shape
    is_ranked = bool(operators & {"NonMaxSuppression", "TopK"})
    return rows == 4 + classes + extra or (is_ranked and columns == 6 + extra)


def _family_by_metadata(metadata: Metadata, cut: Cut, named: int) -> str | None:
    """The one family that has this exporter, and whose usual output has this shape."""
    fitting = [
        name
        for name, family in FAMILIES.items()
        if family.exporter == metadata.exporter and fits(family.layouts[0], cut.output_shape, named)
    ]
    return fitting[0] if metadata.exporter and named and len(fitting) == 1 else None


def _with_own_arithmetic(proto: onnx.ModelProto, name: str, named: int) -> OnnxModel:
    """The whole graph, read from its output as that family's. Its box arithmetic stays FP32."""
    family, shapes = FAMILIES[name], graph.shapes(proto)
    output = shapes[proto.graph.output[0].name]
    batch, _, height, width = shapes[INPUT_NAME]
    if batch > 1:
        raise YoloEdgeError(f"Its head is fixed to {batch} images at once. Export it with batch 1.")
    layout = _layout_of(proto, family, output)
    if layout == "ranked" and not named:
        raise YoloEdgeError("It does not say how many classes it has. List them with --names.")
    classes = classes_in(layout, output) or named
    if not fits(layout, output, classes):
        raise YoloEdgeError(f"Its output, shaped {output}, is not that of the family {name}.")
    require_within("It", classes, "classes", MAX_CLASSES)
    require_plausible(proto, name, layout, classes)
    description = output_as_heads(proto, layout, family.describe(width, height, classes))
    proto = repackaged(proto, batch)
    return OnnxModel(proto, description, BuildOptions(fp32_nodes=box_arithmetic_nodes(proto)))


def _layout_of(proto: onnx.ModelProto, family: Family, output: tuple[int, ...]) -> Layout:
    """Which of the family's layouts the graph writes, by its shape and its operators."""
    operators = {node.op_type for node in proto.graph.node}
    # Six columns are also a box, an objectness and one class.
    may_be_one_class = family.objectness and not operators & _SELECTING_OPS
    if "ranked" in family.layouts and output[2] == 6 and not may_be_one_class:
        return "ranked"
    usual = family.layouts[0]
    return "rows" if usual == "grid" and "Exp" in operators else usual
