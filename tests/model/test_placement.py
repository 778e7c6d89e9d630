import cv2
import numpy as np
import pytest

from tests.rigs.warping import random_warp
from yolo_edge.images.frames import Frame
from yolo_edge.model.description import InputSpec
from yolo_edge.model.placement import Placement
from yolo_edge.runtime.preprocess import input_pixels


def warped_input(aspect=16 / 9, seed=0):
    return InputSpec(320, 192, "letterbox", pad=0, warp=random_warp(aspect, seed))


def frame_of(bgr, layout):
    if layout in ("bgr", "bgrx"):
        return Frame.from_image(bgr if layout == "bgr" else cv2.cvtColor(bgr, cv2.COLOR_BGR2BGRA))
    height, width = bgr.shape[:2]
    packed = cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_I420)
    colours = tuple(packed[height:].reshape(2, height // 2, width // 2))
    return Frame(
        (packed[:height], *(colours if layout == "i420" else [np.dstack(colours)])), layout
    )


def box_round(mask):
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    return np.float32([[left, top, left + width, top + height]])


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("layout", ["bgr", "bgrx", "nv12", "i420"])
def test_a_drawn_rectangle_comes_back_where_it_was(layout, turns):
    for seed in range(5):
        random = np.random.default_rng(seed)
        left, top, width, height = 2 * random.integers((0, 0, 10, 10), (100, 50, 60, 40))
        image = np.zeros((180, 320, 3), np.uint8)
        image[top : top + height, left : left + width] = (0, 255, 0)
        frame = frame_of(image, layout).turned(turns)
        drawn = box_round(np.rot90(image, -turns)[..., 1])
        pixels, place = input_pixels(frame, warped_input(frame.width / frame.height, seed))
        assert place.mesh
        seen = box_round((pixels[..., 1] > 127) & (pixels[..., 0] < 127))
        np.testing.assert_allclose(place.to_content(drawn), seen, atol=1)
        np.testing.assert_allclose(place.to_source(seen), drawn, atol=2)


@pytest.mark.parametrize("size", [(1920, 1080), (640, 480)], ids=["warped", "letterboxed"])
def test_boxes_go_to_the_content_and_back(size):
    place = Placement.fit(*size, warped_input())
    boxes = np.random.default_rng(0).random((200, 4), np.float32) * np.float32(size * 2)
    back = place.from_content(place.to_content(boxes))
    assert back.dtype == np.float32
    np.testing.assert_allclose(back, boxes, atol=0.01)
    assert place.to_source(boxes[:0]).shape == (0, 4)
    beyond = np.float32([[-5, -np.inf, 1e9, np.inf]])
    assert place.to_source(beyond).tolist() == [[0, 0, *size]]


@pytest.mark.parametrize("size", [(1920, 1080), (1920, 1088), (854, 480), (16, 9)])
def test_any_size_of_the_cameras_picture_fills_the_input(size):
    place = Placement.fit(*size, warped_input())
    assert place.mesh
    assert (place.left, place.top, place.width, place.height) == (0, 0, 320, 192)


@pytest.mark.parametrize("size", [(1080, 1920), (1920, 1200), (640, 480)])
def test_another_shape_is_placed_as_if_there_were_no_warp(size):
    plain = InputSpec(320, 192, "letterbox")
    assert Placement.fit(*size, warped_input()) == Placement.fit(*size, plain)
