import numpy as np
import onnx
import pytest

from tests.engines.samples import conv, heads, network, noise, quantised, small
from yolo_edge.engines import engine
from yolo_edge.engines.build_process import Built
from yolo_edge.engines.fallback import int8_nodes, unimplemented_nodes, without_int8
from yolo_edge.engines.precision import implicit_int8
from yolo_edge.support.errors import YoloEdgeError

BLAME = "Error Code 10: Internal Error (Could not find any implementation for node {}.)"


@pytest.fixture(scope="module")
def model():
    return quantised(small())


@pytest.mark.parametrize(
    ("layer", "nodes"),
    [
        ("conv1.kernel + conv1.kernel.q + conv1 + PWN(PWN(swish1.sigmoid), swish1)", ["conv1"]),
        ("conv0 || conv6", ["conv0", "conv6"]),
        ("maxpool3", ["maxpool3"]),
        ("images.q", ["conv0"]),
        ("{ForeignNode[conv6...yolo8]}", ["conv6", "conv7"]),
        ("conv16 + /model/conv1/Conv", []),
    ],
)
def test_the_nodes_that_an_error_blames(model, layer, nodes):
    assert unimplemented_nodes(model.proto.graph, BLAME.format(layer)) == nodes


def test_other_failures_blame_nothing(model):
    assert unimplemented_nodes(model.proto.graph, "Out of memory in conv1.") == []
    assert unimplemented_nodes(small().proto.graph, BLAME.format("conv1")) == []


def test_only_the_named_nodes_leave_int8(model):
    before = model.to_bytes()
    changed = without_int8(model, ["conv1"])
    onnx.checker.check_model(changed.proto, full_check=True)
    assert set(int8_nodes(model.proto.graph)) - set(int8_nodes(changed.proto.graph)) == {"conv1"}
    assert "conv1" in implicit_int8(changed.proto).fp16_nodes
    assert model.to_bytes() == before


def test_with_every_node_out_of_int8_the_graph_is_the_float_one(model):
    plain = without_int8(model, int8_nodes(model.proto.graph)).proto
    assert [node.name for node in plain.graph.node] == [n.name for n in small().proto.graph.node]
    expected = heads(small().proto, noise(model))
    np.testing.assert_allclose(heads(plain, noise(model)), expected, atol=0.05 * expected.max())


def test_a_kind_of_layer_that_always_fails_costs_few_builds(monkeypatch):
    def build(model, _):
        attempts.append(int8_nodes(model.proto.graph))
        if failing := [name for name in attempts[-1] if name != "conv0"]:
            raise YoloEdgeError(BLAME.format(failing[0]))
        return Built(b"plan")

    attempts = []
    monkeypatch.setattr(engine, "build_in_child", build)
    model = quantised(network(conv(size=5), conv() * 8), leave=["conv9"])
    _, fallback = engine._build_with_fallback(model, None)
    assert fallback == [f"conv{index}" for index in range(1, 9)]
    assert (len(attempts), attempts[-1]) == (4, ["conv0"])


def test_a_layer_that_fails_in_fp16_too_ends_the_attempts(monkeypatch, model):
    def build(*_):
        raise YoloEdgeError(BLAME.format("conv6"))

    monkeypatch.setattr(engine, "build_in_child", build)
    with pytest.raises(YoloEdgeError, match="implementation for node conv6"):
        engine._build_with_fallback(model, None)
