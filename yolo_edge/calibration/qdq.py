"""Writes a calibrated network as a Q/DQ graph."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import helper

from yolo_edge.arrays import Floats
from yolo_edge.calibration.network import add_constant
from yolo_edge.calibration.placement import Placer
from yolo_edge.calibration.rounding import Rounded


@dataclass(frozen=True)
class Calibrated:
    """All that is needed to put any choice of the eligible convolutions in INT8.

    `scales` holds the step of each tensor that can be quantised.
    """

    placer: Placer
    scales: dict[str, float]
    rounded: dict[str, Rounded]

    def to_proto(self, int8_convs: Collection[str]) -> onnx.ModelProto:
        network = self.placer.network
        reads = self.placer.layout(int8_convs).reads
        chosen = {name: self.rounded[name] for name in int8_convs}
        proto = network.with_convs(
            {
                name: replace(network.convs[name], kernel=rounded.kernel, bias=rounded.bias)
                for name, rounded in chosen.items()
            }
        ).to_proto()
        del proto.graph.node[:]
        dequantised: dict[str, str] = {}
        for node in network.nodes:
            inputs = list(node.input)
            for position, tensor in enumerate(inputs):
                if (node.name, tensor) in reads:
                    if tensor not in dequantised:
                        scale = np.array(self.scales[tensor], np.float32)
                        dequantised[tensor] = _add_pair(proto, tensor, scale)
                    inputs[position] = dequantised[tensor]
            if node.name in chosen:
                inputs[1] = _add_pair(proto, inputs[1], chosen[node.name].scales)
            proto.graph.node.append(node)
            proto.graph.node[-1].input[:] = inputs
        return proto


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
