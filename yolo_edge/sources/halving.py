"""4:2:2, which USB cameras give, seen as I420 by leaving out every second row of colour."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from yolo_edge.images.loans import Planes
from yolo_edge.support.arrays import Pixels

Packing: TypeAlias = Literal["yuyv", "uyvy", "planar"]
# For each of Y, U and V: its plane, its first byte in a row, and the step between two.
_PLACES: dict[Packing, tuple[tuple[int, int, int], ...]] = {
    "yuyv": ((0, 0, 2), (0, 1, 4), (0, 3, 4)),
    "uyvy": ((0, 1, 2), (0, 0, 4), (0, 2, 4)),
    "planar": ((0, 0, 1), (1, 0, 1), (2, 0, 1)),
}


def stored_shapes(packing: Packing, width: int, height: int) -> list[tuple[int, ...]]:
    """The rows of each stored plane, and the bytes in a row."""
    pairs = (width + 1) // 2
    row_bytes = (width, pairs, pairs) if packing == "planar" else (4 * pairs,)
    return [(height, count) for count in row_bytes]


def as_i420(stored: Sequence[Pixels], packing: Packing, width: int) -> Planes:
    """Views of planes that have `stored_shapes`."""
    luma, u, v = (stored[plane][:, first::step] for plane, first, step in _PLACES[packing])
    return luma[:, :width], u[::2], v[::2]
