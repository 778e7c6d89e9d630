"""Where Q/DQ pairs go, given which convolutions run in INT8. `rules` states what must hold."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import onnx

from yolo_edge.calibration.network import DATA_MOVEMENT_OPS, FloatNetwork
from yolo_edge.calibration.partition import Partition
from yolo_edge.calibration.rules import fused_conv, has_int8_kernel
from yolo_edge.model import graph


@dataclass(frozen=True)
class Layout:
    """Where a graph is quantised.

    `reads` holds (node, tensor) where the node reads through Q/DQ. `nodes` compute in INT8.
    """

    reads: frozenset[tuple[str, str]]
    nodes: frozenset[str]
    precision_changes: int

    @property
    def tensors(self) -> set[str]:
        return {tensor for _, tensor in self.reads}


@dataclass(frozen=True)
class Placer:
    """Decides which tensors of a network are quantised, and which of them share a scale.

    For a GPU, Q/DQ pairs never go inside a group of layers that TensorRT is expected to fuse.
    DLA has no such fusion to rely on, so every tensor of an INT8 layer is quantised.
    `off_dla` names the nodes that fall back to the GPU, and is None when the target is the GPU.
    """

    network: FloatNetwork
    off_dla: Collection[str] | None = None

    @property
    def dla(self) -> bool:
        return self.off_dla is not None

    @cached_property
    def eligible(self) -> list[str]:
        """The convolutions that can run in INT8."""
        convs = self.network.convs
        if self.off_dla is None:
            return [
                n for n, conv in convs.items() if has_int8_kernel(conv.kernel.shape, conv.groups)
            ]
        # An INT8 layer on DLA has an INT8 output, and 255 steps are too few for a head's logits.
        logits = set(self.network.outputs)
        for node in reversed(self.network.nodes):
            if node.op_type == "Identity" or (
                node.op_type == "Concat" and node.output[0] in logits
            ):
                logits.update(node.input)
        heads = {self._owners.get(tensor) for tensor in logits}
        return [name for name in convs if name not in heads and name not in self.off_dla]

    @cached_property
    def scale_groups(self) -> dict[str, str]:
        """For each tensor that can be quantised, the tensor whose scale it shares."""
        groups = Partition[str]()
        layout = self.layout(self.eligible)
        for node in self.network.nodes:
            sources = self.network.computed_inputs(node)
            if not all((node.name, source) in layout.reads for source in sources):
                continue
            if node.op_type in DATA_MOVEMENT_OPS or (self.dla and node.op_type == "Relu"):
                groups.join([node.output[0], *sources])
            elif self.dla and node.op_type == "Add":
                groups.join(sources)
        return {tensor: groups.leader(tensor) for tensor in sorted(layout.tensors)}

    @cached_property
    def shiftable(self) -> set[str]:
        """The outputs of depthwise layers' activations that may be centred before quantising.

        They lie almost wholly above zero, and so waste half of a symmetric range. The shift is one
        number, so that TensorRT may merge it into the activation's pointwise layer; no GPU has
        confirmed that. ReLU and dense layers keep the plain pattern that NVIDIA says fuses. The
        reader's bias takes the number out again, which is exact only where it does not pad.
        """
        return {
            node.output[0]
            for node in self.network.nodes
            if not self.dla
            and node.op_type in ("LeakyRelu", "Mul")
            and (owner := self._owners.get(node.output[0])) is not None
            and self.network.convs[owner].groups > 1
            and all(
                reader.op_type == "Conv" and not any(graph.attribute(reader, "pads", ()))
                for reader in self._consumers[node.output[0]]
            )
        }

    def layout(self, int8_convs: Collection[str]) -> Layout:
        """The placement that runs these convolutions in INT8, and all others in FP16."""
        nodes: set[str] = set()
        reads: set[tuple[str, str]] = set()
        for node in reversed(self.network.nodes):
            output = node.output[0]
            if (owner := self._owners.get(output)) is not None:
                int8 = owner in int8_convs
            else:
                # The rest follow their readers, so that no value is quantised for nothing.
                is_sum = node.op_type == "Add" and len(self.network.computed_inputs(node)) == 2
                int8 = (
                    (node.op_type in DATA_MOVEMENT_OPS or is_sum)
                    and output not in self.network.outputs
                    and all((reader.name, output) in reads for reader in self._consumers[output])
                )
            if int8 and node.name not in (self.off_dla or ()):
                nodes.add(node.name)
                reads.update(
                    (node.name, source)
                    for source in self.network.computed_inputs(node)
                    if not self._is_fused(source, node)
                )
        if self.dla:
            # There a scale belongs to the tensor, so FP16 readers see the quantised values too.
            reads = {
                (reader.name, tensor)
                for node in self.network.nodes
                if node.name in nodes
                for tensor in (*self.network.computed_inputs(node), *node.output)
                for reader in self._consumers[tensor]
            }
        return Layout(frozenset(reads), frozenset(nodes), self._count_changes(nodes))

    def _is_fused(self, source: str, reader: onnx.NodeProto) -> bool:
        owner = self._owners.get(source)
        return owner is not None and owner == self._owners.get(reader.output[0])

    def _count_changes(self, int8_nodes: Collection[str]) -> int:
        """How many tensors are made in one precision and read in the other."""
        producers = graph.producers(self.network.skeleton.graph)
        changes = 0
        for tensor in self.network.shapes:
            made_int8 = tensor in producers and producers[tensor].name in int8_nodes
            read_int8 = {reader.name in int8_nodes for reader in self._consumers[tensor]}
            if tensor in self.network.outputs:
                read_int8.add(False)
            changes += bool(read_int8 - {made_int8})
        return changes

    @cached_property
    def _consumers(self) -> dict[str, list[onnx.NodeProto]]:
        return graph.consumers(self.network.skeleton.graph)

    @cached_property
    def _owners(self) -> dict[str, str]:
        """For each tensor made inside a fused layer, or by it, the convolution that starts it."""
        source = self.network.skeleton.graph
        producers = graph.producers(source)
        owners = {}
        for node in source.node:
            conv = fused_conv(node.output[0], producers, self._consumers)
            if conv is not None:
                owners[node.output[0]] = conv.name
        return owners
