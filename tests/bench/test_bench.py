"""The command as a user runs it, and the same work on a pretended Jetson."""

import json
import os
from dataclasses import replace

import cv2
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from tests.hardware.jetson.boards import GPU_BRAKE, write, write_board
from tests.rigs.doubles import fake_gpu  # noqa: F401
from tests.rigs.environment import data, yolo_edge
from tests.rigs.kernel_cases import small_model
from tests.rigs.networks import cfg, conv, head, random_model
from tests.rigs.warping import random_warp, with_warp
from yolo_edge import Detector
from yolo_edge.bench.compare import BenchPlan, compare
from yolo_edge.bench.footage import open_footage, scaled
from yolo_edge.bench.plot import plot
from yolo_edge.bench.report import BenchSettings
from yolo_edge.bench.table import markdown, render
from yolo_edge.cli.main import main
from yolo_edge.darknet.onnx_writer import write_onnx
from yolo_edge.demo.scenes import NAMES, write_set

BRIEF = ("--seconds", 0.05, "--backend", "cpu")


def save_model(path, *layers, size=32):
    write_onnx(random_model(cfg(*layers, conv(4, stride=8), head(), size=size))).save(path)
    return path


@pytest.fixture
def small(tmp_path):
    return save_model(tmp_path / "small.onnx")


@pytest.fixture
def one_process(monkeypatch):
    """The doubles of the GPU live in this process."""

    def here(task, quiet=False, tick=None):
        return task()

    monkeypatch.setattr("yolo_edge.bench.compare.in_child", here)


def test_several_models_each_get_their_own_figures_and_one_plot(small, tmp_path):
    # Its first layer's output alone takes 128 MB. It goes first, so a shared process would show.
    large = save_model(tmp_path / "large.onnx", conv(128), size=512)
    (tmp_path / "bad.onnx").write_text("no model")
    models = (large, "bad.onnx", small)
    done = yolo_edge("bench", *models, *BRIEF, "--streams", 3, "--json", cwd=tmp_path)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    report = json.loads(done.stdout)
    assert (report["version"], report["hardware"]["cores"]) == (1, os.cpu_count())
    assert report["frames"] == {"source": None, "count": 16, "width": 1920, "height": 1080}
    assert "not an ONNX model" in report["failures"]["bad.onnx"]
    first, second = report["results"]
    float_precision = Detector(small_model("fp16"), backend="cpu").precision.lower()
    assert (first["input"], first["backend"], first["precision"]) == (
        [512, 512],
        "cpu",
        float_precision,
    )
    assert first["peak_memory_mb"] > second["peak_memory_mb"] + 40  # half as much in BF16
    assert first["stages_ms"]["network"] > second["stages_ms"]["network"] > 0
    assert [each["streams"] for each in second["throughput"]] == [1, 2, 3]
    assert second["throughput"][0]["fps"] == pytest.approx(1000 / second["latency_ms"]["mean"])
    assert second["startup_s"] > 0
    assert second["jetson"] is second["gpu_memory_mb"] is second["accuracy"] is None
    assert Image.open(tmp_path / "runs/bench/plot.png").format == "PNG"


@pytest.mark.usefixtures("one_process")
def test_the_ap_is_that_of_eval(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_set(tmp_path / "set", 6)
    model = random_model(cfg(conv(8, 3, stride=4), head(len(NAMES)), size=64))
    (tmp_path / "set/classes.txt").write_text("0\n1\n2\n3\n")
    write_onnx(model).save(tmp_path / "a.onnx")
    common = ["a.onnx", "--data", "set", "--json", "--max-det", "2000"]
    expected = json.loads(CliRunner().invoke(main, ["eval", *common]).stdout)
    report = json.loads(CliRunner().invoke(main, ["bench", *common, *map(str, BRIEF)]).stdout)
    assert expected["ap50"] > 0
    accuracy = report["results"][0]["accuracy"]
    assert accuracy == {key: expected[key] for key in ("ap", "ap50", "images", "split")}
    assert report["frames"]["source"] == "set"
    assert not (tmp_path / "runs").exists()


def test_on_a_jetson_it_adds_power_clocks_and_throttling(small, tmp_path):
    root = write_board(tmp_path / "root", "AGX Orin")
    (root / GPU_BRAKE).write_text("2\n")
    report = compare(
        [small], BenchPlan(BenchSettings(0.25, 0.45, 300, 1, 0.9), backend="cpu", root=root)
    )
    result = report.results[0]
    assert (result.jetson.watts, result.jetson.idle_watts) == (20, 20)
    assert result.jetson.joules_per_frame == pytest.approx(20 / result.throughput[0].fps)
    text = render(report)
    for said in ("AGX Orin, JetPack 6.2", "power mode 25W", "612", "47.2", "throttled under small"):
        assert said in text
    assert "built-in photographs" in text
    assert plot(report).startswith(b"\x89PNG")


@pytest.mark.usefixtures("fake_gpu", "one_process")
def test_a_gpu_gives_its_own_stages_and_batches_the_streams(small, tmp_path, monkeypatch):
    # 500 MB in use before the model is loaded, and 800 after.
    script = '#!/bin/sh\n[ -e "$0.asked" ] && echo 800 || echo 500\n: > "$0.asked"'
    write(tmp_path, "bin", **{"nvidia-smi": script})
    (tmp_path / "bin/nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    batches, start = set(), Detector.start

    def counting(detector, images, **options):
        batches.add(len(images))
        return start(detector, images, **options)

    monkeypatch.setattr(Detector, "start", counting)
    settings = BenchSettings(0.9, 0.45, 10, 3, 0.001)
    report = compare([small], BenchPlan(settings, frame_size=(64, 36), backend="tensorrt"))
    result = report.results[0]
    assert (result.backend, result.precision, result.gpu_memory_mb) == ("tensorrt", "fp16", 300)
    assert list(result.stages_ms) == ["copy", "preprocess", "network", "decode", "nms"]
    assert batches == {1, 2, 3}
    assert f"GPU {report.hardware.gpu}" in render(report)
    assert "SM 8.7" in report.hardware.gpu


@pytest.mark.usefixtures("one_process")
def test_a_warped_model_is_timed_on_frames_of_its_cameras_shape(small, tmp_path, caplog):
    with_warp(small_model(), random_warp(9 / 16)).save(path := tmp_path / "warped.onnx")
    plan = BenchPlan(BenchSettings(0.9, 0.45, 10, 1, 0.001), backend="reference")
    report = compare([small, path], plan)
    assert (report.frames.width, report.frames.height) == (1080, 1920)
    assert report.results[1].input == (64, 48)
    assert "without its warp" not in caplog.text

    compare([path], replace(plan, frame_size=(64, 36)))
    assert "without its warp" in caplog.text


def test_the_built_in_photographs_give_a_real_model_work():
    frames = scaled(open_footage(None), (1920, 1080))
    assert len({frame[::50, ::50].tobytes() for frame in frames}) == len(frames) == 16
    with Detector(data("models/yolo-fastest-1.1.weights"), backend="cpu") as detector:
        assert "person" in {detector.names[index] for index in detector(frames[0]).class_id}


def test_a_video_a_folder_and_an_image_are_scaled_to_the_frame_size(tmp_path):
    for level in range(40):
        cv2.imwrite(str(tmp_path / f"{level:02}.png"), np.full((8, 8, 3), level, np.uint8))
    assert scaled(open_footage(data("video/people.mp4")), (64, 36)).shape == (16, 36, 64, 3)
    assert scaled(open_footage(tmp_path / "07.png"), (64, 36)).shape == (1, 36, 64, 3)
    assert scaled(open_footage(tmp_path), (64, 36))[[0, 8, -1], 0, 0, 0].tolist() == [0, 20, 37]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["missing.onnx"], "does not exist"),
        (["--source", "empty"], "holds no images"),
        (["--source", "small.onnx"], "video"),
        (["--seconds", "nan"], "not a finite number"),
        (["--frame-size", "90000x90000"], "the limit is"),
        (["--max-det", "0"], "--max-det"),
        (["--plot", "old.png"], "exists"),
        (["--plot", "a.svg"], "a .png file"),
    ],
)
def test_mistakes_are_refused_before_anything_is_timed(small, monkeypatch, arguments, said):
    monkeypatch.chdir(small.parent)
    monkeypatch.delattr("yolo_edge.bench.compare.in_child")
    write(small.parent, **{"old.png": "kept"})
    write(small.parent, "empty")
    done = CliRunner().invoke(main, ["bench", "small.onnx", *arguments])
    assert done.exit_code
    assert said in done.stderr


def test_a_name_cannot_break_out_of_its_cell():
    assert markdown([["", "a|b\n<i>"], ["ms", "1"]]).splitlines() == [
        r"|     | a\|b \<i> |",
        r"| --- | --------: |",
        r"| ms  |         1 |",
    ]
