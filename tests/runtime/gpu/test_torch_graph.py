"""The PyTorch reading of an ONNX graph against ONNX Runtime's."""

from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs

from tests.export.samples import noise
from tests.networks import random_model
from tests.runtime.gpu.cases import small_model
from tests.support import data
from yolo_edge.description import BuildOptions
from yolo_edge.errors import YoloEdgeError
from yolo_edge.export.writer import write_onnx
from yolo_edge.onnx_model import INPUT_NAME
from yolo_edge.runtime.cpu import cpu_session

torch = pytest.importorskip("torch")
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


def test_an_unknown_operator_is_named():
    model = small_model()
    model.proto.graph.node[1].op_type = "Elu"
    with pytest.raises(YoloEdgeError, match="Elu node 'leaky0'"):
        TorchGraph(model, "cpu")
