"""A Darknet model as an ONNX graph, with batch norm folded into the convolutions."""

from typing import Any

import numpy as np
import onnx
from onnx import helper

from yolo_edge.arrays import Floats
from yolo_edge.darknet import layers
from yolo_edge.darknet.model import DarknetModel
from yolo_edge.description import BuildOptions
from yolo_edge.errors import YoloEdgeError
from yolo_edge.graph import add_node
from yolo_edge.onnx_model import INPUT_NAME, OnnxModel

# The newest that TensorRT 8.6 reads.
OPSET = 17
IR_VERSION = 8


def write_onnx(model: DarknetModel) -> OnnxModel:
    """Nodes are named after their cfg layer's index: conv12, then leaky12."""
    graph = model.graph
    proto = onnx.ModelProto(
        ir_version=IR_VERSION,
        producer_name="yolo-edge",
        opset_import=[helper.make_opsetid("", OPSET)],
    )
    proto.graph.name = "network"
    proto.graph.input.append(_declare(INPUT_NAME, graph.input))
    writer = _Writer(model, proto)
    for index, layer in enumerate(graph.layers):
        writer.add(index, layer)
    for index in graph.outputs:
        layer = graph.layers[index]
        shape = layer.shape[:1] if isinstance(layer, layers.Softmax) else layer.shape
        proto.graph.output.append(_declare(writer.tensors[index], shape))
    return OnnxModel(proto, model.description, BuildOptions())


def _declare(name: str, shape: tuple[int, ...]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ("batch", *shape))


class _Writer:
    def __init__(self, model: DarknetModel, target: onnx.ModelProto) -> None:
        self.tensors = {layers.IMAGE: INPUT_NAME}
        self._model = model
        self._target = target

    def add(self, index: int, layer: layers.Layer) -> None:
        self.tensors[index] = self._compute(index, layer, [self.tensors[i] for i in layer.inputs])

    def _compute(self, index: int, layer: layers.Layer, inputs: list[str]) -> str:
        match layer:
            case layers.Convolution():
                return self._convolution(index, layer, inputs[0])
            case layers.Shortcut():
                return self._shortcut(index, layer)
            case layers.Route():
                return self._route(index, layer)
            case layers.MaxPool(size=size, stride=stride, padding=padding):
                return self._node(
                    "MaxPool",
                    f"maxpool{index}",
                    inputs,
                    kernel_shape=[size] * 2,
                    strides=[stride] * 2,
                    pads=[padding // 2] * 2 + [padding - padding // 2] * 2,
                )
            case layers.Upsample(stride=stride):
                scales = np.array((1, 1, stride, stride), np.float32)
                return self._node(
                    "Resize",
                    f"upsample{index}",
                    [*inputs, "", scales],
                    mode="nearest",
                    coordinate_transformation_mode="asymmetric",
                    nearest_mode="floor",
                )
            case layers.Dropout():
                return inputs[0]
            case layers.AveragePool():
                return self._node("GlobalAveragePool", f"avgpool{index}", inputs)
            case layers.Multiply(activation=activation):
                return self._activate(index, activation, self._node("Mul", f"mul{index}", inputs))
            case layers.Softmax():
                flat = self._node("Flatten", f"flatten{index}", inputs)
                return self._node("Softmax", f"softmax{index}", [flat], axis=1)
            case layers.Yolo():
                return self._node("Identity", f"yolo{index}", inputs)
        raise TypeError(f"No ONNX form for {layer}.")

    def _node(self, kind: str, name: str, inputs: list[Any], **attributes: Any) -> str:
        """`inputs` holds tensors' names, and arrays to store as constants."""
        return add_node(self._target, kind, *inputs, name=name, **attributes)

    def _convolution(self, index: int, layer: layers.Convolution, source: str) -> str:
        result = self._node(
            "Conv",
            f"conv{index}",
            [source, *self._folded(index, layer)],
            kernel_shape=[layer.size] * 2,
            strides=[layer.stride] * 2,
            pads=[layer.padding] * 4,
            dilations=[layer.dilation] * 2,
            group=layer.groups,
        )
        if self._model.graph.is_squashed_head(index):
            return result
        return self._activate(index, layer.activation, result)

    def _folded(self, index: int, layer: layers.Convolution) -> tuple[Floats, Floats]:
        tensors = self._model.weights.tensors
        kernel, bias = tensors[f"{index}.kernel"], tensors[f"{index}.bias"]
        if layer.batch_norm:
            with np.errstate(all="ignore"):
                spread = np.sqrt(tensors[f"{index}.variance"] + layers.BATCH_NORM_EPSILON)
                gain = tensors[f"{index}.scale"] / spread
                kernel = kernel * gain[:, None, None, None]
                bias = bias - gain * tensors[f"{index}.mean"]
        if not (np.isfinite(kernel).all() and np.isfinite(bias).all()):
            raise YoloEdgeError(
                f"Layer {index} has weights that are NaN or infinite, or a negative variance. "
                f"Either training diverged, or the weights do not belong to {self._model.origin}."
            )
        return kernel, bias

    def _activate(self, index: int, activation: layers.Activation, source: str) -> str:
        name = f"{activation}{index}"
        match activation:
            case "linear":
                return source
            case "leaky":
                return self._node("LeakyRelu", name, [source], alpha=layers.LEAKY_SLOPE)
            case "relu":
                return self._node("Relu", name, [source])
            case "logistic":
                return self._node("Sigmoid", name, [source])
            case "swish":
                gate = self._node("Sigmoid", f"{name}.gate", [source])
            case "mish":
                soft = self._node("Softplus", f"{name}.softplus", [source])
                gate = self._node("Tanh", f"{name}.gate", [soft])
        return self._node("Mul", name, [source, gate])

    def _channels(self, name: str, source: int, start: int, count: int) -> str:
        """`count` channels of a layer's output from `start` on, with zeros past its end."""
        missing = start + count - self._model.graph.shape_of(source).channels
        if missing > 0:
            pads = np.array((0, 0, 0, 0, 0, missing, 0, 0), np.int64)
            return self._node("Pad", name, [self.tensors[source], pads])
        if (start, missing) == (0, 0):
            return self.tensors[source]
        start_end_axis = np.array(([start], [start + count], [1]), np.int64)
        return self._node("Slice", name, [self.tensors[source], *start_end_axis])

    def _shortcut(self, index: int, layer: layers.Shortcut) -> str:
        total = self.tensors[layer.inputs[0]]
        for position, source in enumerate(layer.inputs[1:]):
            name = f"shortcut{index}" + (f"_{position}" if position else "")
            addend = self._channels(f"{name}.fit", source, 0, layer.shape.channels)
            total = self._node("Add", name, [total, addend])
        return self._activate(index, layer.activation, total)

    def _route(self, index: int, layer: layers.Route) -> str:
        parts = []
        for position, source in enumerate(layer.inputs):
            count = self._model.graph.shape_of(source).channels // layer.groups
            name = f"route{index}.part{position}"
            parts.append(self._channels(name, source, count * layer.group_id, count))
        return parts[0] if len(parts) == 1 else self._node("Concat", f"route{index}", parts, axis=1)
