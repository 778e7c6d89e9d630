"""The manual's page, as it stands, against a real RTSP server."""

import json
import os
import signal
import sys
from functools import partial

import pytest

from tests import manual
from tests.distill import squares
from tests.rigs.environment import ROOT, data, yolo_edge
from tests.rigs.streams import Process, RtspServer, ffmpeg, wait_until
from yolo_edge import distill as package
from yolo_edge.sources import read_frames

PAGE = ROOT / "docs/distill.md"


def test_from_an_rtsp_address_to_a_deployed_model(tmp_path):
    lines = (manual.our_arguments(line) for line, whole in manual.shell_lines(PAGE) if whole)
    teach, look, deploy = filter(None, lines)
    (tmp_path / "yolo11n.onnx").symlink_to(data("models/yolo11n.onnx"))
    briefly = ["--weights", data("models/yolox_nano.onnx"), "--minutes", 1, "--steps", 5]
    someone_in_view = ["-ss", 23, "-t", 12, "-i", data("video/people.mp4")]
    encoder = ["-an", "-preset", "ultrafast", "-tune", "zerolatency", "-g", 10]
    ffmpeg(*someone_in_view, *encoder, clip := tmp_path / "clip.mp4")

    with RtspServer(tmp_path, login=("user", "s3cret")) as server, server.publish("gate", clip):
        wrong = os.environ | {"CAMERA": server.url("gate", "user:wrong@")}
        refused = yolo_edge(*teach, *briefly, cwd=tmp_path, env=wrong)
        assert (refused.returncode, "password" in refused.stderr) == (1, True), refused.stderr
        assert not (tmp_path / "gate").exists()

        env = os.environ | {"CAMERA": server.url("gate", "user:s3cret@")}
        taught = yolo_edge(*teach, *briefly, cwd=tmp_path, env=env)
        assert (taught.returncode, taught.stdout) == (0, "gate\n"), taught.stderr
        looked = yolo_edge(*look, "--frames", 10, cwd=tmp_path, env=env)
        assert looked.returncode == 0, looked.stderr

        # The board gets the one file.
        (board := tmp_path / "board/gate").mkdir(parents=True)
        (board / "model.onnx").write_bytes((tmp_path / "gate/model.onnx").read_bytes())
        found = board.parent / "people.jsonl"
        with Process(sys.executable, "-m", "yolo_edge", *deploy, cwd=board.parent, env=env) as run:
            wait_until(lambda: found.exists() and '"person"' in found.read_text(), "a person", 120)
            assert run.end(signal.SIGTERM) == 0

    report = json.loads((tmp_path / "gate/distill.json").read_text())
    assert report["after"]["ap50"] > 0.8
    assert report["size"][0] > report["size"][1]
    assert next(read_frames(tmp_path / "gate.mp4")).width == 768
    files = [path for path in (tmp_path / "gate").rglob("*") if path.is_file()]
    assert not [path for path in files if b"s3cret" in os.fsencode(path) + path.read_bytes()]
    assert "s3cret" not in taught.stderr
    assert not [key for key in report if f"`{key}`" not in PAGE.read_text()]


def test_the_python_example(scene, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(squares, "NAMES", ("person", "car"))
    squares.teacher().save(tmp_path / "yolo11n.onnx")
    (tmp_path / "gate.mp4").symlink_to(scene / "squares.mp4")
    briefly = partial(package.distill, weights=scene / "start.safetensors", steps=1)
    monkeypatch.setattr(package, "distill", briefly)
    manual.run_python(*manual.blocks(PAGE, "python"))
    report = json.loads((tmp_path / "runs/distill/distill.json").read_text())
    assert float(capsys.readouterr().out.split()[0]) == pytest.approx(report["after"]["ap"])
