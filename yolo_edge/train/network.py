"""A Darknet layer graph as a PyTorch module."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from yolo_edge.darknet import layers
from yolo_edge.darknet.weights import Weights

_ACTIVATIONS: dict[layers.Activation, Callable[[Tensor], Tensor]] = {
    "linear": lambda values: values,
    "leaky": partial(functional.leaky_relu, negative_slope=layers.LEAKY_SLOPE),
    "relu": functional.relu_,
    "logistic": torch.sigmoid,
    "mish": functional.mish,
    "swish": functional.silu,
}


class ConvolutionBlock(nn.Module):
    """A convolution and its batch norm, without the activation."""

    def __init__(self, layer: layers.Convolution) -> None:
        super().__init__()
        self.conv = nn.Conv2d(
            layer.in_channels,
            layer.shape.channels,
            layer.size,
            layer.stride,
            layer.padding,
            layer.dilation,
            layer.groups,
            bias=not layer.batch_norm,
        )
        self.norm = (
            nn.BatchNorm2d(layer.shape.channels, layers.BATCH_NORM_EPSILON)
            if layer.batch_norm
            else nn.Identity()
        )

    def forward(self, values: Tensor) -> Tensor:
        result: Tensor = self.norm(self.conv(values))
        return result


class Network(nn.Module):
    """Images to the raw logits of each head, in the cfg's order, as the ONNX graph gives them."""

    def __init__(self, graph: layers.Graph) -> None:
        super().__init__()
        self.graph = graph
        self.blocks = nn.ModuleDict(
            {
                str(index): ConvolutionBlock(layer)
                for index, layer in enumerate(graph.layers)
                if isinstance(layer, layers.Convolution)
            }
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        results = {layers.IMAGE: images}
        for index, layer in enumerate(self.graph.layers):
            results[index] = self._compute(index, layer, [results[i] for i in layer.inputs])
        return [results[index] for index in self.graph.outputs]

    def _compute(self, index: int, layer: layers.Layer, inputs: list[Tensor]) -> Tensor:
        first = inputs[0]
        match layer:
            case layers.Convolution(activation=activation):
                logits: Tensor = self.blocks[str(index)](first)
                squashed = self.graph.is_squashed_head(index)
                return logits if squashed else _ACTIVATIONS[activation](logits)
            case layers.Shortcut(activation=activation):
                for other in inputs[1:]:
                    if missing := first.shape[1] - other.shape[1]:
                        other = functional.pad(other, (0, 0, 0, 0, 0, missing))
                    first = first + other
                return _ACTIVATIONS[activation](first)
            case layers.Route(groups=groups, group_id=group_id):
                parts = [part.chunk(groups, 1)[group_id] if groups > 1 else part for part in inputs]
                return torch.cat(parts, 1) if len(parts) > 1 else parts[0]
            case layers.MaxPool(size=size, stride=stride, padding=padding):
                if (layer.shape.height - 1) * stride + size <= first.shape[2] and (
                    (layer.shape.width - 1) * stride + size <= first.shape[3] and padding < 2
                ):  # No window reaches the padding, so copying to add it would be wasted.
                    return functional.max_pool2d(first, size, stride)
                sides = (padding // 2, padding - padding // 2)
                padded = functional.pad(first, sides * 2, value=-torch.inf)
                return functional.max_pool2d(padded, size, stride)
            case layers.Upsample(stride=stride):
                upsampled: Tensor = functional.interpolate(first, scale_factor=stride)
                return upsampled
            case layers.Dropout(probability=probability):
                return functional.dropout(first, probability, self.training)
            case layers.AveragePool():
                return first.mean((2, 3), keepdim=True)
            case layers.Multiply(activation=activation):
                return _ACTIVATIONS[activation](first * inputs[1])
            case layers.Softmax():
                # The loss takes logits: its own log-softmax keeps tiny shares from rounding to 0.
                return first.flatten(1) if self.training else first.flatten(1).softmax(1)
            case layers.Yolo():
                return first
        raise TypeError(f"No PyTorch form for {layer}.")

    def _darknet_tensors(self) -> Iterator[tuple[str, Tensor]]:
        names = {
            "conv.weight": "kernel",
            "conv.bias": "bias",
            "norm.bias": "bias",
            "norm.weight": "scale",
            "norm.running_mean": "mean",
            "norm.running_var": "variance",
        }
        for key, tensor in self.blocks.state_dict().items():
            index, _, part = key.partition(".")
            if part in names:
                yield f"{index}.{names[part]}", tensor

    def load_weights(self, weights: Weights) -> None:
        """Layers that `weights` lacks stay as they are."""
        for name, tensor in self._darknet_tensors():
            if name in weights.tensors:
                tensor.copy_(torch.tensor(weights.tensors[name]))

    def weights(self) -> Weights:
        return Weights(
            {name: tensor.cpu().numpy().copy() for name, tensor in self._darknet_tensors()}
        )
