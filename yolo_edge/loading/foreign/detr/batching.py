"""Makes a transformer's graph for one image take a batch.

Attention moves the batch axis about and merges it with its heads, so freeing the input's first axis
is not enough. Here a tensor that is shaped (n, ...) for one image becomes (batch * n, ...), with
the images one after another. Most nodes then work as they are. One that works across the first
axis is lifted: it gets its inputs as (batch, n, ...), and its axes are moved along by one.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from yolo_edge.model import graph
from yolo_edge.model.onnx_model import INPUT_NAME

_RESHAPING = {"Flatten", "Reshape", "Squeeze", "Unsqueeze"}
_BROADCASTING = {"Add", "And", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
_BROADCASTING |= {"MatMul", "Max", "Min", "Mod", "Mul", "Or", "Pow", "Sub", "Sum", "Where", "Xor"}
# The operators that have an `axis`, and its default.
_DEFAULT_AXIS = {
    "ArgMax": 0,
    "Concat": 0,
    "Gather": 0,
    "GatherElements": 0,
    "LayerNormalization": -1,
    "LogSoftmax": -1,
    "Softmax": -1,
    "TopK": -1,
}


def with_any_batch(proto: onnx.ModelProto) -> onnx.ModelProto:
    """`proto` is at opset 17, with fixed shapes and no Split.

    An operator with no rule here is taken to treat its rows apart, so check the result.
    """
    batched = onnx.ModelProto()
    batched.CopyFrom(proto)
    del batched.graph.node[:], batched.graph.value_info[:]
    writer = _Writer(proto, batched)
    for node in proto.graph.node:
        writer.add(node)
    graph.drop_unread_constants(batched.graph)
    for value in (*batched.graph.input, *batched.graph.output):
        value.CopyFrom(graph.declare(value.name, ("batch", *writer.shapes[value.name][1:])))
    return batched


class _Writer:
    def __init__(self, source: onnx.ModelProto, target: onnx.ModelProto) -> None:
        self._target = target
        self._stored = {tensor.name: tensor for tensor in source.graph.initializer}
        self.shapes = graph.shapes(source) | {n: tuple(t.dims) for n, t in self._stored.items()}
        self._node = onnx.NodeProto()

    def add(self, source: onnx.NodeProto) -> None:
        self._node = node = onnx.NodeProto()
        node.CopyFrom(source)
        kind = node.op_type
        if kind in _RESHAPING:
            self._fold(node.input[0], node.output[0], node.name)
        elif kind in _BROADCASTING:
            self._broadcasting()
        elif kind == "Gather" and node.input[1] not in self._stored:
            self._gather_by_computed_indices()
        elif kind in _DEFAULT_AXIS:
            self._along_axis()
        elif kind.startswith("Reduce") or kind == "Slice":
            self._along_axes()
        elif kind in ("Expand", "Tile"):
            self._repeating()
        elif kind == "Transpose":
            self._transpose()
        elif kind == "GatherND":
            self._set("batch_dims", graph.attribute(node, "batch_dims", 0) + 1)
            self._lift([self._for_each_image(name) for name in node.input])
        else:
            self._keep()

    def _broadcasting(self) -> None:
        node = self._node
        result = self.shapes[node.output[0]]
        rank = max(len(self.shapes[name]) for name in node.input)

        def keeps_rows(name: str) -> bool:
            shape = self.shapes[name]
            if name in self._stored:
                return len(shape) < rank or shape[0] == 1
            return len(shape) == rank and shape[:1] == result[:1]

        # The first axis of a plain matrix on the right is summed over.
        if node.op_type == "MatMul" and rank == 2:
            is_plain = node.input[1] in self._stored
        else:
            is_plain = all(map(keeps_rows, node.input))
        if is_plain:
            self._keep()
        else:
            self._lift([self._unfolded(name, rank) for name in node.input])

    def _along_axis(self) -> None:
        node = self._node
        rank = len(self.shapes[node.input[0]])
        axis = graph.attribute(node, "axis", _DEFAULT_AXIS[node.op_type]) % rank
        data = list(node.input if node.op_type in ("Concat", "GatherElements") else node.input[:1])
        if axis and not self._stored.keys() & set(data):
            self._keep()
            return
        self._set("axis", axis + 1)
        self._lift([*map(self._for_each_image, data), *node.input[len(data) :]])

    def _along_axes(self) -> None:
        node = self._node
        rank = len(self.shapes[node.input[0]])
        position = {"Slice": 3, "ReduceSum": 1}.get(node.op_type)
        every_axis = range(self.shapes[node.input[1]][0] if node.op_type == "Slice" else rank)
        if position is None:
            axes = graph.attribute(node, "axes", every_axis)
        else:
            given = node.input[position] if len(node.input) > position else ""
            axes = self._values(given) if given else every_axis
        moved = [axis % rank + 1 for axis in axes]
        if 1 not in moved:
            self._keep()
            return
        inputs = [self._unfolded(node.input[0]), *node.input[1:]]
        if position is None:
            self._set("axes", moved)
        else:
            inputs[position : position + 1] = [self._constant(moved)]
        self._lift(inputs)

    def _repeating(self) -> None:
        source, setting = self._node.input
        before, after = self.shapes[source], self.shapes[self._node.output[0]]
        counts = list(after) if self._node.op_type == "Expand" else self._values(setting)
        if len(before) == len(after) and before[0] == after[0]:
            self._node.input[1] = self._constant([1, *counts[1:]])
            self._keep()
        else:
            self._lift([self._unfolded(source, len(after)), self._constant([1, *counts])])

    def _transpose(self) -> None:
        (source,) = self._node.input
        order = graph.attribute(self._node, "perm", range(len(self.shapes[source]))[::-1])
        if order[0] == 0:
            self._keep()
        else:
            self._set("perm", [0, *(axis + 1 for axis in order)])
            self._lift([self._unfolded(source)])

    def _gather_by_computed_indices(self) -> None:
        """Each image picks from its own rows, which only GatherElements can say."""
        node = self._node
        data, indices = node.input
        shape = self.shapes[data]
        axis = graph.attribute(node, "axis", 0) % len(shape)
        before, after = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
        count = math.prod(self.shapes[indices])
        rows = self._step("Reshape", self._for_each_image(data), [-1, before, shape[axis], after])
        picks = self._step("Reshape", indices, [-1, 1, count, 1])
        picks = self._step("Expand", picks, [1, before, count, after])
        self._fold(self._step("GatherElements", rows, picks, axis=2), node.output[0], node.name)

    def _keep(self) -> None:
        self._target.graph.node.append(self._node)

    def _lift(self, inputs: Sequence[str]) -> None:
        node, outputs = self._node, list(self._node.output)
        node.input[:] = inputs
        node.output[:] = [f"{name}.lifted" for name in outputs]
        self._keep()
        for lifted, name in zip(node.output, outputs, strict=True):
            self._fold(lifted, name, f"{name}.folded")

    def _fold(self, source: str, output: str, name: str) -> None:
        shape = self._constant([-1, *self.shapes[output][1:]])
        node = helper.make_node("Reshape", [source, shape], [output], name)
        self._target.graph.node.append(node)

    def _unfolded(self, name: str, rank: int = 0) -> str:
        """The tensor as (batch, ...), with at least `rank` more axes. A constant stays as it is."""
        if name in self._stored:
            return name
        shape = self.shapes[name]
        return self._step("Reshape", name, [-1, *[1] * (rank - len(shape)), *shape])

    def _for_each_image(self, name: str) -> str:
        """As `_unfolded`, but a constant is repeated for each image, by adding it to zeros."""
        if name not in self._stored:
            return self._unfolded(name)
        pixel = self._step("Slice", INPUT_NAME, [0, 0, 0], [1, 1, 1], [1, 2, 3])
        zeros = self._step("Mul", pixel, np.float32(0))
        zeros = self._step("Reshape", zeros, [-1, *[1] * len(self.shapes[name])])
        # Add could broadcast them, but OpenVINO drops an Add of zeros whatever its shape.
        zeros = self._step("Expand", zeros, [1, *self.shapes[name]])
        if (kind := self._stored[name].data_type) != onnx.TensorProto.FLOAT:
            zeros = self._step("Cast", zeros, to=kind)
        return self._step("Add", zeros, name)

    def _step(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        name = f"{self._node.name}.batch.{len(self._target.graph.node)}"
        return graph.add_node(self._target, kind, *inputs, name=name, **attributes)

    def _constant(self, values: Sequence[int]) -> str:
        name = f"batch.{len(self._target.graph.initializer)}"
        return graph.add_constant(self._target, name, np.array(values, np.int64))

    def _values(self, name: str) -> list[int]:
        return list(numpy_helper.to_array(self._stored[name]).tolist())

    def _set(self, name: str, value: object) -> None:
        graph.set_attribute(self._node, name, value)
