"""When to take the cameras' next frames, so that they are copied just as the GPU comes free.

Taken sooner, they would grow old behind the running batch. Taken later, the GPU would stand idle.
"""

import math
import time
from collections.abc import Callable

from yolo_edge.runtime.backend import Forecast, Recent

# Seconds between looks at a GPU that may end sooner than it was expected to.
_LOOK = 0.001
# The batches that go without overlap, after it has made a frame older or would have.
_PAUSE = 8
# The share of its time by which a batch may end late, and still count as on time.
_LEEWAY = 0.1


class LiveOverlap:
    """Learns how long frames take to prepare, and how long the caller spends on their results."""

    def __init__(self) -> None:
        self.preparing = Recent()  # seconds for a frame, before the backend is given it
        self._absence = 0.0
        self._left_at: float | None = None
        self._due = math.inf
        self._paused_for = 0

    def caller_leaves(self) -> None:
        """Called as a batch's results are ready."""
        self._left_at = time.monotonic()
        # On a busy host, a copy that overruns holds up the results of two batches.
        self._paused_for = _PAUSE if self._left_at > self._due else max(0, self._paused_for - 1)
        self._due = math.inf

    def caller_returns(self) -> None:
        if self._left_at is not None:
            self._absence, self._left_at = time.monotonic() - self._left_at, None

    def is_stale(self, running: Forecast) -> bool:
        """Whether a batch has waited for the caller for longer than a new one would take."""
        return self._absence > 2 * running.seconds

    def wait_to_start(self, running: Forecast, ready: Callable[[], int]) -> bool:
        """Waits until it is time to take the frames that are `ready`, and then says True.

        False means that the results of the `running` batch should come first.
        """
        if self._absence > running.seconds:
            self._paused_for = _PAUSE  # A batch that was started ahead would wait for the caller.
        if self._paused_for:
            return False
        while (left := running.ends_at - time.monotonic()) > 0 and not running.is_done():
            needed = ready() * (self.preparing.typical + running.copy_seconds)
            if left < needed / 2:
                return False  # The running batch's results would lose more than the next gains.
            if left <= needed:
                self._due = running.ends_at + max(needed, _LEEWAY * running.seconds)
                return True
            time.sleep(min(_LOOK, left - needed))
        return False
