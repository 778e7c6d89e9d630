"""The typed layer graph that a cfg describes."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

Activation: TypeAlias = Literal["linear", "leaky", "relu", "logistic", "mish", "swish"]

IMAGE = -1  # In `Layer.inputs`, the network's own input.
LEAKY_SLOPE = 0.1
BATCH_NORM_EPSILON = 1e-5


class Shape(NamedTuple):
    channels: int
    height: int
    width: int


@dataclass(frozen=True)
class Layer:
    """`inputs` are the indices of earlier layers, and `shape` is that of the output."""

    inputs: tuple[int, ...]
    shape: Shape


@dataclass(frozen=True)
class Convolution(Layer):
    in_channels: int
    size: int
    stride: int
    padding: int
    groups: int
    dilation: int
    batch_norm: bool
    activation: Activation


@dataclass(frozen=True)
class Shortcut(Layer):
    """Adds its inputs. One with fewer channels than the first adds to the leading channels."""

    activation: Activation


@dataclass(frozen=True)
class Route(Layer):
    """Joins part `group_id` of `groups` equal channel slices of each input."""

    groups: int
    group_id: int


@dataclass(frozen=True)
class MaxPool(Layer):
    """`padding` is the total along one axis. The smaller half goes left and on top."""

    size: int
    stride: int
    padding: int


@dataclass(frozen=True)
class Upsample(Layer):
    stride: int


@dataclass(frozen=True)
class Dropout(Layer):
    probability: float


@dataclass(frozen=True)
class AveragePool(Layer):
    """The mean of each whole channel."""


@dataclass(frozen=True)
class Multiply(Layer):
    """Both scale_channels and sam: the first input broadcasts over the second."""

    activation: Activation


@dataclass(frozen=True)
class Softmax(Layer):
    """Over all of its input's values, as (batch, values)."""


@dataclass(frozen=True)
class Yolo(Layer):
    """Marks its input as a head. `anchors` are those that the mask selects."""

    classes: int
    anchors: tuple[tuple[float, float], ...]
    centre_gain: float
    size_coding: Literal["exp", "squared"]
    nms_kind: Literal["iou", "diou"]
    nms_beta: float


@dataclass(frozen=True)
class Graph:
    input: Shape
    letterbox: bool
    layers: tuple[Layer, ...]

    @property
    def outputs(self) -> tuple[int, ...]:
        """The yolo layers, in the cfg's order. For a classifier, the last layer."""
        heads = tuple(i for i, layer in enumerate(self.layers) if isinstance(layer, Yolo))
        return heads or (len(self.layers) - 1,)

    @property
    def classes(self) -> int:
        last = self.layers[self.outputs[-1]]
        return last.classes if isinstance(last, Yolo) else last.shape.channels

    def is_squashed_head(self, index: int) -> bool:
        """Whether this layer's sigmoid belongs to a new_coords head.

        A head hands on logits, so it takes such a layer's output before the activation.
        """
        after = self.layers[index + 1] if index + 1 < len(self.layers) else None
        return isinstance(after, Yolo) and after.size_coding == "squared"

    def shape_of(self, index: int) -> Shape:
        return self.input if index == IMAGE else self.layers[index].shape
