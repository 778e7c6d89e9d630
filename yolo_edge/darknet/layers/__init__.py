"""The typed layer graph that a cfg describes.

A layer type is one subclass of `Layer`, which reads its section, writes its ONNX nodes and runs in
PyTorch.
"""

from dataclasses import dataclass

from yolo_edge.darknet.layers.base import Activation, Layer, Stack
from yolo_edge.darknet.layers.ends import Softmax, Yolo
from yolo_edge.darknet.layers.filters import AveragePool, Convolution, Upsample
from yolo_edge.darknet.layers.joins import Route, Shortcut

__all__ = [
    "LAYER_TYPES",
    "Activation",
    "AveragePool",
    "Convolution",
    "Graph",
    "Layer",
    "Route",
    "Shortcut",
    "Softmax",
    "Upsample",
    "Yolo",
]

LAYER_TYPES = {kind: layer for layer in Layer.__subclasses__() for kind in layer.kinds}


@dataclass(frozen=True)
class Graph(Stack):
    letterbox: bool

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
        """Whether this layer's sigmoid belongs to a new_coords head."""
        after = self.layers[index + 1] if index + 1 < len(self.layers) else None
        return isinstance(after, Yolo) and after.size_coding == "squared"

    def activation_of(self, index: int) -> Activation:
        """The one to apply. A head hands on logits, so its own sigmoid is left out."""
        return "linear" if self.is_squashed_head(index) else self.layers[index].activation
