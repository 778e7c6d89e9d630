"""Each source's own settings, from the options to the results."""

import json
from itertools import islice

import cv2
import numpy as np
import pytest

from tests.rigs.environment import data
from tests.rigs.streams import ffmpeg
from tests.streams.doubles import FixedDetector
from yolo_edge import Detector, Source, Streams, YoloEdgeError
from yolo_edge.detections import Detections, Thresholds
from yolo_edge.detections.boxes import iou
from yolo_edge.images.frames import Frame
from yolo_edge.sources import read_frames
from yolo_edge.streams.config import RunConfig, read_config
from yolo_edge.streams.runner import Runner
from yolo_edge.streams.still import StillScene

LEFT_HALF = "0,0,0.5,0,0.5,1,0,1"
# In the clip's 320 x 240, the first two stand in the left half, and the last on the bottom edge.
BOXES = np.float32([[10, 10, 50, 90], [60, 10, 200, 90], [200, 10, 240, 90], [250, 99, 320, 240]])
FOUND = Detections(BOXES, np.float32([0.9, 0.6, 0.4, 0.2]), np.int32([0, 1, 0, 1]))


class Street(FixedDetector):
    thresholds = Thresholds()

    def __init__(self):
        super().__init__(max_batch=4, names=("person", "car"))

    def start(self, frames, conf=0.25):
        self.batch_sizes.append(len(frames))
        return lambda: [FOUND[FOUND.confidence > conf] for _ in frames]


def scores(detections):
    return detections.confidence.astype(float).round(2).tolist()


def first_results(sources, detector):
    with Streams(sources, frames=1) as streams:
        return {result.source: result for result in streams.detect(detector)}


def test_sources_inherit_the_files_settings_and_override_them(clip, tmp_path):
    own = {
        "inherits": ("", [0.9, 0.6]),
        "lower": ("conf = 0.1", [0.9, 0.6, 0.4, 0.2]),
        "by class": ("conf = { person = 0.3 }", [0.9, 0.6, 0.4]),
        "by id": ("conf = { 1 = 0.7, default = 0.3 }", [0.9, 0.4]),
        "cars": ("classes = ['car']", [0.6]),
        "masked": ("mask = [[0, 0], [0.2, 0], [0.2, 1], [0, 1]]\nmax_det = 1", [0.6]),
        "edge": ("conf = 0.1\nmask = ['0.7,0.9,1,0.9,1,1,0.7,1']", [0.9, 0.6, 0.4]),
    }
    tables = (f"[[source]]\nlocation = '{clip}'\nname = '{n}'\n{own[n][0]}\n" for n in own)
    (tmp_path / "site.toml").write_text("conf = 0.5\n" + "".join(tables))
    config = read_config(tmp_path / "site.toml")
    results = first_results(config.sources, Street())
    assert {name: scores(results[name].detections) for name in own} == {n: own[n][1] for n in own}
    typed = first_results(config.changed(conf=0.8).sources, Street())
    assert scores(typed["lower"].detections) == scores(typed["by id"].detections) == [0.9]


def test_tracking_gets_the_faint_boxes_but_not_the_masked_ones(clip):
    with Streams([clip], frames=1, conf=0.7, mask=LEFT_HALF) as streams:
        streams.feeds[0].faint_conf = 0.1
        (result,) = streams.detect(Street())
    assert (scores(result.detections), scores(result.faint)) == ([], [0.4, 0.2])


def test_new_masks_hold_from_the_next_result_and_bad_ones_change_nothing(clip):
    with Streams([clip], skip_still=True) as streams:
        results, (feed,) = streams.detect(Street()), streams.feeds
        assert len(next(results).detections) == 3
        feed.masks = [LEFT_HALF, LEFT_HALF]
        with pytest.raises(YoloEdgeError, match="three or more"):
            feed.masks = [[[0, 0], [1, 1]]]
        assert scores(next(results).detections) == [0.4]
        feed.masks = []
        assert len(next(results).detections) == 3


@pytest.mark.parametrize(
    ("options", "reused"),
    [
        ({}, False),
        ({"mask": LEFT_HALF}, True),
        ({"crop": "0.5,0,1,1"}, True),
        ({"rotate": 180, "mask": LEFT_HALF}, False),
        ({"rotate": 90, "mask": "0,0,1,0,1,0.5,0,0.5"}, True),
        ({"mask": LEFT_HALF, "blur": "person"}, False),
    ],
)
def test_movement_that_is_masked_or_cropped_away_leaves_a_scene_still(tmp_path, options, reused):
    command = "color=gray:320x240:r=10:d=0.5[wall];testsrc2=100x100:r=10,hue=H=20*t[tv];"
    ffmpeg("-filter_complex", f"{command}[wall][tv]overlay=20:70:shortest=1", tmp_path / "tv.mp4")
    with Streams([tmp_path / "tv.mp4"], skip_still=True, **options) as streams:
        assert [result.reused for result in streams.detect(Street())] == [False] + [reused] * 4


@pytest.mark.parametrize(("tile", "is_still"), [(None, True), ((640, 640), False)])
def test_tiles_make_a_small_arrival_count_as_a_change(tile, is_still):
    scene, picture = StillScene(tile=tile), np.full((2160, 3840, 3), 100, np.uint8)
    scene.is_still(Frame((picture,)), 0)
    picture[976:1000, 980:988] = 130
    assert scene.is_still(Frame((picture,)), 0.1) == is_still


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_results_hold_the_upright_cropped_picture(clip, degrees):
    source = Source(clip, "turned", rotate=degrees, crop=(0.25, 0.1, 1, 0.5))
    result = first_results([source], Street())["turned"]
    upright = np.rot90(next(read_frames(clip)).to_bgr(), -degrees // 90)
    height, width = upright.shape[:2]
    expected = upright[height // 10 : height // 2, width // 4 :]
    # Colour is stored at half the size, so at the cut it has other neighbours.
    np.testing.assert_array_equal(result.frame.to_bgr()[1:-1, 1:], expected[1:-1, 1:])
    assert result.annotated().shape == expected.shape
    with Streams([source]) as streams:
        assert list(streams.frame_sizes()) == [expected.shape[1::-1]]


def test_a_sideways_camera_finds_what_an_upright_one_does(tmp_path):
    upright = next(islice(read_frames(data("video/people.mp4")), 100, None)).to_bgr()
    cv2.imwrite(str(tmp_path / "sideways.png"), np.rot90(upright))
    source = Source(tmp_path / "sideways.png", "camera", rotate=90)
    with Detector(data("models/yolox_nano.onnx"), conf=0.5) as detector:
        expected, found = detector(upright), first_results([source], detector)["camera"].detections
    assert len(found) == len(expected) > 0
    assert iou(found.xyxy[:, None], expected.xyxy).max(1).min() > 0.95


def test_fps_thins_a_video(clip):
    with Streams([clip], fps=5) as streams:
        assert [result.index for result in streams.detect(Street())] == list(range(0, 40, 2))


def test_fps_thins_a_stream(camera):
    with Streams([camera], fps=2, frames=4) as streams:
        first, *_, last = streams.detect(Street())
    assert last.position - first.position > 1


def test_the_command_line_reaches_every_output(run, clip, tmp_path):
    view = ["--rotate", "-90", "--crop", "0,0,0.5,1", "--tile", 128, "--mask", LEFT_HALF]
    outputs = ["--jsonl", "found.jsonl", "--save", "out.mp4"]
    scoring = ["--conf", "1,0=0.01", "--agnostic-nms"]
    assert run("--source", clip, "--frames", 2, *view, *scoring, *outputs).wait() == 0
    line = json.loads((tmp_path / "found.jsonl").read_text().splitlines()[0])
    saved = next(read_frames(tmp_path / "out.mp4"))
    assert (line["width"], line["height"]) == (saved.width, saved.height) == (120, 320)
    assert [each["class_id"] for each in line["detections"]] == [0] * 3
    assert all(each["box"][0] + each["box"][2] >= 120 for each in line["detections"])


def test_what_one_source_ignores_suppresses_nothing_of_another(model, clip):
    sources = [Source(clip, "all"), Source(clip, "one", classes=[1], tile=128)]

    def results(*listed):
        config = RunConfig(sources=listed, agnostic_nms=True, conf=0.01, backend="reference")
        with Detector(model, **config.detector_options()) as detector:
            return first_results(config.sources, detector)

    together = results(*sources)
    boxes = together["all"].detections.xyxy
    assert len(boxes) > 1 and np.triu(iou(boxes[:, None], boxes), 1).max() <= 0.45
    best_alone = results(sources[1])["one"].detections[0]
    np.testing.assert_array_equal(together["one"].detections[0].xyxy, best_alone.xyxy)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rotate": 45}, "0, 90, 180 or 270"),
        ({"rotate": True}, "0, 90, 180 or 270"),
        ({"crop": "100,0,640,480"}, "share of the picture"),
        ({"crop": [0.5, 0, 0.5, 1]}, "top left corner"),
        ({"mask": "0,0,1,1"}, "four corners"),
        ({"mask": "0,0,0.5,0.5,1,1"}, "no area"),
        ({"mask": "0,0,1,0,1,nan"}, "share of the picture"),
        ({"mask": [{"points": LEFT_HALF, "classes": ["car"]}]}, "only points"),
        ({"mask": [LEFT_HALF] * 101}, "limit is 100"),
        ({"conf": {"car": 50}}, "conf for car"),
        ({"conf": {"cra": 0.5}}, "no class 'cra'"),
        ({"classes": ["cra"]}, "no class 'cra'"),
        ({"tile": "2x2"}, "in pixels"),
    ],
)
def test_mistakes_are_named(clip, options, cause):
    with pytest.raises(YoloEdgeError, match=cause), Streams([clip], **options) as streams:
        streams.check(Street())


def test_one_sources_max_det_is_not_the_others(clip, tmp_path):
    class Crowd(Street):
        def start(self, frames, conf=0.25):
            return lambda: [FOUND[np.zeros(400, np.intp)] for _ in frames]

    config = RunConfig(sources=[Source(clip, "many", max_det=350), Source(clip, "usual")], frames=1)
    with Runner(config.changed(jsonl=tmp_path / "found.jsonl")).streams as streams:
        found = {result.source: len(result.detections) for result in streams.detect(Crowd())}
    assert found == {"many": 350, "usual": 300}
