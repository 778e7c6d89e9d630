"""Brings another tool's graph to our conventions: float32, opset 17 and a free batch axis."""

from collections import Counter
from itertools import pairwise
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from yolo_edge.loading.foreign.refusals import ImageInput
from yolo_edge.model import graph
from yolo_edge.model.grey import colour_kernel
from yolo_edge.model.onnx_model import INPUT_NAME, IR_VERSION, OPSET, stored_tensors

# Of ONNX Runtime 1.20, which JetPack 6 gets.
_NEWEST_OPSET = 21


def at_fixed_size(proto: onnx.ModelProto, wanted: ImageInput) -> onnx.ModelProto:
    """The graph in float32 at one input size, with its shape arithmetic folded to constants."""
    _widen_floats(proto)
    _unsign_kernels(proto)
    stored = {tensor.name for tensor in proto.graph.initializer}
    (image,) = (value for value in proto.graph.input if value.name not in stored)
    batch = max(image.type.tensor_type.shape.dim[0].dim_value, 1)
    rename(proto.graph, {INPUT_NAME: f"{INPUT_NAME}.inner", image.name: INPUT_NAME})
    del proto.graph.input[:], proto.graph.value_info[:]
    shape = (batch, 1 if wanted.grey else 3, wanted.height, wanted.width)
    proto.graph.input.append(graph.declare(INPUT_NAME, shape))
    for output in proto.graph.output:
        if output.HasField("type"):
            output.type.tensor_type.ClearField("shape")
    # Exporters write the newest that they know, and an older ONNX Runtime refuses that.
    if _opset(proto) > _NEWEST_OPSET:
        proto = onnx.version_converter.convert_version(proto, _NEWEST_OPSET)
    proto.ir_version = IR_VERSION
    proto = _folded(proto)
    if _opset(proto) < OPSET:
        proto = _folded(onnx.version_converter.convert_version(proto, OPSET))
    del proto.graph.value_info[:]
    made = graph.producers(proto.graph)
    for output in proto.graph.output:
        if output.name not in made:  # It was folded into a constant.
            output.name = graph.add_node(proto, "Identity", output.name)
    # Reports, INT8 placement and TensorRT's layers all go by the nodes' names.
    uses = Counter(node.name for node in proto.graph.node)
    for index, node in enumerate(proto.graph.node):
        if not node.name or uses[node.name] > 1:
            node.name = f"{node.name or node.op_type}.{index}"
    return proto


def with_free_batch(proto: onnx.ModelProto) -> onnx.ModelProto:
    """The result of `at_fixed_size` with a free batch axis, at an opset that TensorRT reads."""
    shapes = graph.shapes(proto)
    nodes = [new for node in proto.graph.node for new in _without_batch_size(node, shapes, proto)]
    del proto.graph.node[:]
    proto.graph.node.extend(nodes)
    model = repackaged(proto, "batch")
    if _opset(model) > OPSET:
        # It concerns only 8-bit floats, and the converter of some versions of ONNX leaves it in.
        for node in model.graph.node:
            for item in [item for item in node.attribute if item.name == "saturate"]:
                node.attribute.remove(item)
        model = onnx.version_converter.convert_version(model, OPSET)
        model.ir_version = IR_VERSION
        del model.graph.value_info[:]
    return model


def takes_batches(proto: onnx.ModelProto) -> bool:
    """False if `with_free_batch` failed because layers move the batch axis, as a shuffle may."""
    if not any(node.op_type == "Reshape" for node in proto.graph.node):
        return True
    try:
        shapes = graph.shapes(proto, batch=2)
    except onnx.shape_inference.InferenceError:
        return False
    return all(shapes[output.name][0] == 2 for output in proto.graph.output)


def repackaged(proto: onnx.ModelProto, batch: int | str) -> onnx.ModelProto:
    """The graph without the other tool's metadata, and with its outputs' shapes declared."""
    shapes = graph.shapes(proto)
    graph.drop_unread_constants(proto.graph)
    image, *heads = (
        graph.declare(value.name, (batch, *shapes[value.name][1:]))
        for value in (*proto.graph.input, *proto.graph.output)
    )
    return helper.make_model_gen_version(
        helper.make_graph(proto.graph.node, "network", [image], heads, proto.graph.initializer),
        opset_imports=[helper.make_opsetid("", _opset(proto))],
        producer_name="yolo-edge",
    )


def in_colour(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Makes a graph for grey images take RGB ones, and compute the same on their grey."""
    batch, _, height, width = graph.shapes(proto)[INPUT_NAME]
    readers = graph.consumers(proto.graph)[INPUT_NAME]
    kernels = graph.constants(proto.graph)
    if all(node.op_type == "Conv" and node.input[1] in kernels for node in readers):
        for conv in readers:
            kernel = colour_kernel(kernels[conv.input[1]])
            conv.input[1] = graph.add_constant(proto, f"{conv.name}.colour", kernel)
    else:
        grey = f"{INPUT_NAME}.grey"
        rename(proto.graph, {INPUT_NAME: grey})
        kernel = colour_kernel(np.ones((1, 1, 1, 1), np.float32))
        inputs = [INPUT_NAME, graph.add_constant(proto, f"{grey}.kernel", kernel)]
        proto.graph.node.insert(
            0, helper.make_node("Conv", inputs, [grey], grey, kernel_shape=[1, 1])
        )
    proto.graph.input[0].CopyFrom(graph.declare(INPUT_NAME, (batch, 3, height, width)))
    return proto


def _without_batch_size(
    node: onnx.NodeProto, shapes: dict[str, tuple[int, ...]], proto: onnx.ModelProto
) -> list[onnx.NodeProto]:
    """Nodes that compute the same, with no batch size in their constants and one output each."""

    def make(kind: str, name: str, output: str, *constants: object) -> onnx.NodeProto:
        stored = [
            graph.add_constant(proto, f"{name}.{position}", np.asarray(value)) if value else ""
            for position, value in enumerate(constants)
        ]
        return helper.make_node(kind, [node.input[0], *stored], [output], name)

    if node.op_type == "Split":
        axis = graph.attribute(node, "axis", 0)
        ends = np.cumsum([shapes[name][axis] for name in node.output]).tolist()
        parts = zip(node.output, pairwise([0, *ends]), strict=True)
        return [
            make("Slice", f"{node.name}.part{index}", name, [start], [end], [axis])
            for index, (name, (start, end)) in enumerate(parts)
        ]
    if node.op_type == "Reshape" and node.input[0] in shapes and len(shapes[node.output[0]]) > 1:
        return [make("Reshape", node.name, node.output[0], [-1, *shapes[node.output[0]][1:]])]
    if node.op_type == "Resize":
        factors, rests = np.divmod(shapes[node.output[0]], shapes[node.input[0]])
        if not rests.any():
            scaled = make("Resize", node.name, node.output[0], None, [*map(np.float32, factors)])
            kept = ("mode", "coordinate_transformation_mode", "nearest_mode")
            scaled.attribute.extend(item for item in node.attribute if item.name in kept)
            return [scaled]
    return [node]


def _folded(proto: onnx.ModelProto) -> onnx.ModelProto:
    """The graph in running order with its constants folded, in ONNX's own operators only."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with TemporaryDirectory() as folder:
        options.optimized_model_filepath = f"{folder}/folded.onnx"
        onnxruntime.InferenceSession(
            proto.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
        )
        return onnx.load(options.optimized_model_filepath)


def _widen_floats(proto: onnx.ModelProto) -> None:
    """Turns every float16 into float32."""
    for tensor in stored_tensors(proto.graph):
        if tensor.data_type == TensorProto.FLOAT16:
            values = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    for node in proto.graph.node:
        if node.op_type == "Cast" and graph.attribute(node, "to") == TensorProto.FLOAT16:
            next(item for item in node.attribute if item.name == "to").i = TensorProto.FLOAT
    for output in proto.graph.output:
        if output.type.tensor_type.elem_type == TensorProto.FLOAT16:
            output.type.tensor_type.elem_type = TensorProto.FLOAT


def _unsign_kernels(proto: onnx.ModelProto) -> None:
    """Adds 128 to signed kernels and their zero points, as ONNX Runtime 1.20 takes no others."""
    signed = {t.name: t for t in proto.graph.initializer if t.data_type == TensorProto.INT8}
    for node in proto.graph.node:
        kernel_and_zero = node.input[1::2] if node.op_type == "ConvInteger" else []
        if len(kernel_and_zero) == 2 and all(name in signed for name in kernel_and_zero):
            for at in (1, 3):
                values = numpy_helper.to_array(signed[node.input[at]]).astype(np.int16) + 128
                name = f"{node.output[0]}.unsigned.{at}"
                node.input[at] = graph.add_constant(proto, name, values.astype(np.uint8))


def rename(source: onnx.GraphProto, new: dict[str, str]) -> None:
    for node in source.node:
        node.input[:] = [new.get(name, name) for name in node.input]
        node.output[:] = [new.get(name, name) for name in node.output]


def _opset(proto: onnx.ModelProto) -> int:
    return max(
        (int(o.version) for o in proto.opset_import if o.domain in ("", "ai.onnx")), default=0
    )
