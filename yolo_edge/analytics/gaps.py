"""Where an object went while it had no track, so that a crossing at that time still counts.

The tracker has to name a box at once. Afterwards the new track's speed and size are known too, and
they tell far better whether it continues an old one. A track that is joined to no other reaches a
little beyond its boxes, because the object came and went between two frames.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from yolo_edge.analytics.path import OPENING_SECONDS, Moment, Path, Sighting
from yolo_edge.support.arrays import Doubles
from yolo_edge.support.values import Size

LONGEST_GAP = 2.5
# By this long after an object was last seen, every track that may continue it has shown its speed.
WAIT_SECONDS = LONGEST_GAP + OPENING_SECONDS

# The usual differences between the two ends of a gap, in x and y and in the object's sizes.
_PLACE_ERROR, _PLACE_ERROR_A_SECOND = np.array([0.15, 0.08]), np.array([0.15, 0.05])
_SPEED_ERROR, _LOG_SIZE_ERROR = 0.4, 0.15
_COST_A_SECOND, _MOST_COST = 0.5, 20.0
# Their speeds must account for most of the way, or two who stand side by side would be joined.
_MOST_UNEXPLAINED = 0.5

# A track reaches this share of the way to the next frame. It is over a half, since a detector
# loses an object before it is quite out of sight.
_REACH, _LONGEST_REACH_SECONDS = 0.75, 0.25
# A lower speed, in the object's sizes a second, may be only the jitter of its box.
_LEAST_SPEED = 0.3
# An object that may have left is waited for this long, since a detector flickers at the edge.
GONE_SECONDS = 0.5


class TrackEnd(NamedTuple):
    """How an object moved where its track starts or stops. The place is that of its feet."""

    position: float
    class_id: int
    size: float
    x: float
    y: float
    speed_x: float
    speed_y: float


def start_of(path: Path, class_id: int) -> TrackEnd:
    return _track_end(path.opening, path.opening[0], class_id)


def stop_of(path: Path, class_id: int) -> TrackEnd:
    return _track_end([*path.lately(), path.last], path.last, class_id)


def reach(end: TrackEnd, seen: Sighting, step: float) -> Sighting | None:
    """Where a moving object was on the way to a frame `step` seconds later, or earlier if negative.

    `seen` is the sighting at that end of its track.
    """
    if not step or math.hypot(end.speed_x, end.speed_y) < _LEAST_SPEED * end.size:
        return None
    seconds = math.copysign(min(_REACH * abs(step), _LONGEST_REACH_SECONDS), step)
    shift = np.tile((end.speed_x, end.speed_y), 2) * seconds
    box, detected = (np.add(each, shift).tolist() for each in (seen.box, seen.detected))
    return Sighting(box, detected, Moment(*(clock + seconds for clock in seen.moment)))


def has_left_picture(path: Path, picture: Size, now: float) -> bool:
    """Whether an object that is no longer seen went out over an edge, and is not just hidden.

    It has if its box was about to touch an edge, and its middle would be past that edge by `now`.
    """
    unseen, first = now - path.moment.elapsed, [*path.lately(), path.last][0]
    seconds = path.moment.elapsed - first.moment.elapsed
    if unseen < GONE_SECONDS or not seconds:
        return False
    for axis, extent in enumerate(picture):
        low, high = path.detected[axis::2]
        middle = (low + high) / 2
        speed = (middle - sum(first.detected[axis::2]) / 2) / seconds
        front = high if speed > 0 else low
        ahead = front + speed * GONE_SECONDS, middle + speed * unseen
        if not any(0 <= place <= extent for place in ahead):
            return True
    return False


def continuation(stop: TrackEnd, starts: Sequence[TrackEnd]) -> int | None:
    """The number of the start that best continues a stopped track, if any does."""
    if not starts:
        return None
    old, new = np.array(stop), np.array(starts)
    gap, size = new[:, :1] - stop.position, (new[:, 2:3] + stop.size) / 2
    jump = new[:, 3:5] - old[3:5]
    unexplained = jump - (old[5:] + new[:, 5:]) / 2 * gap
    place = unexplained / size / (_PLACE_ERROR + _PLACE_ERROR_A_SECOND * np.abs(gap))
    speed = (new[:, 5:] - old[5:]) / size / _SPEED_ERROR
    growth = np.log(new[:, 2:3] / stop.size) / _LOG_SIZE_ERROR
    costs = np.square(np.hstack((place, speed, growth))).sum(1) + _COST_A_SECOND * gap[:, 0]
    possible = (gap[:, 0] > 0) & (gap[:, 0] < LONGEST_GAP) & (new[:, 1] == stop.class_id)
    possible &= np.hypot(*unexplained.T) < _MOST_UNEXPLAINED * np.hypot(*jump.T)
    costs[~possible] = np.inf
    return int(costs.argmin()) if costs.min() < _MOST_COST else None


def _track_end(sightings: Sequence[Sighting], end: Sighting, class_id: int) -> TrackEnd:
    boxes = np.array([sighting.detected for sighting in sightings])
    times = np.array([sighting.moment.elapsed for sighting in sightings])
    times -= times.mean()
    # A straight-line fit, which tends to no speed where the times are too close to show one.
    speed = times.dot(_feet(boxes)) / (times.dot(times) + 0.01)
    size = (boxes[:, 2:] - boxes[:, :2]).max(1).mean()
    return TrackEnd(end.moment.position, class_id, size, *_feet(np.array([end.box]))[0], *speed)


def _feet(boxes: Doubles) -> Doubles:
    return np.column_stack(((boxes[:, 0] + boxes[:, 2]) / 2, boxes[:, 3]))
