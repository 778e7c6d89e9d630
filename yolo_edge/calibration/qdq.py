"""Writes a calibrated network as a Q/DQ graph."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import helper

from yolo_edge.calibration.placement import Placer
from yolo_edge.calibration.rounding import Grid, Rounded
from yolo_edge.model.graph import add_constant
from yolo_edge.support.arrays import Floats


@dataclass(frozen=True)
class Calibrated:
    """All that is needed to put any choice of the eligible convolutions in INT8."""

    placer: Placer
    grids: dict[str, Grid]
    rounded: dict[str, Rounded]

    @property
    def step_groups(self) -> dict[str, str]:
        """For the name of each activation's step in a graph, the tensor whose step it shares."""
        return {
            f"{tensor}.centred.scale" if self.grids[tensor].centre else f"{tensor}.scale": group
            for tensor, group in self.placer.scale_groups.items()
        }

    def to_proto(self, int8_convs: Collection[str]) -> onnx.ModelProto:
        """The graph with these convolutions in INT8, and all others in float."""
        network = self.placer.network
        reads = self.placer.layout(int8_convs).reads
        chosen = {name: self.rounded[name] for name in int8_convs}
        rounded_convs = {
            name: replace(network.convs[name], kernel=rounded.kernel, bias=rounded.bias)
            for name, rounded in chosen.items()
        }
        proto = network.with_convs(rounded_convs).to_proto()
        del proto.graph.node[:]
        dequantised: dict[str, str] = {}
        for node in network.nodes:
            inputs = list(node.input)
            for position, tensor in enumerate(inputs):
                if (node.name, tensor) in reads:
                    if tensor not in dequantised:
                        dequantised[tensor] = _quantise(proto, tensor, self.grids[tensor])
                    inputs[position] = dequantised[tensor]
            if node.name in chosen:
                inputs[1] = _add_pair(proto, inputs[1], chosen[node.name].scales)
            proto.graph.node.append(node)
            proto.graph.node[-1].input[:] = inputs
        return proto


def _quantise(proto: onnx.ModelProto, tensor: str, grid: Grid) -> str:
    if grid.centre:
        shift = add_constant(proto, f"{tensor}.shift", np.array(-grid.centre, np.float32))
        centred = f"{tensor}.centred"
        proto.graph.node.append(helper.make_node("Add", [tensor, shift], [centred], centred))
        tensor = centred
    return _add_pair(proto, tensor, np.array(grid.step, np.float32))


def _add_pair(proto: onnx.ModelProto, tensor: str, scale: Floats) -> str:
    parameters = [
        add_constant(proto, f"{tensor}.scale", scale),
        add_constant(proto, f"{tensor}.zero", np.zeros(scale.shape, np.int8)),
    ]
    source = tensor
    for kind, name in (("QuantizeLinear", f"{tensor}.q"), ("DequantizeLinear", f"{tensor}.dq")):
        axis = 0 if scale.ndim else None
        proto.graph.node.append(
            helper.make_node(kind, [source, *parameters], [name], name, axis=axis)
        )
        source = name
    return source
