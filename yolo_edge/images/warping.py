"""Resizing a picture unevenly, so that some of its columns and rows get more pixels than others."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple, TypeAlias, cast

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from yolo_edge.support.arrays import Doubles, Indices, Pixels
from yolo_edge.support.values import Size

# Along one axis, the warped picture is cut into equal strips. These are the places of the strips'
# edges in the original, as shares of it that rise from 0 to 1.
Edges: TypeAlias = tuple[float, ...]
# OpenCV samples between two pixels in this many steps.
SUBPIXELS = 32
_Maps: TypeAlias = tuple[NDArray[np.int16], NDArray[np.uint16]]


class Mesh(NamedTuple):
    columns: Edges
    rows: Edges

    def unturned(self, turns: int) -> "Mesh":
        """The same mesh, for the picture as it was before that many clockwise quarter turns."""
        mesh = self
        for _ in range(turns % 4):
            mesh = Mesh(mesh.rows, tuple(1 - edge for edge in reversed(mesh.columns)))
        return mesh

    def lossless_size(self, size: Size, aspect: float) -> Size:
        """The least picture of that shape with all the detail of a warped one of `size`."""
        width, height = (
            side / (len(edges) - 1) / min(np.diff(edges))
            for side, edges in zip(size, self, strict=True)
        )
        width = max(width, height * aspect)
        return max(1, round(width)), max(1, round(width / aspect))


def to_original(shares: ArrayLike, edges: Edges) -> Doubles:
    """From shares of the warped picture to shares of the original. They stop at 0 and 1."""
    return np.asarray(np.interp(np.asarray(shares), np.linspace(0, 1, len(edges)), edges))


def to_warped(shares: ArrayLike, edges: Edges) -> Doubles:
    return np.asarray(np.interp(np.asarray(shares), edges, np.linspace(0, 1, len(edges))))


def sample_points(
    edges: Edges, size: int, original_size: int, *, nearest: bool = False
) -> NDArray[np.int32]:
    """Where each of `size` warped pixels is read, in `SUBPIXELS` past the first pixel's centre.

    With `nearest`, that is always the centre of a pixel.
    """
    centres = (to_original(_centres(size), edges) * original_size - 0.5).clip(0, original_size - 1)
    return np.asarray(np.rint((np.rint(centres) if nearest else centres) * SUBPIXELS), np.int32)


def warped(plane: Pixels, size: Size, mesh: Mesh, *, nearest: bool = False) -> Pixels:
    """To a (width, height). Bilinear, or from the `nearest` pixels, which is much quicker."""
    original = plane.shape[1], plane.shape[0]
    if nearest:
        columns, rows = _nearest_pixels(mesh, size, original)
        return plane[rows].take(columns, 1)
    return _sampled(plane, _maps(mesh, size, original))


def unwarped(plane: Pixels, size: Size, mesh: Mesh) -> Pixels:
    """Undoes `warped`, to a (width, height). The detail that the warp has cost stays lost."""
    points = (
        to_warped(_centres(side), edges) * warped_side - 0.5
        for edges, side, warped_side in zip(mesh, size, plane.shape[1::-1], strict=True)
    )
    return _sampled(plane, _fixed_point_maps(points))


def _centres(size: int) -> Doubles:
    """Of that many pixels in a row, as shares of the row."""
    return (np.arange(size, dtype=np.float64) + 0.5) / size


def _sampled(plane: Pixels, maps: _Maps) -> Pixels:
    return cast(Pixels, cv2.remap(plane, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE))


@lru_cache(16)
def _nearest_pixels(mesh: Mesh, size: Size, original: Size) -> list[Indices]:
    axes = zip(mesh, size, original, strict=True)
    return [sample_points(*axis, nearest=True).astype(np.intp) // SUBPIXELS for axis in axes]


@lru_cache(16)
def _maps(mesh: Mesh, size: Size, original: Size) -> _Maps:
    return _fixed_point_maps(axis / SUBPIXELS for axis in map(sample_points, mesh, size, original))


def _fixed_point_maps(points: Iterable[Doubles]) -> _Maps:
    """`points` has the places to read for the columns, and then those for the rows."""
    x, y = (grid.astype(np.float32) for grid in np.meshgrid(*points))
    return cv2.convertMaps(x, y, cv2.CV_16SC2)  # type: ignore[return-value]
