"""Splits a network so that most of each head is computed only where an object may be.

The body runs on the whole input. It gives each cell's presence, which is its best objectness or
class logit, and which no score can exceed. A head's other branches then run on small patches
round the few cells whose presence passes the threshold.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from yolo_edge.model import graph
from yolo_edge.model.description import Description, Head
from yolo_edge.runtime.cpu.rewrites import (
    DEQUANTISE,
    ELEMENTWISE,
    QUANTISE,
    TO_CHANNELS_FIRST,
    TO_CHANNELS_LAST,
    ChannelSlicer,
)

# A branch takes this many patches at once.
PATCHES = 24
# The costs, in multiply-adds, of running one more graph and of writing one float of a head.
_CALL_COST = 20e6
_OUTPUT_COST = 64


@dataclass(frozen=True)
class Branch:
    """Some of a head's channels, as a graph of their own.

    It takes patches of features shaped (PATCHES, side, side, channels), and if it `takes_mask`
    also a mask of the patches' cells that lie inside the grid. It gives (PATCHES, channels).
    Features outside the grid hold `padding`.
    """

    proto: onnx.ModelProto
    radius: int
    padding: int

    @property
    def takes_mask(self) -> bool:
        return len(self.proto.graph.input) > 1


def can_split(proto: onnx.ModelProto, description: Description) -> bool:
    """Whether each head's presence comes out of one layer, as a logit."""
    if description.class_activation == "none" or description.has_queries:
        return False
    shapes = graph.shapes(proto)
    sources = (_presence_source(proto, shapes, description, head) for head in description.heads)
    return all(source and _has_finite_weights(proto, source[0]) for source in sources)


def _has_finite_weights(proto: onnx.ModelProto, tensor: str) -> bool:
    """Of the layer that makes `tensor`. In OpenVINO's maximum, one NaN logit hides sound ones."""
    inputs = graph.producers(proto.graph)[tensor].input
    weights = (stored for stored in proto.graph.initializer if stored.name in inputs)
    return all(np.isfinite(numpy_helper.to_array(stored)).all() for stored in weights)


def split_heads(proto: onnx.ModelProto, description: Description) -> list[list[Branch | None]]:
    """Turns `proto` into the body, and gives each head's branches in the order of their channels.

    The body's first output is the presence of all heads' cells. Then comes one for each branch,
    shaped (1, rows, columns, channels): its features, or for a branch of None its finished values.
    """
    stored = {tensor.name: tuple(tensor.dims) for tensor in proto.graph.initializer}
    shapes = stored | graph.shapes(proto)
    presences = [
        _add_presence(proto, shapes, description, head, f"presence.{index}")
        for index, head in enumerate(description.heads)
    ]
    outputs = [graph.add_node(proto, "Concat", *presences, axis=0, name="presence")]
    ends = [_branch_ends(proto, head) for head in description.heads]
    heads: list[list[Branch | None]] = []
    for own_ends in ends:
        heads.append([])
        for end in own_ends:
            others = [outputs[0], *(other for each in ends for other in each if other != end)]
            source, branch = _detach(proto, shapes, end, others)
            name = f"cells.{len(outputs)}"
            graph.add_node(proto, "Transpose", source, perm=TO_CHANNELS_LAST, name=name)
            outputs.append(name)
            heads[-1].append(branch)
    graph.keep_only(proto.graph, outputs)
    return heads


def _branch_ends(proto: onnx.ModelProto, head: Head) -> list[str]:
    """The tensors that are joined into the head, in the order of their channels."""
    makers = graph.producers(proto.graph)

    def parts_of(tensor: str) -> list[str]:
        node = makers.get(tensor)
        if (
            node
            and node.op_type in ("Concat", "Identity")
            and graph.attribute(node, "axis", 1) == 1
        ):
            return [part for name in node.input for part in parts_of(name)]
        return [tensor]

    return parts_of(head.output)


def _presence_source(
    proto: onnx.ModelProto, shapes: graph.Shapes, description: Description, head: Head
) -> tuple[str, slice] | None:
    """The branch that holds a head's objectness, or else all its classes, and those channels."""
    ends, first = _branch_ends(proto, head), description.first_class
    if len(head.anchors) > 1:
        every_anchor = slice(first - 1, None, description.anchor_channels)
        return (ends[0], every_anchor) if len(ends) == 1 and description.objectness else None
    start, stop = (first - 1, first) if description.objectness else (first, first + 2**30)
    for end in ends:
        width = shapes[end][1]
        if start < width:
            return (end, slice(start, stop)) if stop <= width or end == ends[-1] else None
        start, stop = start - width, stop - width
    return None


def _add_presence(
    proto: onnx.ModelProto, shapes: graph.Shapes, description: Description, head: Head, name: str
) -> str:
    """Adds the nodes that give each cell's best objectness or class logit, in one row."""
    add = partial(graph.add_node, proto)
    found = _presence_source(proto, shapes, description, head)
    assert found is not None
    logits, channels = found
    start, stop, step = channels.indices(shapes[logits][1])
    if (start, stop, step) != (0, shapes[logits][1], 1):
        slicer = ChannelSlicer(proto)
        if layer := slicer.layer_behind(logits):
            logits = slicer.copy(layer, channels)
        else:
            bounds = np.array(([start], [stop], [1], [step]), np.int64)
            logits = add("Slice", logits, *bounds, name=f"{name}.logits")
    best = add("ReduceMax", logits, axes=[1], name=f"{name}.grid")
    return add("Reshape", best, np.array([-1], np.int64), name=name)


def _detach(
    proto: onnx.ModelProto, shapes: graph.Shapes, end: str, others: list[str]
) -> tuple[str, Branch | None]:
    """The features that the layers ending in `end` start from, and those layers as a branch.

    Where the `others` need those layers too, or patches would save too little, it is (end, None).
    """
    computed, makers = graph.computed_tensors(proto.graph), graph.producers(proto.graph)
    shared = {node.output[0] for node in graph.nodes_before(proto.graph, others)} & computed
    nodes = [n for n in graph.nodes_before(proto.graph, [end])[::-1] if n.output[0] not in shared]
    sources = {name for node in nodes for name in node.input if name in shared}
    if len(sources) != 1:
        return end, None
    (source,) = sources
    if makers[source].op_type == DEQUANTISE:  # Bytes are quicker to hand over than floats.
        nodes.insert(0, makers[source])
        source = makers[source].input[0]
    reach = _reach(nodes, shapes, source)
    if reach is None or not _pays(nodes, shapes, reach, end):
        return end, None
    quantised = makers[source].op_type == QUANTISE
    branch = _on_patches(proto, nodes, reach, source, shapes[source][1], quantised)
    return source, Branch(branch, reach[end], 128 * quantised)


def _reach(nodes: list[onnx.NodeProto], shapes: graph.Shapes, source: str) -> dict[str, int] | None:
    """For each tensor, from how many cells away in `source` it is computed.

    None unless all layers keep the grid, and are elementwise or evenly padded convolutions.
    """
    reach = {source: 0}
    for node in nodes:
        before = {reach[name] for name in node.input if name in reach}
        if not before:  # It prepares weights.
            continue
        pads = set(graph.attribute(node, "pads", [0]))
        same_grid = shapes[node.output[0]][2:] == shapes[source][2:]
        constants = [shapes[name] for name in node.input if name and name not in reach]
        if not (_treats_cells_alike(node, constants) and same_grid):
            return None
        if len(before) > 1 or len(pads) > 1:
            return None
        reach[node.output[0]] = before.pop() + pads.pop()
    return reach


def _treats_cells_alike(node: onnx.NodeProto, constants: list[tuple[int, ...]]) -> bool:
    """Whether the node computes the same at every place, given the shapes of its constants."""
    if node.op_type == "Conv":
        states_padding = graph.attribute(node, "auto_pad", b"NOTSET") == b"NOTSET"
        return states_padding and set(graph.attribute(node, "strides", [1])) == {1}
    return node.op_type in ELEMENTWISE and all(math.prod(shape[-2:]) == 1 for shape in constants)


def _pays(
    nodes: list[onnx.NodeProto], shapes: graph.Shapes, reach: dict[str, int], end: str
) -> bool:
    """Whether two runs on patches, which serve a busy scene, cost less than the whole grid."""
    _, channels, rows, columns = shapes[end]
    whole, patch = channels * _OUTPUT_COST, 0
    for conv in (node for node in nodes if node.op_type == "Conv"):
        multiply_adds = math.prod(shapes[conv.input[1]])
        side = 2 * (reach[end] - reach[conv.output[0]]) + 1
        whole += multiply_adds
        patch += multiply_adds * side**2
    return whole * rows * columns > 2 * PATCHES * patch + _CALL_COST


def _on_patches(
    whole: onnx.ModelProto,
    nodes: list[onnx.NodeProto],
    reach: dict[str, int],
    source: str,
    channels: int,
    quantised: bool,
) -> onnx.ModelProto:
    """The nodes with no padding, so that each convolution shrinks a patch towards its centre."""
    radius = max(reach.values())
    side = 2 * radius + 1
    kind = TensorProto.UINT8 if quantised else TensorProto.FLOAT
    proto = onnx.ModelProto(ir_version=whole.ir_version, opset_import=whole.opset_import)
    proto.graph.name = "branch"
    shape = (PATCHES, side, side, channels)
    proto.graph.input.append(helper.make_tensor_value_info("patches", kind, shape))
    if masked := _nodes_to_mask(nodes, reach, source):
        proto.graph.input.append(graph.declare("inside", (PATCHES, 1, side, side)))
    read = {name for node in nodes for name in node.input}
    proto.graph.initializer.extend(t for t in whole.graph.initializer if t.name in read)
    add = partial(graph.add_node, proto)
    if quantised:
        # OpenVINO uses its INT8 kernels only on values that it has seen being quantised.
        grid = nodes[0].input[1:]
        values = add(DEQUANTISE, "patches", *grid, name="patches.values")
        again = add(QUANTISE, values, *grid, name="patches.quantised")
        values = add(DEQUANTISE, again, *grid, name="patches.dequantised")
        add("Transpose", values, perm=TO_CHANNELS_FIRST, name=nodes[0].output[0])
        nodes = nodes[1:]
    else:
        add("Transpose", "patches", perm=TO_CHANNELS_FIRST, name=source)
    for node in nodes:
        inputs = list(node.input)
        if node.output[0] in masked:
            edge = reach[inputs[0]]
            bounds = np.array(([edge] * 2, [side - edge] * 2, [2, 3]), np.int64)
            mask = add("Slice", "inside", *bounds, name=f"{node.output[0]}.mask")
            inputs[0] = add("Mul", inputs[0], mask, name=f"{node.output[0]}.masked")
        add(node.op_type, *inputs, name=node.output[0])
        proto.graph.node[-1].attribute.extend(a for a in node.attribute if a.name != "pads")
    graph.keep_only(proto.graph, [add("Flatten", nodes[-1].output[0], name="centres")])
    return proto


def _nodes_to_mask(nodes: list[onnx.NodeProto], reach: dict[str, int], source: str) -> set[str]:
    """The outputs of the nodes whose input must be zeroed outside the grid, as padding would be.

    The patches arrive with zeros there, but any layer may change those, if only by its bias.
    """
    makers = {node.output[0]: node for node in nodes}
    padded, masked = {source}, set()
    for node in nodes:
        if node.op_type in (QUANTISE, DEQUANTISE, "Identity") and node.input[0] in padded:
            padded.add(node.output[0])
        pads = node.op_type == "Conv" and reach[node.output[0]] > reach[node.input[0]]
        if pads and node.input[0] not in padded:
            maker = makers[node.input[0]]
            # The mask goes before a Q/DQ pair, so that the convolution stays in INT8.
            first = makers[maker.input[0]] if maker.op_type == DEQUANTISE else node
            masked.add(first.output[0])
    return masked
