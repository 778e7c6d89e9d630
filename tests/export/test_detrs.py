"""Exporting detection transformers, with real engines from TensorRT-RTX."""

import json

import cv2
import numpy as np
import onnx
import pytest

from tests.engines.samples import environment, quantised, tensorrt_folder
from tests.rigs.environment import data, yolo_edge
from yolo_edge import Detector
from yolo_edge.engines.precision import fp32_node_names, typed_fp16
from yolo_edge.engines.record import notes_on
from yolo_edge.export import export
from yolo_edge.loading.models import load_model
from yolo_edge.loading.options import ModelOptions
from yolo_edge.model.onnx_model import OnnxModel
from yolo_edge.model.queries import same_queries

detrs = pytest.importorskip("tests.rigs.detrs")


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("images"), np.random.default_rng(0)
    for number in range(24):
        cells = random.integers(0, 256, (4, 6, 3), np.uint8)
        cv2.imwrite(str(folder / f"{number}.png"), cells.repeat(16, 0).repeat(16, 1))
    return folder


def built(*arguments, output):
    """Exports in a process that has TensorRT-RTX, and gives the engine's layers' precisions."""
    done = yolo_edge("export", *arguments, "-o", output, env=environment(tensorrt_folder("rtx")))
    assert done.returncode == 0, done.stderr
    engine = json.loads((output / "report.json").read_text())["engine"]
    return {layer.precision for layer in notes_on(output / engine["file"]).layers}


def test_deimv2_builds_in_fp16(tmp_path):
    precisions = built(data("detr/deimv2_atto.onnx"), "--batch", 2, output=tmp_path / "out")
    assert {"fp16", "fp32"} <= precisions


@pytest.mark.parametrize(("ending", "body"), [("rf-detr", "patches"), ("probabilities", "plain")])
def test_the_other_families_build(tmp_path, ending, body):
    detrs.write(tmp_path / "detr.onnx", ending, body, batch=1)
    assert "fp32" in built(tmp_path / "detr.onnx", "--batch", 2, output=tmp_path / "out")


def test_deimv2_builds_in_int8(tmp_path):
    model = load_model(data("detr/deimv2_atto.onnx"), ModelOptions()).onnx
    quantised(model, fp32_nodes=model.build.fp32_nodes).save(tmp_path / "model.onnx")
    assert {"int8", "fp32"} <= built(tmp_path / "model.onnx", output=tmp_path / "out")


@pytest.mark.parametrize(("ending", "body"), [("sizes", "convolutions"), ("rf-detr", "patches")])
def test_int8_passes_the_guard_and_keeps_the_fp32_nodes(tmp_path, images, ending, body):
    source = tmp_path / "detr.onnx"
    detrs.write(source, ending, body)
    result = export(source, int8=True, calib=images, max_drop=50, output=tmp_path / "out")
    model = OnnxModel.load(result.folder / "model.onnx")
    assert "QuantizeLinear" in {node.op_type for node in model.proto.graph.node}
    assert set(load_model(source, ModelOptions()).onnx.build.fp32_nodes) <= set(
        model.build.fp32_nodes
    )
    onnx.checker.check_model(typed_fp16(model.proto, fp32_node_names(model)), full_check=True)
    assert result.report.fp16_drop <= 0.5
    assert "FP16 loses an estimated" in "\n".join(result.report.summary())


def test_classes_are_cut_out_twice_over(tmp_path, images):
    source = tmp_path / "detr.onnx"
    detrs.write(source, names=["a", "b", "c"])
    first = export(source, classes=["a", "c"], output=tmp_path / "first").folder
    second = export(first, classes=["c"], output=tmp_path / "second").folder
    image = cv2.imread(str(images / "0.png"))
    with Detector(source, classes=["c"], conf=0.01) as whole, Detector(second, conf=0.01) as cut:
        assert cut.names == ("c",) and len(cut(image))
        np.testing.assert_allclose(cut(image).xyxy, whole(image).xyxy, atol=0.01)


def test_queries_are_matched_whatever_their_order():
    random = np.random.default_rng(0)
    exact = np.hstack((random.uniform(20, 200, (30, 4)), random.normal(-2, 2, (30, 5))))
    order = random.permutation(30)
    noisy = (exact + random.normal(0, 0.05, exact.shape))[order]
    assert (order[same_queries(exact, noisy)] == np.arange(30)).all()
