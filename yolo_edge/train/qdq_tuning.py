"""Fine-tunes a Q/DQ graph towards the float model's heads, with no labels."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from onnx import numpy_helper
from torch import Tensor, nn
from tqdm import tqdm

from yolo_edge.model import graph
from yolo_edge.model.onnx_model import OnnxModel
from yolo_edge.runtime.cpu.rewrites import DEQUANTISE, QUANTISE
from yolo_edge.runtime.gpu.torch_graph import TorchGraph
from yolo_edge.runtime.gpu.torch_operations import Operation
from yolo_edge.support.arrays import Floats

_BATCH = 3
_LEVELS = 127
# Adam's rates. A kernel's is in INT8 steps, and a bias's in its filter's length. The others are
# for logarithms. Calibration has come close already, so ten times these would undo its work.
_RATES = {"levels": 4e-3, "gain": 2e-5, "offset": 1e-4, "stretch": 1e-2}


def fine_tuned(
    model: OnnxModel,
    lessons: Iterable[tuple[Floats, list[Floats], list[Floats]]],
    count: int,
    scale_groups: dict[str, str],
) -> OnnxModel:
    """The same graph with new kernels, biases and steps, all of which still fit INT8.

    Each of the `count` lessons is an input, the heads that it should give, and the cost of a
    squared error in each logit. Steps with one value in `scale_groups`, which is keyed by their
    constants' names, stay equal.
    """
    network = _TunedGraph(model, scale_groups)
    optimiser = torch.optim.Adam(
        {"params": [p for n, p in network.named_parameters() if n.endswith(kind)], "lr": rate}
        for kind, rate in _RATES.items()
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, count // _BATCH)
    remaining = iter(lessons)
    for _ in tqdm(range(count // _BATCH), "Fine-tuning", disable=None, leave=False):
        inputs, heads, costs = zip(*islice(remaining, _BATCH), strict=True)
        by_head = zip(
            network(_batch(inputs)), zip(*heads, strict=True), zip(*costs, strict=True), strict=True
        )
        errors = [_batch(cost) * (got - _batch(wanted)).square() for got, wanted, cost in by_head]
        optimiser.zero_grad()
        torch.autograd.backward([error.sum() for error in errors])
        optimiser.step()
        schedule.step()

    proto, learnt = copy.deepcopy(model.proto), network.learnt_constants()
    for tensor in proto.graph.initializer:
        if tensor.name in learnt:
            values = learnt[tensor.name].numpy().reshape(tuple(tensor.dims))
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    return replace(model, proto=proto)


def _batch(arrays: Sequence[Floats]) -> Tensor:
    return torch.from_numpy(np.stack(arrays))


def _rounded(values: Tensor, least: int) -> Tensor:
    """Whole numbers that INT8 holds. The gradient ignores the rounding, but not the clipping."""
    clipped = values.clamp(least, _LEVELS)
    return clipped + (clipped.round() - clipped).detach()


class _Quantiser(nn.Module):
    """An activation's Q/DQ pair, with a step that learns."""

    def __init__(self, step: float) -> None:
        super().__init__()
        self._first_step = step
        self.stretch = nn.Parameter(torch.zeros(()))

    def step(self) -> Tensor:
        return self._first_step * self.stretch.exp()

    def forward(self, values: Tensor) -> Tensor:
        step = self.step()
        return _rounded(values / step, -_LEVELS - 1) * step


class _Convolution(nn.Module):
    """Its kernel stays on INT8's grid if it has `scales`, one for each filter."""

    def __init__(
        self, operation: Operation, kernel: Floats, bias: Floats, scales: Floats | None
    ) -> None:
        super().__init__()
        self._operation, self._is_int8 = operation, scales is not None
        filters = torch.tensor(kernel).flatten(1)
        peaks = filters.abs().amax(1).clamp(min=1e-30)
        units = peaks / _LEVELS if scales is None else torch.tensor(scales)
        self._units = units.view(-1, 1, 1, 1)
        self._first_bias, self._lengths = torch.tensor(bias), filters.norm(dim=1)
        self.levels = nn.Parameter(torch.tensor(kernel) / self._units)
        self.gain = nn.Parameter(torch.zeros_like(self._units))
        self.offset = nn.Parameter(torch.zeros(len(bias)))

    def scales(self) -> Tensor:
        return self._units * self.gain.exp()

    def weights(self) -> tuple[Tensor, Tensor]:
        levels = _rounded(self.levels, -_LEVELS) if self._is_int8 else self.levels
        return levels * self.scales(), self._first_bias + self.offset * self._lengths

    def forward(self, values: Tensor) -> Tensor:
        return self._operation(values, *self.weights())


class _TunedGraph(TorchGraph):
    """The graph, with each Q/DQ pair and each convolution replaced by one that learns."""

    def __init__(self, model: OnnxModel, scale_groups: dict[str, str]) -> None:
        super().__init__(model, "cpu", torch.float32)
        stored, makers = graph.constants(model.proto.graph), graph.producers(model.proto.graph)
        by_group = {
            group: _Quantiser(float(stored[n])) for n, group in scale_groups.items() if n in stored
        }
        self._quantisers = {n: by_group[group] for n, group in scale_groups.items() if n in stored}
        # Each convolution, with the names of its kernel, its bias and any scales.
        self._convolutions: list[tuple[_Convolution, str, str, str | None]] = []
        steps = []
        for step in self._steps:
            node = makers[step.output]
            if node.op_type == DEQUANTISE:
                source, scale = makers[node.input[0]].input[:2]
                step = replace(step, operation=self._quantisers[scale], inputs=[source])
            elif node.op_type == "Conv" and len(node.input) == 3:
                kernel, bias, scales = node.input[1], node.input[2], None
                if kernel in makers and makers[kernel].op_type == DEQUANTISE:
                    kernel, scales = makers[makers[kernel].input[0]].input[:2]
                arrays = stored[kernel], stored[bias], stored[scales] if scales else None
                convolution = _Convolution(step.operation, *arrays)
                self._convolutions.append((convolution, kernel, bias, scales))
                step = replace(step, operation=convolution, inputs=step.inputs[:1])
            if node.op_type != QUANTISE:
                steps.append(step)
        self._use(steps)
        self.learners = nn.ModuleList([*by_group.values(), *(c for c, *_ in self._convolutions)])

    @torch.no_grad()
    def learnt_constants(self) -> dict[str, Tensor]:
        """By their names in the ONNX graph."""
        learnt = {name: quantiser.step() for name, quantiser in self._quantisers.items()}
        for convolution, kernel, bias, scales in self._convolutions:
            learnt[kernel], learnt[bias] = convolution.weights()
            if scales:
                learnt[scales] = convolution.scales()
        return learnt
