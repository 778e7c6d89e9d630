"""The same network at another input size, and the size that suits a frame."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache

import numpy as np
import onnx
from msgspec import structs

from yolo_edge.model import graph
from yolo_edge.model.codings import CODINGS
from yolo_edge.model.description import Description, InputSpec, check_description
from yolo_edge.model.onnx_model import INPUT_NAME, OnnxModel
from yolo_edge.model.placement import Placement
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.values import Size

# Every input size costs a compilation, so a frame's short side is rounded up to one of these
# shares of the long one: a panorama's, 16:9, 4:3 and a square's.
_SHAPES = (3 / 8, 9 / 16, 3 / 4, 1)
# On a CPU each size holds its own copy of the weights. With more than this, there are only two
# sizes: that for 16:9, and the full one.
_MANY_WEIGHTS = 16_000_000


class FixedSizeError(YoloEdgeError):
    """The graph's layers work at one input size only."""


def fitted_size(description: Description, frames: Iterable[Size]) -> Size:
    """The input that holds frames of these sizes at their usual scale, with little padding.

    It is the model's own size unless the model is letterboxed and the user has left the size open.
    It also is if a warp suits any of the frames, since no other size has that warp.
    """
    spec, sizes, stride = description.input, list(frames), _common_stride(description)
    if spec.resize != "letterbox" or spec.fixed or not sizes or stride is None:
        return spec.width, spec.height
    if warp := spec.warp:
        if any(warp.suits(*size) for size in sizes):
            return spec.width, spec.height
        spec = InputSpec(*unwarped_size(description), "letterbox")
    places = [Placement.fit(*size, spec) for size in sizes]

    def snug(needed: int, own: int) -> int:
        long_side = max(spec.width, spec.height)
        sides = (math.ceil(share * long_side / stride) * stride for share in _SHAPES)
        return min(own, next(side for side in sides if side >= needed))

    return (
        snug(max(place.width for place in places), spec.width),
        snug(max(place.height for place in places), spec.height),
    )


def unwarped_size(description: Description) -> Size:
    """The square input in which a frame of the warp's shape would have as many pixels.

    A warped input's own shape says nothing about frames, and is often very flat.
    """
    spec, stride = description.input, _common_stride(description)
    if spec.warp is None or stride is None:
        return spec.width, spec.height
    elongation = max(spec.warp.aspect, 1 / spec.warp.aspect) if spec.resize == "letterbox" else 1
    side = round(math.sqrt(spec.width * spec.height * elongation) / stride) * stride
    return side, side


def _common_stride(description: Description) -> int | None:
    """The least multiple of all heads' strides. None unless square cells tile the input."""
    if not CODINGS[description.box_coding].on_grid:
        return None
    spec, strides = description.input, []
    for head in description.heads:
        stride = spec.width // head.columns
        if (head.columns * stride, head.rows * stride) != (spec.width, spec.height):
            return None
        strides.append(stride)
    return math.lcm(*strides)


def _resized_description(description: Description, size: Size) -> Description:
    width, height = size
    heads = []
    for head in description.heads:
        stride = description.input.width // head.columns
        heads.append(structs.replace(head, rows=height // stride, columns=width // stride))
    spec = description.input.at(width, height)
    return structs.replace(description, input=spec, heads=tuple(heads))


def resized(model: OnnxModel, size: Size) -> OnnxModel:
    """A copy of the model for another (width, height). Raises FixedSizeError if it has only one."""
    old = model.description.input
    if size == (old.width, old.height):
        return model
    fixed = FixedSizeError(
        f"Its layers are fixed to {old.width}x{old.height}. For another --size, export it again "
        "at that size, or with dynamic shapes."
    )
    stride = _common_stride(model.description)
    if model.keeps_box_arithmetic or stride is None:
        raise fixed
    if size[0] % stride or size[1] % stride:
        raise YoloEdgeError(f"Both sides of --size have to be multiples of {stride}.")
    description = _resized_description(model.description, size)
    check_description(description, "The model")
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    _resize_layers(proto, (old.width, old.height), size)
    del proto.graph.value_info[:], proto.graph.output[:]
    proto.graph.input[0].CopyFrom(graph.declare(INPUT_NAME, ("batch", 3, *size[::-1])))
    for head in description.heads:
        proto.graph.output.append(
            graph.declare(head.output, ("batch", *description.shape_of(head)))
        )
    # Inference refuses a graph in which anything else still has the old size.
    try:
        shapes = graph.shapes(proto)
    except onnx.shape_inference.InferenceError:
        raise fixed from None
    if any(_changes_count(node, shapes) for node in proto.graph.node):
        raise fixed
    return replace(model, proto=proto, description=description)


def fitted_input(model: OnnxModel) -> Callable[[int, int], InputSpec]:
    """Gives a function from a frame's width and height to the input that it should get."""

    @cache
    def spec_at(size: Size) -> InputSpec:
        return _resized_if_free(model, size).description.input

    own = model.description.input
    weights = sum(math.prod(tensor.dims) for tensor in model.proto.graph.initializer)
    widescreen = fitted_size(model.description, [(16, 9)])

    def spec_for(width: int, height: int) -> InputSpec:
        size = fitted_size(model.description, [(width, height)])
        if weights <= _MANY_WEIGHTS or own.warp:
            return spec_at(size)
        return spec_at(widescreen) if np.less_equal(size, widescreen).all() else own

    return spec_for


def fitted(model: OnnxModel, frames: Iterable[Size]) -> OnnxModel:
    """The model at `fitted_size`, or as it is if its graph has only one size."""
    return _resized_if_free(model, fitted_size(model.description, frames))


def for_engine(model: OnnxModel) -> OnnxModel:
    """The model at its engine's one size, which is fitted to any `build.frame_size`."""
    if frame_size := model.build.frame_size:
        model = fitted(model, [frame_size])
    spec = structs.replace(model.description.input, fixed=True)
    description = structs.replace(model.description, input=spec)
    return OnnxModel(model.proto, description, structs.replace(model.build, frame_size=None))


def _resized_if_free(model: OnnxModel, size: Size) -> OnnxModel:
    try:
        return resized(model, size)
    except FixedSizeError:
        return model


def _resize_layers(proto: onnx.ModelProto, old: Size, new: Size) -> None:
    """Updates the layers that hold a grid's size as constants."""
    reshapes = [node for node in proto.graph.node if node.op_type == "Reshape"]
    pools = [node for node in proto.graph.node if node.op_type in ("AveragePool", "MaxPool")]
    shapes = graph.shapes(proto)
    for node in reshapes:
        source, target = shapes.get(node.input[0]), shapes.get(node.output[0])
        if source and target and (shape := _resized_target(source, target, old, new)):
            name = f"{node.output[0]}.shape.{new[0]}x{new[1]}"
            node.input[1] = graph.add_constant(proto, name, np.array([-1, *shape[1:]], np.int64))
    for node in pools:
        source = shapes.get(node.input[0], ())
        if _pools_whole_grid(node, source) and (grid := _resized_grid(source, old, new)):
            for item in node.attribute:
                if item.name in ("kernel_shape", "strides"):
                    item.ints[:] = grid
    graph.drop_unread_constants(proto.graph)


def _resized_target(
    source: tuple[int, ...], target: tuple[int, ...], old: Size, new: Size
) -> tuple[int, ...] | None:
    """The new shape for a Reshape that flattens a grid's cells, as attention does, or ends in one.

    Flattened cells are always the last axis. Any other axis of that length counts channels.
    """
    source_grid, target_grid = _resized_grid(source, old, new), _resized_grid(target, old, new)
    if source_grid and target[-1] == math.prod(source[-2:]):
        return (*target[:-1], math.prod(source_grid))
    return (*target[:-2], *target_grid) if target_grid else None


def _pools_whole_grid(pool: onnx.NodeProto, source: tuple[int, ...]) -> bool:
    """Whether it is a global pool, written with the grid's size as its window."""
    window = tuple(graph.attribute(pool, "kernel_shape"))
    is_padded = any(graph.attribute(pool, "pads", ())) or b"SAME" in graph.attribute(
        pool, "auto_pad", b""
    )
    # A window of 2 x 2 halves a grid, and covers it only by chance.
    return window == source[-2:] and window != (2, 2) and not is_padded


def _resized_grid(shape: tuple[int, ...], old: Size, new: Size) -> tuple[int, int] | None:
    """The new rows and columns, if the shape ends in square cells that tile the old input."""
    if len(shape) < 4 or shape[-2:] == (1, 1):
        return None
    stride = old[0] // shape[-1]
    if (shape[-1] * stride, shape[-2] * stride) != old:
        return None
    return new[1] // stride, new[0] // stride


def _changes_count(node: onnx.NodeProto, shapes: dict[str, tuple[int, ...]]) -> bool:
    """Whether it is a Reshape that no longer fits its input, which inference may let pass."""
    if node.op_type != "Reshape" or node.input[0] not in shapes:
        return False
    source, target = shapes[node.input[0]], shapes[node.output[0]]
    return math.prod(source) != math.prod(target) or source[:1] != target[:1]
