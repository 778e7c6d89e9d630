import json
import os
import re
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from tests.calibration.samples import logits
from tests.engines.samples import environment, tensorrt_folder
from tests.export.samples import footage
from tests.rigs.doubles import fake_gpu  # noqa: F401
from tests.rigs.environment import data, yolo_edge
from tests.rigs.networks import EVERY_LAYER, cfg, conv, head, random_model
from yolo_edge.calibration.rules import violations
from yolo_edge.cli.main import main
from yolo_edge.darknet.onnx_writer import write_onnx
from yolo_edge.engines.build_process import Built
from yolo_edge.export.cpu_check import CpuReport
from yolo_edge.images.files import images_under
from yolo_edge.loading.checkpoint import Checkpoint
from yolo_edge.model.description import DESCRIPTION_VERSION
from yolo_edge.model.onnx_model import OnnxModel
from yolo_edge.support.errors import YoloEdgeError

SMALL = cfg(conv(16, 3, stride=2), conv(16, 3, stride=2), head())


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def checkpoint(folder, model=None, images=24):
    """A training run's folder. Its random weights find objects everywhere."""
    folder.mkdir(parents=True)
    named = tuple(images_under(data("coco/train2017"))[:images]) if images else ()
    Checkpoint(model or random_model(SMALL), named).save(folder / "best.safetensors")
    return folder


def export(*arguments):
    return CliRunner().invoke(main, ["export", *map(str, arguments)], catch_exceptions=False)


def exported(result, tmp_path):
    assert result.exit_code == 0, result.stderr
    folder = tmp_path / result.stdout.strip()
    return OnnxModel.load(folder / "model.onnx"), json.loads((folder / "report.json").read_text())


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_newest_checkpoint_becomes_fp16_checked_against_pytorch(tmp_path):
    source = random_model(EVERY_LAYER)
    checkpoint(tmp_path / "runs/train", source, images=0)
    result = export()
    model, report = exported(result, tmp_path)
    assert (model.build.precision, model.description) == ("fp16", source.description)
    assert "Identity" not in {node.op_type for node in model.proto.graph.node}
    assert 0 <= report["pytorch_error"] < 1e-4
    assert "first run on the device" in result.stderr
    assert export("--fp32", "--size", "64x32", "--batch", 4).stdout == "runs/export-2\n"
    second = OnnxModel.load(tmp_path / "runs/export-2/model.onnx")
    assert (second.build.precision, second.build.max_batch) == ("fp32", 4)
    assert [(h.columns, h.rows) for h in second.description.heads] == [(16, 8), (32, 16)]


def test_a_wrong_graph_fails_the_pytorch_check(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "yolo_edge.loading.models.write_onnx", lambda m: write_onnx(random_model(m.cfg, seed=1))
    )
    result = export(checkpoint(tmp_path / "run"))
    assert result.exit_code == 1 and "differ from PyTorch" in result.stderr


def test_activations_that_overflow_fp16_stay_fp32(tmp_path):
    source = random_model(cfg(conv(8), conv(8, batch_normalize=0), conv(8), head()))
    source.weights.tensors["1.kernel"] *= 1e6
    source.weights.tensors["2.kernel"] /= 1e6
    model, _ = exported(export(checkpoint(tmp_path / "run", source, images=0)), tmp_path)
    assert model.build.fp32_nodes == ("conv1", "leaky1", "conv2")


@pytest.mark.parametrize("ranges", ["mse", "minmax", "percentile", "entropy"])
def test_int8_calibrates_on_the_checkpoints_images(tmp_path, ranges):
    run = checkpoint(tmp_path / "run")
    model, report = exported(export(run, "--int8", "--ranges", ranges, "--max-drop", 50), tmp_path)
    assert (report["int8"]["calibration_images"], report["int8"]["held_out_images"]) == (16, 8)
    assert report["int8"]["trials"][-1]["int8_share"] == 1
    assert min(report["cpu"]["milliseconds"], report["cpu"]["float_milliseconds"]) > 0
    difference = logits(model, model.proto) - logits(model, write_onnx(random_model(SMALL)).proto)
    assert 0 < np.abs(difference).mean() < 0.02


def test_dla_lists_what_falls_back(tmp_path):
    run = checkpoint(tmp_path / "run", random_model(EVERY_LAYER))
    result = export(run, "--int8", "--dla", 0, "--max-drop", 50)
    model, report = exported(result, tmp_path)
    assert list(report["dla_fallback"]) == ["mish2.softplus"]
    assert "mish2.softplus" in result.stderr
    assert violations(model.proto, dla=True) == [] != violations(model.proto)


def test_labels_give_the_guard_true_ap(tmp_path):
    weights = data("models/yolo-fastest-1.1.weights")
    options = "--int8", "--data", data("coco"), "--size", 160, "--max-drop", 20
    int8 = exported(export(weights, *options, "-o", "out"), tmp_path)[1]["int8"]
    assert (int8["calibration_images"], int8["held_out_images"]) == (160, 158)
    scored = json.loads(
        yolo_edge("eval", "out", "--data", data("coco"), "--backend", "reference", "--json").stdout
    )
    final = int8["trials"][-1]
    assert final["ap"] == pytest.approx(scored["ap"], abs=1e-3)
    least, most = int8["loss_range"]
    assert least < final["drop"] < most <= 20


def test_scored_images_are_not_calibrated_on(tmp_path):
    options = "--int8", "--calib", data("coco/val2017"), "--data", data("coco")
    assert "not also scored" in export(checkpoint(tmp_path / "run"), *options).stderr


def test_int8_needs_no_writable_cache(tmp_path, monkeypatch):
    run = checkpoint(tmp_path / "run")
    monkeypatch.setenv("YOLO_EDGE_CACHE", str(run / "best.safetensors"))
    assert export(run, "--int8", "--max-drop", 50).exit_code == 0


def test_the_page_is_self_contained_and_keeps_names_as_text(tmp_path):
    run = checkpoint(tmp_path / "run")
    named = (run / "best.safetensors").rename(run / "<b onclick=x>.safetensors")
    exported(export(named, "--int8", "--max-drop", 50, "-o", "out"), tmp_path)
    page = (tmp_path / "out/report.html").read_text()
    assert "&lt;b onclick=x&gt;" in page and "<b onclick" not in page
    assert page.count("src=") == page.count('src="data:image/jpeg') == 12 and "href" not in page


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--int8"], "--calib camera:0"),
        (["--int8", "--fp16"], "Choose one"),
        (["--max-drop", "1"], "only with --int8"),
        (["--fp32", "--dla", "0"], "no FP32"),
        (["--size", "big"], "WxH"),
        (["--calib", "run"], "holds no images"),
    ],
)
def test_mistakes_get_a_message_and_leave_nothing(tmp_path, options, cause):
    result = export(checkpoint(tmp_path / "run", images=0), *options)
    assert result.exit_code != 0 and cause in result.stderr
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("name", ["model.onnx", "report.json", "report.html"])
def test_another_tools_file_is_not_overwritten(tmp_path, name):
    (tmp_path / name).write_bytes(b"precious")
    assert "Choose another -o" in export(checkpoint(tmp_path / "run"), "-o", ".").stderr
    assert (tmp_path / name).read_bytes() == b"precious"


def test_an_export_takes_new_options_unless_they_need_the_float_model(tmp_path):
    export(checkpoint(tmp_path / "run"), "-o", "float")
    calibration = "--calib", data("coco/train2017"), "--max-drop", 50
    first, findings = exported(export("float", "--int8", *calibration, "-o", "int8"), tmp_path)
    second, carried = exported(export("int8", "--batch", 8), tmp_path)
    assert second.proto.graph == first.proto.graph and second.build.max_batch == 8
    assert carried["int8"] == findings["int8"] and carried["source"] == "best.safetensors"
    pages = [(tmp_path / name / "report.html").read_text() for name in ("int8", "runs/export")]
    figures = [re.findall("<figure>.*", page) for page in pages]
    assert figures[0] == figures[1] and len(figures[0]) == 12
    assert "already quantised" in export("int8", "--fp16").stderr


def test_the_report_of_0_2_0_is_carried_over_and_another_models_is_not(tmp_path):
    export(checkpoint(tmp_path / "run"), "-o", "old")
    proto = onnx.load(tmp_path / "old/model.onnx")
    proto.metadata_props[0].value = proto.metadata_props[0].value.replace(
        f'"version":{DESCRIPTION_VERSION}', '"version":2'
    )
    onnx.save(proto, tmp_path / "old/model.onnx")
    model, report = exported(export("old", "--batch", 2), tmp_path)
    assert model.description.input.fixed and report["source"] == "best.safetensors"
    model.save(tmp_path / "old/other.onnx")
    assert exported(export("old/other.onnx", "--batch", 3), tmp_path)[1]["source"] == "other.onnx"


@pytest.mark.parametrize(
    ("milliseconds", "drop", "said"),
    [(5, 0, "2.0 times as fast"), (10, 0, "no faster"), (5, 3, "--backend reference")],
)
def test_the_cpus_result_is_put_in_words(milliseconds, drop, said):
    assert said in " ".join(CpuReport("INT8", milliseconds, "FP32", 10, drop).summary())


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_export_leaves_the_last_one(tmp_path, stop):
    weights = data("models/yolo-fastest-1.1.weights")
    export(weights, "-o", "out")
    before = contents(tmp_path / "out")
    arguments = weights, "--int8", "--calib", data("video/people.mp4"), "-o", "out"
    with subprocess.Popen(
        [sys.executable, "-m", "yolo_edge", "export", *arguments],
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background jobs inherit an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert "near-duplicates" in process.stderr.readline()
        process.send_signal(stop)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode != 0 and contents(tmp_path / "out") == before


def test_a_full_disk_leaves_the_last_export(tmp_path, monkeypatch):
    run = checkpoint(tmp_path / "run")
    export(run, "-o", "out")
    before = contents(tmp_path / "out")
    monkeypatch.setattr(os, "fsync", lambda _: (_ for _ in ()).throw(OSError(28, "Disk full")))
    assert "Disk full" in export(run, "--fp32", "-o", "out").stderr
    assert contents(tmp_path / "out") == before


def test_a_real_engine_is_built_and_only_the_engine_when_asked_again(tmp_path):
    with_rtx = {"env": environment(tensorrt_folder("rtx"))}
    run = checkpoint(tmp_path / "run")
    result = yolo_edge("export", run, "--int8", "--max-drop", 50, "-o", "out", **with_rtx)
    (engine,) = (tmp_path / "out").glob("int8-*.engine")
    assert engine.name in result.stderr and "neither checked nor timed" in result.stderr
    engine.unlink()
    before = contents(tmp_path / "out")
    assert yolo_edge("export", "out", **with_rtx).returncode == 0
    engine.unlink()
    assert contents(tmp_path / "out") == before
    assert yolo_edge("export", run, "--dla", 0, "-o", "dla", **with_rtx).returncode == 0
    assert (tmp_path / "dla/model.onnx").exists()


@pytest.mark.usefixtures("fake_gpu")
class TestWhereTheEngineRuns:
    def test_it_is_checked_inspected_and_timed(self, tmp_path):
        result = export(checkpoint(tmp_path / "run"), "--int8", "--max-drop", 50)
        report = exported(result, tmp_path)[1]
        engine = report["engine"]
        assert report["cpu"] is None
        assert engine["drop"] < 0.1 and engine["layer_precisions"]["network"] == "int8"
        assert (engine["reformat_layers"], engine["pointwise_layers"]) == (["copy"], [])
        assert engine["milliseconds"] > 0 and engine["fp16_milliseconds"] > 0

    def test_it_is_checked_at_the_size_that_fits_the_footage(self, tmp_path):
        options = "--resize", "letterbox", "--calib", footage(tmp_path / "frames")
        model, report = exported(export(checkpoint(tmp_path / "run"), *options), tmp_path)
        assert (model.description.input.height, report["engine_size"]) == (32, [32, 12])
        assert report["engine"]["drop"] < 0.1

    def test_a_copied_export_is_checked_on_the_device(self, tmp_path, monkeypatch):
        with monkeypatch.context() as desktop:
            desktop.setattr("yolo_edge.export.pipeline.can_build", lambda: False)
            export(checkpoint(tmp_path / "run"), "--int8", "--max-drop", 50, "-o", "out")
        (tmp_path / "list.txt").write_text(str(images_under(data("coco/val2017"))[0]))
        said = export("out", "--calib", "list.txt").stderr
        assert "the engine loses an estimated 0.0" in said and "In FP16 it takes" in said

    @pytest.mark.parametrize(("int8_seconds", "warned"), [(0.001, False), (0.003, True)])
    def test_slow_int8_is_pointed_out(self, tmp_path, monkeypatch, int8_seconds, warned):
        seconds = {"int8": int8_seconds, "fp16": 0.002}
        monkeypatch.setattr(
            "yolo_edge.export.checks.time_engines",
            lambda *engines: [seconds[model.build.precision] for model, _ in engines],
        )
        result = export(checkpoint(tmp_path / "run"), "--int8", "--max-drop", 50)
        assert ("use --fp16" in result.stderr) == warned

    @pytest.mark.parametrize(("channel", "error"), [(2, 1), (4, -0.3)], ids=["boxes", "scores"])
    def test_a_wrong_engine_is_not_left_to_be_used(self, tmp_path, monkeypatch, channel, error):
        def build_another(model, _):
            wrong = random_model(SMALL)
            wrong.weights.tensors["2.bias"][channel::7] += error
            return Built(replace(model, proto=write_onnx(wrong).proto).to_bytes())

        monkeypatch.setattr("yolo_edge.engines.engine.build_in_child", build_another)
        result = export(checkpoint(tmp_path / "run"), "-o", "out")
        assert "does not compute what the ONNX model does" in result.stderr
        assert contents(tmp_path / "out") == {}

    def test_detections_are_checked_in_full_batches(self, tmp_path, monkeypatch, request):
        def lower_the_last_frames_scores(heads):
            if len(heads[0]) == 5:
                heads[0][-1, 4::7] -= 3

        request.getfixturevalue("fake_gpu").tensorrt.spoil = lower_the_last_frames_scores
        monkeypatch.setattr("yolo_edge.export.checks.verify_once", lambda *_: None)
        result = export(checkpoint(tmp_path / "run"), "--batch", 5, "-o", "out")
        assert "in batches of 5 it loses" in result.stderr
        assert contents(tmp_path / "out") == {}

    def test_a_failed_build_keeps_a_new_model_but_displaces_no_old_one(self, tmp_path, monkeypatch):
        def fail(*_):
            raise YoloEdgeError("Out of memory.")

        monkeypatch.setattr("yolo_edge.engines.engine.build_in_child", fail)
        run = checkpoint(tmp_path / "run")
        assert export(run, "--batch", 2, "-o", "out").exit_code == 1
        assert export(run, "--batch", 3, "-o", "out").exit_code == 1
        assert OnnxModel.load(tmp_path / "out/model.onnx").build.max_batch == 2


@pytest.mark.parametrize("precision", ["--fp16", "--fp32"])
def test_a_damaged_export_is_not_exported_again(tmp_path, precision):
    model = write_onnx(random_model(SMALL))
    model.proto.graph.node[1].op_type = "LeakyRelv"
    model.save(tmp_path / "damaged.onnx")
    result = export("damaged.onnx", precision, "--batch", 2)
    assert result.exit_code == 1 and "damaged.onnx is damaged" in result.stderr
    assert not (tmp_path / "runs").exists()
