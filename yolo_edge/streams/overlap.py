"""When to take the cameras' next frames, so that they are copied just as the GPU comes free.

Taken sooner, they would grow old behind the running batch. Taken later, the GPU would stand idle.
"""

import time
from collections import deque
from collections.abc import Callable

from yolo_edge.runtime.backend import Forecast, Recent

# Seconds between looks at a GPU that may end sooner than it was expected to.
_LOOK = 0.001
# A caller counts as slow for this many batches after it last was.
_REMEMBERED = 8


class LiveOverlap:
    """Learns how long frames take to prepare, and how long the caller spends on their results."""

    def __init__(self) -> None:
        self.preparing = Recent()  # seconds for a frame, before the backend is given it
        self._absences: deque[float] = deque([0.0], _REMEMBERED)
        self._left_at: float | None = None

    def caller_leaves(self) -> None:
        self._left_at = time.monotonic()

    def caller_returns(self) -> None:
        if self._left_at is not None:
            self._absences.append(time.monotonic() - self._left_at)
            self._left_at = None

    def is_stale(self, running: Forecast) -> bool:
        """Whether a batch has waited for the caller for longer than a new one would take."""
        return self._absences[-1] > 2 * running.seconds

    def wait_to_start(self, running: Forecast, ready: Callable[[], int]) -> bool:
        """Waits until it is time to take the frames that are `ready`, and then says True.

        False means that the results of the `running` batch should come first.
        """
        if max(self._absences) > running.seconds:
            return False  # A batch that was started ahead would end up waiting for the caller.
        while (left := running.ends_at - time.monotonic()) > 0 and not running.is_done():
            needed = ready() * (self.preparing.typical + running.copy_seconds)
            if left <= needed:
                # Any later, the running batch's results would lose more than the next one gains.
                return left >= needed / 2
            time.sleep(min(_LOOK, left - needed))
        return False
