"""Checks on a pretended Jetson. Its doubles live in this process, so the checks run here too."""

import errno
import os
import re
import sys

import cv2
import pytest

from tests.hardware.jetson.boards import write_board
from tests.rigs.doubles import fake_gpu  # noqa: F401
from tests.rigs.environment import ROOT
from tests.rigs.streams import gst  # noqa: F401
from tests.sources.test_v4l2 import driver  # noqa: F401
from yolo_edge import doctor
from yolo_edge.doctor import backends, gpu, machine, sources
from yolo_edge.doctor.findings import Finding
from yolo_edge.support.cache import CACHE_KINDS


def findings(steps):
    return {step.name: step for step in steps if isinstance(step, Finding)}


@pytest.fixture(autouse=True)
def jetson(tmp_path, monkeypatch):
    write_board(root := tmp_path / "root")
    monkeypatch.setattr(machine, "ROOT", root)
    monkeypatch.setenv("YOLO_EDGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(doctor, "run_isolated", lambda _, check, __: [*findings(check()).values()])
    return root


@pytest.mark.usefixtures("fake_gpu", "gst")
def test_a_jetson_is_described_and_its_gpu_detects():
    found = findings(doctor.examine())
    assert "Orin Nano" in found["Board"].summary and "L4T 36" in found["JetPack"].summary
    assert re.match(r"\w+, GPU up to \d+ MHz, drawing [\d.]+ W, \d+ C", found["Power mode"].summary)
    assert "SM 8.7" in found["CUDA"].summary and "with NVRTC 13" in found["cuda-bindings"].summary
    assert {found[name].status for name in ("TensorRT", "pycuda", "Backend tensorrt")} == {"ok"}
    assert "cannot use the GPU" in found["PyTorch"].summary and "Backend torch" not in found
    assert found["GStreamer"].fix.startswith("sudo apt install nvidia-l4t-gstreamer &&")


def test_a_backend_that_computes_wrongly_is_caught(monkeypatch):
    monkeypatch.setattr("yolo_edge.images.frames.Frame.to_bgr", swapped_colours)
    (found,) = findings(backends.detect("cpu")).values()
    assert found.status == "problem" and "[[80.0, 300.0, 160.0, 360.0]]" in found.summary


def swapped_colours(frame, size, _mesh):
    return cv2.resize(frame.planes[0], size)[..., ::-1]


def test_a_jetson_whose_cuda_does_not_start(monkeypatch):
    monkeypatch.setattr("yolo_edge.hardware.cuda_driver._LIBRARY", "libcuda-absent.so.1")
    found = findings(gpu.cuda())["CUDA"]
    assert found.status == "problem" and "usermod -aG video,render" in found.fix


def test_jetpack_5_is_refused(jetson):
    (jetson / "etc/nv_tegra_release").write_text("# R35 (release), REVISION: 4.1, GCID: 1")
    found = findings(machine.board())["JetPack"]
    assert found.status == "problem" and found.summary.startswith("5.1.2 (L4T 35.4.1) is not")


def test_tensorrt_that_the_environment_does_not_see(jetson, monkeypatch):
    monkeypatch.setattr(sys, "prefix", "/opt/my env")
    assert findings(gpu.tensorrt(True))["TensorRT"].fix == "sudo apt install nvidia-jetpack"
    (jetson / "usr/lib/python3.10/dist-packages/tensorrt").mkdir(parents=True)
    for python, environment in (("/usr", "'/opt/my env'"), ("/opt/conda", "~/yolo-edge-env")):
        monkeypatch.setattr(sys, "base_prefix", python)
        fix = findings(gpu.tensorrt(True))["TensorRT"].fix
        assert f"-m venv --system-site-packages {environment}" in fix


def test_bindings_that_are_newer_than_the_driver(monkeypatch):
    monkeypatch.setattr(gpu, "cuda_version", lambda: (12, 6))
    monkeypatch.setattr(gpu, "installed_version", lambda _: "13.0.1")
    assert findings(gpu.cuda_bindings(True))["cuda-bindings"].fix.endswith("'cuda-bindings==12.*'")


def test_each_camera_is_listed_with_its_fix(driver, jetson):  # noqa: F811
    driver.plug(0), driver.plug(1, captures=False)
    driver.plug(2, error=errno.EBUSY), driver.plug(3, error=errno.EACCES)
    driver.plug(4, {b"RG10": {(1920, 1080): [30]}}, b"tegra-video")
    usb, busy, forbidden, csi = findings(sources.cameras()).values()
    assert (usb.name, usb.summary) == ("Camera 0", "Webcam: MJPG 1280x720 at 30 FPS by default")
    assert "fuser" in busy.fix and "usermod" in forbidden.fix and "nvargus-daemon" in csi.fix
    (jetson / "tmp").mkdir(), (jetson / "tmp/argus_socket").touch()
    assert findings(sources.cameras())["Camera 4"].summary == "Webcam: csi://0"


def test_the_cache_is_sized_and_only_ours_is_offered_for_clearing(tmp_path, monkeypatch):
    for kind in ("engines", "photos"):
        (tmp_path / "cache" / kind).mkdir(parents=True)
        (tmp_path / "cache" / kind / "file").write_bytes(bytes(200_000))
    summary = findings(machine.cache())["Cache"].summary
    assert "engines 0.2 MB;" in summary and summary.endswith(f"rm -r {tmp_path}/cache/engines")
    monkeypatch.setattr(os, "access", lambda path, _: path.name != "engines")  # root may write all
    assert findings(machine.cache())["Cache"].fix == f"sudo chown -R $USER {tmp_path}/cache/engines"


def test_every_kind_of_cached_file_is_counted():
    source = "".join(path.read_text() for path in (ROOT / "yolo_edge").rglob("*.py"))
    kinds = re.findall(r'(?:cache_folder\(|remember\w*\(\s*|_ENGINES = )"(\w+)"', source)
    assert set(kinds) == set(CACHE_KINDS)
