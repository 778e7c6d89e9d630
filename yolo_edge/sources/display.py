"""How a player shows a video's stored pictures: with square pixels, and the right way round."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import cv2

from yolo_edge.images.frames import Frame, plane_shapes
from yolo_edge.support.arrays import Pixels

# Pixels this near to square are not worth a resize, and a ratio past the other bound is a bad tag.
_NEARLY_SQUARE, _MOST_STRETCH = 1.01, 8
# OpenCV's codes, by (left to right, top to bottom).
_FLIPS = {(True, False): 1, (False, True): 0, (True, True): -1}


@dataclass(frozen=True)
class Display:
    """The steps, in order, from a stored picture to the one that is shown.

    `pixel_aspect` is a stored pixel's width over its height. The other three give the eight
    orientations: rows and columns change places, and then either direction is reversed.
    """

    pixel_aspect: float = 1.0
    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False

    @classmethod
    def from_matrix(cls, matrix: Sequence[int], pixel_aspect: float) -> "Display":
        """The nearest orientation to MP4's 3 x 3 matrix, which takes (x, y) to (ax+cy, bx+dy)."""
        a, b, _, c, d = matrix[:5]
        if abs(b) > abs(a):
            return cls(pixel_aspect, transpose=True, flip_x=c < 0, flip_y=b < 0)
        return cls(pixel_aspect, flip_x=a < 0, flip_y=d < 0)

    def matrix(self) -> list[int]:
        """MP4's matrix for this orientation, in its fixed-point numbers."""
        x, y = (-(1 << 16) if flips else 1 << 16 for flips in (self.flip_x, self.flip_y))
        a, b, c, d = (0, y, x, 0) if self.transpose else (x, 0, 0, y)
        return [a, b, 0, c, d, 0, 0, 0, 1 << 30]

    def turned(self, degrees: int) -> "Display":
        """These steps, and then a clockwise turn by a multiple of 90 degrees."""
        a, b, _, c, d = self.matrix()[:5]
        for _ in range(degrees // 90 % 4):
            a, b, c, d = -b, a, -d, c
        return self.from_matrix([a, b, 0, c, d], self.pixel_aspect)

    def size(self, width: int, height: int) -> tuple[int, int]:
        """The (width, height) at which a stored picture of that size is shown."""
        width, height = self._with_square_pixels(width, height)
        return (height, width) if self.transpose else (width, height)

    def apply(self, frame: Frame) -> Frame:
        """The frame as it is shown. It shares its pixels with `frame` if no step is needed."""
        if self == _AS_STORED:
            return frame
        size = self._with_square_pixels(frame.width, frame.height)
        planes = zip(frame.planes, plane_shapes(frame.layout, *size), strict=True)
        return replace(frame, planes=tuple(self._shown(plane, shape) for plane, shape in planes))

    def _with_square_pixels(self, width: int, height: int) -> tuple[int, int]:
        """One side grows, as in a browser, so that no detail is lost."""
        if _NEARLY_SQUARE < self.pixel_aspect <= _MOST_STRETCH:
            return round(width * self.pixel_aspect), height
        if 1 / _MOST_STRETCH <= self.pixel_aspect < 1 / _NEARLY_SQUARE:
            return width, round(height / self.pixel_aspect)
        return width, height

    def _shown(self, plane: Pixels, shape: tuple[int, ...]) -> Pixels:
        if plane.shape != shape:
            plane = cast(Pixels, cv2.resize(plane, (shape[1], shape[0])))
        if self.transpose:
            plane = cast(Pixels, cv2.transpose(plane))
        if self.flip_x or self.flip_y:
            plane = cast(Pixels, cv2.flip(plane, _FLIPS[self.flip_x, self.flip_y]))
        return plane


_AS_STORED = Display()
