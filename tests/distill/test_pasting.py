from pathlib import Path

import numpy as np

from yolo_edge.datasets import Sample
from yolo_edge.distill.pasting import Cutout, cut_out, paste
from yolo_edge.model.description import InputSpec
from yolo_edge.train.augment import Example


def footage(lefts, unsure=False):
    """A white disc in a box of 20 x 20 on grey. The labels are at twice the images' size."""
    rows, columns = np.mgrid[:40, :200]
    images = {}
    for number, left in enumerate(lefts):
        image = np.full((40, 200, 3), 80, np.uint8)
        image[np.hypot(columns - left - 9.5, rows - 19.5) < 9] = 255
        boxes = 2 * np.float32([[left, 10, left + 20, 30]])
        marks = np.array([False]), np.array([unsure])
        images[Sample(Path(str(number)), 400, 80, boxes, np.int32([3]), *marks)] = image
    return list(images), images.__getitem__, InputSpec(200, 64, "letterbox")


def test_a_moving_object_is_cut_out_along_its_outline():
    cutout = cut_out(*footage(range(0, 180, 20)))[4]
    assert (cutout.pixels.shape, cutout.class_id) == ((20, 20, 3), 3)
    assert cutout.opacity[10, 10] == 1
    assert cutout.opacity[0, 0] < 0.5


def test_a_parked_object_keeps_its_box_and_an_unsure_one_is_left():
    assert cut_out(*footage([50] * 9))[0].opacity.min() == 1
    assert not cut_out(*footage(range(0, 180, 20), unsure=True))


def test_a_pasted_box_lies_on_its_pixels_and_buries_no_object():
    cutout = Cutout(np.full((20, 20, 3), 200, np.uint8), np.ones((20, 20), np.float32), 3)
    pasted = 0
    for seed in range(50):
        image, other = np.zeros((64, 64, 3), np.uint8), np.float32([[24, 24, 36, 36]])
        before = Example(image, other, np.int32([0]), np.array([False]))
        after = paste(before, cutout, np.random.default_rng(seed))
        assert (image[24:36, 24:36] == 0).mean() >= 0.4
        if image.any():
            rows, columns = np.nonzero(image[..., 1])
            drawn = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
            assert (after.boxes[1].tolist(), after.class_ids[1]) == (drawn, 3)
            pasted += 1
        assert len(after.boxes) == 1 + image.any()
    assert 10 < pasted < 50
