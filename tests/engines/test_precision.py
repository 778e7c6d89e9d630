import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

from tests.engines.samples import built_as, conv, heads, network, noise, quantised, small
from yolo_edge.engines.precision import fp16_ports, fp32_node_names, implicit_int8, typed_fp16
from yolo_edge.model.graph import constants, producers
from yolo_edge.support.errors import YoloEdgeError


def typed(model):
    proto = typed_fp16(model.proto, fp32_node_names(model))
    onnx.checker.check_model(proto, full_check=True)
    return proto


def tensors_of_type(proto, kind):
    graph = onnx.shape_inference.infer_shapes(proto, strict_mode=True).graph
    values = (*graph.input, *graph.value_info, *graph.output)
    made = {*producers(graph), "images"}
    return {value.name for value in values if value.type.tensor_type.elem_type == kind} & made


def set_constant(model, name, change):
    tensor = next(tensor for tensor in model.proto.graph.initializer if tensor.name == name)
    tensor.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(tensor)), name))


def error(proto, model):
    expected = heads(model.proto, noise(model))
    return np.abs(heads(proto, noise(model)) - expected).max() / np.abs(expected).max()


def test_no_tensor_stays_float32():
    model = small()
    proto = typed(model)
    assert tensors_of_type(proto, TensorProto.FLOAT) == set()
    assert 0 < error(proto, model) < 0.003


@pytest.mark.parametrize(
    ("fp32_nodes", "halved"),
    [(("conv1",), {"images", "yolo8"}), (("conv0",), {"yolo8"}), (("conv7", "yolo8"), {"images"})],
)
def test_a_port_beside_an_fp32_node_stays_fp32(fp32_nodes, halved):
    model = small(fp32_nodes=fp32_nodes)
    assert fp16_ports(model.proto, fp32_node_names(model)) == halved
    assert tensors_of_type(typed(model), TensorProto.FLOAT16) & {"images", "yolo8"} == halved


def test_listed_nodes_carry_values_that_fp16_cannot():
    model = network(conv(activation="linear"), conv(), conv(activation="linear"), conv())
    for name, gain in (("conv0.1", 1e3), ("conv1.1", 1e3), ("conv2.1", 1e-6)):
        set_constant(model, name, lambda kernel, gain=gain: kernel * np.float32(gain))
    model = built_as(model, fp32_nodes=("conv1", "leaky1", "conv2"))
    proto = typed(model)
    wide = tensors_of_type(proto, TensorProto.FLOAT)
    assert wide == {"conv0.fp32", "conv1", "leaky1", "conv2"}
    assert error(proto, model) < 0.003


def test_a_node_whose_weights_overflow_stays_fp32_unasked():
    model = small()
    set_constant(model, "conv6.2", lambda bias: bias - np.float32(70_000))
    assert fp32_node_names(model) == {"conv6"}


@pytest.mark.parametrize("fp32_nodes", [(), ("conv1",), ("leaky0", "conv7", "yolo8")])
def test_qdq_is_retyped_with_no_cast_before_what_reads_it(fp32_nodes):
    model = quantised(small(), fp32_nodes=fp32_nodes)
    proto = typed(model)
    assert proto.opset_import[0].version == 19
    assert error(proto, model) < 0.02
    made_by = producers(proto.graph)
    for node in proto.graph.node:
        if node.name in fp32_nodes:
            assert node.output[0] in tensors_of_type(proto, TensorProto.FLOAT)
        if node.name in ("conv1", "conv6"):
            assert [made_by[name].op_type for name in node.input[:2]] == ["DequantizeLinear"] * 2


def test_fp16_scales_keep_every_weights_integer_and_are_never_zero():
    model = quantised(small())
    set_constant(model, "conv6.kernel", lambda kernel: kernel * np.float32(1.003))
    set_constant(model, "conv1.kernel.scale", lambda scale: scale * np.float32(1e-9))
    before, after = constants(model.proto.graph), constants(typed(model).graph)
    assert after["conv1.kernel.scale.fp16"].min() > 0

    def integers(values, suffix):
        kernel = values[f"conv6.kernel{suffix}"].astype(np.float32)
        return np.rint(kernel.T / values[f"conv6.kernel.scale{suffix}"])

    np.testing.assert_array_equal(integers(after, ".fp16"), integers(before, ""))


def test_dla_gets_a_float_graph_with_the_same_weights_and_scales():
    model = quantised(small(), leave=("conv1", "conv7"), dla_core=0)
    implicit = implicit_int8(model.proto)
    onnx.checker.check_model(implicit.proto, full_check=True)
    assert [n.name for n in implicit.proto.graph.node] == [n.name for n in small().proto.graph.node]
    assert implicit.fp16_nodes == {"conv1", "conv7"}
    before, after = constants(model.proto.graph), constants(implicit.proto.graph)
    np.testing.assert_allclose(after["conv6.kernel.dq"], before["conv6.kernel"], rtol=1e-6)
    assert {"images", "conv0", "route5", "conv6"} <= implicit.scales.keys()
    assert implicit.scales == {name: before[f"{name}.scale"] for name in implicit.scales}
    assert error(implicit.proto, model) < 0.05


def pairs_on_one_tensor(second_scale):
    return onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        g (float[1] images) => (float[1] head, float[1] other)
        <float one = {{0.5}}, float two = {{{second_scale}}}, int8 zero = {{0}}> {{
            x = Relu(images)
            q1 = QuantizeLinear(x, one, zero)
            head = DequantizeLinear(q1, one, zero)
            q2 = QuantizeLinear(x, two, zero)
            d2 = DequantizeLinear(q2, two, zero)
            other = Tanh(d2)
        }}""")


def test_a_quantised_output_keeps_its_name():
    implicit = implicit_int8(pairs_on_one_tensor(0.5))
    onnx.checker.check_model(implicit.proto, full_check=True)
    assert implicit.scales == {"head": 0.5}


def test_two_scales_on_one_tensor_are_refused_for_dla():
    with pytest.raises(YoloEdgeError, match="two INT8 scales"):
        implicit_int8(pairs_on_one_tensor(0.25))
