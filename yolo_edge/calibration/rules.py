"""TensorRT's rules for a Q/DQ graph, and the check that every INT8 export passes.

1. A Q and its DQ share one positive, finite scale and an int8 zero point of 0.
2. An activation has one scale. Weights have one per filter, on axis 0. Biases stay float.
   An activation is shifted only by one number, straight after a pointwise layer, and not on DLA.
3. A convolution has both its input and its weights quantised, or neither.
4. A grouped convolution is quantised only where an INT8 kernel exists for it.
5. A pool, upsampling, slice or concat reads all of its inputs in INT8 or none, and its inputs
   and output share one scale.
6. The heads' logits are never quantised.

For a GPU, so that TensorRT fuses each convolution with what follows it:

7. No Q/DQ stands between a convolution and its activation or its residual Add.
8. The residual Add of an INT8 convolution has its skip input quantised.

On DLA, rules 4, 7 and 8 do not apply, and a layer in FP16 may read a quantised tensor. Instead:

9. An Add whose inputs are both quantised has one scale for them.
10. A convolution with quantised weights has its output quantised.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnx

from yolo_edge.calibration.network import DATA_MOVEMENT_OPS
from yolo_edge.model import graph

Producers = Mapping[str, onnx.NodeProto]
Consumers = Mapping[str, Sequence[onnx.NodeProto]]

_POINTWISE = frozenset({"LeakyRelu", "Relu", "Sigmoid", "Softplus", "Tanh"})


def has_int8_kernel(kernel_shape: Sequence[int], groups: int) -> bool:
    """Whether TensorRT can run a convolution of this shape in INT8."""
    filters, channels, size = kernel_shape[:3]
    if groups == 1:
        return True
    if channels == 1:
        return filters % 8 == 0 and size >= 3
    return channels % 4 == 0 and filters // groups % 4 == 0


def fused_conv(tensor: str, producers: Producers, consumers: Consumers) -> onnx.NodeProto | None:
    """The convolution that makes `tensor`, by itself or with the activation or Add it fuses."""
    node = producers.get(tensor)
    if node is None or node.op_type == "Conv":
        return node
    if node.op_type == "Add":
        # An Add fuses with the first convolution whose result nothing else reads.
        for name in node.input:
            fusable = (
                len(consumers[name]) == 1 and name in producers and producers[name].op_type != "Add"
            )
            if fusable and (conv := fused_conv(name, producers, consumers)) is not None:
                return conv
        return None
    if node.op_type not in _POINTWISE and node.op_type != "Mul":
        return None
    # Swish and Mish end in a Mul whose two inputs both come from the one convolution.
    first, *others = (fused_conv(name, producers, consumers) for name in node.input)
    return first if all(other == first for other in others) else None


def violations(model: onnx.ModelProto, dla: bool = False) -> list[str]:
    """One line for each rule that a node breaks."""
    return list(_Checker(model.graph, dla).check())


class _Checker:
    def __init__(self, source: onnx.GraphProto, dla: bool) -> None:
        self._source, self._dla = source, dla
        self._producers, self._consumers = graph.producers(source), graph.consumers(source)
        self._stored = {tensor.name: tensor for tensor in source.initializer}

    def check(self) -> Iterator[str]:
        for node in self._source.node:
            for rule, holds in self._rules_of(node):
                if not holds:
                    yield f"{node.name} breaks rule {rule}"

    def _rules_of(self, node: onnx.NodeProto) -> Iterator[tuple[int, bool]]:
        """The number of each rule that concerns the node, and whether it holds."""
        if node.op_type == "DequantizeLinear":
            yield from self._pair_rules(node)
        elif node.op_type == "Conv":
            source, kernel, *bias = map(self._quantiser, node.input)
            yield 2, not any(bias)
            if kernel is None:
                yield 3, source is None or self._dla
            else:
                yield 3, source is not None
            if kernel is not None and self._dla:
                yield 10, bool(self._output_scales(node))
            elif kernel is not None:
                shape = self._stored[kernel.input[0]].dims
                yield 4, has_int8_kernel(shape, graph.groups(node))
        elif node.op_type in DATA_MOVEMENT_OPS:
            before, after = self._input_scales(node), self._output_scales(node)
            if None in before:
                yield 5, len(before) == 1 or self._dla
            else:
                yield 5, len(before | after) == 1 and (bool(after) or self._dla)
        elif node.op_type == "Add" and node.input[1] in self._stored:
            # Any other is the network's own, as in hard swish or HGNet's affine blocks.
            if node.input[1].endswith(".shift"):
                pointwise = self._producers[node.input[0]].op_type in ("LeakyRelu", "Mul")
                yield 2, pointwise and not self._stored[node.input[1]].dims and not self._dla
        elif node.op_type == "Add" and self._dla:
            scales = self._input_scales(node)
            yield 9, None in scales or len(scales) == 1
        elif node.op_type == "Add":
            yield from self._residual_rules(node)
        elif node.op_type in _POINTWISE and not self._dla:
            quantiser = self._quantiser(node.input[0])
            yield 7, quantiser is None or self._fused_conv(quantiser.input[0]) is None

    def _pair_rules(self, dequantiser: onnx.NodeProto) -> Iterator[tuple[int, bool]]:
        quantiser = self._quantiser(dequantiser.output[0])
        if quantiser is None or quantiser.input[1:] != dequantiser.input[1:]:
            yield 1, False
            return
        scale, zero = (onnx.numpy_helper.to_array(self._stored[n]) for n in quantiser.input[1:])
        yield 1, bool(np.all((scale > 0) & np.isfinite(scale)))
        yield 1, zero.dtype == np.int8 and not zero.any()
        if (weights := self._stored.get(quantiser.input[0])) is None:
            yield 2, scale.ndim == 0
        else:
            axes = {graph.attribute(node, "axis", 1) for node in (quantiser, dequantiser)}
            yield 2, scale.shape == (weights.dims[0],) and axes == {0}
        yield 6, all(dequantiser.output[0] != head.name for head in self._source.output)

    def _residual_rules(self, add: onnx.NodeProto) -> Iterator[tuple[int, bool]]:
        quantisers = list(filter(None, map(self._quantiser, add.input)))
        if (conv := self._fused_conv(add.output[0])) is not None:
            yield 8, bool(quantisers) or self._quantiser(conv.input[1]) is None
        elif len(quantisers) == len(add.input):
            yield 7, not any(map(self._could_have_fused, quantisers, add.input))

    def _could_have_fused(self, quantiser: onnx.NodeProto, dequantised: str) -> bool:
        """Whether this Q/DQ pair parts a convolution from an Add that alone reads its result."""
        source = quantiser.input[0]
        return (
            len(self._consumers[source]) == len(self._consumers[dequantised]) == 1
            and self._fused_conv(source) is not None
            and self._producers[source].op_type != "Add"
        )

    def _fused_conv(self, tensor: str) -> onnx.NodeProto | None:
        return fused_conv(tensor, self._producers, self._consumers)

    def _quantiser(self, tensor: str) -> onnx.NodeProto | None:
        """The Q of the pair that makes `tensor`."""
        producer = self._producers.get(tensor)
        if producer is None or producer.op_type != "DequantizeLinear":
            return None
        before = self._producers.get(producer.input[0])
        return before if before is not None and before.op_type == "QuantizeLinear" else None

    def _scale(self, quantiser: onnx.NodeProto | None) -> bytes | None:
        if quantiser is None:
            return None
        return onnx.numpy_helper.to_array(self._stored[quantiser.input[1]]).tobytes()

    def _input_scales(self, node: onnx.NodeProto) -> set[bytes | None]:
        computed = (name for name in node.input if name and name not in self._stored)
        return {self._scale(self._quantiser(name)) for name in computed}

    def _output_scales(self, node: onnx.NodeProto) -> set[bytes | None]:
        consumers = self._consumers[node.output[0]]
        return {self._scale(after) for after in consumers if after.op_type == "QuantizeLinear"}
