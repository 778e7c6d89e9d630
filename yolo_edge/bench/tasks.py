"""The work that is done on a model. Each task runs in a process of its own.

Whatever this module imports counts towards the start-up time.
"""

import logging
import time
from dataclasses import dataclass, field
from itertools import count, cycle, islice
from pathlib import Path
from statistics import fmean, median
from typing import TYPE_CHECKING

import numpy as np

from yolo_edge.bench.machine import gpu_memory_mb, peak_memory_mb
from yolo_edge.bench.report import BenchSettings, MeasuredAp
from yolo_edge.bench.timing import Timing, time_calls
from yolo_edge.detections import SCORING_CONF
from yolo_edge.detector import Detector
from yolo_edge.hardware.jetson import find_board
from yolo_edge.loading.models import load_model
from yolo_edge.loading.options import ModelOptions
from yolo_edge.model.description import Warp
from yolo_edge.model.resizing import fitted_size
from yolo_edge.runtime.backend import MAX_DEFAULT_BATCH, one_ahead
from yolo_edge.runtime.backends import AUTO, registered, tensorrt
from yolo_edge.support.arrays import Pixels
from yolo_edge.support.values import Size

if TYPE_CHECKING:
    from yolo_edge.datasets import Dataset

log = logging.getLogger(__name__)

_FRAMES_FOR_P99 = 100


@dataclass(frozen=True)
class Job:
    """`frames` is a .npy file, and `root` is where the machine's own files are."""

    model: Path
    frames: Path
    settings: BenchSettings
    backend: str = AUTO
    overrides: ModelOptions = field(default_factory=ModelOptions)
    root: Path = Path("/")

    def open(self, *, batch: int | None = None, conf: float | None = None) -> Detector:
        """With a `conf`, it is for scoring images of any shape, not for timing the frames."""
        frame_sizes = [self.frame_size()] if conf is None else []
        return Detector(
            self.model,
            conf=self.settings.conf if conf is None else conf,
            iou=self.settings.iou,
            max_det=self.settings.max_det,
            backend=self.backend,
            batch=batch,
            frame_sizes=frame_sizes,
            **{name: getattr(self.overrides, name) for name in ModelOptions.declared()},
        )

    def open_for_streams(self) -> Detector:
        return self.open(batch=min(self.settings.streams, MAX_DEFAULT_BATCH))

    def frame_size(self) -> Size:
        height, width, _ = self.first_frame().shape
        return width, height

    def first_frame(self) -> Pixels:
        frames: Pixels = np.load(self.frames, mmap_mode="r")
        return np.asarray(frames[0])


@dataclass(frozen=True)
class Prepared:
    first_boxes_at: float
    backend: str
    precision: str
    dla_core: int | None
    input: tuple[int, int]


@dataclass(frozen=True)
class Measured:
    """`rounds` is by the number of streams. Neither memory counts more than one frame."""

    first_boxes_at: float
    boxes_per_frame: float
    stages_ms: dict[str, float]
    rounds: dict[int, Timing]
    overlapped_fps: float
    peak_memory_mb: float | None
    gpu_memory_mb: float | None


def warp_of(model: Path, overrides: ModelOptions) -> Warp | None:
    return load_model(model, overrides).onnx.description.input.warp


def prepare(job: Job) -> Prepared:
    """Fills the caches and builds every engine, which must not weigh on the measurements."""
    with job.open() as detector:
        detector(job.first_frame())
        first_boxes_at = time.monotonic()
    warp = detector.description.input.warp
    if warp and not warp.suits(*job.frame_size()):
        log.warning(
            "%s is timed without its warp, which is for frames %.2f times as wide as they are "
            "high. Pass a --frame-size of that shape to time it as its camera runs it.",
            job.model,
            warp.aspect,
        )
    if registered()[detector.backend].is_gpu and job.settings.streams > 1:
        job.open_for_streams().close()
    dla_core = detector.build.dla_core if detector.backend == tensorrt.BACKEND.name else None
    return Prepared(
        first_boxes_at,
        detector.backend,
        detector.precision.lower(),
        dla_core,
        fitted_size(detector.description, [job.frame_size()]),
    )


def measure(job: Job) -> Measured:
    seconds = job.settings.seconds
    with job.open() as detector:
        detector(job.first_frame())
        first_boxes_at = time.monotonic()
        peak_at_start = peak_memory_mb()
        frames = np.load(job.frames)
        endless = cycle(frames)
        counts: list[int] = []
        rounds = {
            1: time_calls(
                lambda: counts.append(len(detector(next(endless)))), seconds, _FRAMES_FOR_P99
            )
        }
        peak = peak_memory_mb()
        on_gpu = gpu_memory_mb(job.root) if registered()[detector.backend].is_gpu else None
        stages: list[dict[str, float]] = []
        time_calls(lambda: stages.append(detector.stage_seconds([next(endless)])), seconds / 3)
        overlapped_fps = _overlapped_fps(detector, frames, seconds)
    if job.settings.streams > 1:
        with job.open_for_streams() as detector:
            for streams in stream_counts(job.settings.streams)[1:]:
                rounds[streams] = _time_rounds(detector, frames, streams, seconds)
    frames_mb = frames[1:].nbytes / 2**20
    return Measured(
        first_boxes_at,
        fmean(counts),
        {name: 1000 * median(run[name] for run in stages) for name in stages[0]},
        rounds,
        overlapped_fps,
        max(peak_at_start, peak - frames_mb) if peak_at_start and peak else None,
        on_gpu - frames_mb if on_gpu and find_board(job.root) else on_gpu,
    )


def stream_counts(most: int) -> list[int]:
    """1, 2, 4 and so on, and `most`."""
    return sorted({2**power for power in range(most.bit_length())} | {most})


def _time_rounds(detector: Detector, frames: Pixels, streams: int, seconds: float) -> Timing:
    """Each stream hands over a frame, and waits for its boxes, as a camera does in `run`."""
    endless = cycle(frames)
    return time_calls(lambda: detector.detect(list(islice(endless, streams))), seconds)


def _overlapped_fps(detector: Detector, frames: Pixels, seconds: float) -> float:
    """The next batch is copied while the GPU works, as it is for a video file."""
    endless, size = cycle(frames), detector.max_batch
    started = one_ahead(detector.start(list(islice(endless, size))) for _ in count())
    return size * time_calls(lambda: next(started)(), seconds).rate


def score_on(job: Job, dataset: "Dataset") -> MeasuredAp:
    """As `eval` scores by default."""
    from yolo_edge.evaluation import evaluate

    with job.open(conf=SCORING_CONF) as detector:
        result = evaluate(detector, dataset)
    return MeasuredAp(result.scores.ap, result.scores.ap50, result.scores.images, result.split)
