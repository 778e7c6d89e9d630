"""What the pipeline needs from whatever computes the network."""

import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from yolo_edge.model.description import Description
from yolo_edge.model.onnx_model import INPUT_NAME
from yolo_edge.runtime.gpu.device import Gpu
from yolo_edge.runtime.gpu.graphs import Enqueue


@dataclass(frozen=True)
class DeviceArray:
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @classmethod
    def zeros(cls, gpu: Gpu, shape: tuple[int, ...], dtype: type[np.generic]) -> "DeviceArray":
        kind = np.dtype(dtype)
        return cls(gpu.allocate(math.prod(shape) * kind.itemsize), shape, kind)

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        data = (self.address, False)
        return {"version": 2, "shape": self.shape, "typestr": self.dtype.str, "data": data}


class Network(Protocol):
    name: str
    precision: str
    # The input and the heads by name, each float16 or float32, sized for the largest batch.
    tensors: dict[str, DeviceArray]

    def enqueue(self, batch: int) -> None:
        """Computes the heads of the first `batch` images on the stream, or raises GpuError."""

    def capture(self, work: Enqueue) -> Enqueue:
        """The quickest way to repeat `work`, which calls `enqueue` and has already run once."""


def tensor_shapes(description: Description, batch: int) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {
        INPUT_NAME: (batch, 3, description.input.height, description.input.width)
    }
    for head in description.heads:
        shapes[head.output] = (batch, *description.shape_of(head))
    return shapes
