"""An ONNX graph as a PyTorch module, for the torch backend and for training."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from yolo_edge.model.onnx_model import INPUT_NAME, OnnxModel
from yolo_edge.runtime.gpu.torch_operations import WITH_SETTINGS, Operation, operation_of


@dataclass(frozen=True)
class Step:
    """One tensor of the graph, computed from others, whose floats are first made `dtype`."""

    operation: Operation
    inputs: list[str]
    output: str
    dtype: torch.dtype


def layout_on(device: str) -> torch.memory_format:
    """cuDNN's and oneDNN's fast kernels work with channels last. Apple's do not."""
    return torch.contiguous_format if device == "mps" else torch.channels_last


class TorchGraph(nn.Module):
    """Computes in FP16 where the model asks for it, or throughout in `dtype` if that is given.

    Q/DQ nodes round as they would in INT8, but the arithmetic stays float32. Nothing waits for the
    device, so a run can be captured. The weights are constants: training replaces the steps that
    are to learn.
    """

    def __init__(self, model: OnnxModel, device: str, dtype: torch.dtype | None = None) -> None:
        super().__init__()
        graph, build = model.proto.graph, model.build
        self._heads = [head.output for head in model.description.heads]
        self._stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self._constants: dict[str, Tensor] = {}
        self._layout = layout_on(device)
        self._steps: list[Step] = []
        for node in graph.node:
            half = build.precision == "fp16" and node.name not in build.fp32_nodes
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self._stored[node.output[0]] = numpy_helper.to_array(node.attribute[0].t)
                continue
            for part in range(len(node.output)):
                self._add(node, part, dtype or (torch.float16 if half else torch.float32), device)
        del self._stored
        self._use(_with_silu(self._steps, self._heads))

    def forward(self, images: Tensor) -> list[Tensor]:
        """The heads, in the description's order."""
        images = images.to(self._steps[0].dtype, memory_format=self._layout)
        values = {**self._constants, INPUT_NAME: images}
        for step, spent in zip(self._steps, self._spent, strict=True):
            values[step.output] = step.operation(*(_as(values[n], step.dtype) for n in step.inputs))
            for name in spent:
                del values[name]
        return [values[name] for name in self._heads]

    @torch.no_grad()
    def run(self, images: Tensor, heads: Mapping[str, Tensor]) -> None:
        """Fills `heads`, by output name."""
        for name, values in zip(self._heads, self(images), strict=True):
            heads[name].copy_(values)

    def _use(self, steps: list[Step]) -> None:
        """Makes these the steps, and notes after which of them each tensor can be freed."""
        last_use = {name: index for index, step in enumerate(steps) for name in step.inputs}
        self._steps = steps
        self._constants = {
            name: value for name, value in self._constants.items() if name in last_use
        }
        self._spent = [
            {name for name in step.inputs if last_use[name] == index}.difference(self._heads)
            for index, step in enumerate(steps)
        ]

    def _add(self, node: onnx.NodeProto, part: int, dtype: torch.dtype, device: str) -> None:
        """Adds the step that gives the node's output number `part`."""
        inputs = [name for name in node.input if name]
        settings = []
        if node.op_type in WITH_SETTINGS:
            settings = [self._setting(name) for name in node.input[1:]]
            inputs = inputs[:1]
        operation = operation_of(node, settings, part)
        for name in inputs:
            if name in self._stored and name not in self._constants:
                self._constants[name] = torch.as_tensor(self._stored[name].copy(), device=device)
        if all(name in self._constants for name in inputs):
            self._constants[node.output[part]] = operation(*(self._constants[n] for n in inputs))
            return
        # Each reader gets constants in its own type and layout, so that no run converts them.
        for position, name in enumerate(inputs):
            if (value := self._constants.get(name)) is not None:
                layout = self._layout if value.ndim == 4 else torch.contiguous_format
                inputs[position] = f"{name} as {dtype}"
                self._constants[inputs[position]] = _as(value, dtype).to(memory_format=layout)
        self._steps.append(Step(operation, inputs, node.output[part], dtype))

    def _setting(self, name: str) -> object:
        """An empty list where it is left out, and None where it is only known as the graph runs."""
        if name in self._stored:
            return self._stored[name].tolist()
        return None if name else []


def _as(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Indices and truth values keep their own types."""
    return values.to(dtype) if values.is_floating_point() else values


def _with_silu(steps: list[Step], heads: list[str]) -> list[Step]:
    """The steps with each x * sigmoid(x) as one, which is how ONNX spells SiLU."""
    uses = Counter([*heads, *(name for step in steps for name in step.inputs)])
    gates = {step.output: step for step in steps if step.operation is torch.sigmoid}
    fused = {step.output: step for step in steps}
    for step in steps:
        if step.operation is not torch.mul:
            continue
        for source, other in (step.inputs, step.inputs[::-1]):
            gate = gates.get(other)
            if gate and (gate.inputs, gate.dtype, uses[other]) == ([source], step.dtype, 1):
                fused[step.output] = Step(nn.functional.silu, [source], step.output, step.dtype)
                del fused[other]
    return list(fused.values())
