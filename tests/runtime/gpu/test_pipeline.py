"""Whole backends against the CPU's, on the doubles and on a real GPU."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tests.rigs.environment import ROOT, data
from tests.rigs.kernel_cases import (
    LAYOUTS,
    assert_alike,
    assert_same_but_for_near_ties,
    on_cpu,
    random_frame,
    scene,
    small_model,
)
from yolo_edge import Detector
from yolo_edge.detections import Thresholds
from yolo_edge.engines.engine import ensure_engine
from yolo_edge.images.files import images_under, read_image
from yolo_edge.images.frames import Frame
from yolo_edge.loading.models import load_model
from yolo_edge.loading.options import ModelOptions
from yolo_edge.model.description import BuildOptions
from yolo_edge.runtime.gpu import time_engines
from yolo_edge.support.errors import YoloEdgeError

THRESHOLDS = Thresholds(conf=0.2)
only_tensorrt = pytest.mark.parametrize("backend_name", ["tensorrt"], indirect=True)


@pytest.fixture(autouse=True)
def _every_graph_is_captured(caplog):
    yield
    assert not [record for record in caplog.get_records("call") if "No CUDA graph" in record.msg]


@pytest.mark.parametrize(
    ("precision", "tolerance", "share"),
    [("fp32", 1e-3, 0.95), ("fp16", 0.01, 0.8), ("int8", 0.02, 0.8)],
)
def test_changing_batches_sizes_and_layouts(open_backend, precision, tolerance, share):
    model = small_model(precision, max_batch=3)
    frames = [scene(90 + 70 * seed, 200 - 21 * seed, seed) for seed in range(4)]
    frames += [random_frame(65, 49, layout, padding=3) for layout in LAYOUTS]
    expected = on_cpu(model, THRESHOLDS, frames)
    with open_backend(model, THRESHOLDS) as backend:
        # Each batch size runs plainly first, and then from its graph.
        for batch in ([0], [1], [2, 4], [3, 0, 5], [6, 1], [7, 2, 3], [5], [0]):
            found = backend.detect([frames[index] for index in batch])
            for index, detections in zip(batch, found, strict=True):
                assert_alike(detections, expected[index], tolerance, share)


def test_overlapped_batches_give_each_frame_its_own_boxes(backend_name):
    model = small_model(max_batch=2)
    frames = [scene(60 + 50 * seed, 50 + 40 * seed, seed) for seed in range(7)]
    with Detector(model, backend=backend_name, conf=THRESHOLDS.conf) as detector:
        found = detector.detect(frames)
        # Waited for in any order, twice, or after other calls.
        first, second, third = (detector.start([frame]) for frame in frames[:3])
        found += [detector(frames[3]), *third(), *first(), *second(), *first()]
    expected = on_cpu(model, THRESHOLDS, frames)
    for detections, index in zip(found, [*range(7), 3, 2, 0, 1, 0], strict=True):
        assert_alike(detections, expected[index])


@only_tensorrt
def test_an_iterator_may_refill_one_array(backend_name):
    model, frames = small_model(max_batch=3), [scene(80, 60, seed) for seed in range(5)]

    def refilled():
        image = frames[0].planes[0].copy()
        for frame in frames:
            image[:] = frame.planes[0]
            yield image

    with Detector(model, backend=backend_name, conf=THRESHOLDS.conf) as detector:
        found = list(detector.detect_each(refilled()))
    for detections, wanted in zip(found, on_cpu(model, THRESHOLDS, frames), strict=True):
        assert_alike(detections, wanted)


@only_tensorrt
@pytest.mark.parametrize("error", [OSError, YoloEdgeError])
def test_every_image_before_a_failure_gets_its_result(backend_name, error):
    model, frames = small_model(max_batch=3), [scene(80, 60, seed) for seed in range(5)]

    def failing():
        yield from frames
        if error is OSError:
            raise OSError
        yield None  # as from cv2.imread

    with Detector(model, backend=backend_name, conf=THRESHOLDS.conf) as detector:
        found = detector.detect_each(failing())
        for wanted in on_cpu(model, THRESHOLDS, frames):
            assert_alike(next(found), wanted)
        with pytest.raises(error):
            next(found)


def test_a_batch_that_was_started_outlives_the_detector(backend_name):
    model, frames = small_model(), [scene(80, 60, 0)]
    with Detector(model, backend=backend_name, conf=THRESHOLDS.conf) as detector:
        pending = detector.start(frames)
    assert_alike(*pending(), *on_cpu(model, THRESHOLDS, frames))


def test_a_refused_frame_spoils_nothing_that_is_running(open_backend):
    model, frames = small_model(), [scene(80, 60, seed) for seed in range(2)]
    with open_backend(model, THRESHOLDS) as backend:
        backend.detect(frames[1:])
        running = backend.start(frames[:1])
        with pytest.raises(YoloEdgeError, match="nv12 frame"):
            backend.start([Frame(frames[1].planes, "nv12")])
        found = backend.detect(frames[1:])
        for detections, wanted in zip(
            running() + found, on_cpu(model, THRESHOLDS, frames), strict=True
        ):
            assert_alike(detections, wanted)


def test_stage_times_leave_the_results_as_they_were(open_backend):
    model, frames = small_model(max_batch=2), [scene(80, 60, seed) for seed in range(3)]
    with open_backend(model, THRESHOLDS) as backend:
        backend.detect(frames[2:])
        running = backend.start(frames[:1])
        for _ in range(2):
            seconds = backend.stage_seconds(frames[1:])
            assert list(seconds) == ["copy", "preprocess", "network", "decode", "nms"]
            assert min(seconds.values()) > 0
        found = running() + backend.detect(frames[1:])
    for detections, wanted in zip(found, on_cpu(model, THRESHOLDS, frames), strict=True):
        assert_alike(detections, wanted)


@pytest.mark.parametrize(
    ("kind", "family"),
    [
        ("11", None),
        ("26", None),
        ("v5 with another centre", "v5"),
        ("v8 with other distances", "v8"),
    ],
)
def test_other_tools_heads_cut_and_whole(backend_name, kind, family, tmp_path):
    pytest.importorskip("tests.rigs.foreign").write(path := tmp_path / "a.onnx", kind)
    model = replace(load_model(path, ModelOptions(family=family)).onnx, build=BuildOptions("fp32"))
    assert model.keeps_box_arithmetic == bool(family)
    frames = [scene(120, 80, seed) for seed in range(2)]
    with Detector(model, backend=backend_name, conf=0.01, batch=2) as detector:
        found = detector.detect(frames)
    for detections, wanted in zip(found, on_cpu(model, Thresholds(0.01), frames), strict=True):
        assert_alike(detections, wanted)


def test_results_outlive_the_next_frame_and_the_backend(open_backend):
    with open_backend(small_model(), THRESHOLDS) as backend:
        first, other, again = (backend.detect([scene(64, 48, seed)])[0] for seed in (0, 1, 0))
    assert_same_but_for_near_ties(first, again)
    assert first.xyxy.tobytes() != other.xyxy.tobytes()


def test_detectors_open_run_and_close_on_any_thread(backend_name):
    model = small_model(max_batch=2)
    frames = [scene(100, 80, seed) for seed in range(6)]
    expected = on_cpu(model, THRESHOLDS, frames)
    with ThreadPoolExecutor(1) as opener:
        detectors = [
            opener.submit(Detector, model, backend=backend_name, conf=THRESHOLDS.conf).result()
            for _ in range(2)
        ]
    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(detectors[index % 2], frames[index % 6]) for index in range(18)]
        for index, call in enumerate(calls):
            assert_alike(call.result(), expected[index % 6])
        list(pool.map(Detector.close, detectors))


@only_tensorrt
def test_threads_that_overlap_and_abandon_batches_get_their_own_boxes(backend_name):
    model = small_model(max_batch=2)
    # Ever larger, so that a bank grows while the other is in use.
    frames = [scene(40 + 30 * seed, 30 + 20 * seed, seed) for seed in range(6)]
    expected = on_cpu(model, THRESHOLDS, frames)

    def work(first):
        detector.start(frames[first : first + 1])
        return detector.detect(frames[first:])

    detector = Detector(model, backend=backend_name, conf=THRESHOLDS.conf)
    with detector, ThreadPoolExecutor(3) as pool:
        for first, found in enumerate(pool.map(work, range(3))):
            for detections, wanted in zip(found, expected[first:], strict=True):
                assert_alike(detections, wanted)


def test_a_closed_backend_refuses_work(open_backend):
    with open_backend(small_model(), THRESHOLDS) as backend:
        with pytest.raises(ValueError, match="1 to 1 frames"):
            backend.detect([scene(9, 9, 0)] * 2)
        backend.close()
        with pytest.raises(YoloEdgeError, match="closed"):
            backend.detect([scene(9, 9, 0)])


EXIT_WHILE_DETECTING = """
import contextlib, pytest, sys, threading
from tests.rigs.kernel_cases import scene, small_model
from yolo_edge import Detector, YoloEdgeError
if sys.argv[2] == "double":
    from tests.rigs.doubles import plugged_in
    from tests.rigs.doubles import torch_cuda
    machine = plugged_in()
    driver = machine.__enter__().driver
    if sys.argv[1] == "torch":
        torch_cuda.install(pytest.MonkeyPatch(), driver)
detector, busy = Detector(small_model(), backend=sys.argv[1]), threading.Event()
# Drawn once: Python aborts if it exits while a daemon thread is inside OpenCV.
frame = scene(80, 60, 0)
def work():
    with contextlib.suppress(YoloEdgeError):
        while len(detector(frame)):
            busy.set()
threading.Thread(target=work, daemon=True).start()
sys.exit(not busy.wait(300))
"""


def test_a_process_may_end_while_a_thread_detects(machine, backend_name):
    script = [EXIT_WHILE_DETECTING, backend_name, "double" if machine else "real"]
    result = subprocess.run(
        [sys.executable, "-c", *script], cwd=ROOT, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    assert "PyCUDA" not in result.stderr


@only_tensorrt
def test_timing_an_engine(backend_name):
    model = small_model("fp16", max_batch=2)
    [seconds] = time_engines((model, ensure_engine(model, None)))
    assert 0 < seconds < 60


@pytest.mark.parametrize(
    ("weights", "conf"),
    [
        ("yolo-fastest-1.1.weights", 0.25),
        ("yolo-fastest-1.1.weights", 0.001),
        ("MobileNetV2-YOLOv3-Nano-voc.weights", 0.25),
        ("yolox_nano.onnx", 0.25),
    ],
)
def test_a_real_model_on_real_images(machine, backend_name, weights, conf):
    names = data("models/voc.names") if "voc" in weights else None
    model = load_model(data(f"models/{weights}"), ModelOptions(names=names)).onnx
    model = replace(model, build=BuildOptions("fp32"))
    frames = [Frame((read_image(path),)) for path in images_under(data("coco/val2017"))[:7]]
    expected = on_cpu(model, Thresholds(conf), frames)
    with Detector(model, backend=backend_name, conf=conf, batch=3) as detector:
        assert (detector.backend, detector.max_batch) == (backend_name, 3)
        found = detector.detect(frames)
    assert sum(map(len, expected)) > 7
    for detections, wanted in zip(found, expected, strict=True):
        # The double's network gives the CPU's very numbers.
        if machine and backend_name == "tensorrt":
            assert_same_but_for_near_ties(detections, wanted)
        elif len(wanted):
            assert_alike(detections, wanted)
