import numpy as np
import pytest

from tests.rigs.warping import random_warp
from yolo_edge.calibration.holdout import COPIES
from yolo_edge.calibration.pictures import Picture
from yolo_edge.detections import Detections
from yolo_edge.images.frames import Frame
from yolo_edge.model.description import InputSpec


@pytest.mark.parametrize("view", COPIES)
@pytest.mark.parametrize(
    ("resize", "warp"),
    [("letterbox", None), ("stretch", None), ("letterbox", random_warp(640 / 240))],
)
def test_a_box_found_in_a_copy_goes_back_to_its_place_in_the_source(view, resize, warp):
    image = np.zeros((240, 640, 3), np.uint8)
    image[60:150, 100:260] = 255
    picture = Picture.of("box", Frame((image,)), InputSpec(320, 320, resize=resize, warp=warp))
    copy = view.of(picture)
    assert (copy.content != picture.content).any()
    rows, columns = np.nonzero(copy.content[..., 0] > 128)
    box = np.float32([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]])
    found = view.undo(Detections(box, np.ones(1, "f4"), np.zeros(1, np.int32)), picture)
    assert found.xyxy[0] == pytest.approx([100, 60, 260, 150], abs=1.5)
