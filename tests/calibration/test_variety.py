from dataclasses import replace

import cv2
import numpy as np
import pytest

from tests.calibration.samples import smooth_image
from tests.rigs.environment import data
from tests.rigs.looks import SPEC, as_footage, dark, daylight, infrared, noisy, street, washed_out
from yolo_edge.calibration.pictures import gather
from yolo_edge.calibration.variety import FEWEST_SCENES, calibrated_looks, count_scenes
from yolo_edge.images.files import images_under
from yolo_edge.images.frames import Frame


def changes(looks, image):
    return [each.change for each in looks.departures(looks.look_of(Frame((image,))))]


def test_one_cameras_frames_are_one_scene_even_with_a_few_others():
    frames = [street(moment) for moment in range(40)]
    assert count_scenes(as_footage(frames)) == 1
    assert count_scenes(as_footage([*frames, *map(smooth_image, range(1, 5))])) == 1
    assert count_scenes(as_footage([*frames, *(frame[::-1] // 2 for frame in frames)])) == 2


def test_blank_pictures_are_one_scene():
    assert count_scenes(as_footage([np.zeros((9, 9, 3), np.uint8)] * 3)) == 1


@pytest.mark.parametrize(("folder", "alike"), [("coco/train2017", False), ("bccd", True)])
def test_photographs_are_varied_and_microscope_slides_are_not(folder, alike):
    pictures = gather(images_under(data(folder))[:24], SPEC)
    assert (count_scenes(pictures) < FEWEST_SCENES) == alike


@pytest.mark.parametrize(
    ("change", "word"),
    [(dark, "darker"), (washed_out, "hazier"), (infrared, "greyer"), (noisy, "noisier")],
)
def test_each_kind_of_change_is_named_unless_it_was_calibrated_on(change, word):
    assert word in changes(daylight(), change(street(7)))
    both = calibrated_looks(as_footage([street(), change(street())]))
    assert changes(both, change(street(7))) == changes(both, street(7)) == []


def test_a_passing_cloud_a_cleaner_picture_or_another_size_is_no_departure():
    assert changes(daylight(), (street(7) * 0.8).astype(np.uint8)) == []
    assert changes(calibrated_looks(as_footage([noisy(street())])), street()) == []
    assert changes(daylight(), cv2.resize(street(), (1280, 960))) == []


def test_a_black_frame_does_not_vouch_for_dusk():
    looks = calibrated_looks(as_footage([street() * 0, street()]))
    assert changes(looks, street() * 0) == [] != changes(looks, dark(street()))


def test_one_dark_photograph_does_not_vouch_for_nights_but_a_night_of_frames_does(tmp_path):
    images = [*map(smooth_image, range(40)), dark(street())]
    photographs = [replace(picture, is_footage=False) for picture in as_footage(images)]
    assert "darker" in changes(calibrated_looks(photographs), images[-1])
    for number, image in enumerate([*images, images[-1] + 1]):
        cv2.imwrite(str(tmp_path / f"{number}.png"), image)
    pictures = gather(str(tmp_path), SPEC)
    assert len(pictures) == 41 and changes(calibrated_looks(pictures), images[-1]) == []
