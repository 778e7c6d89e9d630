"""Runs an INT8 model as `run` would on this CPU: does it keep its accuracy, and is it faster?"""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from statistics import median

import msgspec
from msgspec import structs

from yolo_edge.calibration.agreement import LEAST_SCORE, compare
from yolo_edge.calibration.inference import detect_in_views
from yolo_edge.calibration.quantise import Quantised
from yolo_edge.calibration.views import View
from yolo_edge.detections import Thresholds
from yolo_edge.images.frames import Frame
from yolo_edge.model.onnx_model import OnnxModel
from yolo_edge.model.resizing import resized
from yolo_edge.runtime.cpu.backend import CpuBackend

_TIMED_SECONDS = 1.0
_TIMED_FRAMES = (3, 50)
# A smaller gain than this is within the noise of so short a measurement.
_LEAST_GAIN = 1.05
# Per cent of the AP. Sound kernels tip some roundings the other way, as another calibration would.
_TOLERANCE = 2.0


class CpuReport(msgspec.Struct):
    """Times are from a frame to its boxes. `drop` is the estimated per cent of the AP lost."""

    precision: str
    milliseconds: float
    float_precision: str
    float_milliseconds: float
    drop: float

    @property
    def loses_accuracy(self) -> bool:
        return self.drop > _TOLERANCE

    def summary(self) -> Iterator[str]:
        gain = self.float_milliseconds / self.milliseconds
        conclusion = (
            f"INT8 is {gain:.1f} times as fast here."
            if gain >= _LEAST_GAIN
            else "INT8 is no faster on this CPU: to run here, use the float model."
        )
        yield (
            f"On this CPU a frame takes {self.milliseconds:.1f} ms in {self.precision}, and "
            f"{self.float_milliseconds:.1f} ms in {self.float_precision}. {conclusion}"
        )
        if self.loses_accuracy:
            yield (
                f"This CPU's fast kernels lose an estimated {self.drop:.1f}% more of the AP than "
                "was estimated above. Run with --backend reference here, and please report it."
            )


def check_on_cpu(float_model: OnnxModel, quantised: Quantised) -> CpuReport:
    """Compares the fast kernels with the guard's result, and times INT8 against float."""
    holdout = quantised.holdout
    # The kernels are compared at the one size that the guard measured at.
    spec = holdout.description.input
    judged = resized(quantised.model, (spec.width, spec.height))
    (found,) = detect_in_views(
        judged.proto, judged.description, holdout.pictures, [View()], LEAST_SCORE
    )
    by_guard = quantised.trials[-1].accuracy.agreement.drop
    drop = max(0.0, compare(holdout.reference, found).drop - by_guard)

    float_model = replace(float_model, build=structs.replace(float_model.build, precision="fp16"))
    frame = holdout.pictures[0].in_its_own_shape()
    with (
        closing(CpuBackend(quantised.model, Thresholds())) as int8,
        closing(CpuBackend(float_model, Thresholds())) as exact,
    ):
        int8_ms, float_ms = _milliseconds_in_turns((int8, exact), frame)
        return CpuReport(int8.precision, int8_ms, exact.precision, float_ms, drop)


def _milliseconds_in_turns(backends: tuple[CpuBackend, ...], frame: Frame) -> list[float]:
    """Each backend's median. They take turns, so that a busy moment weighs on all alike."""
    for backend in backends:
        backend.detect([frame])
    times: list[list[float]] = [[] for _ in backends]
    fewest, most = _TIMED_FRAMES
    deadline = time.monotonic() + _TIMED_SECONDS
    while len(times[0]) < fewest or (len(times[0]) < most and time.monotonic() < deadline):
        for backend, own in zip(backends, times, strict=True):
            start = time.perf_counter()
            backend.detect([frame])
            own.append(1000 * (time.perf_counter() - start))
    return [median(own) for own in times]
