"""How long batches take on the GPU, by CUDA events."""

from collections import defaultdict
from collections.abc import Callable

import pycuda.driver as cuda

from yolo_edge.runtime.backend import Recent
from yolo_edge.runtime.gpu.device import Gpu


class Stopwatch:
    """Times one batch at a time. Use it inside `with gpu.current`."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._marks = [cuda.Event(), cuda.Event()]
        gpu.on_close(self._marks.clear)
        self.by_size: defaultdict[int, Recent] = defaultdict(Recent)

    def time(self, launch: Callable[[], None]) -> None:
        start, end = self._marks
        start.record(self._gpu.stream)
        launch()
        end.record(self._gpu.stream)

    def has_stopped(self) -> bool:
        return bool(self._marks[1].query())

    def note(self, size: int) -> None:
        """Keeps the time of a batch that has ended."""
        self.by_size[size].add(self._marks[1].time_since(self._marks[0]) / 1000)
