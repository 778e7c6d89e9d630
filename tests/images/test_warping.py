import numpy as np
import pytest

from tests.calibration.samples import smooth_image
from tests.rigs.warping import random_warp
from yolo_edge.images.frames import Frame
from yolo_edge.images.warping import (
    SUBPIXELS,
    Mesh,
    sample_points,
    to_original,
    to_warped,
    unwarped,
    warped,
)
from yolo_edge.model.placement import mesh_of

EVEN = (0, 0.5, 1)
# The first half of the warped picture shows the original's first quarter.
UNEVEN = (0, 0.25, 1)


def test_shares_are_linear_within_a_strip_and_stop_at_the_ends():
    in_warped, in_original = [0, 0.25, 0.5, 0.75, 1], [0, 0.125, 0.25, 0.625, 1]
    assert to_original([-1, *in_warped, 2], UNEVEN).tolist() == [0, *in_original, 1]
    assert to_warped([-1, *in_original, 2], UNEVEN).tolist() == [0, *in_warped, 1]


def test_pixels_are_read_at_their_centres_and_never_outside():
    assert (sample_points(UNEVEN, 4, 16) / SUBPIXELS).tolist() == [0.5, 2.5, 6.5, 12.5]
    assert (sample_points(EVEN, 4, 2) / SUBPIXELS).tolist() == [0, 0.25, 0.75, 1]


def test_a_ramp_shows_where_each_pixel_was_read():
    ramp = np.tile(np.arange(0, 160, 10, dtype=np.uint8), (2, 1))
    assert warped(ramp, (4, 1), Mesh(UNEVEN, EVEN)).tolist() == [[5, 25, 65, 125]]
    assert warped(ramp[:, :15], (4, 1), Mesh(UNEVEN, EVEN), nearest=True).tolist() == [
        [0, 20, 60, 120]
    ]
    assert warped(ramp.T, (1, 4), Mesh(EVEN, UNEVEN)).tolist() == [[5], [25], [65], [125]]


@pytest.mark.parametrize("size", [(64, 48), (23, 9), (150, 100), (1, 1)])
def test_an_even_mesh_is_a_plain_resize(size):
    frame = Frame((smooth_image(0),))
    np.testing.assert_allclose(frame.to_bgr(size, Mesh(EVEN, EVEN)), frame.to_bgr(size), atol=1)


@pytest.mark.parametrize("seed", range(4))
def test_unwarping_brings_a_smooth_picture_back(seed):
    image, mesh = smooth_image(seed, (160, 90)), mesh_of(random_warp(seed=seed))
    restored = unwarped(warped(image, (128, 96), mesh), (160, 90), mesh)
    assert np.abs(restored.astype(int) - image).mean() < 0.5


@pytest.mark.parametrize("turns", range(4))
def test_turning_and_warping_can_come_in_either_order(turns):
    image, mesh = smooth_image(0), mesh_of(random_warp())
    turned_first = warped(np.rot90(image, -turns).copy(), (32, 32), mesh)
    warped_first = np.rot90(warped(image, (32, 32), mesh.unturned(turns)), -turns)
    np.testing.assert_allclose(turned_first, warped_first, atol=1)


@pytest.mark.parametrize(
    ("mesh", "size"),
    [
        (Mesh(EVEN, EVEN), (100, 50)),
        (Mesh(UNEVEN, EVEN), (200, 100)),
        (Mesh(EVEN, UNEVEN), (160, 80)),
    ],
)
def test_the_densest_strip_decides_the_size_that_loses_nothing(mesh, size):
    assert mesh.lossless_size((100, 40), 2) == size
