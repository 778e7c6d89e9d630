"""Timing a call many times over."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from yolo_edge.bench.report import Latency

_WARM_UP_SHARE, _WARM_UP_CALLS = 1 / 3, 2
# A slow model gets this many times the seconds asked for, to reach the calls asked for.
_PATIENCE = 10


@dataclass(frozen=True)
class Timing:
    """Each call's seconds. `start` and `end` are on the monotonic clock, which processes share."""

    seconds: list[float]
    start: float
    end: float

    @property
    def rate(self) -> float:
        return len(self.seconds) / (self.end - self.start)

    @property
    def latency(self) -> Latency:
        count, ms = len(self.seconds), np.multiply(self.seconds, 1000)
        p50, p95, p99 = np.percentile(ms, (50, 95, 99)).tolist()
        tails = (p95 if count >= 20 else None, p99 if count >= 100 else None)
        return Latency(p50, *tails, float(ms.mean()), count)


def time_calls(call: Callable[[], object], seconds: float, calls: int = 1) -> Timing:
    """Warms up, then calls for `seconds`, or for longer until there have been `calls`."""
    warm = time.monotonic() + seconds * _WARM_UP_SHARE
    for _ in range(_WARM_UP_CALLS):
        call()
    while time.monotonic() < warm:
        call()
    clock = [start := time.monotonic()]
    while clock[-1] - start <= seconds * (1 if len(clock) > calls else _PATIENCE):
        call()
        clock.append(time.monotonic())
    return Timing(np.diff(clock).tolist(), start, clock[-1])
