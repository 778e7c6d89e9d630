"""Frames to detections on the GPU: one copy, one graph launch and one wait."""

import logging
import threading
import weakref
from collections.abc import Callable, Sequence
from functools import partial

from yolo_edge.detections import Detections, Thresholds
from yolo_edge.errors import YoloEdgeError
from yolo_edge.frames import Frame
from yolo_edge.onnx_model import INPUT_NAME, OnnxModel
from yolo_edge.runtime.gpu.device import Gpu
from yolo_edge.runtime.gpu.graphs import CaptureError, Enqueue
from yolo_edge.runtime.gpu.launcher import Launcher
from yolo_edge.runtime.gpu.network import Network
from yolo_edge.runtime.gpu.stages import Postprocessor, Preprocessor
from yolo_edge.runtime.gpu.staging import Staging

log = logging.getLogger(__name__)


class GpuBackend:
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
        self._cut_short = False
        try:
            with gpu.current:
                network = open_network(gpu)
                gpu.on_close(self._launches.clear)
                launcher = Launcher(gpu)
                staging = Staging(gpu, description.input, self.max_batch)
                images = network.tensors[INPUT_NAME]
                heads = [network.tensors[head.output] for head in description.heads]
                before = Preprocessor(launcher, staging, description.input, images)
                self._after = Postprocessor(gpu, launcher, staging, description, thresholds, heads)
                gpu.stream.synchronize()
        except BaseException:
            self._release()
            raise
        self.name = network.name
        self._network = network
        self._slots = staging.slots
        self._stages = (before.enqueue, network.enqueue, self._after.enqueue)

    def detect(self, frames: Sequence[Frame]) -> list[Detections]:
        batch = len(frames)
        if not 1 <= batch <= self.max_batch:
            raise ValueError(f"Expected 1 to {self.max_batch} frames, but got {batch}.")
        with self._busy:
            if not self._release.alive:
                raise YoloEdgeError("This backend is closed.")
            with self._gpu.current:
                self._run(frames)
            return self._after.read(batch)

    def close(self) -> None:
        self._release()

    def _run(self, frames: Sequence[Frame]) -> None:
        if self._cut_short:
            self._after.discard_candidates()
            self._gpu.stream.synchronize()
        self._cut_short = True
        for slot, frame in zip(self._slots, frames, strict=False):
            slot.put(frame)
        if launch := self._launches.get(len(frames)):
            launch()
            self._gpu.stream.synchronize()
        else:
            plain = partial(_enqueue_all, self._stages, len(frames))
            self._launches[len(frames)] = run_and_record(self._gpu, self._network, plain)
        self._cut_short = False


def run_and_record(gpu: Gpu, network: Network, plain: Enqueue) -> Enqueue:
    """Runs the work once, and gives the quickest way to repeat it.

    Libraries set themselves up in a batch size's first run, which a graph must not hold.
    """
    plain()
    gpu.stream.synchronize()
    try:
        return network.capture(plain)
    except CaptureError as error:
        log.warning("No CUDA graph, so the network runs slower: %s", str(error))
        return plain


def _enqueue_all(stages: Sequence[Callable[[int], None]], batch: int) -> None:
    for enqueue in stages:
        enqueue(batch)


def _close_when_idle(gpu: Gpu, busy: threading.Lock) -> None:
    with busy:
        gpu.close()
