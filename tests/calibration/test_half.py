"""FP16 for transformers: its simulation, the nodes that stay in FP32, and the guard."""

from dataclasses import replace

import numpy as np
import pytest
from onnx import parser

from tests.rigs.environment import data
from tests.rigs.kernel_cases import small_model
from yolo_edge.calibration import half
from yolo_edge.calibration.half import guard_fp16, with_fp16_rounding
from yolo_edge.calibration.pictures import Picture
from yolo_edge.images.files import images_under
from yolo_edge.loading.models import load_model
from yolo_edge.loading.options import ModelOptions
from yolo_edge.model.description import BuildOptions
from yolo_edge.model.onnx_model import INPUT_NAME
from yolo_edge.runtime.reference import cpu_session


@pytest.fixture(scope="module")
def deimv2():
    return load_model(data("detr/deimv2_atto.onnx"), ModelOptions()).onnx


@pytest.fixture(scope="module")
def pictures(deimv2):
    paths = sorted(images_under(data("coco/val2017")))[:5]
    return [Picture.read(path, deimv2.description.input) for path in paths]


def test_every_fp16_tensor_is_rounded_and_no_other():
    proto = parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 17]>
        g (float[1, 64] {INPUT_NAME}) => (float[1, 64] y) <float big = {{100}}> {{
            [up] a = Add({INPUT_NAME}, big)  [down] b = Sub(a, big)
            [test] c = Less(b, big)  [cast] d = Cast<to = 1>(c)  [mask] y = Mul(b, d) }}""")
    x = np.random.default_rng(0).random((1, 64), np.float32)

    def run(*fp32_nodes):
        model = replace(small_model(), proto=proto, build=BuildOptions(fp32_nodes=fp32_nodes))
        return cpu_session(with_fp16_rounding(model)).run(None, {INPUT_NAME: x})[0]

    np.testing.assert_array_equal(run(), x.astype(np.float16) + np.float16(100) - np.float16(100))
    np.testing.assert_array_equal(run("up", "down", "mask"), x + np.float32(100) - np.float32(100))


def test_deimv2_passes_with_its_fragile_nodes_in_fp32(deimv2, pictures):
    guarded = guard_fp16(deimv2, pictures)
    assert guarded.model.build == deimv2.build and guarded.drop <= 0.5
    kept = {n.op_type for n in deimv2.proto.graph.node if n.name in deimv2.build.fp32_nodes}
    assert {"GridSample", "Softmax", "Sqrt"} <= kept and not {"Conv", "Gemm"} & kept


def test_the_guard_keeps_more_in_fp32_until_the_loss_is_small(deimv2, pictures, monkeypatch):
    def in_fp16(model):
        return {n.op_type for n in model.proto.graph.node if n.name not in model.build.fp32_nodes}

    guarded = guard_fp16(replace(deimv2, build=BuildOptions()), pictures)
    assert guarded.drop <= half.MAX_DROP
    assert "Conv" in in_fp16(guarded.model) and "Gemm" not in in_fp16(guarded.model)
    monkeypatch.setattr(half, "MAX_DROP", -1)
    assert not in_fp16(guard_fp16(deimv2, pictures).model)


def test_with_no_objects_nothing_is_claimed(deimv2):
    assert guard_fp16(deimv2, []) == (deimv2, None)


def test_a_layer_that_overflows_is_found_without_an_export(tmp_path):
    detrs = pytest.importorskip("tests.rigs.detrs")
    detrs.write(tmp_path / "loud.onnx", "rf-detr", "patches", encoder_gain=1e6)
    model = load_model(tmp_path / "loud.onnx", ModelOptions()).onnx
    images = np.random.default_rng(1).random((1, 3, detrs.HEIGHT, detrs.WIDTH), np.float32)

    def is_finite(model):
        (head,) = cpu_session(with_fp16_rounding(model)).run(None, {INPUT_NAME: images})
        return np.isfinite(head).all()

    assert is_finite(model) and not is_finite(replace(model, build=BuildOptions()))
