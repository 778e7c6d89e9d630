"""Tracks one source's objects, and counts them at its lines and zones."""

import math
from collections.abc import Iterable, Mapping, Sequence
from time import time as unix_time

from yolo_edge.analytics.events import Event, Tally
from yolo_edge.analytics.follower import Follower
from yolo_edge.analytics.gaps import (
    GONE_SECONDS,
    LONGEST_GAP,
    WAIT_SECONDS,
    continuation,
    has_left_picture,
    start_of,
    stop_of,
)
from yolo_edge.analytics.geometry import Point
from yolo_edge.analytics.path import OPENING_SECONDS, Moment, Path
from yolo_edge.analytics.regions import Line, Region, Zone, checked_regions
from yolo_edge.analytics.rules import Happening, PlacedLine, PlacedZone
from yolo_edge.analytics.scene import Scene
from yolo_edge.analytics.track import Track
from yolo_edge.analytics.tracker import OUTAGE_SECONDS, Tracked, Tracker
from yolo_edge.detections import Detections
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.values import Size, number, parse_size


class ObjectCounter:
    """Turns one source's detections into tracks, events and counts.

    `names` are the model's classes. `source` is only passed on to events. With `live`, they have
    no position. `totals` are counts to go on from, as after a restart.
    """

    def __init__(
        self,
        names: Sequence[str],
        lines: Iterable[Line | str] = (),
        zones: Iterable[Zone | str] = (),
        *,
        source: str = "",
        live: bool = False,
        totals: Mapping[Tally, int] | None = None,
        tracker: Tracker | None = None,
    ) -> None:
        self._names, self._source, self._live = names, source, live
        self._tracker = tracker or Tracker()
        self._totals = {Tally(*tally): count for tally, count in (totals or {}).items()}
        self._followers: dict[Track, Follower] = {}
        # Objects whose tracks have ended, and that may yet turn out to go on as new ones.
        self._lost: dict[Track, Follower] = {}
        # New objects whose way into sight is not decided yet, each with the frame before its first.
        self._arrivals: dict[Track, tuple[Follower, Moment]] = {}
        self._moment: Moment | None = None
        self._size: Size = (0, 0)
        self._regions: tuple[Region, ...] = ()
        self._lines: list[PlacedLine] = []
        self._zones: list[PlacedZone] = []
        self.set_regions(lines, zones)

    @property
    def totals(self) -> Mapping[Tally, int]:
        """The counts so far, also of lines and zones that have since been removed."""
        return self._totals

    def set_regions(self, lines: Iterable[Line | str], zones: Iterable[Zone | str]) -> None:
        """Replaces all lines and zones from the next frame on. Any thread may call it.

        Tracks go on, and so do the totals of each name. Moving a line over an object is no
        crossing, and an object that a changed zone still holds does not enter it again.
        """
        regions = checked_regions(lines, zones)
        for region in regions:
            region.class_ids(self._names)
        self._wanted = regions

    def update(
        self, detections: Detections, size: Size, position: float, time: float | None = None
    ) -> Scene:
        """Takes the next frame, also one with no boxes.

        `size` is its width and height. `position` is its time in seconds, in a file or on a steady
        clock, and is what tracking goes by. `time` is its Unix time, by default the present.
        """
        self._check_classes(detections)
        size = parse_size("A frame's size", size, square=False)
        previous = self._moment
        moment = self._next_moment(position, unix_time() if time is None else time)
        events: list[Event] = []
        if size != self._size:
            self._tracker.end_tracks()
            events += self._drop([*self._followers])
            events += self._close_gaps(math.inf) + self._lead_in(math.inf)
            previous = None
        if size != self._size or self._wanted is not self._regions:
            self._place(self._wanted, size)

        tracked = self._tracker.update(detections, moment.position)
        events += self._drop([track for track in self._followers if track.ended])
        if previous and moment.position < previous.position:
            # Another video has begun, in which nothing from the last one goes on.
            self._lost.clear()
        events += self._follow(detections, previous or moment, moment)
        events += self._see_off(moment)
        events += self._close_gaps(moment.elapsed - WAIT_SECONDS)
        events += self._lead_in(moment.elapsed)
        return self._scene(tracked, moment, self._counted(events))

    def finish(self) -> list[Event]:
        """The last events of a source that has ended, which are of objects that had gone."""
        clock = self._tracker.clock
        gone = [track for track in self._followers if clock - track.last_seen > GONE_SECONDS]
        events = self._drop(gone) + self._close_gaps(math.inf)
        return self._counted(events + self._lead_in(math.inf))

    def _check_classes(self, detections: Detections) -> None:
        for class_id in set(detections.class_id.tolist()):
            if not 0 <= class_id < len(self._names):
                raise YoloEdgeError(
                    f"A detection has the class {class_id}, but there are names for only "
                    f"{len(self._names)} classes, counted from 0."
                )

    def _next_moment(self, position: float, time: float) -> Moment:
        position, time = number("A frame's position", position), number("A frame's time", time)
        last = self._moment or Moment(0, position, time)
        self._moment = Moment(last.elapsed + max(0, position - last.position), position, time)
        return self._moment

    def _place(self, regions: tuple[Region, ...], size: Size) -> None:
        lines = [region for region in regions if isinstance(region, Line)]
        zones = [region for region in regions if isinstance(region, Zone)]
        changed = {region.name for region in self._regions if region not in regions}
        removed = changed - {zone.name for zone in zones}
        for follower in (self._followers | self._lost).values():
            follower.forget(lines=changed, zones=removed)
        if regions != self._regions:
            self._arrivals.clear()
        self._lines = [PlacedLine(line, size, self._names) for line in lines]
        self._zones = [PlacedZone(zone, size, self._names) for zone in zones]
        self._regions, self._size = regions, size

    def _follow(self, detections: Detections, before: Moment, moment: Moment) -> list[Event]:
        """Moves the objects that this frame shows along their paths."""
        tracker, detected = self._tracker, detections.xyxy.tolist()
        step = moment.elapsed - before.elapsed
        events = []
        for track, box in zip(tracker.tracks, tracker.boxes(), strict=True):
            if track.ended or track.last_seen != tracker.clock:
                continue
            if (follower := self._followers.get(track)) is None:
                follower = self._followers[track] = Follower(Path(box, moment))
                if self._lines and 0 < step < OUTAGE_SECONDS:
                    self._arrivals[track] = follower, before
            follower.step = step
            follower.path.extend(box, detected[track.row], moment, track.still)
            follower.see(self._lines, self._zones, track.class_id)
            if follower.held:
                events += self._release(track, follower)
        return events

    def _see_off(self, moment: Moment) -> list[Event]:
        """The exits of objects that have left the picture, whose tracks still wait for them."""
        events = []
        for track, follower in self._followers.items():
            may_leave = follower.is_in_a_zone and not track.still
            if may_leave and has_left_picture(follower.path, self._size, moment.elapsed):
                follower.lose(self._zones)
                events += self._release(track, follower)
        return events

    def _drop(self, tracks: Iterable[Track]) -> list[Event]:
        events = []
        for track in tracks:
            follower = self._followers.pop(track)
            follower.lose(self._zones)
            events += self._release(track, follower)
            if self._lines and track.id and follower.believed and not track.still:
                self._lost[track] = follower
        return events

    def _close_gaps(self, before: float) -> list[Event]:
        """The crossings of objects last seen before this time on their way out of sight."""
        due = [track for track, lost in self._lost.items() if lost.path.moment.elapsed < before]
        if not due:
            return []
        due.sort(key=lambda track: track.last_seen)
        newcomers = [
            (follower, start_of(follower.path, track.class_id))
            for track, follower in (self._followers | self._lost).items()
            if track.first_seen > due[0].last_seen
            if track.id and follower.believed and not follower.continues
        ]
        events = []
        for track in due:
            lost = self._lost.pop(track)
            stop = stop_of(lost.path, track.class_id)
            if (found := continuation(stop, [start for _, start in newcomers])) is not None:
                later, _ = newcomers.pop(found)
                later.continues = True
                lost.go_on_as(later, self._lines, track.class_id)
            else:
                lost.lead_out(self._lines, track.class_id)
            events += self._release(track, lost)
        return events

    def _lead_in(self, now: float) -> list[Event]:
        """The crossings of new objects on their way into sight, once no lost one can be them."""
        events = []
        for track, (follower, before) in list(self._arrivals.items()):
            began = follower.path.first_moment.elapsed
            if now < math.inf and (now <= began + OPENING_SECONDS or self._misses_one(began)):
                continue
            del self._arrivals[track]
            if not follower.continues:
                follower.lead_in(before, self._lines, track.class_id)
                events += self._release(track, follower)
        return events

    def _misses_one(self, began: float) -> bool:
        """Whether a moving object went out of sight shortly before this time, and is not back."""
        return any(
            began - LONGEST_GAP < follower.path.moment.elapsed < began and not track.still
            for track, follower in (self._followers | self._lost).items()
        )

    def _release(self, track: Track, follower: Follower) -> list[Event]:
        """What has happened to an object, once there is no doubt that it is one."""
        if not track.id or not follower.believed:
            return []
        held, follower.held = follower.held, []
        return [self._event(track.id, happening) for happening in held]

    def _event(self, track: int, happening: Happening) -> Event:
        return Event(
            event=happening.kind,
            name=happening.name,
            direction=happening.direction,
            source=self._source,
            time=round(happening.moment.time, 3),
            position=None if self._live else round(happening.moment.position, 3),
            track=track,
            class_id=happening.class_id,
            label=self._names[happening.class_id],
            box=tuple(round(edge, 2) for edge in happening.box),
            seconds=None if happening.seconds is None else round(happening.seconds, 3),
        )

    def _counted(self, events: list[Event]) -> list[Event]:
        if events:
            # A new dictionary, because earlier scenes hold the old one.
            totals = dict(self._totals)
            for event in events:
                totals[event.tally] = totals.get(event.tally, 0) + 1
            self._totals = totals
        return events

    def _scene(self, tracked: Tracked, moment: Moment, events: list[Event]) -> Scene:
        occupancy: dict[str, dict[str, int]] = {zone.name: {} for zone in self._zones}
        trails: dict[int, Sequence[Point]] = {}
        settled = min((before for _, before in self._arrivals.values()), default=moment)
        for lost in self._lost.values():
            settled = min(settled, lost.earliest_open())
        for track, follower in self._followers.items():
            settled = min(settled, follower.earliest_open())
            if track.id:
                trails[track.id] = tuple(follower.path.trail)
                if follower.believed:
                    follower.add_to(occupancy, self._names)
        return Scene(
            tracked.detections,
            tracked.ids,
            events=events,
            totals=self._totals,
            occupancy=occupancy,
            trails=trails,
            regions=self._regions,
            names=self._names,
            source=self._source,
            size=self._size,
            time=moment.time,
            position=None if self._live else moment.position,
            settled=settled.time if self._live else settled.position,
        )
