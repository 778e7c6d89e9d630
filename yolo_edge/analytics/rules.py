"""When an object has crossed a line, or has entered or left a zone.

A change of side counts only once the object is clear of the boundary by its margin, so that jitter
and a stop on the boundary give no second event. It is then dated back to when the object passed.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from yolo_edge.analytics.events import EventKind
from yolo_edge.analytics.geometry import (
    Box,
    Point,
    edges,
    enclosed_area,
    encloses,
    offset_from_segment,
)
from yolo_edge.analytics.path import Moment, Path, standing_point
from yolo_edge.analytics.regions import ANCHORS, Line, Region, Zone
from yolo_edge.support.values import Size

# An object that stops just inside a zone has entered it after this long.
_SETTLING_SECONDS = 2.0


class Happening(NamedTuple):
    """An event that does not know yet whose it is."""

    kind: EventKind
    name: str
    class_id: int
    moment: Moment
    box: Box
    direction: str | None = None
    seconds: float | None = None


class _Placed:
    """A line or a zone in the pixels of one size of picture."""

    def __init__(self, region: Region, size: Size, names: Sequence[str]) -> None:
        self.name, self.size = region.name, size
        self.class_ids = region.class_ids(names)
        self.anchor = ANCHORS[region.anchor]
        self.points = [(x * size[0], y * size[1]) for x, y in region.points]


class PlacedLine(_Placed):
    def __init__(self, line: Line, size: Size, names: Sequence[str]) -> None:
        super().__init__(line, size, names)
        (self._x, self._y), (x, y) = self.points
        self._length = math.hypot(x - self._x, y - self._y)
        self._run, self._rise = (x - self._x) / self._length, (y - self._y) / self._length
        corners = [self.beyond((x, y)) for x in (0, size[0]) for y in (0, size[1])]
        self._room = {True: max(corners), False: -min(corners)}

    def beyond(self, point: Point) -> float:
        """The distance from the line, which is positive on the side that `in` leads to."""
        return (point[1] - self._y) * self._run - (point[0] - self._x) * self._rise

    def between_ends(self, point: Point) -> bool:
        along = (point[0] - self._x) * self._run + (point[1] - self._y) * self._rise
        return 0 <= along <= self._length

    def margin(self, path: Path, side: bool) -> float:
        """It is less where the picture ends soon after the line."""
        x, y = path.margins()
        return min(math.hypot(x * self._rise, y * self._run), 0.6 * self._room[side])


class PlacedZone(_Placed):
    def __init__(self, zone: Zone, size: Size, names: Sequence[str]) -> None:
        super().__init__(zone, size, names)
        self.dwell = zone.dwell
        self.sides = edges(self.points)
        # Along the picture's edge, nothing is seen outside that could jitter in and out.
        self._boundary = [side for side in self.sides if not self._on_the_edge(*side)]
        perimeter = sum(math.dist(*side) for side in self.sides)
        self._most_depth = 0.5 * enclosed_area(self.points) / perimeter

    def _on_the_edge(self, start: Point, end: Point) -> bool:
        return any(start[axis] == end[axis] in (0, self.size[axis]) for axis in (0, 1))

    def is_clear(self, point: Point, path: Path, inside: bool) -> bool:
        """Whether the point is on this side of the outline, and beyond the object's margin."""
        if encloses(self.sides, point) != inside:
            return False
        margin_x, margin_y = path.margins()
        if inside:
            # A zone that is narrow beside the object can still be entered.
            margin_x, margin_y = min(margin_x, self._most_depth), min(margin_y, self._most_depth)
        offsets = (offset_from_segment(point, *side) for side in self._boundary)
        return all(math.hypot(x / margin_x, y / margin_y) > 1 for x, y in offsets)


class LineWatch:
    """One object at one line. `undecided` is when it passed, until it is clear on either side.

    `first_clear` is the elapsed time from which its side is known.
    """

    def __init__(self) -> None:
        self.undecided: Moment | None = None
        self.first_clear = math.inf
        self._side: bool | None = None
        self._passed_with: Box = ()

    def see(self, line: PlacedLine, path: Path, class_id: int) -> list[Happening]:
        point = standing_point(path.box, line.anchor, line.size)
        beyond = line.beyond(point)
        side = beyond > 0
        if side == self._side:
            self.undecided = None
            return []
        if self._side is not None:
            self._note_passing(line, path, point, beyond)
        # The smoothed box overshoots at a sudden stop, and the detected one jitters.
        detected = line.beyond(standing_point(path.detected, line.anchor, line.size))
        distance = min(beyond, detected) if side else -max(beyond, detected)
        if distance <= line.margin(path, side):
            return []
        self.first_clear = min(self.first_clear, path.moment.elapsed)
        passed, self.undecided, self._side = self.undecided, None, side
        if passed is None or class_id not in line.class_ids:
            return []
        direction = "in" if side else "out"
        return [Happening("cross", line.name, class_id, passed, self._passed_with, direction)]

    def _note_passing(self, line: PlacedLine, path: Path, point: Point, beyond: float) -> None:
        before = standing_point(path.previous_box, line.anchor, line.size)
        was_beyond = line.beyond(before)
        if (was_beyond > 0) == (beyond > 0):
            return
        share = was_beyond / (was_beyond - beyond)
        x, y = (a + (b - a) * share for a, b in zip(before, point, strict=True))
        if line.between_ends((x, y)):
            self.undecided = path.previous_moment.towards(path.moment, share)
            self._passed_with = path.detected_at(self.undecided)


class ZoneWatch:
    """One object at one zone. `undecided` is when it passed the outline, until it is clear of it.

    `class_id` is the class as which it entered, and None while it is not counted as inside.
    """

    def __init__(self) -> None:
        self.undecided: Moment | None = None
        self.class_id: int | None = None
        self._passed_with: Box = ()
        self._entered: Moment | None = None
        self._has_dwelt = False

    def see(self, zone: PlacedZone, path: Path, class_id: int) -> list[Happening]:
        if self.class_id is None and class_id not in zone.class_ids:
            self.undecided = None
            return []
        point = standing_point(path.box, zone.anchor, zone.size)
        inside = encloses(zone.sides, point)
        if inside == (self.class_id is not None):
            self.undecided = None
            return self._dwell(zone, path, path.moment)
        if self.undecided is None:
            self.undecided = path.previous_moment.towards(path.moment, 0.5)
            self._passed_with = path.detected_at(self.undecided)
        passed = self.undecided
        waited = path.moment.elapsed - passed.elapsed
        settled = self._entered is None and waited >= _SETTLING_SECONDS
        points = point, standing_point(path.detected, zone.anchor, zone.size)
        if not settled and not all(zone.is_clear(one, path, inside) for one in points):
            return []
        self.undecided = None
        if not inside:
            return self._dwell(zone, path, passed) + self._exit(zone, passed, self._passed_with)
        self.class_id, self._entered, self._has_dwelt = class_id, passed, False
        entry = Happening("enter", zone.name, class_id, passed, self._passed_with)
        return [entry, *self._dwell(zone, path, path.moment)]

    def lose(self, zone: PlacedZone, path: Path) -> list[Happening]:
        """An object that is not seen again left when it was last seen."""
        passed, self.undecided = self.undecided, None
        if passed:
            return self._exit(zone, passed, self._passed_with)
        return self._exit(zone, path.moment, path.detected)

    def _dwell(self, zone: PlacedZone, path: Path, until: Moment) -> list[Happening]:
        if self.class_id is None or self._entered is None or self._has_dwelt:
            return []
        stayed = until.elapsed - self._entered.elapsed
        if stayed < zone.dwell:
            return []
        self._has_dwelt = True
        due = self._entered.towards(until, zone.dwell / stayed if stayed else 0)
        box = path.detected_at(due)
        return [Happening("dwell", zone.name, self.class_id, due, box, None, zone.dwell)]

    def _exit(self, zone: PlacedZone, moment: Moment, box: Box) -> list[Happening]:
        if self.class_id is None or self._entered is None:
            return []
        class_id, self.class_id = self.class_id, None
        stayed = moment.elapsed - self._entered.elapsed
        return [Happening("exit", zone.name, class_id, moment, box, None, stayed)]
