"""Copying a batch's frames on several cores. The gain is not measured on a GPU or a Jetson."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

_SHARES = 4
# Reasoned, not measured: for less than this, waking a thread costs about what it saves.
_LEAST_SHARE_BYTES = 4 << 20
_HELPERS = ThreadPoolExecutor(_SHARES - 1, "copy")


class Copiers:
    def __init__(self) -> None:
        self._running: list[Future[None]] = []

    def run(self, jobs: Sequence[Callable[[], None]], total_bytes: int) -> None:
        shares = max(1, min(_SHARES, len(jobs), total_bytes // _LEAST_SHARE_BYTES))
        own = list(jobs[::shares])
        for first in range(1, shares):
            try:
                self._running.append(_HELPERS.submit(_run_all, jobs[first::shares]))
            except RuntimeError:  # A pool takes no work once the main thread has ended.
                own += jobs[first::shares]
        _run_all(own)
        for share in self._running:
            share.result()
        self._running.clear()

    def settle(self) -> None:
        """Waits for the copies that an interrupted `run` left, before their memory is reused."""
        if self._running:
            wait(self._running)
            self._running.clear()


def _run_all(jobs: Sequence[Callable[[], None]]) -> None:
    for job in jobs:
        job()
