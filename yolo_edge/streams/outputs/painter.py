"""Annotated pictures in the encoder's pixel format, with as little conversion as each needs."""

from typing import cast

import cv2
import numpy as np

from yolo_edge.images.canvas import YuvCanvas, bgr_to_yuv
from yolo_edge.images.frames import Frame
from yolo_edge.streams.result import Result
from yolo_edge.support.arrays import Pixels

_YUV_LAYOUTS = ("i420", "nv12")


class Painter:
    """Paints each result into the same I420 buffer, of the first frame's size and colours.

    Video that is already like that is copied once, and drawn on as it is. `packed` is the buffer
    as one array of (height * 3 / 2, width), and `picture` is the same memory as planes.
    Unless `drawn`, it shows the frames alone, which must all have one size.
    """

    def __init__(self, first: Frame, drawn: bool = True) -> None:
        self._drawn = drawn
        width, height = (side + side % 2 for side in (first.width, first.height))
        self.packed: Pixels = np.empty((height * 3 // 2, width), np.uint8)
        planes = (self.packed[:height], *self.packed[height:].reshape(2, height // 2, width // 2))
        if first.layout in _YUV_LAYOUTS:
            self.picture = Frame(planes, "i420", first.matrix, first.full_range)
        else:
            self.picture = Frame(planes, "i420", "bt601", full_range=False)
        self._canvas = YuvCanvas(self.picture)

    def paint(self, result: Result) -> None:
        frame = result.frame
        if frame.layout in _YUV_LAYOUTS and _format(frame) == _format(self.picture):
            self._copy(frame)
            if self._drawn:
                result.draw(self._canvas)
        else:
            self._convert(self._fitted(result))

    def _copy(self, frame: Frame) -> None:
        luma, *chroma = frame.in_place().planes
        if frame.layout == "nv12":
            chroma = [chroma[0][..., 0], chroma[0][..., 1]]
        for target, plane in zip(self.picture.planes, (luma, *chroma), strict=True):
            np.copyto(target, plane)

    def _fitted(self, result: Result) -> Pixels:
        """The BGR image, in the middle of a black one of the buffer's size."""
        width, height = self.picture.width, self.picture.height
        image = result.annotated((width, height)) if self._drawn else result.frame.to_bgr()
        rows, columns = height - image.shape[0], width - image.shape[1]
        if not rows and not columns:
            return image
        margins = (rows // 2, rows - rows // 2, columns // 2, columns - columns // 2)
        return cast(Pixels, cv2.copyMakeBorder(image, *margins, cv2.BORDER_CONSTANT))

    def _convert(self, image: Pixels) -> None:
        if (self.picture.matrix, self.picture.full_range) == ("bt601", False):
            cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420, self.packed)
            return
        channels = cv2.split(cv2.transform(image, bgr_to_yuv(self.picture)))
        for target, channel in zip(self.picture.planes, channels, strict=True):
            cv2.resize(channel, target.shape[::-1], target, interpolation=cv2.INTER_AREA)


def _format(frame: Frame) -> tuple[object, ...]:
    return frame.width, frame.height, frame.matrix, frame.full_range
