"""Mirrored, shifted and rescaled copies of a picture.

Quantisation noise is different in each copy, so copies show its effect more exactly than the
pictures alone, and need no more labels.
"""

from dataclasses import dataclass, replace
from typing import cast

import cv2
import numpy as np

from yolo_edge.calibration.pictures import Picture
from yolo_edge.detections import Detections
from yolo_edge.support.arrays import Floats, Pixels


@dataclass(frozen=True)
class View:
    """Scales a picture about its centre, then moves it right and down by `shift` input pixels.

    A negative `scale_x` mirrors it.
    """

    scale_x: float = 1
    scale_y: float = 1
    shift: int = 0

    def of(self, picture: Picture) -> Picture:
        size = picture.place.width, picture.place.height
        # OpenCV puts a pixel's centre at its whole coordinates, half a pixel from where boxes do.
        offset = self._offset(picture) + (self._scale - 1) / 2
        matrix = np.array(((self.scale_x, 0, offset[0]), (0, self.scale_y, offset[1])), np.float32)
        moved = cv2.warpAffine(picture.content, matrix, size, borderValue=(picture.spec.pad,) * 3)
        return replace(picture, content=cast(Pixels, moved))

    def undo(self, found: Detections, picture: Picture) -> Detections:
        """Boxes in the pixels of this view's content, to the pixels of the picture's source."""
        corners = (found.xyxy.reshape(-1, 2, 2) - self._offset(picture)) / self._scale
        boxes = picture.place.from_content(np.sort(corners, 1).reshape(-1, 4))
        return Detections(boxes, found.confidence, found.class_id)

    @property
    def _scale(self) -> Floats:
        return np.array((self.scale_x, self.scale_y), np.float32)

    def _offset(self, picture: Picture) -> Floats:
        centre = np.array((picture.place.width, picture.place.height), np.float32) / 2
        return np.asarray(centre * (1 - self._scale) + self.shift, np.float32)


MIRRORED = View(scale_x=-1)
# The shift is odd, so that no layer with a stride sees the same values again.
SHIFTED = View(shift=5)
RESCALED = View(scale_x=0.87, scale_y=0.87)
