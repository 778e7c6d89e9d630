"""What waits in memory until the store takes it."""

import logging
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from yolo_edge.analytics import Event, Tally
from yolo_edge.streams.counting.store import Store

log = logging.getLogger(__name__)

_MOST = 100_000
# Events in one transaction. Detection waits for each try, so one that fails must be short.
_BATCH = 200


class Backlog:
    """Events, and rows of --counts. Past a limit the oldest go, and `lost` counts them."""

    def __init__(self) -> None:
        self.stored = self.lost = 0
        self._events: deque[Event] = deque()
        self._rows: deque[str] = deque(maxlen=_MOST)
        self._dropped: Counter[tuple[str, Tally]] = Counter()

    @property
    def waiting(self) -> int:
        return len(self._events)

    def add(self, events: Iterable[Event], rows: Sequence[str]) -> None:
        self._events += events
        while len(self._events) > _MOST:
            oldest = self._events.popleft()
            self._lose(1)
            if oldest.position is None:
                self._dropped[oldest.source, oldest.tally] += 1
        if (excess := len(self._rows) + len(rows) - _MOST) > 0:
            self._lose(excess)
        self._rows += rows

    def move_to(self, store: Store, intervals: Mapping[str, Any]) -> None:
        """`intervals` are as for `Store.add`. If that raises, what it did not take still waits."""
        while len(self._events) > _BATCH:
            store.add(list(islice(self._events, _BATCH)))
            self._mark_stored(_BATCH)
        store.add(self._events, self._rows, intervals, self._dropped)
        self._mark_stored(len(self._events))
        self._rows.clear()
        self._dropped.clear()

    def _mark_stored(self, count: int) -> None:
        self.stored += count
        for _ in range(count):
            self._events.popleft()

    def _lose(self, count: int) -> None:
        if not self.lost:
            log.warning("Over %d events or counts wait in memory, so the oldest go.", _MOST)
        self.lost += count
