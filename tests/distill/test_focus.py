from pathlib import Path

import numpy as np
import pytest

from yolo_edge.datasets import Sample
from yolo_edge.distill.focus import focus_for

PIXELS = 320 * 192


def footage(boxes, size=(1920, 1080), unsure=False):
    """One frame for each box, which is given in shares of the picture."""
    marks = np.array([False]), np.array([unsure])
    return [
        Sample(Path(), *size, np.float32([box]) * (size * 2), np.int32([0]), *marks)
        for box in boxes
    ]


def crowd(x, y, width=0.03, height=0.05, spread=0.05):
    corners = np.random.default_rng(0).uniform(-spread, spread, (200, 2)) + np.array((x, y))
    return np.hstack((corners, corners + np.array((width, height)))).clip(0, 1)


def zoom_at(share, edges):
    return 1 / (len(edges) - 1) / np.diff(edges)[np.searchsorted(edges, share) - 1]


def test_the_place_of_small_objects_gets_the_pixels_and_no_place_is_left_out():
    warp = focus_for(footage(crowd(0.75, 0.3)), PIXELS).warp
    assert warp.suits(640, 360)
    assert zoom_at(0.75, warp.columns) > 1.5 > 0.7 > zoom_at(0.2, warp.columns) > 0.3
    assert zoom_at(0.3, warp.rows) > 1.5 > 0.7 > zoom_at(0.9, warp.rows) > 0.3


def test_small_objects_count_for_more_than_large_ones():
    boxes = [*crowd(0.8, 0.4), *crowd(0.1, 0.3, 0.2, 0.5)]
    columns = focus_for(footage(boxes), PIXELS).warp.columns
    assert zoom_at(0.8, columns) > 2 * zoom_at(0.2, columns)


def test_a_parked_car_does_not_take_the_pixels_of_those_that_pass():
    parked = [(0.8, 0.8, 0.82, 0.83)] * 200
    warp = focus_for(footage([*crowd(0.2, 0.2), *parked]), PIXELS).warp
    assert zoom_at(0.2, warp.columns) > 2 * zoom_at(0.81, warp.columns)
    assert zoom_at(0.2, warp.rows) > 2 * zoom_at(0.81, warp.rows)


def test_people_are_expected_beside_the_places_where_they_were_seen():
    warp = focus_for(footage(crowd(0.75, 0.3, 0.04, 0.2)), PIXELS).warp
    assert zoom_at(0.4, warp.columns) > 0.8 > 0.6 > zoom_at(0.9, warp.rows)


def test_cars_are_expected_to_keep_to_their_lane():
    cars, people = (focus_for(footage(crowd(0.75, 0.3, w, 0.1)), PIXELS) for w in (0.07, 0.02))
    assert zoom_at(0.2, cars.warp.columns) < 0.7 < zoom_at(0.2, people.warp.columns)


def test_tall_objects_get_a_wider_input():
    cars, people = (focus_for(footage(crowd(0.5, 0.5, 0.03, h)), PIXELS) for h in (0.04, 0.15))
    assert people.shape > 1.3 * cars.shape


@pytest.mark.parametrize(
    "samples",
    [
        footage(crowd(0.3, 0.1, 0.4, 0.8)),
        footage(crowd(0.5, 0.5, spread=0.48)),
        footage(crowd(0.3, 0.1, 0.4, 0.8)) + footage(crowd(0.9, 0.1), unsure=True),
        footage(crowd(0.75, 0.3)) + footage(crowd(0.75, 0.3), (640, 480)),
        footage(crowd(0.75, 0.3), (4000, 100)),
    ],
    ids=["large objects", "objects all over", "only unsure small ones", "two shapes", "a strip"],
)
def test_no_warp(samples):
    assert focus_for(samples, PIXELS) is None


@pytest.mark.parametrize("seed", range(20))
def test_any_boxes_give_a_valid_warp_or_none(seed):
    random = np.random.default_rng(seed)
    corners = random.choice([0, 1, random.random()], (random.integers(1, 4), 2, 2))
    size = tuple(random.integers(200, 1500, 2).tolist())
    focus = focus_for(footage(np.sort(corners, 1).reshape(-1, 4), size), PIXELS)
    assert focus is None or (focus.warp.suits(*size) and 0 < focus.shape < 100)
