"""Where one object has been, and how far its box can be trusted."""

import math
from collections import deque
from typing import NamedTuple

from yolo_edge.analytics.geometry import Box, Point
from yolo_edge.support.values import Size

# An object is clear of a line when it is this share of its size away.
_MARGIN = 0.05
# The margin of an unsteady box is this many times its mean jitter.
_JITTERS, _JITTER_SECONDS = 2.5, 1.0
# Jitter has many more tries with an object that lingers: one that goes less far than this share of
# its size in this time.
_LINGERING_JITTERS, _LINGERING_REACH, _LINGERING_SECONDS = 4.0, 0.3, 0.5
_STILL_MARGIN = 0.25
_TRAIL_POINTS, _TRAIL_STEP_SECONDS = 16, 0.1
# How much of a path's start, and of its end, is kept to tell its speed there.
OPENING_SECONDS, _CLOSING_SECONDS = 0.5, 1.0
_MOST_OPENING_SIGHTINGS = 60


class Moment(NamedTuple):
    """A frame's time on three clocks. `elapsed` counts from the first frame and never goes back."""

    elapsed: float
    position: float
    time: float

    def towards(self, later: "Moment", share: float) -> "Moment":
        return Moment(*(a + (b - a) * share for a, b in zip(self, later, strict=True)))


class Sighting(NamedTuple):
    box: Box
    detected: Box
    moment: Moment


class Path:
    """`box` is the smoothed box, and `detected` is the detector's own, both as of `moment`."""

    def __init__(self, box: Box, moment: Moment) -> None:
        self.box = self.previous_box = self.detected = self._previous_detected = box
        self.moment = self.previous_moment = self.first_moment = moment
        self.sightings = 0
        self.trail: deque[Point] = deque(maxlen=_TRAIL_POINTS)
        self.opening: list[Sighting] = []
        self._opening_ends = moment.elapsed + OPENING_SECONDS
        self._recent: deque[Sighting] = deque(maxlen=_TRAIL_POINTS)
        self._trailed = -1.0
        self._still = self._lingers = False
        self._halt, self._halted = (0.0, 0.0), moment.elapsed
        self._jitter_x = self._jitter_y = 0.0

    def extend(self, box: Box, detected: Box, moment: Moment, still: bool) -> None:
        self.previous_box, self.previous_moment = self.box, self.moment
        self._previous_detected = self.detected if self.sightings else detected
        self.box, self.detected, self.moment, self._still = box, detected, moment, still
        self.sightings += 1
        x = (box[0] + box[2]) / 2
        step = moment.elapsed - self.previous_moment.elapsed
        weight = max(1 / self.sightings, step / (step + _JITTER_SECONDS))
        self._jitter_x += (abs((detected[0] + detected[2]) / 2 - x) - self._jitter_x) * weight
        self._jitter_y += (abs(detected[3] - box[3]) - self._jitter_y) * weight
        size = max(box[2] - box[0], box[3] - box[1])
        if math.dist((x, box[3]), self._halt) > _LINGERING_REACH * size:
            self._halt, self._halted = (x, box[3]), moment.elapsed
        self._lingers = moment.elapsed - self._halted > _LINGERING_SECONDS
        if moment.elapsed - self._trailed >= _TRAIL_STEP_SECONDS:
            self._trailed = moment.elapsed
            self.trail.append((x, box[3]))
            self._recent.append(Sighting(box, detected, moment))
        if moment.elapsed <= self._opening_ends and self.sightings <= _MOST_OPENING_SIGHTINGS:
            self.opening.append(Sighting(box, detected, moment))

    @property
    def seconds(self) -> float:
        """The time from the first sighting to the last."""
        return self.moment.elapsed - self.first_moment.elapsed

    @property
    def last(self) -> Sighting:
        return Sighting(self.box, self.detected, self.moment)

    def lately(self) -> list[Sighting]:
        """Some of the sightings of the path's last second."""
        since = self.moment.elapsed - _CLOSING_SECONDS
        return [sighting for sighting in self._recent if sighting.moment.elapsed >= since]

    def detected_at(self, moment: Moment) -> Box:
        """Where the object was at a moment between its last two boxes, or else the nearer one."""
        start, end = self.previous_moment.elapsed, self.moment.elapsed
        if moment.elapsed >= end:
            return self.detected
        if moment.elapsed <= start:
            return self._previous_detected
        share = (moment.elapsed - start) / (end - start)
        pairs = zip(self._previous_detected, self.detected, strict=True)
        return [before + (after - before) * share for before, after in pairs]

    def margins(self) -> Point:
        """How many pixels the object must get from a line to be clear of it, in x and in y."""
        width, height = self.box[2] - self.box[0], self.box[3] - self.box[1]
        jitters = _LINGERING_JITTERS if self._lingers else _JITTERS
        x = max(_MARGIN * max(width, height), jitters * self._jitter_x)
        y = max(_MARGIN * height, jitters * self._jitter_y)
        if self._still:
            return max(x, _STILL_MARGIN * width), max(y, _STILL_MARGIN * height)
        return x, y


def standing_point(box: Box, anchor: float, size: Size) -> Point:
    """The point `anchor` of the way down the box's middle, kept just inside the picture."""
    x, y = (box[0] + box[2]) / 2, box[1] + (box[3] - box[1]) * anchor
    return min(max(x, 0.01), size[0] - 0.01), min(max(y, 0.01), size[1] - 0.01)
