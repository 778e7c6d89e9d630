"""--blur: the walker's stripes must be in no picture that leaves the program."""

import cv2
import numpy as np
import pytest

from tests.streams.walker import (
    DOOR,
    FRAMES,
    WalkDetector,
    images_of,
    left_edge,
    make_walk,
    run_walk,
)
from yolo_edge.detections import Detections
from yolo_edge.images.frames import Frame, plane_shapes
from yolo_edge.streams.blur import Blur
from yolo_edge.streams.scheduler import Streams


@pytest.fixture(scope="module")
def walk(tmp_path_factory):
    return make_walk(tmp_path_factory.mktemp("walk") / "walk.mp4")


def shows_stripes(image):
    """Whether most rows at the walker's height have several sharp edges, as no drawing has."""
    rows = image[110:170].min(axis=2).astype(int)
    edges = (np.abs(np.diff(rows)) > 70).sum(axis=1)
    return bool(np.median(edges) >= 12)


def frames_of(walk, detector, **options):
    with Streams(walk, **options) as streams:
        return list(streams.detect(detector))


@pytest.mark.parametrize(
    ("score_of", "options"),
    [
        (lambda index: 0.0 if 21 <= index < 29 or index % 2 else 0.9, {}),
        (lambda index: 0.0 if index in (20, 40) else 0.9, {"max_fps": 0.5}),
        (lambda _: 0.07, {}),
        (lambda _: 0.9, {"classes": "car"}),
        (lambda _: 0.9, {"mask": ["0,0,1,0,1,1,0,1"], "skip_still": True}),
    ],
    ids=["missed", "dropped", "faint", "left out", "masked"],
)
def test_no_result_shows_the_object(walk, score_of, options):
    results = frames_of(walk, WalkDetector(score_of), blur="person", **options)
    assert not any(shows_stripes(result.frame.to_bgr()) for result in results)
    assert not any(shows_stripes(result.annotated()) for result in results)
    clear = frames_of(walk, WalkDetector(score_of), **options)
    assert all(shows_stripes(result.annotated()) for result in clear)
    assert [len(each.detections) for each in results] == [len(each.detections) for each in clear]


def test_a_turned_and_cropped_picture_is_blurred_in_the_right_place(tmp_path):
    video = make_walk(tmp_path / "a.mp4", more=("-vf", "transpose=cclock"))
    for blur, shown in (("person", False), (None, True)):
        results = frames_of(video, WalkDetector(), rotate=90, crop="0.05,0,1,1", blur=blur)
        assert {shows_stripes(result.annotated()) for result in results} == {shown}


def test_other_classes_stay_clear(walk):
    results = frames_of(walk, WalkDetector(), blur="car", frames=3)
    assert [shows_stripes(result.annotated()) for result in results] == [True] * 3


@pytest.mark.parametrize("blur", ["person", None])
def test_no_saved_file_shows_the_object(walk, tmp_path, blur):
    assert run_walk(walk, blur=blur, line=[DOOR], clips=tmp_path, save=tmp_path / "all.mp4")
    (picture,), videos = tmp_path.glob("*.jpg"), list(tmp_path.glob("*.mp4"))
    images = [cv2.imread(str(picture)), *(image for path in videos for image in images_of(path))]
    assert len(images) > 1.5 * FRAMES
    assert {shows_stripes(image) for image in images} == {blur is None}


def test_saved_video_shows_the_line_and_the_trail(walk, tmp_path):
    assert run_walk(walk, line=[DOOR], save=tmp_path / "all.mp4")
    colourful = np.ptp(images_of(tmp_path / "all.mp4")[70], axis=2) > 40
    assert colourful[40:90, 158:162].any(axis=1).all()
    assert colourful[175:185, left_edge(70) - 10].any()


@pytest.mark.parametrize(("ground", "is_hidden"), [(30, True), (80, False)], ids=["same", "other"])
def test_an_image_inherits_hidden_places_only_from_its_own_scene(walk, tmp_path, ground, is_hidden):
    images = images_of(walk)
    cv2.imwrite(str(tmp_path / "1.png"), images[0])
    cv2.imwrite(str(tmp_path / "2.png"), images[12].clip(min=ground))
    results = frames_of(tmp_path, WalkDetector(lambda index: 0.9 * (index == 0)), blur="person")
    assert [not shows_stripes(result.frame.to_bgr()) for result in results] == [True, is_hidden]


def noise(layout, size=(201, 151)):
    random = np.random.default_rng(0)
    shapes = plane_shapes(layout, *size)
    return Frame(tuple(random.integers(0, 256, shape, np.uint8) for shape in shapes), layout)


def found(*boxes):
    count = len(boxes)
    xyxy = np.float32(boxes).reshape(-1, 4)
    return Detections(xyxy, np.ones(count, np.float32), np.zeros(count, np.int32))


def roughness(frame, box):
    x1, y1, x2, y2 = box
    return np.abs(np.diff(frame.to_bgr()[y1:y2, x1:x2].astype(int), axis=1)).mean()


@pytest.mark.parametrize("layout", ["bgr", "bgrx", "nv12", "i420"])
def test_every_plane_loses_its_detail_and_the_decoder_s_frame_keeps_it(layout):
    frame = noise(layout)
    odd_boxes = [(5, 5, 5, 5), (-50, -50, -9, -9), (0, 0, np.nan, 1), (30, 140, 31, 141)]
    hidden = Blur([0]).hide(frame, found((120, 60, 260, 200), *odd_boxes), 0)
    assert roughness(hidden, (120, 60, 201, 151)) < 2
    assert roughness(hidden, (10, 10, 80, 120)) == roughness(frame, (10, 10, 80, 120)) > 40
    assert np.array_equal(frame.to_bgr(), noise(layout).to_bgr())


def test_a_place_stays_hidden_while_frames_are_reused_and_clears_once_it_is_empty():
    frame, box, blur = noise("bgr"), (60, 40, 120, 110), Blur([0])
    blur.hide(frame, found(box), 0)
    assert all(roughness(blur.hide(frame, None, second), box) < 2 for second in range(1, 60))
    after = [blur.hide(frame, found(), 60 + tenth / 10) for tenth in range(20)]
    assert roughness(after[0], box) < 2 and after[-1] is frame
