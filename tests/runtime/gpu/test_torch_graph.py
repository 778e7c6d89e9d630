"""The PyTorch reading of an ONNX graph against ONNX Runtime's."""

from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs
from onnx import parser

from tests.rigs.environment import data
from tests.rigs.kernel_cases import small_model
from tests.rigs.networks import random_model
from yolo_edge.darknet.onnx_writer import write_onnx
from yolo_edge.loading.models import load_model
from yolo_edge.loading.options import ModelOptions
from yolo_edge.model.description import BuildOptions
from yolo_edge.model.onnx_model import INPUT_NAME
from yolo_edge.runtime.reference import cpu_session
from yolo_edge.support.errors import YoloEdgeError

torch = pytest.importorskip("torch")
noise = pytest.importorskip("tests.engines.samples").noise
samples = pytest.importorskip("tests.rigs.foreign")
TorchGraph = pytest.importorskip("yolo_edge.runtime.gpu.torch_graph").TorchGraph


def both_ways(model, reference=None):
    images = np.stack(list(noise(model))[:2])
    names = [head.output for head in model.description.heads]
    expected = cpu_session((reference or model).proto).run(names, {INPUT_NAME: images})
    heads = {name: torch.empty(head.shape) for name, head in zip(names, expected, strict=True)}
    TorchGraph(model, "cpu").run(torch.from_numpy(images), heads)
    return [np.concatenate(parts, None) for parts in (list(heads.values()), expected)]


@pytest.mark.parametrize("simplified", [False, True])
def test_every_layer(simplified):
    model = small_model()
    if simplified:
        model = replace(
            model, proto=pytest.importorskip("onnxsim").simplify(model.proto, check_n=0)[0]
        )
    np.testing.assert_allclose(*both_ways(model), atol=1e-5)


@pytest.mark.parametrize("name", ["yolov4-tiny", "yolov3-tiny"])
def test_stock_architectures(name):
    model = write_onnx(random_model(data(f"cfg/{name}.cfg").read_text(), size=(96, 64)))
    np.testing.assert_allclose(*both_ways(replace(model, build=BuildOptions("fp32"))), atol=1e-4)


@pytest.mark.parametrize("name", ["yolov5n", "yolo11n_int8", "yolo26n_int8"])
def test_other_tools_real_models(name, tmp_path):
    path = data(f"models/{name}.onnx")
    if name.endswith("int8"):
        path = samples.dequantised(path, tmp_path / "float.onnx")
    model = replace(load_model(path, ModelOptions()).onnx, build=BuildOptions("fp32"))
    np.testing.assert_allclose(*both_ways(model), atol=2e-3)


def test_int8_rounds_as_the_graph_says():
    model = small_model("int8")
    assert "QuantizeLinear" in {node.op_type for node in model.proto.graph.node}
    found, expected = both_ways(model)
    _, unquantised = both_ways(model, reference=small_model())
    assert abs(found - expected).mean() < abs(unquantised - expected).mean() / 20


def test_fp16_leaves_the_listed_nodes_in_fp32():
    model = small_model("fp16")
    assert 1e-5 < abs(np.subtract(*both_ways(model))).max() < 0.02
    every_node = tuple(node.name for node in model.proto.graph.node)
    exact = replace(model, build=structs.replace(model.build, fp32_nodes=every_node))
    np.testing.assert_allclose(*both_ways(exact), atol=1e-5)


def graph_of(body):
    """A model of that text, whose one head has the name of our small model's first."""
    model = small_model()
    head = model.description.heads[0]
    text = f"""<ir_version: 8, opset_import: ["" : 17]>
        g (float[N, 3, 48, 64] {INPUT_NAME}) => (float[N, C, H, W] {head.output}) {{
            x = Identity({INPUT_NAME})  {body}  {head.output} = Identity(y) }}"""
    description = structs.replace(model.description, heads=(head,))
    return replace(model, proto=parser.parse_model(text), description=description)


def ints(**lists):
    return " ".join(
        f"{name} = Constant<value = int64[{len(values)}] {{{str(values)[1:-1]}}}>()"
        for name, values in lists.items()
    )


SCALES = "s = Constant<value = float[4] {1, 1, 2, 3}>()"
OTHER_TOOLS = {
    "attention": ints(rows=[0, 2, 72, -1], sizes=[16, 16, 40], back=[-1, 5, 16, 64])
    + """ r = Reshape(x, rows)  q, k, v = Split<axis = 2>(r, sizes)
        t = Transpose<perm = [0, 1, 3, 2]>(q)  m = MatMul(t, k)
        c = Constant<value = float {0.25}>()  scaled = Mul(m, c)  w = Softmax(scaled)
        o = MatMul(v, w)  y = Reshape(o, back)""",
    "focus": ints(a=[1, 0], b=[2**63 - 1, -3], axes=[2, -1], by=[2, 3])
    + " y = Slice(x, a, b, axes, by)",
    "plain slice": ints(a=[0, 1], b=[9, 2]) + " y = Slice(x, a, b)",
    "box arithmetic": """a, b, c = Split<axis = 1>(x)  two = Constant<value = float {2}>()
        d = Sub(a, b)  e = Exp(c)  f = Div(d, e)  g = Pow(f, two)  y = HardSwish(g)""",
    "upsampling": SCALES + " y = Resize(x, , s)",
    "bilinear": SCALES + ' y = Resize<mode = "linear">(x, , s)',
    "pools that round up": ints(p=[0, 0, 0, 0, 0, 0, 1, 1])
    + """ a = Pad(x, p)  b = MaxPool<kernel_shape = [4, 4], strides = [2, 2], ceil_mode = 1>(a)
        y = AveragePool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1>(b)""",
    "picking": """at = Constant<value = int64[2, 2, 1] {2, 0, -1, 1}>()
        y = GatherND<batch_dims = 1>(x, at)""",
    "masks": """half = Constant<value = float {0.5}>()  a = Greater(x, half)  b = IsNaN(x)
        c = Or(a, b)  d = Not(c)  e = Cast<to = 1>(d)  f = Sin(x)  g = Where(c, f, e)
        y = Clip(g, , half)""",
}


@pytest.mark.parametrize("name", OTHER_TOOLS)
def test_operators_of_other_tools(name):
    np.testing.assert_allclose(*both_ways(graph_of(OTHER_TOOLS[name])), atol=1e-5)


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (SCALES + ' y = Resize<mode = "cubic">(x, , s)', "Resize"),
        (SCALES + ' y = Resize<nearest_mode = "ceil">(x, , s)', "Resize"),
        (ints(a=[9], b=[0], axes=[2], by=[-1]) + " y = Slice(x, a, b, axes, by)", "Slice"),
        ("y = MaxPool<kernel_shape = [3, 3], dilations = [2, 2]>(x)", "MaxPool"),
        ("y = AveragePool<kernel_shape = [2, 2], pads = [0, 0, 1, 1]>(x)", "AveragePool"),
        (ints(p=[0, 0, 1, 1, 0, 0, 1, 1]) + ' y = Pad<mode = "edge">(x, p)', "Pad"),
        ("y = Reshape(x, x)", "Reshape"),
    ],
)
def test_a_form_that_would_be_computed_wrongly_is_refused(body, kind):
    with pytest.raises(YoloEdgeError, match=f"cannot run the {kind} node"):
        TorchGraph(graph_of(body), "cpu")


def test_an_unknown_operator_is_named():
    model = small_model()
    model.proto.graph.node[1].op_type = "Elu"
    with pytest.raises(YoloEdgeError, match="Elu node 'leaky0'"):
        TorchGraph(model, "cpu")
