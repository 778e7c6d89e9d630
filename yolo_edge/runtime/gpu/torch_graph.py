"""An exported ONNX graph, read as PyTorch operations."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from torch import Tensor
from torch.nn import functional

from yolo_edge.errors import YoloEdgeError
from yolo_edge.onnx_model import INPUT_NAME, OnnxModel

Operation: TypeAlias = Callable[..., Tensor]

_PLAIN: dict[str, Operation] = {
    "Add": torch.add,
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "Identity": lambda x: x,
    "Mul": torch.mul,
    "Relu": torch.relu,
    "Sigmoid": torch.sigmoid,
    "Softplus": functional.softplus,
    "Tanh": torch.tanh,
}
# Their inputs after the first are settings, which are read once.
_WITH_SETTINGS = ("Pad", "Resize", "Slice")


@dataclass(frozen=True)
class _Step:
    operation: Operation
    inputs: list[str]
    output: str
    dtype: torch.dtype


class TorchGraph:
    """Computes in FP16 where the model asks for it. Q/DQ nodes round as they would in INT8, but
    the arithmetic stays float32. Nothing waits for the device, so a run can be captured."""

    def __init__(self, model: OnnxModel, device: str) -> None:
        graph = model.proto.graph
        self._stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self._constants: dict[str, Tensor] = {}
        self._steps: list[_Step] = []
        for node in graph.node:
            half = model.build.precision == "fp16" and node.name not in model.build.fp32_nodes
            self._add(node, torch.float16 if half else torch.float32, device)
        del self._stored

        outputs = {value.name for value in graph.output}
        last_use = {name: index for index, step in enumerate(self._steps) for name in step.inputs}
        self._constants = {
            name: value for name, value in self._constants.items() if name in last_use
        }
        self._spent = [
            {name for name in step.inputs if last_use[name] == index} - outputs
            for index, step in enumerate(self._steps)
        ]

    @torch.no_grad()
    def run(self, images: Tensor, heads: Mapping[str, Tensor]) -> None:
        """Fills `heads`, by output name."""
        # cuDNN's FP16 kernels work in this layout, and would otherwise convert at every layer.
        images = images.to(self._steps[0].dtype, memory_format=torch.channels_last)
        values = {**self._constants, INPUT_NAME: images}
        for step, spent in zip(self._steps, self._spent, strict=True):
            values[step.output] = step.operation(*(values[n].to(step.dtype) for n in step.inputs))
            for name in spent:
                del values[name]
        for name, head in heads.items():
            head.copy_(values[name])

    def _add(self, node: onnx.NodeProto, dtype: torch.dtype, device: str) -> None:
        inputs = [name for name in node.input if name]
        settings = []
        if node.op_type in _WITH_SETTINGS:
            settings = [self._stored.get(name) for name in node.input[1:]]
            inputs = inputs[:1]
        operation = _operation(node, settings)
        for name in inputs:
            if name in self._stored and name not in self._constants:
                stored = self._stored[name].astype(np.float32)
                self._constants[name] = torch.as_tensor(stored, device=device)
        if all(name in self._constants for name in inputs):
            self._constants[node.output[0]] = operation(*(self._constants[n] for n in inputs))
            return
        # Each reader gets constants in its own type and layout, so that no run converts them.
        for position, name in enumerate(inputs):
            if (value := self._constants.get(name)) is not None:
                layout = torch.channels_last if value.ndim == 4 else torch.contiguous_format
                inputs[position] = f"{name} as {dtype}"
                self._constants[inputs[position]] = value.to(dtype, memory_format=layout)
        self._steps.append(_Step(operation, inputs, node.output[0], dtype))


def _operation(node: onnx.NodeProto, settings: list[NDArray[Any] | None]) -> Operation:
    given = {item.name: helper.get_attribute_value(item) for item in node.attribute}
    values = [None if setting is None else setting.tolist() for setting in settings]
    match node.op_type, values:
        case kind, _ if kind in _PLAIN:
            return _PLAIN[kind]
        case "Conv", _ if given.get("auto_pad", b"NOTSET") == b"NOTSET":
            return _convolution(given)
        case "MaxPool", _ if given.get("auto_pad", b"NOTSET") == b"NOTSET":
            return _max_pool(given)
        case "LeakyRelu", _:
            return lambda x: functional.leaky_relu(x, given.get("alpha", 0.01))
        case "Concat", _:
            return lambda *parts: torch.cat(parts, given["axis"])
        case "QuantizeLinear" | "DequantizeLinear", _:
            return _quantisation(node.op_type, given.get("axis", 1))
        case "Resize", [_, [1, 1, down, across]] if given.get("mode", b"nearest") == b"nearest":
            return lambda x: functional.interpolate(x, scale_factor=(down, across))
        case "Slice", [[start], [end], [1]] | [[start], [end], [1], [1]]:
            return lambda x: x[:, start:end]
        case "Pad", [[0, before, 0, 0, 0, after, 0, 0]]:
            return lambda x: functional.pad(x, (0, 0, 0, 0, before, after))
    raise YoloEdgeError(
        f"--backend torch cannot run the {node.op_type} node {node.name!r}. "
        "Use --backend tensorrt or --backend cpu."
    )


def _padding(given: Mapping[str, Any], fill: float) -> tuple[Operation, tuple[int, int]]:
    """A padding step, and the padding left to the layer, which can only pad both sides alike."""
    top, left, bottom, right = given.get("pads", (0, 0, 0, 0))
    if (top, left) == (bottom, right):
        return _PLAIN["Identity"], (top, left)
    return lambda x: functional.pad(x, (left, right, top, bottom), value=fill), (0, 0)


def _convolution(given: Mapping[str, Any]) -> Operation:
    pad, padding = _padding(given, 0)
    options = (given.get("strides", 1), padding, given.get("dilations", 1), given.get("group", 1))
    return lambda x, kernel, bias=None: functional.conv2d(pad(x), kernel, bias, *options)


def _max_pool(given: Mapping[str, Any]) -> Operation:
    pad, padding = _padding(given, -math.inf)
    size, stride = given["kernel_shape"], given.get("strides", 1)
    return lambda x: functional.max_pool2d(pad(x), size, stride, padding)


def _quantisation(kind: str, axis: int) -> Operation:
    """Symmetric INT8, as TensorRT requires. The whole numbers are held in floats."""

    def apply(x: Tensor, scale: Tensor, _zero_point: Tensor | None = None) -> Tensor:
        if scale.numel() > 1:
            scale = scale.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))
        return (x / scale).round_().clamp_(-128, 127) if kind == "QuantizeLinear" else x * scale

    return apply
