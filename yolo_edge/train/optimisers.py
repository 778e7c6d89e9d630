"""How weights move: Muon for kernels, AdamW for the rest, and a running average of the result."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.optim import Optimizer

from yolo_edge.train.network import ConvolutionBlock, Network

MOMENTUM = 0.9
ADAM_RATE_SHARE = 0.3
AVERAGED_SHARE = 0.03
_MOST_AVERAGED_STEPS = 10_000
# Keller Jordan's quintic, which pushes every singular value towards 1 in few rounds.
_QUINTIC = (3.4445, -4.7750, 2.0315)
_ROUNDS = 5
_BLOCK = 128


class Muon(Optimizer):
    """Momentum made orthogonal, for kernels that batch norm follows.

    Batch norm cancels a filter's length, so each step only turns a filter, by about `lr`
    radians. One rate therefore suits any architecture and any starting weights, with no decay.
    """

    def __init__(self, kernels: Iterable[Tensor], lr: float, dtype: torch.dtype) -> None:
        super().__init__(kernels, {"lr": lr})
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for kernel in group["params"]:
            if kernel.grad is None:
                continue
            if not (state := self.state[kernel]):
                state["momentum"] = torch.zeros_like(kernel)
            ahead = kernel.grad.lerp(state["momentum"].lerp_(kernel.grad, 1 - MOMENTUM), MOMENTUM)
            filters = kernel.permute(0, 2, 3, 1)  # the order in which they lie in memory
            rows = filters.flatten(1)
            direction = self._orthogonal(ahead.permute(0, 2, 3, 1).flatten(1))
            length = _lengths(rows)
            turned = rows.addcmul(direction, length / _lengths(direction), value=-group["lr"])
            filters.copy_(turned.mul_(length / _lengths(turned)).view_as(filters))

    def _orthogonal(self, matrix: Tensor) -> Tensor:
        """The cost grows with the square of the filters, so a wide layer goes in blocks."""
        filters = _BLOCK if len(matrix) % _BLOCK == 0 else len(matrix)
        blocks = matrix.reshape(-1, filters, matrix.shape[1])
        tall = filters > matrix.shape[1]
        wide = (blocks / _lengths(blocks.flatten(1))[..., None]).to(self._dtype)
        wide = wide.mT if tall else wide
        a, b, c = _QUINTIC
        for _ in range(_ROUNDS):
            gram = wide @ wide.mT
            wide = wide.baddbmm(gram.baddbmm(gram, gram, beta=b, alpha=c), wide, beta=a)
        return (wide.mT if tall else wide).float().flatten(0, 1)


def _lengths(rows: Tensor) -> Tensor:
    lengths: Tensor = torch.linalg.vector_norm(rows, dim=1, keepdim=True)
    return lengths.clamp(min=1e-12)


def muon_and_adamw(network: Network, rate: float, dtype: torch.dtype) -> list[Optimizer]:
    kernels = {
        block.conv.weight: None
        for block in network.modules()
        if isinstance(block, ConvolutionBlock) and isinstance(block.norm, nn.BatchNorm2d)
    }
    others = [parameter for parameter in network.parameters() if parameter not in kernels]
    adamw = torch.optim.AdamW(others, rate * ADAM_RATE_SHARE, (0.9, 0.99), weight_decay=0.01)
    return [Muon(list(kernels), rate, dtype), adamw] if kernels else [adamw]


class Average:
    """A network whose weights are the mean over the latest few per cent of the steps."""

    def __init__(self, network: Network) -> None:
        self.network = copy.deepcopy(network).eval().requires_grad_(False)
        self._mean, self._latest = (
            [tensor for tensor in module.state_dict().values() if tensor.is_floating_point()]
            for module in (self.network, network)
        )

    def update(self, step: int) -> None:
        window = min(1 + AVERAGED_SHARE * step, _MOST_AVERAGED_STEPS)
        torch._foreach_lerp_(self._mean, self._latest, 1 / window)


def saved_state(network: Network, optimisers: Sequence[Optimizer]) -> dict[str, NDArray[Any]]:
    """The weights before averaging, and each optimiser's values for them."""
    tensors = {f"network/{name}": value for name, value in network.state_dict().items()}
    for name, parameter in network.named_parameters():
        for optimiser in optimisers:
            for key, value in optimiser.state.get(parameter, {}).items():
                tensors[f"{key}/{name}"] = value
    return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}


def restore_state(
    saved: Mapping[str, NDArray[Any]], network: Network, optimisers: Sequence[Optimizer]
) -> None:
    network.load_state_dict({n: torch.tensor(saved[f"network/{n}"]) for n in network.state_dict()})
    parameters = dict(network.named_parameters())
    owners = {p: o for o in optimisers for group in o.param_groups for p in group["params"]}
    for label, values in saved.items():
        key, _, name = label.partition("/")
        if key != "network":
            parameter, value = parameters[name], torch.tensor(values)
            # A step count stays on the host. The rest lie as their parameter does.
            placed = torch.empty_like(parameter).copy_(value) if value.ndim else value
            owners[parameter].state[parameter][key] = placed
