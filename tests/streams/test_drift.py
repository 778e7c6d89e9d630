import json
import logging
from dataclasses import asdict, replace

import cv2
import pytest
from prometheus_client import generate_latest

from tests.rigs.looks import dark, daylight, street
from tests.rigs.streams import ffmpeg
from yolo_edge import Detector
from yolo_edge.images.frames import Frame
from yolo_edge.model.calibrated_looks import CalibratedLooks
from yolo_edge.model.onnx_model import OnnxModel
from yolo_edge.streams import run
from yolo_edge.streams.drift import DriftWatch
from yolo_edge.streams.scheduler import Streams
from yolo_edge.streams.web.metrics import registry

DAY, NIGHT = street(), dark(street())


@pytest.fixture
def watched(caplog):
    """Shows a watch each image for its seconds, at 10 FPS. Gives the levels of what it logs."""
    caplog.set_level(logging.INFO, "yolo_edge")

    def watch(*stretches):
        watch = DriftWatch("gate")
        watch.use(daylight())
        images = [image for image, seconds in stretches for _ in range(round(10 * seconds))]
        for number, image in enumerate(images):
            watch.see(Frame((image,)), 1000 + number / 10)
        watch.end()
        return [record.levelname for record in caplog.records]

    return watch


def test_each_nightfall_and_each_dawn_is_logged_once(watched, caplog):
    assert watched(*[(DAY, 20), (NIGHT, 60)] * 2) == ["WARNING", "INFO", "WARNING"]
    assert "gate: its pictures are darker" in caplog.messages[0]


@pytest.mark.parametrize(
    "stretches",
    [[(NIGHT, 0.4), (DAY, 2)], [(DAY, 10), (NIGHT, 4), (DAY, 10)], [(DAY, 10), (NIGHT, 1)]],
    ids=["fade-in", "lorry", "fade-out"],
)
def test_a_brief_change_is_not_reported(watched, stretches):
    assert watched(*stretches) == []


@pytest.mark.parametrize("stretches", [[(NIGHT, 0.1)], [(NIGHT, 3)], [(DAY, 4), (NIGHT, 4)]])
def test_a_short_dark_file_is_reported(watched, stretches):
    assert watched(*stretches) == ["WARNING"]


def test_light_that_wavers_at_the_edge_is_reported_once(watched):
    outside, just_inside = (cv2.convertScaleAbs(DAY, alpha=gain) for gain in (0.55, 0.68))
    assert watched((just_inside, 10)) == []
    assert watched(*[(outside, 10), (just_inside, 10)] * 3) == ["WARNING"]


def test_only_a_frame_every_few_seconds_is_read(watched, monkeypatch):
    read, look_of = [], CalibratedLooks.look_of
    monkeypatch.setattr(CalibratedLooks, "look_of", lambda *a: read.append(1) or look_of(*a))
    watched((DAY, 60))
    assert 25 <= len(read) <= 30


@pytest.fixture
def calibrated(model, tmp_path):
    replace(OnnxModel.load(model), calibrated_on=daylight()).save(path := tmp_path / "int8.onnx")
    return path


def video(path, image, seconds):
    cv2.imwrite(str(still := path.with_suffix(".png")), image)
    ffmpeg("-loop", 1, "-r", 5, "-i", still, "-t", seconds, "-pix_fmt", "yuv420p", path)
    return str(path)


def test_a_run_reports_the_dark_source_alone(calibrated, tmp_path):
    sources = [video(tmp_path / "day.mp4", DAY, 1), video(tmp_path / "night.mp4", NIGHT, 1)]
    report = run(model=calibrated, sources=sources, backend="reference", on_result=id)
    day, night = report.sources
    assert report.ok and report.drifted == [night]
    assert json.loads(json.dumps(asdict(night)))["drift"][0]["change"] == "darker"
    assert "1 outside INT8's calibration" in report.line()
    assert "its last pictures were darker" in "".join(report.summary(1))
    health = [replace(report, sources=[replace(s, state="running")]).health for s in (day, night)]
    assert health == ["ok", "degraded"]
    metrics = generate_latest(registry(lambda: report)).decode()
    assert f'source_drifted{{source="{day.name}"}} 0' in metrics
    assert f'source_drifted{{source="{night.name}"}} 1' in metrics
    assert f'source_drift{{measure="brightness",source="{night.name}"}} 1' in metrics
    assert f'source_drift{{measure="noise",source="{night.name}"}} 0' in metrics


def test_results_carry_it_also_for_images_and_a_model_without_ranges_has_none(
    calibrated, model, tmp_path
):
    (folder := tmp_path / "images").mkdir()
    for number in range(8):
        cv2.imwrite(str(folder / f"{number}.png"), NIGHT)
    for path, expected in ((calibrated, [False] * 5 + [True] * 3), (model, [False] * 8)):
        with Detector(path, backend="reference", size=64) as detector, Streams(folder) as streams:
            assert [bool(result.drift) for result in streams.detect(detector)] == expected
