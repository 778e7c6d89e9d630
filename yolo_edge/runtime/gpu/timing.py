"""Timing work on a GPU whose clock rises and falls with its load, as a Jetson's does."""

import statistics
from collections.abc import Callable, Sequence
from typing import TypeAlias

Work: TypeAlias = Callable[[], None]
# Runs each step in turn, and gives the seconds that each took on the GPU.
Stopwatch: TypeAlias = Callable[[list[Work]], list[float]]

# A Jetson's governor raises the clock in steps, and only while the GPU stays busy.
WARM_UP_SECONDS = 1.0
MEASURED_SECONDS = 2.0
_RUNS_IN_A_ROW = 5


def median_seconds(stopwatch: Stopwatch, contenders: Sequence[Work]) -> list[float]:
    """Each contender's median time on a warm GPU. They take turns, so all meet the same clocks."""
    _take_turns(stopwatch, contenders, WARM_UP_SECONDS)
    return list(map(statistics.median, _take_turns(stopwatch, contenders, MEASURED_SECONDS)))


def _take_turns(
    stopwatch: Stopwatch, contenders: Sequence[Work], seconds: float
) -> list[list[float]]:
    order = [index for index in range(len(contenders)) for _ in range(_RUNS_IN_A_ROW)]
    times: list[list[float]] = [[] for _ in contenders]
    spent = 0.0
    while spent <= seconds:
        taken = stopwatch([contenders[index] for index in order])
        for index, one_run in zip(order, taken, strict=True):
            times[index].append(one_run)
        spent += sum(taken)
        # The GPU rests between rounds, so nobody may always be the first.
        order.reverse()
    return times
