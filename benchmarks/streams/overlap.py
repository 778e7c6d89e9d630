"""Sixteen 1080p cameras on a network that cannot keep up, with and without overlap.

    python -m benchmarks.streams.overlap [MODEL --backend tensorrt] [--seconds 8]

A frame's age runs from its arrival to its result. Without a model, the GPU is simulated by a sleep.
"""

import argparse
import time
from contextlib import nullcontext

import numpy as np

from benchmarks.streams import staged
from yolo_edge import Detector, Streams
from yolo_edge.runtime.backend import Forecast, Recent, Underway

SIMULATED_SECONDS = 0.003


class SimulatedGpu(staged.StagingDetector):
    def __init__(self):
        super().__init__(SIMULATED_SECONDS)
        self._copying = Recent()

    def start(self, frames):
        wait, ends_at = super().start(frames), self.ends_at
        self._copying.add(self.copy_seconds)
        seconds, copying = SIMULATED_SECONDS * len(frames), self._copying.typical
        forecast = Forecast(seconds, ends_at, copying, lambda: time.monotonic() > ends_at)
        return Underway(wait, lambda: forecast)


class WithoutOverlap:
    """Hides a detector's forecasts, so that frames are taken only when the GPU is free."""

    def __init__(self, detector):
        self._detector = detector

    def __getattr__(self, name):
        return getattr(self._detector, name)

    def start(self, frames):
        pending = self._detector.start(frames)
        return lambda: pending()


def ages_of_results(detector, seconds):
    with Streams([staged.CAMERA] * staged.CAMERAS) as streams:
        results = streams.detect(detector)
        staged.warm_up(streams, results)
        return [time.time() - result.time for result in staged.results_during(results, seconds)]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--seconds", type=float, default=8)
    options = parser.parse_args(arguments)
    if options.model:
        settings = {"backend": options.backend, "batch": staged.BATCH}
        opened = Detector(options.model, frame_sizes=[(1920, 1080)], **settings)
    else:
        opened = nullcontext(SimulatedGpu())

    print("| Backend | Overlap | Results a second | Median age, ms | 99th percentile |")
    print("|---|---|---|---|---|")
    with opened as detector:
        name = detector.backend if options.model else "simulated"
        for overlap, each in {"No": WithoutOverlap(detector), "Yes": detector}.items():
            ages = ages_of_results(each, options.seconds)
            median, high = np.percentile(ages, (50, 99)) * 1000
            rate = len(ages) / options.seconds
            print(f"| {name} | {overlap} | {rate:.0f} | {median:.1f} | {high:.1f} |", flush=True)


if __name__ == "__main__":
    main()
