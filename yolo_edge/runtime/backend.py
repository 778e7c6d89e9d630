"""What every backend offers."""

import statistics
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias, TypeVar

from yolo_edge.detections import Detections
from yolo_edge.images.frames import Frame

# Unless told otherwise, a batch holds a frame of each stream, up to this many.
MAX_DEFAULT_BATCH = 8

# Waits for a batch that has been started, and gives its detections.
Pending: TypeAlias = Callable[[], list[Detections]]
Item = TypeVar("Item")


class Forecast(NamedTuple):
    """What is expected of a running batch, from those before it.

    It takes `seconds`, and `ends_at` a moment on `time.monotonic()`. Each frame of the next batch
    takes `copy_seconds` to start.
    """

    seconds: float
    ends_at: float
    copy_seconds: float
    is_done: Callable[[], bool]


@dataclass(frozen=True)
class Underway:
    """The `Pending` of a device that works while the CPU is free. It may have no forecast yet."""

    wait: Pending
    forecast: Callable[[], Forecast | None]

    def __call__(self) -> list[Detections]:
        return self.wait()


class Recent:
    """The last few times that something took."""

    def __init__(self) -> None:
        self._seconds: deque[float] = deque(maxlen=5)

    def add(self, seconds: float) -> None:
        self._seconds.append(seconds)

    @property
    def typical(self) -> float:
        """Their median, or 0 before the first."""
        return statistics.median(self._seconds or [0.0])


class Backend(Protocol):
    """Frames in, detections out. It may be called from any thread, but by one at a time.

    `precision` is what really computes the network, such as "INT8", "BF16" or "simulated INT8".
    """

    name: str
    max_batch: int

    @property
    def precision(self) -> str: ...

    def detect(self, frames: Sequence[Frame], conf: float | None = None) -> list[Detections]:
        """Takes 1 to `max_batch` frames, of any mix of sizes and layouts.

        `conf` replaces the threshold for these frames only.
        """

    def start(self, frames: Sequence[Frame], conf: float | None = None) -> Pending:
        """`detect` in two halves. The frames may be changed once it returns.

        A GPU works on while the caller fetches and starts the next batch, whose copy is then free.
        Its backend gives an `Underway`, so that cameras' frames can be taken at the last moment.
        """

    def stage_seconds(self, frames: Sequence[Frame]) -> dict[str, float]:
        """Runs one batch, and gives the time of each stage, in order."""

    def close(self) -> None: ...


def one_ahead(started: Iterable[Item]) -> Iterator[Item]:
    """Gives each item only once the next has been made, so that two batches overlap."""
    held: list[Item] = []
    try:
        for item in started:
            held.append(item)
            if len(held) == 2:
                yield held.pop(0)
    except Exception:
        if held:
            yield held.pop()
        raise
    if held:
        yield held.pop()
