"""Cross-layer equalisation: evens out channels' ranges, and keeps what the network computes.

A channel is divided by a factor in the convolution that makes it, and multiplied by it in those
that read it. That is exact wherever only leaky, ReLU, Add and data movement lie between them.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import onnx

from yolo_edge.calibration.network import DATA_MOVEMENT_OPS, Conv, FloatNetwork
from yolo_edge.calibration.partition import Partition
from yolo_edge.model import graph
from yolo_edge.model.onnx_model import INPUT_NAME
from yolo_edge.support.arrays import Doubles, Floats, Indices

# The id of every channel whose factor has to stay 1.
_FIXED = 0
_STRENGTHS = (0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
# No channel's range is taken to be under this share of the widest.
_HEADROOM = 1e-3
# Compensated rounding leaves about this share of plain rounding's noise.
_WEIGHT_NOISE = 0.3


@dataclass(frozen=True)
class ChannelStats:
    """Each channel's typical peak and its variance, over the calibration images."""

    peak: Doubles
    variance: Doubles


def choose_factors(network: FloatNetwork, stats: dict[str, ChannelStats]) -> dict[str, Floats]:
    """For every tensor, what to divide each channel by. `stats` covers the quantised tensors."""
    ids = _channel_ids(network)
    count = max(int(channels.max()) for channels in ids.values()) + 1
    peak = np.zeros(count)
    for tensor, measured in stats.items():
        np.maximum.at(peak, ids[tensor], measured.peak)

    # Tensors that share a channel have to settle on their factors together.
    linked = Partition[int]()
    for tensor in stats:
        linked.join(ids[tensor][ids[tensor] != _FIXED].tolist())
    reader_groups = defaultdict(list)
    for conv in network.convs.values():
        if conv.source not in stats:
            continue
        channel = int(ids[conv.source].max())
        if channel != _FIXED:
            reader_groups[linked.leader(channel)].append(conv)

    factors = np.ones(count)
    for readers in reader_groups.values():
        members, chosen = _group_factors(readers, ids, peak, stats)
        factors[members] = chosen
    return {tensor: factors[channels].astype(np.float32) for tensor, channels in ids.items()}


def apply_factors(network: FloatNetwork, factors: dict[str, Floats]) -> FloatNetwork:
    """The same function, with each tensor's channels divided by its factors."""
    changed = {}
    for name, conv in network.convs.items():
        of_input, of_output = factors[conv.source], factors[conv.node.output[0]]
        kernel = conv.grouped_kernel * of_input.reshape(conv.groups, 1, -1, 1)
        kernel /= of_output.reshape(conv.groups, -1, 1, 1)
        changed[name] = replace(
            conv, kernel=kernel.reshape(conv.kernel.shape), bias=conv.bias / of_output
        )
    return network.with_convs(changed)


def _group_factors(
    readers: list[Conv], ids: dict[str, Indices], peak: Doubles, stats: dict[str, ChannelStats]
) -> tuple[Indices, Doubles]:
    """The channels that `readers` read, and the factors that leave their outputs least noisy.

    Equal ranges suit the activations, but make the readers' weights uneven. The strength runs
    from sharing that burden equally (0.5) to equal ranges (1).
    """
    members = np.setdiff1d(np.concatenate([ids[conv.source] for conv in readers]), [_FIXED])
    top = peak[members].max()
    if top == 0:
        return members, np.ones(len(members))
    models = [_NoiseModel(conv, stats[conv.source]) for conv in readers]
    weight = np.zeros(len(peak))
    for conv, model in zip(readers, models, strict=True):
        np.add.at(weight, ids[conv.source], model.influence)
    weight = np.sqrt(np.maximum(weight[members], 1e-12 * weight.max() + 1e-30))
    # A channel that was quiet on these images may not be on others, so it gets room to spare.
    reach = np.maximum(peak[members], _HEADROOM * top)

    def candidate(strength: float) -> Doubles:
        factors = np.ones(len(peak))
        factors[members] = reach**strength / weight ** (1 - strength)
        factors[members] *= (reach / factors[members]).max() / top
        return factors

    def noise(factors: Doubles) -> float:
        pairs = zip(readers, models, strict=True)
        return sum(model.noise(factors[ids[conv.source]]) for conv, model in pairs)

    best = min(map(candidate, _STRENGTHS), key=noise)
    return members, best[members]


class _NoiseModel:
    """The noise that rounding adds to a convolution's outputs, as a share of their variance."""

    def __init__(self, conv: Conv, stats: ChannelStats) -> None:
        kernel = conv.grouped_kernel
        self._stats, self._groups, self._taps = stats, conv.groups, kernel.shape[-1]
        energy = np.square(kernel).sum(-1)
        signal = energy @ stats.variance.reshape(conv.groups, -1, 1)
        signal = signal + 1e-3 * signal.mean() + 1e-30
        self.influence = (energy / signal).sum(1).ravel()
        self._largest = np.square(kernel).max(-1) / signal

    def noise(self, factors: Doubles) -> float:
        squares = factors**2
        from_activations = (self._stats.peak**2 / squares).max() * (self.influence @ squares)
        steps = (self._largest * squares.reshape(self._groups, 1, -1)).max(-1).sum(-1)
        inputs = (self._stats.variance / squares).reshape(self._groups, -1).sum(-1) * self._taps
        return float(from_activations + _WEIGHT_NOISE * steps @ inputs)


def _channel_ids(network: FloatNetwork) -> dict[str, Indices]:
    """An id for each channel of each tensor. Channels with one id must get one factor."""
    constants = graph.constants(network.skeleton.graph)
    same = Partition[int]()
    ids = {INPUT_NAME: np.full(network.shapes[INPUT_NAME][1], _FIXED)}
    unused = _FIXED + 1

    def channels_of(node: onnx.NodeProto, sources: list[Indices]) -> Indices | None:
        """The ids of the node's output channels, or None if it does not commute with scaling."""
        if node.op_type == "Concat":
            joins_channels = graph.attribute(node, "axis") == 1 and len(sources) == len(node.input)
            return np.concatenate(sources) if joins_channels else None
        if node.op_type == "Slice":
            starts, ends, *axes_and_steps = (constants[name].tolist() for name in node.input[1:])
            takes_channels = axes_and_steps in ([[1]], [[1], [1]])
            return sources[0][starts[0] : ends[0]] if takes_channels else None
        if node.op_type == "Add" and len(sources) == 2 and len(sources[0]) == len(sources[1]):
            for pair in zip(*sources, strict=True):
                same.join(map(int, pair))
            return sources[0]
        passes = node.op_type in DATA_MOVEMENT_OPS or node.op_type in ("LeakyRelu", "Relu")
        return sources[0] if passes else None

    for node in network.nodes:
        sources = [ids[name] for name in network.computed_inputs(node)]
        shape = network.shapes[node.output[0]]
        # Only feature maps have channels. A transformer's other tensors are never scaled.
        has_channels = len(shape) == 4 or node.op_type == "Conv"
        width = shape[1] if has_channels else 1
        if node.op_type == "Conv":
            made = np.arange(unused, unused + width)
            unused += width
        elif has_channels and (passed := channels_of(node, sources)) is not None:
            made = passed
        else:
            same.join([_FIXED, *np.concatenate(sources).tolist()])
            made = np.full(width, _FIXED)
        ids |= dict.fromkeys(node.output, made)
    for output in network.outputs:
        same.join([_FIXED, *ids[output].tolist()])
    leaders = np.array([same.leader(channel) for channel in range(unused)])
    leaders[leaders == leaders[_FIXED]] = _FIXED
    return {tensor: leaders[channels] for tensor, channels in ids.items()}
