import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from yolo_edge import YoloEdgeError
from yolo_edge.detections import Detections, Thresholds
from yolo_edge.detections.tiles import merge_tiles, tile_windows

WINDOWS = tile_windows((1200, 1200), (400, 400))


def seen_in(window, boxes, class_id=0):
    """What a perfect detector finds there: the part of each box that is inside."""
    parts = np.float32(boxes).clip(window[:2] * 2, window[2:] * 2) - np.float32(window[:2] * 2)
    inside = (parts[:, 2:] > parts[:, :2]).all(1)
    scores = np.linspace(0.9, 0.5, len(parts), dtype=np.float32)
    return Detections(parts, scores, np.full(len(parts), class_id, np.int32))[inside]


@given(st.integers(1, 3000), st.integers(150, 900))
def test_tiles_of_one_size_cover_the_picture_from_even_pixels(length, side):
    whole, *tiles = tile_windows((length, 7), (side, side))
    assert whole == (0, 0, length, 7)
    assert bool(tiles) == (length > 1.2 * side) or abs(length - 1.25 * side) < side / 10
    if tiles:
        starts, _, ends, _ = np.array(tiles).T
        assert (starts[0], ends[-1]) == (0, length)
        assert len(set(ends - starts)) == 1 and not (starts % 2).any()
        assert (ends[:-1] - starts[1:]).min() > (ends[0] - starts[0]) / 30


def test_tiles_are_no_taller_than_their_rows_need():
    _, *tiles = tile_windows((3840, 2160), (853, 853))
    assert (len(tiles), tiles[0]) == (12, (0, 0, 998, 746))


def test_too_many_tiles_are_refused():
    with pytest.raises(YoloEdgeError, match="Enlarge --tile"):
        tile_windows((3840, 2160), (32, 32))


@pytest.mark.parametrize("whole_sees", [False, True])
def test_each_object_gets_one_box_wherever_the_seams_fall(whole_sees):
    random = np.random.default_rng(0)
    for _ in range(50):
        corner = random.integers(0, 600, 2)
        box = [*corner, *corner + random.integers(10, random.choice([60, 600]), 2)]
        parts = [seen_in(window, [box]) for window in WINDOWS]
        parts[0] = parts[0][: int(whole_sees)]
        assert merge_tiles(parts, WINDOWS, Thresholds()).xyxy.tolist() == [box]


def test_neighbours_on_a_seam_stay_apart():
    boxes = [[380, 100, 420, 200], [396, 100, 436, 200], [300, 380, 340, 500], [320, 380, 360, 500]]
    parts = [seen_in(window, boxes) for window in WINDOWS]
    assert merge_tiles(parts, WINDOWS, Thresholds()).xyxy.tolist() == boxes
    assert merge_tiles(parts, WINDOWS, Thresholds(max_det=2)).xyxy.tolist() == boxes[:2]


@pytest.mark.parametrize(("agnostic", "count"), [(False, 2), (True, 1)])
def test_tiles_that_disagree_on_the_class(agnostic, count):
    parts = [seen_in(w, [[50, 50, 90, 90]], index) for index, w in enumerate(WINDOWS)]
    assert len(merge_tiles(parts, WINDOWS, Thresholds(agnostic_nms=agnostic))) == count


def test_an_empty_scene():
    parts = [seen_in(window, np.empty((0, 4))) for window in WINDOWS]
    assert len(merge_tiles(parts, WINDOWS, Thresholds())) == 0
