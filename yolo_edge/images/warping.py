"""Resizing a picture unevenly, so that some of its columns and rows get more pixels than others."""

from functools import lru_cache
from typing import NamedTuple, TypeAlias, cast

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from yolo_edge.support.arrays import Doubles, Pixels
from yolo_edge.support.values import Size

# Along one axis, the warped picture is cut into equal strips. These are the places of the strips'
# edges in the original, as shares of it that rise from 0 to 1.
Edges: TypeAlias = tuple[float, ...]
# OpenCV samples between two pixels in this many steps.
SUBPIXELS = 32


class Mesh(NamedTuple):
    columns: Edges
    rows: Edges

    def unturned(self, turns: int) -> "Mesh":
        """The same mesh, for the picture as it was before that many clockwise quarter turns."""
        mesh = self
        for _ in range(turns % 4):
            mesh = Mesh(mesh.rows, tuple(1 - edge for edge in reversed(mesh.columns)))
        return mesh


def to_original(shares: ArrayLike, edges: Edges) -> Doubles:
    """From shares of the warped picture to shares of the original. They stop at 0 and 1."""
    return np.asarray(np.interp(np.asarray(shares), np.linspace(0, 1, len(edges)), edges))


def to_warped(shares: ArrayLike, edges: Edges) -> Doubles:
    return np.asarray(np.interp(np.asarray(shares), edges, np.linspace(0, 1, len(edges))))


def sample_points(edges: Edges, size: int, original_size: int) -> NDArray[np.int32]:
    """Where each of `size` warped pixels is read, in `SUBPIXELS` past the first pixel's centre."""
    centres = to_original((np.arange(size) + 0.5) / size, edges) * original_size - 0.5
    return np.rint(centres.clip(0, original_size - 1) * SUBPIXELS).astype(np.int32)


def warped(plane: Pixels, size: Size, mesh: Mesh) -> Pixels:
    """Bilinear, to a (width, height)."""
    whole, fraction = _maps(mesh, size, (plane.shape[1], plane.shape[0]))
    border = cv2.BORDER_REPLICATE
    return cast(Pixels, cv2.remap(plane, whole, fraction, cv2.INTER_LINEAR, borderMode=border))


@lru_cache(16)
def _maps(mesh: Mesh, size: Size, original: Size) -> tuple[NDArray[np.int16], NDArray[np.uint16]]:
    points = (axis / SUBPIXELS for axis in map(sample_points, mesh, size, original))
    x, y = (grid.astype(np.float32) for grid in np.meshgrid(*points))
    return cv2.convertMaps(x, y, cv2.CV_16SC2)  # type: ignore[return-value]
