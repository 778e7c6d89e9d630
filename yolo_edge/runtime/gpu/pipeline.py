"""Frames to detections on the GPU: one copy, one graph launch and one wait."""

import gc
import logging
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from yolo_edge.detections import Detections, Thresholds
from yolo_edge.images.frames import Frame
from yolo_edge.model.onnx_model import INPUT_NAME, OnnxModel
from yolo_edge.runtime.backend import Forecast, Pending, Recent, Underway
from yolo_edge.runtime.gpu.device import Current, Gpu
from yolo_edge.runtime.gpu.graphs import CaptureError, Enqueue
from yolo_edge.runtime.gpu.launcher import Launcher
from yolo_edge.runtime.gpu.network import Network
from yolo_edge.runtime.gpu.stages import Postprocessor, Preprocessor
from yolo_edge.runtime.gpu.staging import Staging
from yolo_edge.runtime.gpu.stopwatch import Stopwatch
from yolo_edge.support.errors import YoloEdgeError

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Batch:
    size: int
    bank: int
    conf: float
    found: list[Detections] | None = None
    # When it was launched, if the stopwatch is timing it.
    timed_from: float | None = None


class GpuBackend:
    """The GPU has one batch at a time. The next is copied to the other bank while that one runs."""

    def __init__(
        self, model: OnnxModel, thresholds: Thresholds, open_network: Callable[[Gpu], Network]
    ) -> None:
        description = model.description
        self.max_batch = model.build.max_batch
        self._gpu = gpu = Gpu()
        self._busy = threading.Lock()
        # Also runs if the backend is dropped unclosed, and at exit, when a thread may be using it.
        self._release = weakref.finalize(self, _close_when_idle, gpu, self._busy)
        self._launches: dict[int, Enqueue] = {}
        self._networks_alone: dict[int, Enqueue] = {}
        self._running: _Batch | None = None
        self._cut_short = False
        self._copying = Recent()
        self._stopwatch: Stopwatch | None = None
        self._conf = self._kernel_conf = thresholds.conf
        try:
            with gpu.current:
                network = open_network(gpu)
                gpu.on_close(self._launches.clear)
                gpu.on_close(self._networks_alone.clear)
                launcher = Launcher(gpu)
                staging = Staging(gpu, description.input, self.max_batch)
                images = network.tensors[INPUT_NAME]
                heads = [network.tensors[head.output] for head in description.heads]
                self._before = Preprocessor(launcher, staging, description.input, images)
                self._after = Postprocessor(gpu, launcher, staging, description, thresholds, heads)
                gpu.stream.synchronize()
        except BaseException:
            self._release()
            raise
        self.name, self.precision = network.name, network.precision
        self._network = network
        self._staging = staging

    def detect(self, frames: Sequence[Frame], conf: float | None = None) -> list[Detections]:
        with self._busy, self._ready_for(len(frames)):
            return self._finish(self._launch(frames, conf))

    def start(self, frames: Sequence[Frame], conf: float | None = None) -> Pending:
        with self._busy, self._ready_for(len(frames)):
            batch = self._launch(frames, conf)
        return Underway(partial(self._wait_for, batch), partial(self._forecast, batch))

    def stage_seconds(self, frames: Sequence[Frame]) -> dict[str, float]:
        size = len(frames)
        with self._busy, self._ready_for(size):
            self._drain()
            stages = self._stages(size)
            if size not in self._networks_alone:
                recorded = run_and_record(self._gpu, self._network.capture, stages["network"])
                self._networks_alone[size] = recorded
            stages["network"] = self._networks_alone[size]
            began = time.perf_counter()
            self._staging.publish(self._staging.copy(frames))
            copy = time.perf_counter() - began
            self._cut_short = True
            seconds = self._gpu.seconds_of(stages.values())
            self._cut_short = False
        return {"copy": copy} | dict(zip(stages, seconds, strict=True))

    def close(self) -> None:
        try:
            # A batch that was started keeps its result, as on the CPU.
            if running := self._running:
                with suppress(YoloEdgeError):
                    self._wait_for(running)
        finally:
            self._release()

    def _ready_for(self, size: int) -> Current:
        if not 1 <= size <= self.max_batch:
            raise ValueError(f"Expected 1 to {self.max_batch} frames, but got {size}.")
        if not self._release.alive:
            raise YoloEdgeError("This backend is closed.")
        return self._gpu.current

    def _launch(self, frames: Sequence[Frame], conf: float | None) -> _Batch:
        if self._cut_short:
            self._drain()
        running = self._running
        conf = self._conf if conf is None else conf
        batch = _Batch(len(frames), 1 - running.bank if running else 0, conf)
        began = time.monotonic()
        copied = self._staging.copy(frames, batch.bank)
        self._copying.add((time.monotonic() - began) / batch.size)
        if running:
            self._finish(running)
        # The kernels keep the lowest threshold so far, since each change records their graphs anew.
        if conf < self._kernel_conf:
            self._kernel_conf = conf
            self._after.set_conf(conf)
            self._launches.clear()
        self._cut_short = True
        self._staging.publish(copied)
        launch = self._launches.get(batch.size)
        if launch and self._stopwatch:
            batch.timed_from = time.monotonic()
            self._stopwatch.time(launch)
        elif launch:
            launch()
        else:
            plain = partial(_enqueue_all, self._stages(batch.size).values())
            self._launches[batch.size] = run_and_record(self._gpu, self._network.capture, plain)
        self._running = batch
        self._cut_short = False
        return batch

    def _finish(self, batch: _Batch) -> list[Detections]:
        if batch.found is None:
            self._gpu.stream.synchronize()
            if self._stopwatch and batch.timed_from is not None:
                self._stopwatch.note(batch.size)
            batch.found = self._after.read(batch.size)
            if batch.conf > self._kernel_conf:
                batch.found = [found[found.confidence > batch.conf] for found in batch.found]
        if batch is self._running:
            self._running = None
        return batch.found

    def _wait_for(self, batch: _Batch) -> list[Detections]:
        if batch.found is not None:
            return batch.found
        with self._busy:
            if batch.found is not None:  # Another thread finished it, and may since have closed.
                return batch.found
            with self._ready_for(batch.size):
                return self._finish(batch)

    def _forecast(self, batch: _Batch) -> Forecast | None:
        """Batches are timed only once somebody has asked, so the first few have no forecast."""
        with self._busy:
            if batch.found is not None:
                return None
            if self._stopwatch is None:
                with self._ready_for(batch.size):
                    self._stopwatch = Stopwatch(self._gpu)
            seconds = self._stopwatch.by_size[batch.size].typical
            if batch.timed_from is None or not seconds:
                return None
            is_done = partial(self._is_done, batch, self._stopwatch)
            return Forecast(seconds, batch.timed_from + seconds, self._copying.typical, is_done)

    def _is_done(self, batch: _Batch, stopwatch: Stopwatch) -> bool:
        with self._busy:
            if batch.found is not None:
                return True
            with self._ready_for(batch.size):
                return stopwatch.has_stopped()

    def _drain(self) -> None:
        """Leaves the GPU idle and clean, wherever an earlier call was interrupted."""
        if self._running:
            self._finish(self._running)
        self._after.discard_candidates()
        self._gpu.stream.synchronize()

    def _stages(self, size: int) -> dict[str, Enqueue]:
        return {
            "preprocess": partial(self._before.enqueue, size),
            "network": partial(self._network.enqueue, size),
            "decode": partial(self._after.decode, size),
            "nms": partial(self._after.suppress, size),
        }


def run_and_record(gpu: Gpu, capture: Callable[[Enqueue], Enqueue], plain: Enqueue) -> Enqueue:
    """Runs the work once, and gives the quickest way to repeat it.

    Libraries set themselves up in a batch size's first run, which a graph must not hold.
    """
    plain()
    gpu.stream.synchronize()
    # Collecting another backend would wait and free, which a capturing thread may not do.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return capture(plain)
    except CaptureError as error:
        log.warning("No CUDA graph, so each launch is made separately: %s", str(error))
        return plain
    finally:
        if collecting:
            gc.enable()


def _enqueue_all(stages: Iterable[Enqueue]) -> None:
    for enqueue in stages:
        enqueue()


def _close_when_idle(gpu: Gpu, busy: threading.Lock) -> None:
    with busy:
        gpu.close()
