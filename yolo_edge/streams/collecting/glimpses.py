"""A frame as collecting sees it, and the test for near-duplicates."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from yolo_edge.datasets import likeness
from yolo_edge.streams.collecting.records import Reason
from yolo_edge.streams.result import Result
from yolo_edge.support.arrays import Pixels

# A thumbnail's cell is the mean of this many pixels, squared. Reading them all would be slow.
_SAMPLES = 16
# The same view in a light that differs by more grey levels than this is worth having too.
_SAME_LIGHT = 16


@dataclass(eq=False)
class Glimpse:
    """`before` and `after` are the frames that were looked at next to it, if they are near."""

    result: Result
    reason: Reason = "new"
    doubt: float = 0.0
    before: Result | None = None
    after: Result | None = None

    @cached_property
    def thumbnail(self) -> Pixels:
        side = likeness.THUMBNAIL_SIDE
        sampled = self.result.frame.to_bgr((_SAMPLES * side, _SAMPLES * side))
        grey = cv2.cvtColor(sampled, cv2.COLOR_BGR2GRAY)
        return np.ravel(cv2.resize(grey, (side, side), interpolation=cv2.INTER_AREA))

    @property
    def is_blank(self) -> bool:
        """As from a covered lens, or a camera that is starting up."""
        return bool(self.thumbnail.std() < likeness.LEAST_CONTRAST)


class Thumbnails:
    """Those of a collection's frames. A cell must differ by `least_change` to make a frame new."""

    def __init__(self, least_change: float) -> None:
        self._least_change = least_change
        self._rows = np.zeros((0, likeness.THUMBNAIL_SIDE**2), np.float32)
        self._lights = np.zeros(0, np.float32)
        self._count = 0
        # By source, the row that its last near-duplicate matched. A still scene matches it again.
        self._last_twins: dict[str, int] = {}

    def clear(self) -> None:
        self._count = 0

    def add(self, thumbnail: bytes) -> None:
        if self._count == len(self._rows):
            more = self._count + 1
            self._rows = np.pad(self._rows, ((0, more), (0, 0)))
            self._lights = np.pad(self._lights, (0, more))
        cells = np.frombuffer(thumbnail, np.uint8)
        self._lights[self._count] = cells.mean()
        self._rows[self._count] = cells - cells.mean()
        self._count += 1

    def has_twin_of(self, glimpse: Glimpse) -> bool:
        if not self._count or not self._least_change:
            return False
        light = glimpse.thumbnail.mean(dtype=np.float32)
        centred = glimpse.thumbnail.astype(np.float32) - light
        likeliest = min(self._last_twins.get(glimpse.result.source, 0), self._count - 1)
        for rows in (np.array([likeliest]), np.arange(self._count)):
            rows = rows[abs(self._lights[rows] - light) <= _SAME_LIGHT]
            # A strip of cells rules out most rows, for a sixteenth of the work.
            strip = np.s_[::17]
            differences = abs(self._rows[:, strip][rows] - centred[strip])
            rows = rows[differences.max(1) <= self._least_change]
            twins = rows[likeness.are_copies(self._rows[rows], centred, self._least_change)]
            if len(twins):
                self._last_twins[glimpse.result.source] = int(twins[0])
                return True
        return False
