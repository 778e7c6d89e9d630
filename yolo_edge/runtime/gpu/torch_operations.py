"""Each ONNX operator that the torch backend runs, as a function of tensors."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, TypeAlias

import onnx
import torch
from onnx import helper
from torch import Tensor
from torch.nn import functional

from yolo_edge.runtime.gpu.torch_transformers import TRANSFORMER_SETTINGS, transformer_operation
from yolo_edge.support.errors import YoloEdgeError

Operation: TypeAlias = Callable[..., Tensor]

_PLAIN: dict[str, Operation] = {
    "Abs": torch.abs,
    "Add": torch.add,
    "And": torch.logical_and,
    "Cos": torch.cos,
    "Div": lambda a, b: torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "Equal": torch.eq,
    "Erf": torch.erf,
    "Exp": torch.exp,
    "Floor": torch.floor,
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "Greater": torch.gt,
    "HardSwish": functional.hardswish,
    "Identity": lambda x: x,
    "IsNaN": torch.isnan,
    "Less": torch.lt,
    "Log": torch.log,
    "MatMul": torch.matmul,
    "Max": lambda *parts: reduce(torch.maximum, parts),
    "Min": lambda *parts: reduce(torch.minimum, parts),
    "Mul": torch.mul,
    "Neg": torch.neg,
    "Not": torch.logical_not,
    "Or": torch.logical_or,
    "Pow": torch.pow,
    "Reciprocal": torch.reciprocal,
    "Relu": torch.relu,
    "Sigmoid": torch.sigmoid,
    "Sin": torch.sin,
    "Softplus": functional.softplus,
    "Sqrt": torch.sqrt,
    "Sub": torch.sub,
    "Tanh": torch.tanh,
    "Where": torch.where,
}
# Their inputs after the first are settings, which are read once.
WITH_SETTINGS = ("Pad", "Reshape", "Resize", "Slice", "Split", *TRANSFORMER_SETTINGS)
# The coordinates and roundings under which a whole scale just repeats each pixel.
_REPEATING = {
    (b"asymmetric", b"floor"),
    (b"half_pixel", b"round_prefer_floor"),
    (b"pytorch_half_pixel", b"round_prefer_floor"),
}


class UnknownOperatorError(YoloEdgeError):
    def __init__(self, node: onnx.NodeProto) -> None:
        self.node = f"the {node.op_type} node {node.name!r}"
        super().__init__(
            f"--backend torch cannot run {self.node}. Use --backend tensorrt or --backend cpu."
        )


def operation_of(node: onnx.NodeProto, settings: list[Any], part: int) -> Operation:
    """What gives the node's output number `part`. A setting of None is not a constant."""
    given = {item.name: helper.get_attribute_value(item) for item in node.attribute}
    plain_window = given.get("auto_pad", b"NOTSET") == b"NOTSET"
    match node.op_type, settings:
        case _ if None in settings or (part and node.op_type not in ("Split", "TopK")):
            pass
        case kind, _ if kind in _PLAIN:
            return _PLAIN[kind]
        case "Conv", _ if plain_window:
            return _convolution(given)
        case "MaxPool", _ if plain_window and set(given.get("dilations", [1])) == {1}:
            return _max_pool(given)
        case "AveragePool", _ if plain_window and _pads_alike(given):
            return _average_pool(given)
        case "LeakyRelu", _:
            return lambda x: functional.leaky_relu(x, given.get("alpha", 0.01))
        case "Softmax", _:
            return lambda x: x.softmax(given.get("axis", -1))
        case "Concat", _:
            return lambda *parts: torch.cat(parts, given["axis"])
        case "Split", [] | [[]]:
            return lambda x: x.chunk(len(node.output), given.get("axis", 0))[part]
        case "Split", [sizes]:
            return lambda x: x.narrow(given.get("axis", 0), sum(sizes[:part]), sizes[part])
        case "Transpose", _ if "perm" in given:
            return lambda x: x.permute(given["perm"])
        case "Reshape", [shape]:
            return lambda x: x.reshape([size or x.shape[axis] for axis, size in enumerate(shape)])
        case "QuantizeLinear" | "DequantizeLinear", _:
            return _quantisation(node.op_type, given.get("axis", 1))
        case "Resize", [_, [1, 1, down, across], *_] if _repeats(given, down, across):
            return lambda x: functional.interpolate(x, scale_factor=(down, across))
        case "Resize", [_, [1, 1, down, across], *_] if _is_bilinear(given):
            return lambda x: functional.interpolate(x, scale_factor=(down, across), mode="bilinear")
        case "Slice", _ if all(step > 0 for steps in settings[3:] for step in steps):
            return _slice(*settings)
        case "Pad", [[0, before, top, left, 0, after, bottom, right], *rest] if _pads_with_zeros(
            given, rest
        ):
            return lambda x: functional.pad(x, (left, right, top, bottom, before, after))
        case _ if operation := transformer_operation(node.op_type, given, settings, part):
            return operation
    raise UnknownOperatorError(node)


def _repeats(given: Mapping[str, Any], *scales: float) -> bool:
    coordinates = given.get("coordinate_transformation_mode", b"half_pixel")
    return (
        given.get("mode", b"nearest") == b"nearest"
        and (coordinates, given.get("nearest_mode", b"round_prefer_floor")) in _REPEATING
        and all(scale % 1 == 0 for scale in scales)
    )


def _is_bilinear(given: Mapping[str, Any]) -> bool:
    coordinates = given.get("coordinate_transformation_mode", b"half_pixel")
    return given.get("mode") == b"linear" and coordinates in (b"half_pixel", b"pytorch_half_pixel")


def _pads_with_zeros(given: Mapping[str, Any], value_and_axes: list[Any]) -> bool:
    return given.get("mode", b"constant") == b"constant" and not any(value_and_axes)


def _pads_alike(given: Mapping[str, Any]) -> bool:
    top, left, bottom, right = given.get("pads", (0, 0, 0, 0))
    return (top, left) == (bottom, right)


def _slice(
    starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] = (), steps: Sequence[int] = ()
) -> Operation:
    cuts = list(map(slice, starts, ends, steps or [1] * len(starts)))

    def apply(x: Tensor) -> Tensor:
        index = [slice(None)] * x.ndim
        for axis, cut in zip(axes or range(len(cuts)), cuts, strict=True):
            index[axis] = cut
        if x.ndim == 4 and x.stride(1) == 1:
            # A slice's gradient is laid out in the order of its axes, so this keeps channels last.
            batch, channels, rows, columns = index
            return x.permute(0, 2, 3, 1)[batch, rows, columns, channels].permute(0, 3, 1, 2)
        return x[tuple(index)]

    return apply


def _padding(given: Mapping[str, Any], fill: float) -> tuple[Operation, tuple[int, int]]:
    """A padding step, and the padding left to the layer, which can only pad both sides alike."""
    top, left, bottom, right = given.get("pads", (0, 0, 0, 0))
    if _pads_alike(given):
        return _PLAIN["Identity"], (top, left)
    return lambda x: functional.pad(x, (left, right, top, bottom), value=fill), (0, 0)


def _convolution(given: Mapping[str, Any]) -> Operation:
    pad, padding = _padding(given, 0)
    options = (given.get("strides", 1), padding, given.get("dilations", 1), given.get("group", 1))
    return lambda x, kernel, bias=None: functional.conv2d(pad(x), kernel, bias, *options)


def _max_pool(given: Mapping[str, Any]) -> Operation:
    pad, padding = _padding(given, -math.inf)
    size, stride = given["kernel_shape"], given.get("strides", 1)
    rounds_up = bool(given.get("ceil_mode"))
    return lambda x: functional.max_pool2d(pad(x), size, stride, padding, ceil_mode=rounds_up)


def _average_pool(given: Mapping[str, Any]) -> Operation:
    window = (given["kernel_shape"], given.get("strides", 1), given.get("pads", (0, 0))[:2])
    rounds_up, counts_padding = bool(given.get("ceil_mode")), bool(given.get("count_include_pad"))
    return lambda x: functional.avg_pool2d(x, *window, rounds_up, counts_padding)


def _quantisation(kind: str, axis: int) -> Operation:
    """Symmetric INT8, as TensorRT requires. The whole numbers are held in floats."""

    def apply(x: Tensor, scale: Tensor, _zero_point: Tensor | None = None) -> Tensor:
        if scale.numel() > 1:
            scale = scale.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))
        return (x / scale).round_().clamp_(-128, 127) if kind == "QuantizeLinear" else x * scale

    return apply
