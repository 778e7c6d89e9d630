"""Exporting a model whose input is warped for one camera."""

import base64

import cv2
import numpy as np
import pytest

from tests.calibration.samples import smooth_image
from tests.export.samples import footage
from tests.rigs.doubles import fake_gpu  # noqa: F401
from tests.rigs.networks import cfg, conv, head, random_model
from tests.rigs.warping import random_warp, with_warp
from yolo_edge import Detector, YoloEdgeError
from yolo_edge.calibration.inference import detect, detect_in_views
from yolo_edge.calibration.pictures import Picture
from yolo_edge.calibration.variety import calibrated_looks
from yolo_edge.calibration.views import View
from yolo_edge.darknet.onnx_writer import write_onnx
from yolo_edge.detections.boxes import iou
from yolo_edge.export import export
from yolo_edge.export.pairs import pair_of
from yolo_edge.images.frames import Frame
from yolo_edge.images.look import Look
from yolo_edge.loading.checkpoint import Checkpoint
from yolo_edge.model.onnx_model import OnnxModel
from yolo_edge.runtime.gpu import open_tensorrt

CAMERA, OTHER = (192, 108), (40, 160)
WARP = random_warp()


def student(resize="letterbox", size=(64, 32)):
    layers = conv(16, 3, stride=2), conv(16, 3, stride=2), head()
    return with_warp(random_model(cfg(*layers)).with_input(size, resize), WARP)


@pytest.fixture
def checkpoint(tmp_path):
    Checkpoint(student()).save(path := tmp_path / "best.safetensors")
    return path


@pytest.mark.parametrize("size", [CAMERA, OTHER])
@pytest.mark.parametrize("resize", ["letterbox", "stretch"])
def test_an_export_keeps_the_warp_and_its_size_whatever_the_footage(tmp_path, resize, size):
    Checkpoint(student(resize)).save(path := tmp_path / "best.safetensors")
    result = export(path, calib=footage(tmp_path / "frames", size), output=tmp_path / "out")
    report = result.report
    assert OnnxModel.load(result.folder / "model.onnx").description.input.warp == WARP
    assert (report.build.frame_size, report.engine_size, report.suggested_size) == (None,) * 3
    assert report.pytorch_error < 1e-4
    assert "64x32, warped" in report.details()[0]
    assert "<dfn>warped</dfn>" in (result.folder / "report.html").read_text()
    assert export(result.folder).report.pytorch_error == report.pytorch_error


@pytest.mark.parametrize(
    ("sizes", "warped_images"), [([CAMERA], 6), ([CAMERA, OTHER], 6), ([OTHER], 0)]
)
def test_int8_keeps_the_warp_and_says_if_the_images_missed_it(
    checkpoint, tmp_path, sizes, warped_images
):
    (frames := tmp_path / "frames").mkdir()
    for number, size in enumerate(sizes):
        for seed in range(18):
            cv2.imwrite(
                str(frames / f"{number}-{seed}.png"), smooth_image(18 * number + seed, size)
            )
    result = export(checkpoint, int8=True, calib=frames, max_drop=100, output=tmp_path / "out")
    model, report = OnnxModel.load(result.folder / "model.onnx"), result.report
    assert model.description == student().description
    assert model.calibrated_on.warp == WARP
    assert report.int8.warped_images == warped_images
    assert ("camera's shape" in " ".join(report.verdict.advice)) == (not warped_images)


@pytest.mark.usefixtures("fake_gpu")
def test_the_engine_is_checked_through_the_warp(checkpoint, tmp_path, monkeypatch):
    frames, options = footage(tmp_path / "frames", CAMERA), {"output": tmp_path / "out"}
    assert export(checkpoint, calib=frames, **options).report.engine.drop < 0.1

    def without_warp(model, *others):
        return open_tensorrt(with_warp(model, None), *others)

    monkeypatch.setattr("yolo_edge.export.checks.open_tensorrt", without_warp)
    with pytest.raises(YoloEdgeError, match="loses an estimated"):
        export(checkpoint, calib=frames, **options)


@pytest.mark.parametrize("size", [CAMERA, OTHER])
def test_a_picture_is_warped_once_on_the_fast_kernels_too(size):
    # This input has the camera's shape, so the content would pass for one of its frames.
    model = write_onnx(student(size=(64, 36)))
    pictures = [Picture.of("", Frame((smooth_image(0, size),)), model.description.input)]
    (exact,) = detect(model.proto, model.description, pictures, 0.25)
    ((fast,),) = detect_in_views(model.proto, model.description, pictures, [View()], 0.25)
    assert len(exact) > 20
    assert np.median(iou(exact.xyxy[:, None], fast.xyxy).max(1)) > 0.99


def test_the_report_shows_a_picture_without_its_warp():
    model, image = write_onnx(student()), smooth_image(0, CAMERA)
    picture = Picture.of("", Frame((image,)), model.description.input)
    (nothing,) = detect(model.proto, model.description, [picture], 1)
    jpeg = base64.b64decode(pair_of(picture, nothing, nothing, ()).float_jpeg)
    shown = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
    assert cv2.absdiff(cv2.resize(shown, CAMERA), image).mean() < 2


@pytest.mark.parametrize("size", [CAMERA, OTHER])
def test_a_frame_of_a_run_is_measured_as_those_of_the_calibration(size):
    frame = Frame((smooth_image(0, size),))
    picture = Picture.of("", frame, student().description.input)
    assert calibrated_looks([picture]).look_of(frame) == Look.of(picture.content)


@pytest.mark.parametrize("kind", ["darknet", "graph", "export"])
def test_only_another_size_drops_the_warp_and_it_says_so(tmp_path, caplog, kind):
    if kind == "export":
        write_onnx(student()).save(path := tmp_path / "model.onnx")
    else:
        model = student() if kind == "darknet" else write_onnx(student())
        Checkpoint(model).save(path := tmp_path / "best.safetensors")
    for size, warp in (("64x32", WARP), ("64x64", None)):
        with Detector(path, size=size, backend="reference") as detector:
            assert detector.description.input.warp == warp
        assert ("only fits 64x32" in caplog.text) == (warp is None)


def test_resize_is_for_the_frames_of_other_shapes(checkpoint, tmp_path, caplog):
    caplog.set_level("INFO", "yolo_edge")
    spec = export(checkpoint, resize="stretch", output=tmp_path / "out").report.input
    assert (spec.resize, spec.warp) == ("stretch", WARP)
    assert "--resize is for all others" in caplog.text
