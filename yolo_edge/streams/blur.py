"""--blur: hides objects in a frame before it becomes a result, so that no output can show them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import cv2
import numpy as np

from yolo_edge.detections import Detections
from yolo_edge.images.frames import Frame
from yolo_edge.support.arrays import Floats, Pixels

# A box is hidden from this score up. Hiding too much costs little.
BLUR_CONF = 0.05
# A place stays hidden for this many seconds after its box was last found, and frames if longer.
_HOLD, _HOLD_FRAMES = 1.0, 3
# What is added on each side of a box, in shares of its shorter side: at once, and for each second
# that its object has gone unseen and may have moved.
_MARGIN, _SPREAD = 0.25, 1.0
# An earlier box is forgotten once a box of about its size has this share of it.
_FOLLOWED, _LIKE_SIZE = 0.4, 2.0
# A hidden area keeps this many average colours along its shorter side, and at most twice as many
# along the other.
_CELLS = 3
_MOST_HELD = 2000
# Two images are frames of one video if their thumbnails correlate this well, or if half of their
# cells are within this many grey levels, as where someone moves in front of a plain wall.
_SAME_SCENE, _SAME_GREY, _THUMBNAIL = 0.6, 8, (16, 16)


class Blur:
    """One source's hidden places. It takes that source's frames in order."""

    def __init__(self, class_ids: Sequence[int]) -> None:
        self._class_ids = list(class_ids)
        self._boxes: Floats = np.empty((0, 4), np.float32)
        # For each box, the seconds and the frames since it was found.
        self._ages = np.empty((0, 2))
        self._position = 0.0
        self._size = (0, 0)
        self._thumbnail: Pixels | None = None

    def note_image(self, frame: Frame) -> None:
        """Called before `hide` for an image file. A new scene starts with no hidden places."""
        grey = cv2.cvtColor(frame.to_bgr((256, 256)), cv2.COLOR_BGR2GRAY)
        thumbnail = cast(Pixels, cv2.resize(grey, _THUMBNAIL, interpolation=cv2.INTER_AREA))
        earlier, self._thumbnail = self._thumbnail, thumbnail
        if earlier is not None and not _is_same_scene(earlier, thumbnail):
            self._keep(np.zeros(len(self._boxes), bool))

    def hide(self, frame: Frame, found: Detections | None, position: float) -> Frame:
        """A frame in which the objects are hidden. `frame` itself is not changed.

        `found` is all that the detector gave, before any threshold, class list or mask, or None
        for a still frame.
        """
        size = (frame.width, frame.height)
        if size != self._size or position < self._position:  # another video has begun
            self._keep(np.zeros(len(self._boxes), bool))
        if found is not None:
            self._follow(found, position - self._position)
        self._position, self._size = position, size
        areas = self._areas()
        if not len(areas):
            return frame
        stored = frame.in_place().unturned()
        copy = replace(stored, planes=tuple(plane.copy() for plane in stored.planes))
        hidden = copy.turned(frame.turns)
        for area in areas:
            for index, plane in enumerate(hidden.planes):
                _smear(plane, area / 2 if index else area)
        return hidden

    def _follow(self, found: Detections, seconds: float) -> None:
        wanted = np.isin(found.class_id, self._class_ids) & np.isfinite(found.xyxy).all(axis=1)
        boxes = found.xyxy[wanted]
        self._ages += (seconds, 1)
        is_recent = (self._ages <= (_HOLD, _HOLD_FRAMES)).any(axis=1)
        self._keep(is_recent & ~_is_followed(self._boxes, boxes))
        self._boxes = np.concatenate([boxes, self._boxes[:_MOST_HELD]])
        self._ages = np.concatenate([np.zeros((len(boxes), 2)), self._ages[:_MOST_HELD]])

    def _keep(self, rows: np.ndarray) -> None:
        self._boxes, self._ages = self._boxes[rows], self._ages[rows]

    def _areas(self) -> np.ndarray:
        sides = (self._boxes[:, 2:] - self._boxes[:, :2]).min(axis=1)
        margins = sides * (_MARGIN + _SPREAD * self._ages[:, 0])
        areas: np.ndarray = self._boxes + margins[:, None] * (-1, -1, 1, 1)
        return areas


def _is_same_scene(earlier: Pixels, later: Pixels) -> bool:
    correlation = cv2.matchTemplate(earlier, later, cv2.TM_CCOEFF_NORMED).item()
    return bool(correlation >= _SAME_SCENE or np.median(cv2.absdiff(earlier, later)) <= _SAME_GREY)


def _is_followed(earlier: Floats, boxes: Floats) -> np.ndarray:
    """For each earlier box, whether one of `boxes` has taken its place."""
    near = np.maximum(earlier[:, None, :2], boxes[None, :, :2])
    far = np.minimum(earlier[:, None, 2:], boxes[None, :, 2:])
    shared = (far - near).clip(0).prod(axis=2)
    area = (earlier[:, 2:] - earlier[:, :2]).prod(axis=1)[:, None]
    new_area = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)[None]
    followed: np.ndarray = (shared >= _FOLLOWED * area) & (new_area <= _LIKE_SIZE * area)
    return np.asarray(followed.any(axis=1))


def _smear(plane: Pixels, area: np.ndarray) -> None:
    """Replaces an area by a few of its average colours. Unlike a filter, that cannot be undone."""
    x1, y1 = (max(0, math.floor(edge)) for edge in area[:2])
    x2, y2 = (max(0, math.ceil(edge)) for edge in area[2:])
    part = plane[y1:y2, x1:x2]
    if not part.size:
        return
    height, width = part.shape[:2]
    shorter = min(width, height)
    cells = [min(2 * _CELLS, round(_CELLS * side / shorter)) for side in (width, height)]
    # Averaging every pixel of a large area would be slow, and hide no more.
    step = max(1, shorter // (8 * _CELLS))
    colours = cv2.resize(part[::step, ::step], cells, interpolation=cv2.INTER_AREA)
    part[:] = cv2.resize(colours, (width, height), interpolation=cv2.INTER_LINEAR)
