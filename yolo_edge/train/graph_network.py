"""A detector's ONNX graph as a network that can learn, and the way back to a graph."""

import copy
from collections.abc import Iterable
from dataclasses import replace

import onnx
import torch
from torch import Tensor, nn

from yolo_edge.model import graph
from yolo_edge.model.onnx_model import INPUT_NAME, OnnxModel
from yolo_edge.runtime.gpu.torch_graph import TorchGraph
from yolo_edge.runtime.gpu.torch_operations import Operation
from yolo_edge.train.graph_start import head_ends, plain_convolutions, set_weights, weights_of
from yolo_edge.train.trainable import Trainable, fastest_convolution


class LearntConvolution(nn.Module):
    """A convolution with a bias, or with batch norm in its place."""

    def __init__(self, operation: Operation, stride: int, kernel: Tensor, bias: Tensor) -> None:
        super().__init__()
        self._operation, self._stride = operation, stride
        self.kernel = nn.Parameter(kernel)
        self.bias: nn.Parameter | None = nn.Parameter(bias)
        self.norm: nn.BatchNorm2d | None = None

    def forward(self, values: Tensor) -> Tensor:
        values = fastest_convolution(self._convolve, values, self.kernel, self._stride)
        return self.norm(values) if self.norm else values

    def _convolve(self, values: Tensor) -> Tensor:
        return self._operation(
            values, *(p.to(values.dtype) for p in self.parameters(recurse=False))
        )

    def add_norm(self, mean: Tensor, variance: Tensor) -> None:
        """Adds a batch norm whose scale and shift undo it, given the results' statistics."""
        assert self.bias is not None
        norm = nn.BatchNorm2d(len(mean), device=mean.device).train(self.training)
        state = norm.state_dict()
        state["running_mean"].copy_(mean - self.bias)
        state["running_var"].copy_(variance)
        state["weight"].copy_((variance + norm.eps).sqrt())
        state["bias"].copy_(mean)
        self.norm, self.bias = norm, None

    def folded(self) -> tuple[Tensor, Tensor]:
        """The kernel and bias of the one convolution that computes the same."""
        if self.bias is not None:
            return self.kernel, self.bias
        assert self.norm is not None
        state = self.norm.state_dict()
        gain = state["weight"] / (state["running_var"] + self.norm.eps).sqrt()
        return self.kernel * gain.view(-1, 1, 1, 1), state["bias"] - state["running_mean"] * gain


class GraphNetwork(TorchGraph, Trainable):
    """Its convolutions learn, but for the first ones up to a stride of `frozen_stride`."""

    def __init__(
        self, model: OnnxModel, device: str, dtype: torch.dtype, frozen_stride: int
    ) -> None:
        super().__init__(model, device, dtype)
        self._source = model
        shapes, stored = graph.shapes(model.proto), graph.constants(model.proto.graph)
        nodes = _learning_nodes(model, shapes, frozen_stride)
        heads = head_ends(model)
        # Exporters fold batch norm into every convolution but the heads. One on a single cell,
        # as in squeeze-and-excitation, never had any.
        self._folded = [name for name in nodes if name not in heads and shapes[name][2:] != (1, 1)]
        self._keys = {name: str(number) for number, name in enumerate(nodes)}
        self.blocks = nn.ModuleDict()
        steps = []
        for step in self._steps:
            if node := nodes.get(step.output):
                stride = max(graph.attribute(node, "strides", [1]))
                weights = map(torch.tensor, weights_of(node, stored))
                block = LearntConvolution(step.operation, stride, *weights)
                self.blocks[self._keys[step.output]] = block
                step = replace(step, operation=block, inputs=step.inputs[:1])
            steps.append(step)
        self._use(steps)
        self.to(device, memory_format=self._layout)  # type: ignore[call-overload]

    @torch.no_grad()
    def restore_batch_norm(self, batches: Iterable[Tensor]) -> None:
        """Puts back the batch norm that export folded away, without changing what is computed."""
        seen: dict[nn.Module, list[Tensor]] = {self._block(name): [] for name in self._folded}

        def note(block: nn.Module, _: object, result: Tensor) -> None:
            values = result.float()
            mean = values.mean((0, 2, 3), keepdim=True)
            variance = (values - mean).square().mean((0, 2, 3))
            seen[block].append(torch.stack((mean.flatten(), variance)))

        hooks = [block.register_forward_hook(note) for block in seen]
        for images in batches:
            self(images)
        for hook in hooks:
            hook.remove()
        for block in map(self._block, self._folded):
            means, variances = torch.stack(seen[block]).unbind(1)
            block.add_norm(means.mean(0), variances.mean(0) + means.var(0, correction=0))

    def normalised_kernels(self) -> list[Tensor]:
        return [self._block(name).kernel for name in self._folded]

    @torch.no_grad()
    def model(self) -> OnnxModel:
        proto = copy.deepcopy(self._source.proto)
        folded = {name: self._block(name).folded() for name in self._keys}
        set_weights(
            proto, {n: [t.detach().cpu().numpy() for t in pair] for n, pair in folded.items()}
        )
        return replace(self._source, proto=proto)

    def _block(self, output: str) -> LearntConvolution:
        block = self.blocks[self._keys[output]]
        assert isinstance(block, LearntConvolution)
        return block


def _learning_nodes(
    model: OnnxModel, shapes: dict[str, tuple[int, ...]], frozen_stride: int
) -> dict[str, onnx.NodeProto]:
    """By output: the convolutions with stored weights, from the first past `frozen_stride` on."""
    convs = plain_convolutions(model.proto.graph)
    width = shapes[INPUT_NAME][3]
    coarse = [name for name in convs if shapes[name][3] * frozen_stride < width]
    later = (node.output[0] for node in graph.nodes_after(model.proto.graph, coarse))
    # A head that branches off before those must still learn its classes.
    learning = {*coarse, *later, *head_ends(model)}
    return {name: conv for name, conv in convs.items() if name in learning}
