"""Detectors that let a test decide when, and whether, inference returns."""

import threading
from pathlib import Path

import numpy as np

from yolo_edge.detections import Detections
from yolo_edge.images.frames import Frame
from yolo_edge.streams.result import Result
from yolo_edge.support.errors import GpuError

ONE_BOX = Detections(np.float32([[40, 60, 200, 180]]), np.float32([0.9]), np.int32([0]))


class FixedDetector:
    """Finds one box in every frame. `during` is called inside each inference."""

    backend, precision, conf = "double", "FP32", 0.25
    calibrated_on = None

    def __init__(self, max_batch=1, during=lambda: None, names=("thing",)):
        self.max_batch, self.during, self.names = max_batch, during, names
        self.batch_sizes = []

    def start(self, frames, conf=None):
        assert 1 <= len(frames) <= self.max_batch
        self.batch_sizes.append(len(frames))
        self.during()
        return lambda: [ONE_BOX.copy() for _ in frames]


def result(index, position=None, size=(320, 240), source="camera", live=True):
    image = np.random.default_rng(index).integers(0, 256, (12, 16, 3), np.uint8)
    frame = Frame((Frame((image,)).to_bgr(size),))
    position = index / 10 if position is None else position
    return Result(
        source, source, index, 1.8e9 + position, position, live, None, frame, ONE_BOX, ("thing",)
    )


if __name__ == "__main__":
    # The real command, whose GPU hangs or fails once a file of that name is in its folder.
    from yolo_edge.cli.main import main
    from yolo_edge.detector import Detector

    def start(self, frames, real=Detector.start, **options):
        if Path("fail").exists():
            raise GpuError("The GPU failed: an illegal memory access was encountered.")
        if Path("hang").exists():
            Path("hanging").touch()
            threading.Event().wait()
        return real(self, frames, **options)

    Detector.start = start
    main()
