"""Counts by interval, as the rows of a table."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timezone
from time import localtime
from typing import Any

from yolo_edge.analytics.events import Event, Tally
from yolo_edge.analytics.regions import Region
from yolo_edge.analytics.scene import Scene
from yolo_edge.analytics.tracker import OUTAGE_SECONDS
from yolo_edge.support.values import number

COLUMNS = ("start", "end", "source", "name", "class", "direction", "count", "outage_seconds")

# An interval waits this long for an object that stands on a line. Later events go to a later one.
_MOST_WAIT_SECONDS = 60.0
# A longer outage gets one set of rows, as when a board that started in 1970 learns the date.
_MOST_EMPTY_INTERVALS = 2000


@dataclass(frozen=True)
class CountRow:
    """`start` and `end` are positions in a file, or Unix times where the source is `live`.

    `outage` is how many of the interval's seconds had no frames.
    """

    start: float
    end: float
    source: str
    tally: Tally
    count: int
    outage: float
    live: bool

    def cells(self) -> tuple[str, ...]:
        """In the order of COLUMNS, for `csv.writer`. Times are local, and state their offset."""
        limits = map(_local_time if self.live else _plain_number, (self.start, self.end))
        names = map(_as_text, (self.source, *self.tally))
        return (*limits, *names, str(self.count), _plain_number(self.outage))


class IntervalCounts:
    """Sums one source's events over intervals of `every` seconds.

    Each call returns the rows of the intervals that it completes, zeros included. A file goes by
    its own time, and a live source by the clock. More than `outage` seconds without a frame are
    marked as an outage.
    """

    def __init__(self, every: float, outage: float = OUTAGE_SECONDS) -> None:
        self._every = number("The interval", every, 0.1)
        self._outage = number("outage", outage, 0)
        self._scene: Scene | None = None
        self._origin = 0.0
        self._next = 0  # The first interval that has no rows yet.
        self._last_frame = 0.0
        self._counts: defaultdict[int, Counter[Tally]] = defaultdict(Counter)
        self._gaps: list[tuple[float, float]] = []
        self._labels: defaultdict[str, set[str]] = defaultdict(set)
        self._earlier: dict[str, Any] | None = None

    def add(self, scene: Scene) -> list[CountRow]:
        """Takes each of the source's scenes, in order."""
        now = scene.time if scene.position is None else scene.position
        rows = self.finish() if now < self._last_frame - OUTAGE_SECONDS else []
        if self._scene is None:
            self._begin(now, live=scene.position is None)
        elif now - self._last_frame > self._outage:
            self._gaps.append((self._last_frame, now))
        self._scene, self._last_frame = scene, now
        self._count(scene.events)
        return rows + self._close(self._index(max(scene.settled, now - _MOST_WAIT_SECONDS)))

    def tick(self, time: float) -> list[CountRow]:
        """Tells the Unix time, so that a live source's intervals also end while it is down."""
        if self._scene is None or self._scene.position is not None:
            return []
        if time - self._last_frame <= self._outage:
            return []
        return self._close(self._index(time - self._outage), down=True)

    def finish(self, events: Iterable[Event] = ()) -> list[CountRow]:
        """The remaining rows, with the counter's last events. A file's last interval is short."""
        if self._scene is None:
            return []
        self._count(events)
        last = max([self._index(self._last_frame), *self._counts])
        live = self._scene.position is None
        rows = self._close(last + 1, down=live, end=math.inf if live else self._last_frame)
        self._scene = None
        return rows

    def state(self) -> dict[str, Any]:
        """What is not in any row yet, as plain values that JSON can hold."""
        return self._earlier or {
            "grid": [self._every, self._origin],
            "next": self._next if self._last_frame else None,
            "last_frame": self._last_frame,
            "counts": [
                [index, *tally, count]
                for index, counts in self._counts.items()
                for tally, count in counts.items()
            ],
            "gaps": [[max(lost, 0), back] for lost, back in self._gaps],
            "labels": {name: sorted(labels) for name, labels in self._labels.items()},
        }

    def resume(self, state: dict[str, Any]) -> None:
        """Before the first scene, goes on from a live source's `state`, as after a restart."""
        self._earlier = state

    def _begin(self, now: float, live: bool) -> None:
        # Hours and days start when they do on the local clock. Taking the remainder keeps an
        # interval's index the same when summer time begins or ends, for a restart to go on from.
        self._origin = -localtime(now).tm_gmtoff % self._every if live else 0
        self._next = self._index(now)
        self._gaps = [(-math.inf, now)] if live else []
        if self._earlier:
            self._go_on(self._earlier, now)
            self._earlier = None

    def _go_on(self, state: dict[str, Any], now: float) -> None:
        """If the intervals or the clock have changed, open counts go to the present interval."""
        same_grid = state["grid"] == [self._every, self._origin]
        fits = same_grid and state["next"] is not None and state["next"] <= self._next
        if fits:
            self._next = state["next"]
            self._gaps = [*map(tuple, state["gaps"]), (state["last_frame"], now)]
        for index, *tally, count in state["counts"]:
            self._counts[index if fits else self._next][Tally(*tally)] += count
        for name, labels in state["labels"].items():
            self._labels[name].update(labels)

    def _index(self, seconds: float) -> int:
        return math.floor((seconds - self._origin) / self._every + 1e-9)

    def _count(self, events: Iterable[Event]) -> None:
        for event in events:
            index = self._index(event.time if event.position is None else event.position)
            # After a step back in time, an event can be dated beyond the present.
            index = max(self._next, min(index, self._index(self._last_frame)))
            self._counts[index][event.tally] += 1
            self._labels[event.name].add(event.label)

    def _close(self, until: int, down: bool = False, end: float = math.inf) -> list[CountRow]:
        """Rows for the intervals before `until`. With `down`, the last frame began an outage."""
        gaps = [*self._gaps, (self._last_frame, math.inf)] if down else self._gaps
        rows: list[CountRow] = []
        while self._next < until:
            first = self._next
            empty_until = min([until, *self._counts])
            self._next = empty_until if empty_until - first > _MOST_EMPTY_INTERVALS else first + 1
            start = self._origin + first * self._every
            stop = self._origin + self._next * self._every
            outage = sum(max(0, min(stop, back) - max(start, lost)) for lost, back in gaps)
            counts = self._counts.pop(first, Counter())
            rows += self._rows(start, max(start, min(stop, end)), counts, outage)
            self._gaps = [gap for gap in self._gaps if gap[1] > stop]
        return rows

    def _rows(
        self, start: float, end: float, counts: Counter[Tally], outage: float
    ) -> Iterator[CountRow]:
        assert self._scene is not None
        scene = self._scene
        expected = [
            Tally(region.name, label, direction)
            for region in scene.regions
            for label in self._labels_of(region, scene)
            for direction in region.directions
        ]
        for tally in dict.fromkeys([*expected, *counts]):
            live = scene.position is None
            yield CountRow(start, end, scene.source, tally, counts[tally], outage, live)

    def _labels_of(self, region: Region, scene: Scene) -> list[str]:
        """The chosen classes, or else those counted so far: 80 rows of zeros would help no one."""
        if region.classes or len(scene.names) == 1:
            return [scene.names[class_id] for class_id in sorted(region.class_ids(scene.names))]
        return sorted(self._labels[region.name]) or [""]


def _as_text(name: str) -> str:
    """A spreadsheet takes a cell that starts with one of these signs for a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def _plain_number(value: float) -> str:
    return f"{value:.3f}".rstrip("0").rstrip(".")


def _local_time(time: float) -> str:
    return datetime.fromtimestamp(round(time, 3), timezone.utc).astimezone().isoformat()
