"""Benchmarking several models, one after another, on the same frames."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from yolo_edge.bench.child import TICK_SECONDS, in_child
from yolo_edge.bench.footage import open_footage, scaled
from yolo_edge.bench.machine import find_hardware, gpu_memory_mb
from yolo_edge.bench.meter import Meter
from yolo_edge.bench.report import BenchReport, BenchResult, BenchSettings, FrameSet, Throughput
from yolo_edge.bench.tasks import Job, measure, prepare, score_on, warp_of
from yolo_edge.bench.timing import Timing
from yolo_edge.datasets import Dataset, load_dataset, usable_samples
from yolo_edge.detections import Thresholds
from yolo_edge.loading.models import find_model
from yolo_edge.loading.options import ModelOptions
from yolo_edge.runtime.backends import AUTO, registered
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.limits import MAX_INPUT_SIDE, require_within
from yolo_edge.support.values import Size

log = logging.getLogger(__name__)

_IDLE_READINGS = 5
_FULL_HD = (1920, 1080)


@dataclass(frozen=True)
class BenchPlan:
    """What all the models are given. `root` is where the machine's own files are."""

    settings: BenchSettings
    source: Path | None = None
    data: Path | None = None
    frame_size: Size | None = None
    backend: str = AUTO
    overrides: ModelOptions = field(default_factory=ModelOptions)
    root: Path = Path("/")


def compare(models: Sequence[Path], plan: BenchPlan) -> BenchReport:
    """With no models, the newest. One that fails is listed in the report, unless all do."""
    hardware = find_hardware(plan.root)
    idle_watts = _idle_watts(plan.root) if hardware.board else None
    # What can be refused is refused before the first model takes its minutes.
    Thresholds(plan.settings.conf, plan.settings.iou, plan.settings.max_det)
    if plan.frame_size:
        require_within("--frame-size", max(plan.frame_size), "pixels along a side", MAX_INPUT_SIDE)
    paths = [find_model(model) for model in models] or [find_model(None)]
    dataset = load_dataset(plan.data) if plan.data else None
    results, failures = [], {}
    with TemporaryDirectory() as folder:
        frames = Path(folder) / "frames.npy"
        frame_set = _save_frames(frames, paths, plan, dataset)
        for path in paths:
            log.info("Timing %s", path)
            job = Job(path, frames, plan.settings, plan.backend, plan.overrides, plan.root)
            try:
                results.append(_bench(job, dataset, bool(hardware.board), idle_watts))
            except YoloEdgeError as error:
                failures[str(path)] = str(error)
    if not results:
        raise YoloEdgeError("\n".join(dict.fromkeys(failures.values())))
    return BenchReport(
        yolo_edge=version("yolo-edge"),
        hardware=hardware,
        frames=frame_set,
        settings=plan.settings,
        results=results,
        failures=failures,
    )


def _idle_watts(root: Path) -> float | None:
    meter = Meter(root)
    for _ in range(_IDLE_READINGS):
        time.sleep(TICK_SECONDS)
        meter.read()
    return meter.watts


def _usual_frame_size(models: Sequence[Path], overrides: ModelOptions) -> Size:
    """Full HD, or the shape of the first warped model's camera with as long a side."""
    for model in models:
        with suppress(YoloEdgeError):  # It fails again when it is timed, and is reported then.
            if warp := in_child(partial(warp_of, model, overrides), quiet=True):
                long = max(_FULL_HD)
                short = max(round(long * min(warp.aspect, 1 / warp.aspect)), 1)
                return (long, short) if warp.aspect > 1 else (short, long)
    return _FULL_HD


def _save_frames(
    path: Path, models: Sequence[Path], plan: BenchPlan, dataset: Dataset | None
) -> FrameSet:
    source: Path | list[Path] | None = plan.source
    if dataset:
        # This also reports damaged images.
        samples = usable_samples(dataset, dataset.scoring_split())
        source = source or [sample.image for sample in samples]
    # This comes first, so that a bad source is refused before any model is loaded.
    footage = open_footage(source)
    size = plan.frame_size or _usual_frame_size(models, plan.overrides)
    frames = scaled(footage, size)
    np.save(path, frames)
    origin = plan.source or plan.data
    return FrameSet(str(origin) if origin else None, len(frames), *size)


def _bench(
    job: Job, dataset: Dataset | None, on_jetson: bool, idle_watts: float | None
) -> BenchResult:
    first_launch = time.monotonic()
    prepared = in_child(partial(prepare, job))
    gpu_before = gpu_memory_mb(job.root) if registered()[prepared.backend].is_gpu else None
    meter = Meter(job.root)
    launch = time.monotonic()
    measured = in_child(partial(measure, job), quiet=True, tick=meter.read if on_jetson else None)
    gpu_after, single = measured.gpu_memory_mb, measured.rounds[1]
    return BenchResult(
        model=str(job.model),
        backend=prepared.backend,
        precision=prepared.precision,
        dla_core=prepared.dla_core,
        input=prepared.input,
        boxes_per_frame=measured.boxes_per_frame,
        latency_ms=single.latency,
        stages_ms=measured.stages_ms,
        throughput=[_throughput(count, each, meter) for count, each in measured.rounds.items()],
        overlapped_fps=measured.overlapped_fps,
        startup_s=measured.first_boxes_at - launch,
        first_start_s=prepared.first_boxes_at - first_launch,
        peak_memory_mb=measured.peak_memory_mb,
        gpu_memory_mb=None if gpu_before is None or gpu_after is None else gpu_after - gpu_before,
        accuracy=in_child(partial(score_on, job, dataset), quiet=True) if dataset else None,
        jetson=meter.conditions(single, idle_watts) if on_jetson else None,
    )


def _throughput(streams: int, rounds: Timing, meter: Meter) -> Throughput:
    fps, watts = streams * rounds.rate, meter.during(rounds).watts
    return Throughput(
        streams, fps, rounds.latency.p50, watts, None if watts is None else watts / fps
    )
