import math
from itertools import count

import pytest

from tests.rigs.warping import random_warp
from yolo_edge.distill.focus import Focus
from yolo_edge.distill.speed import largest_that, sizes_for


@pytest.mark.parametrize("frame", [(1920, 1080), (1080, 1920), (640, 480), (4000, 300), (64, 48)])
def test_every_size_has_the_frames_shape(frame):
    sizes = sizes_for(frame, 32, 640)
    assert sizes
    for size in sizes:
        gain = min(size[0] / frame[0], size[1] / frame[1])
        assert all(
            0 <= round(side - gain * own) < 32 for side, own in zip(size, frame, strict=True)
        )
        assert 192 <= max(size) <= 640


def test_with_a_focus_every_size_is_near_its_shape():
    sizes = sizes_for((1920, 1080), 32, 640, Focus(random_warp(), 3.0))
    assert {(384, 128), (480, 160)} < set(sizes)
    assert all(2.5 <= width / height <= 3.6 for width, height in sizes)


def test_a_small_frame_is_not_enlarged():
    assert sizes_for((320, 240), 32, 640)[-1] == (320, 256)


@pytest.mark.parametrize(
    ("most_pixels", "size"), [(90_000, (384, 224)), (1, (192, 96)), (10**9, (640, 384))]
)
def test_the_largest_size_that_is_fast_enough_wins(most_pixels, size):
    sizes = sizes_for((1920, 1080), 32, 640)
    assert largest_that(lambda size: math.prod(size) <= most_pixels, sizes) == size


def test_a_burst_of_other_work_does_not_shrink_the_student():
    calls = count()

    def is_fast_enough(size):
        return next(calls) >= 3 and math.prod(size) <= 320 * 192

    assert largest_that(is_fast_enough, sizes_for((1920, 1080), 32, 640)) == (320, 192)
