"""Arithmetic on an ONNX graph's tensors, written as formulas."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import NDArray

from yolo_edge.model.graph import add_node

Operand: TypeAlias = "Tensor | float | NDArray[Any]"


@dataclass(frozen=True)
class Tensor:
    """A tensor of a graph. Each operation adds a node to that graph, and gives its result."""

    proto: onnx.ModelProto
    name: str

    def apply(self, kind: str, *others: Operand, **attributes: Any) -> "Tensor":
        """Numbers and arrays among the other inputs become constants."""
        inputs = [other.name if isinstance(other, Tensor) else _constant(other) for other in others]
        name = f"handover.{len(self.proto.graph.node)}.{kind}"
        add_node(self.proto, kind, self.name, *inputs, name=name, **attributes)
        return Tensor(self.proto, name)

    def __add__(self, other: Operand) -> "Tensor":
        return self.apply("Add", other)

    def __sub__(self, other: Operand) -> "Tensor":
        return self.apply("Sub", other)

    def __mul__(self, other: Operand) -> "Tensor":
        return self.apply("Mul", other)

    def channels(self, start: int, end: int) -> "Tensor":
        return self.apply("Slice", *(np.array([value], np.int64) for value in (start, end, 1)))

    def reshaped(self, *shape: int) -> "Tensor":
        return self.apply("Reshape", np.array(shape, np.int64))

    def largest(self, *axes: int) -> "Tensor":
        """Along those axes, which stay with a length of 1."""
        return self.apply("ReduceMax", axes=axes)

    def clipped(self, least: float, most: float) -> "Tensor":
        return self.apply("Clip", np.array(least, np.float32), np.array(most, np.float32))


def joined(parts: list[Tensor], axis: int = 1) -> Tensor:
    return parts[0].apply("Concat", *parts[1:], axis=axis) if parts[1:] else parts[0]


def _constant(value: float | NDArray[Any]) -> NDArray[Any]:
    return value if isinstance(value, np.ndarray) else np.array([value], np.float32)
