"""Tracks every source of a run, and puts its events into the store before anyone hears of them."""

import csv
import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from io import StringIO
from itertools import product
from typing import Any

from yolo_edge.analytics import (
    TRACKING_CONF,
    CountRow,
    Event,
    IntervalCounts,
    Line,
    ObjectCounter,
    Scene,
    Tally,
    Tracker,
    Zone,
)
from yolo_edge.analytics.regions import Region
from yolo_edge.analytics.tracker import OUTAGE_SECONDS
from yolo_edge.model.names import class_ids
from yolo_edge.sources.reader import is_still
from yolo_edge.streams.counting.backlog import Backlog
from yolo_edge.streams.counting.options import CountingOptions
from yolo_edge.streams.counting.store import Store, StoreError
from yolo_edge.streams.outputs.outlet import OutputStatus
from yolo_edge.streams.result import Result
from yolo_edge.support.class_conf import ClassConf
from yolo_edge.support.errors import YoloEdgeError

log = logging.getLogger(__name__)

# Seconds between tries of a store that fails, and between notes that a source is still up.
_RETRY, _STILL_UP = 1.0, 10.0


@dataclass(frozen=True)
class Counts:
    """One source's totals at its present lines and zones, as values that JSON can hold.

    `by_class` is by name, label and direction, and `occupancy` by zone and label.
    """

    regions: Sequence[Region]
    by_class: Mapping[str, Mapping[str, Mapping[str, int]]]
    occupancy: Mapping[str, Mapping[str, int]]

    @property
    def totals(self) -> dict[Tally, int]:
        """The counts that are not 0."""
        return {
            Tally(name, label, direction): count
            for name, labels in self.by_class.items()
            for label, directions in labels.items()
            for direction, count in directions.items()
            if count
        }

    def total(self, name: str, direction: str) -> int:
        """Over all classes."""
        return sum(ways.get(direction, 0) for ways in self.by_class.get(name, {}).values())

    def lines(self) -> list[str]:
        """Such as "door: 3 in, 2 out"."""
        return [
            f"{region.name}: "
            + ", ".join(f"{self.total(region.name, way)} {way}" for way in region.directions)
            for region in self.regions
        ]


@dataclass
class Watched:
    """A source, and what is known of it.

    A track starts only at the `conf` of its class. `rate` is the most frames a second that the
    source gives. `want_faint` asks its detector for the boxes down to a score.
    """

    name: str
    options: CountingOptions
    live: bool
    conf: ClassConf | float | None = None
    rate: float | None = None
    want_faint: Callable[[float], None] = lambda _: None
    regions: tuple[Region, ...] = ()
    tracker: Tracker | None = None
    counter: ObjectCounter | None = None
    intervals: IntervalCounts | None = None
    has_totals: bool = False
    scene: Scene | None = None
    last: Result | None = None


class Counting:
    """One thread gives it every result, in order. Any thread may ask for counts or change regions.

    With `every`, it also makes the rows of --counts, for intervals of that many seconds.
    """

    def __init__(self, sources: Iterable[Watched], store: Store, every: float | None) -> None:
        self.store = store
        self.names: Sequence[str] = ()
        # Whether any source has had a line or a zone since the run began.
        self.is_counting = False
        self._sources = {source.name: source for source in sources}
        self._every = every
        self._lock = threading.RLock()
        self._listeners: list[Callable[[Event, Result], None]] = []
        self._backlog = Backlog()
        self._tried_at = 0.0
        self._problem: str | None = None
        for source in self._sources.values():
            source.regions = source.options.regions()

    @property
    def has_regions(self) -> bool:
        return any(source.regions for source in self._sources.values())

    def listen(self, listener: Callable[[Event, Result], None]) -> None:
        """It is called with each event and the frame at hand, and detection waits for it."""
        self._listeners.append(listener)

    def regions(self, source: str) -> tuple[Region, ...]:
        return self._source(source).regions

    def set_regions(self, source: str, lines: Iterable[Any], zones: Iterable[Any]) -> None:
        """Replaces a source's lines and zones, which are given as for its options.

        Its tracks go on, and so do the totals of each name.
        """
        watched = self._source(source)
        shared = CountingOptions(**watched.options.given(CountingOptions))
        regions = shared.changed(line=lines, zone=zones).regions()
        with self._lock:
            if self.names:
                self._apply(watched, regions)
            watched.regions = regions

    def begin(self, names: Sequence[str]) -> None:
        """Takes the model's classes. It raises if a line or a zone asks for another."""
        with self._lock:
            for source in self._sources.values():
                for region in source.regions:
                    region.class_ids(names)
            self.names = names
            for source in self._sources.values():
                if source.regions or source.options.track:
                    self._apply(source, source.regions)

    def see(self, result: Result) -> Result:
        """The result with its scene, if its source tracks."""
        source = self._sources[result.source]
        with self._lock:
            if source.counter is None:
                return result
            if source.last and _starts_another_video(result, source.last):
                self._finish(source)
            size = result.frame.width, result.frame.height
            scene = source.counter.update(result.with_faint(), size, result.position, result.time)
            shown = slice(len(result.detections))
            scene = replace(scene, detections=scene.detections[shown], ids=scene.ids[shown])
            result = replace(result, detections=scene.detections, scene=scene)
            source.last, source.scene = result, scene
            rows = source.intervals.add(scene) if source.intervals else []
            self._record(source, scene.events, rows)
        return result

    def tick(self) -> None:
        """To be called a few times a second, also while no frames come."""
        with self._lock:
            for source in self._sources.values():
                if source.intervals and (rows := source.intervals.tick(time.time())):
                    self._record(source, [], rows)
            waited = time.monotonic() - self._tried_at
            has_news = self._problem or (self._every and self.store.path and self.is_counting)
            if has_news and waited > (_RETRY if self._problem else _STILL_UP):
                self._store()

    def finish(self) -> None:
        """After the last result."""
        with self._lock:
            for source in self._sources.values():
                self._finish(source)
            if self._problem:
                self._store()

    def counts(self) -> dict[str, Counts]:
        """For each source that has lines or zones. It never waits for the store."""
        return {name: _counts(each) for name, each in self._sources.items() if each.regions}

    def status(self) -> OutputStatus:
        """Of the store."""
        held = self._backlog
        return OutputStatus(self.store.name, held.stored, held.lost, self._problem, held.waiting)

    def _source(self, name: str) -> Watched:
        if name not in self._sources:
            raise YoloEdgeError(f"There is no source {name!r}.")
        return self._sources[name]

    def _apply(self, source: Watched, regions: tuple[Region, ...]) -> None:
        if regions:
            self.store.open()
            self.is_counting = True
        if source.counter is None or (regions and not source.has_totals):
            source.tracker = source.tracker or _tracker(ClassConf.of(source.conf), self.names)
            source.counter = ObjectCounter(
                self.names,
                source=source.name,
                live=source.live,
                totals=self.store.totals(source.name) if source.live else None,
                tracker=source.tracker,
            )
            source.has_totals = self.store.is_open
            source.want_faint(TRACKING_CONF)
        lines = [region for region in regions if isinstance(region, Line)]
        source.counter.set_regions(lines, [each for each in regions if isinstance(each, Zone)])
        if regions and self._every and source.intervals is None:
            outage = max(OUTAGE_SECONDS, 2 / source.rate if source.rate else 0)
            source.intervals = IntervalCounts(self._every, outage)
            if source.live and (state := self.store.open_interval(source.name)):
                source.intervals.resume(state)

    def _finish(self, source: Watched) -> None:
        if source.counter and source.tracker and source.last:
            events = source.counter.finish()
            rows = source.intervals.finish(events) if source.intervals else []
            self._record(source, events, rows)
            source.tracker.end_tracks()
            source.last = None

    def _record(self, source: Watched, events: Sequence[Event], rows: Sequence[CountRow]) -> None:
        self._backlog.add(events, [csv_line(row.cells()) for row in rows])
        if (events or rows) and not self._problem:
            self._store()
        if source.last:
            for event, listener in product(events, self._listeners):
                listener(event, source.last)

    def _store(self) -> None:
        """What the store cannot take now waits in memory."""
        self._tried_at = time.monotonic()
        live = [source for source in self._sources.values() if source.live]
        states = {each.name: each.intervals.state() for each in live if each.intervals}
        try:
            self._backlog.move_to(self.store, states)
        except StoreError as error:
            if not self._problem:
                log.warning("%s Until it works again, events wait in memory.", error)
            self._problem = str(error)
            return
        if self._problem:
            log.info("%s works again.", self.store.name)
        self._problem = None


def csv_line(cells: Iterable[str]) -> str:
    """Without its line ending."""
    text = StringIO()
    csv.writer(text).writerow(cells)
    return text.getvalue().removesuffix("\r\n")


def _tracker(conf: ClassConf, names: Sequence[str]) -> Tracker:
    """Where the user has set no score, the tracker's own judgement decides."""
    by_id = {each: score for key, score in conf.by_class for each in class_ids(names, [key])}
    return Tracker(start_conf=conf.default or 0.0, class_start_conf=by_id)


def _counts(source: Watched) -> Counts:
    regions, scene = source.regions, source.scene
    directions = {region.name: region.directions for region in regions}
    by_class: dict[str, dict[str, dict[str, int]]] = {name: {} for name in directions}
    for (name, label, way), count in (source.counter.totals if source.counter else {}).items():
        if way in directions.get(name, ()):
            by_class[name].setdefault(label, dict.fromkeys(directions[name], 0))[way] = count
    inside = scene.occupancy if scene else {}
    return Counts(
        regions,
        by_class,
        {zone.name: inside.get(zone.name, {}) for zone in regions if isinstance(zone, Zone)},
    )


def _starts_another_video(result: Result, last: Result) -> bool:
    """A folder's images are the frames of one video."""
    are_images = all(each.path and is_still(each.path) for each in (result, last))
    return result.origin != last.origin and not are_images
