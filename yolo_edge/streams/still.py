"""Telling whether a picture has changed since the network last saw it."""

import math
from typing import cast

import cv2
import numpy as np

from yolo_edge.images.frames import Frame
from yolo_edge.images.masks import Masks
from yolo_edge.support.arrays import Pixels
from yolo_edge.support.values import Size

# The network runs at least this often, in seconds, whatever the picture does.
REFRESH = 2.0
# Pictures are compared as grey cells, about this many along the longer side. A cell is then 4
# pixels of a 640-pixel input, half of the smallest object that a detector finds.
_CELLS = 160
# A cell has changed when its level differs by the least change plus a multiple of the noise, which
# is the mean difference. The upper bound is for a picture that changes everywhere.
_LEAST_CHANGE, _TIMES_NOISE, _MOST_CHANGE = 11, 4, 32
# An encoder passes noise on in bursts, so a still frame's noise is remembered, and fades by this.
_NOISE_FADING = 0.99

# A clock lies within this share of the height from the top or the bottom, and its ticking digits
# cover at most this share of the picture.
_CLOCK_BAND, _CLOCK_AREA = 0.15, 0.015
# A tick is a jump by this many levels. A slow object is noticed long before it differs as much.
_TICK = 40
# Seconds that are sure to hold a tick.
_PERIOD = 1.1
# A cell gains a point for a period with a tick nearby, and loses one for a period without.
_POINTS_OF_A_CLOCK, _MOST_POINTS = 2, 4
_NEARBY = np.ones((5, 5), np.uint8)


class StillScene:
    """Watches one source. Each frame is compared with the last one that was not still.

    So a slow movement adds up until it shows, however little it changes from frame to frame.
    Changes under `masks` do not count. With `tile`, it looks as closely as the network does.
    """

    def __init__(self, masks: Masks | None = None, tile: Size | None = None) -> None:
        self._masks, self._tile = masks, tile
        self._scene: _Scene | None = None

    def is_still(self, frame: Frame, moment: float) -> bool:
        """Whether the last detections hold for this frame. `moment` is its time in seconds."""
        cells, size = _cells(frame, self._tile), (frame.width, frame.height)
        if self._scene and self._scene.size == size and self._scene.seen_at <= moment:
            return self._scene.is_still(cells, moment)
        rows, columns = cells.shape
        visible = self._masks.visible((columns, rows)) if self._masks else np.full_like(cells, 255)
        self._scene = _Scene(cells, visible, size, moment)
        return False

    def forget(self) -> None:
        """Makes the next frame count as changed."""
        self._scene = None


class _Scene:
    """The last picture that the network was given, its noise and its clocks."""

    def __init__(self, cells: Pixels, visible: Pixels, size: Size, moment: float) -> None:
        self.size, self._visible = size, visible
        self._seen, self.seen_at = cells, moment
        self._noise = 0.0
        self._clocks = _Clocks(cells, moment)

    def is_still(self, cells: Pixels, moment: float) -> bool:
        change = cast(Pixels, cv2.absdiff(cells, self._seen)) & self._visible
        self._clocks.watch(change, moment)
        self._noise *= _NOISE_FADING
        noise = max(self._noise, cv2.mean(change, self._visible)[0])
        allowed = min(_LEAST_CHANGE + _TIMES_NOISE * noise, _MOST_CHANGE)
        largest = cv2.norm(change, cv2.NORM_INF, self._clocks.elsewhere)
        if largest < allowed and moment - self.seen_at < REFRESH:
            self._noise = noise
            return True
        self._seen, self.seen_at = cells, moment
        return False


class _Clocks:
    """Finds small patches by the top or bottom edge that change sharply every second, in place.

    `elsewhere` is the mask of all other cells. A patch that stops ticking is watched again.
    """

    def __init__(self, cells: Pixels, moment: float) -> None:
        self.elsewhere = np.ones_like(cells)
        self._peaks = np.zeros_like(cells)
        self._points = np.zeros(cells.shape, np.int8)
        self._period_start = moment

    def watch(self, change: Pixels, moment: float) -> None:
        np.maximum(self._peaks, change, out=self._peaks)
        if moment - self._period_start >= _PERIOD:
            self._end_period()
            self._peaks[:] = 0
            self._period_start = moment

    def _end_period(self) -> None:
        band = math.ceil(_CLOCK_BAND * len(self._peaks))
        self._peaks[band:-band] = 0
        ticked = cv2.dilate(self._peaks, _NEARBY) >= _TICK
        if np.count_nonzero(ticked) > _CLOCK_AREA * ticked.size:
            # Something larger is moving there, so only the known clocks stay.
            ticked &= self._points >= _POINTS_OF_A_CLOCK
        self._points += 2 * ticked.view(np.int8) - 1
        self._points.clip(0, _MOST_POINTS, out=self._points)
        others = (self._points < _POINTS_OF_A_CLOCK).view(np.uint8)
        # With a margin, since the next digit has other strokes.
        self.elsewhere = cast(Pixels, cv2.erode(others, _NEARBY))


def _cells(frame: Frame, tile: Size | None) -> Pixels:
    """The frame's brightness, as cells that are each the mean of 16 pixels."""
    frame = frame.in_place()
    if frame.turns:
        return np.ascontiguousarray(np.rot90(_cells(frame.unturned(), tile), -frame.turns))
    longer_side = min(max(frame.width, frame.height), max(tile) if tile else math.inf)
    step = max(4, longer_side / _CELLS)
    columns, rows = max(1, round(frame.width / step)), max(1, round(frame.height / step))
    # Two linear steps read only those pixels, so a large frame costs little more than a small.
    halfway = cv2.resize(frame.planes[0], (2 * columns, 2 * rows), interpolation=cv2.INTER_LINEAR)
    if halfway.ndim == 3:
        halfway = cv2.cvtColor(halfway, cv2.COLOR_BGR2GRAY)
    return cast(Pixels, cv2.resize(halfway, (columns, rows), interpolation=cv2.INTER_LINEAR))
