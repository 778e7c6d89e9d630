"""The check of each new engine against its model."""

import numpy as np
import pytest

from tests.engines.samples import quantised
from tests.rigs.doubles import plugged_in
from tests.rigs.environment import data
from tests.rigs.kernel_cases import scene, small_model
from yolo_edge import Detector
from yolo_edge.calibration.half import with_fp16_rounding
from yolo_edge.engines.engine import ensure_engine
from yolo_edge.engines.record import notes_on
from yolo_edge.hardware.tensorrt_api import find_tensorrt
from yolo_edge.loading.models import load_model
from yolo_edge.loading.options import ModelOptions
from yolo_edge.runtime.gpu import engine_layers, loaded_engines, verification
from yolo_edge.runtime.gpu.verification import WrongEngineError, verify_once
from yolo_edge.runtime.reference import cpu_session


@pytest.fixture
def export(tmp_path):
    small_model("fp16").save(tmp_path / "model.onnx")
    return tmp_path


@pytest.mark.parametrize("version", ["8.6.2", "10.3.0"])
def test_an_engine_built_for_several_cameras_is_checked_once_on_each_profile(export, version):
    with plugged_in(version) as gpu:
        Detector(export, batch=3).close()
        assert gpu.tensorrt.profiles_run == {(1, 1), (3, 0)}
        gpu.tensorrt.profiles_run.clear()
        with Detector(export, batch=3) as detector:
            detector.detect([scene(80, 60, seed) for seed in range(2)])
        assert gpu.tensorrt.profiles_run == {(2, 0)}


def repeat_the_first(heads):
    heads[-1][1:] = heads[-1][0]


def leave_the_last_empty(heads):
    heads[0][6:] = 0


def overflow_once(heads):
    heads[0][1:2, 0, 0, 0] = np.nan


@pytest.mark.parametrize("fault", [repeat_the_first, leave_the_last_empty, overflow_once])
def test_an_engine_that_is_wrong_only_in_a_full_batch_is_deleted(fake_gpu, export, fault):
    fake_gpu.tensorrt.spoil = fault
    with pytest.raises(WrongEngineError, match=r"in a batch of 7\. You can pass --batch 1"):
        Detector(export, batch=7)
    assert not list(export.glob("*.engine*"))
    Detector(export, batch=1).close()


def test_another_pictures_heads_are_wrong_however_noisy_the_model(monkeypatch):
    monkeypatch.setattr(verification, "_TIMES_FAINT_NOISE", 1e6)
    model = small_model()
    expected = verification.ExpectedHeads(model)
    names = [head.output for head in model.description.heads]
    heads = cpu_session(model.proto).run(names, {"images": expected.pictures[1:]})
    found = {name: head[0] for name, head in zip(names, heads, strict=True)}
    assert (expected.wrong_head(0, found), expected.wrong_head(1, found)) == (names[0], None)


def test_a_detrs_queries_may_come_in_any_order_but_not_with_other_scores():
    model = load_model(data("detr/deimv2_atto.onnx"), ModelOptions()).onnx
    expected, name = verification.ExpectedHeads(model), model.description.heads[0].output
    [[head]] = cpu_session(with_fp16_rounding(model)).run([name], {"images": expected.pictures[:1]})
    assert expected.wrong_head(0, {name: np.flip(head, (1, 2))}) is None
    head[4:] += 1
    assert expected.wrong_head(0, {name: head}) == f"{name} (scores)"


def test_an_engine_that_was_built_with_no_gpu_is_checked_when_it_first_runs(fake_gpu, export):
    engine = ensure_engine(small_model("fp16"), export)
    assert not notes_on(engine).verified
    Detector(export).close()
    assert notes_on(engine).verified


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_a_sound_engine_passes_with_fp16_ports(machine, precision):
    if not find_tensorrt():
        pytest.skip("needs TensorRT")
    model = small_model("fp16", max_batch=2)
    model = quantised(model, max_batch=2) if precision == "int8" else model
    verify_once(model, engine := ensure_engine(model, None))
    with loaded_engines((model, engine)) as (_, [network]):
        assert {tensor.dtype.name for tensor in network.tensors.values()} == {"float16"}
    convolutions = [layer for layer in engine_layers(model, engine) if layer.role == "convolution"]
    assert precision in {layer.precision for layer in convolutions}
