"""The installed product on an emulated Arm processor, against its results here. See .ci/arm.sh."""

import json
import os
import pickle
import subprocess
from itertools import product

import av
import numpy as np
import pytest

from tests.export.samples import footage
from tests.rigs.environment import ROOT, TOOLS, data
from tests.rigs.kernel_cases import LAYOUTS, assert_alike, assert_same, random_frame, small_model
from tests.rigs.portable_resize import input_pixels_as_on_x86
from tests.runtime.gpu.test_postprocess import FAMILIES, describe, random_heads
from yolo_edge import Detections, Detector
from yolo_edge.detections import Thresholds
from yolo_edge.model.description import InputSpec
from yolo_edge.model.placement import Placement
from yolo_edge.runtime.postprocess import postprocess
from yolo_edge.runtime.preprocess import input_pixels
from yolo_edge.sources import read_frames

WEIGHTS = "models/yolo-fastest-1.1.weights"
IMAGE = "coco/val2017/000000404484.jpg"
# How far, of 255, a preprocessed pixel of noise may be from x86's.
MOST_LEVELS = {"bgr": 0, "bgrx": 3, "nv12": 7, "i420": 7}
# An emulator on a busy machine can take longer than the minute that doctor gives a check.
PATIENT_COMMAND = """
import yolo_edge.cli.main, yolo_edge.doctor
yolo_edge.doctor._QUICK *= 10
yolo_edge.cli.main.main()
"""
CALL_EACH = """
import pickle, platform, sys
assert platform.machine() == "aarch64"
pickle.dump([call(*given) for call, *given in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)
"""


@pytest.fixture
def python(tmp_path):
    """Runs Arm's Python in an empty folder, and gives what it prints."""
    path = os.pathsep.join([os.environ["YOLO_EDGE_TEST_INSTALLED"], str(ROOT)])
    environment = os.environ | {"PYTHONPATH": path, "YOLO_EDGE_CACHE": str(tmp_path / "cache")}

    def run(*arguments, given=b""):
        command = [TOOLS / "arm/bin/python", *map(str, arguments)]
        options = {"env": environment, "cwd": tmp_path, "timeout": 900}
        done = subprocess.run(command, input=given, stdout=subprocess.PIPE, **options)
        assert done.returncode == 0, done.stdout.decode(errors="replace")
        return done.stdout

    return run


def results_of(python, calls):
    """Each call is a function and its arguments."""
    return pickle.loads(python("-c", CALL_EACH, given=pickle.dumps(calls, protocol=4)))


def detections_in(line):
    listed = json.loads(line)["detections"]
    boxes, scores, classes = (
        [each[key] for each in listed] for key in ("box", "score", "class_id")
    )
    return Detections(np.float32(boxes).reshape(-1, 4), np.float32(scores), np.int32(classes))


def test_an_int8_export_made_on_arm_runs_there_as_it_does_on_x86(python, tmp_path):
    """Its small network has every kind of layer. A real one would take minutes to calibrate."""
    small_model().save(tmp_path / "small.onnx")
    image = footage(tmp_path / "footage") / "0.png"
    # Its weights are random, so the limit is loose.
    options = ["--int8", "--calib", "footage", "--max-drop", 90, "-o", "export"]
    python("-m", "yolo_edge", "export", "small.onnx", *options)
    assert (tmp_path / "export/report.html").exists()
    options = ["--source", image, "--conf", 0.3, "--jsonl", "-"]
    found = detections_in(python("-m", "yolo_edge", "run", "export", *options))
    with Detector(tmp_path / "export", backend="reference", conf=0.3) as detector:
        assert "INT8" in detector.precision
        assert_alike(found, detector(image), score_tolerance=0.02, share=0.8)
    # The INT8 model that Arm made is still the float one.
    with Detector(small_model(), backend="reference", conf=0.3) as detector:
        assert_alike(found, detector(image), score_tolerance=0.05, share=0.5)


# The quickest stands second, since a worker takes the first two tests together.
def test_decoding_and_nms_give_x86_s_boxes(python):
    calls = []
    for family in ({}, {"nms_kind": "diou"}, *FAMILIES.values()):
        description = describe(7, (8, 10), (4, 5), **family)
        heads = [head[0].reshape(-1, *head.shape[3:]) for head in random_heads(description)]
        place = Placement.fit(640, 360, description.input)
        calls.append((postprocess, heads, description, Thresholds(conf=0.25), place))
    for found, (_, *given) in zip(results_of(python, calls), calls, strict=True):
        assert len(found) > 10
        assert_same(found, postprocess(*given))


def test_doctor_finds_jetpack_6_s_versions_and_working_backends(python):
    report = json.loads(python("-c", PATIENT_COMMAND, "doctor", "--json"))
    findings = {finding["name"]: finding for finding in report["findings"]}
    assert "Python 3.10" in findings["System"]["summary"]
    assert "aarch64" in findings["System"]["summary"]
    assert findings["numpy"]["summary"].startswith("1.")
    assert findings["Backend cpu"]["status"] == findings["Backend reference"]["status"] == "ok"


def test_an_image_gives_x86_s_boxes(python):
    options = ["--source", data(IMAGE), "--conf", 0.1, "--jsonl", "-"]
    found = detections_in(python("-m", "yolo_edge", "run", data(WEIGHTS), *options))
    with Detector(data(WEIGHTS), backend="reference", conf=0.1) as detector:
        expected = detector(data(IMAGE))
    assert len(expected) > 5
    np.testing.assert_array_equal(found.class_id, expected.class_id)
    # The JSON is rounded to these steps.
    np.testing.assert_allclose(found.confidence, expected.confidence, atol=1e-4)
    np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=0.01)


def test_a_video_is_read_tracked_and_saved(python, tmp_path):
    video, count = data("video/vehicles.mp4"), 4
    options = ["--source", video, "--frames", count, "--size", 160, "--conf", 0.3, "--track"]
    outputs = ["--save", "saved.mp4", "--jsonl", "-"]
    lines = python("-m", "yolo_edge", "run", data(WEIGHTS), *options, *outputs).splitlines()
    with av.open(tmp_path / "saved.mp4") as saved:
        assert len(list(saved.decode(video=0))) == len(lines) == count
    assert any(each["track"] for each in json.loads(lines[-1])["detections"])
    with Detector(data(WEIGHTS), backend="reference", size=160, conf=0.3) as detector:
        for line, frame in zip(lines, read_frames(video), strict=False):
            assert_alike(detections_in(line), detector(frame), score_tolerance=0.02)


def test_preprocessing_differs_from_x86_s_only_by_opencv_s_resize(python):
    sizes = [(1920, 1080), (1280, 720), (640, 360), (320, 180), (331, 250), (97, 61)]
    frames = [random_frame(*size, kind, matrix="bt709") for size, kind in product(sizes, LAYOUTS)]
    frames += [random_frame(331, 250, kind, full_range=True).turned(1) for kind in LAYOUTS]
    spec = InputSpec(320, 192, "letterbox")
    ways = (input_pixels, input_pixels_as_on_x86)
    on_arm = iter(results_of(python, [(way, frame, spec) for frame in frames for way in ways]))
    for frame in frames:
        expected, expected_place = input_pixels(frame, spec)
        (usual, place), (portable, _) = next(on_arm), next(on_arm)
        assert place == expected_place
        np.testing.assert_array_equal(portable, expected)
        levels = abs(usual.astype(int) - expected)
        assert levels.max() <= MOST_LEVELS[frame.layout] and levels.mean() < 1
