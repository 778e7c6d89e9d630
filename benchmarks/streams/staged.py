"""Sixteen pretended cameras, and a detector that does only the host's part of a GPU's work.

It uses only what version 0.2.0 has too, so that the two can be compared.
"""

import sys
import time
from importlib import import_module
from types import SimpleNamespace

import numpy as np

from yolo_edge import Detections

CAMERAS, FPS, BATCH, INPUT_SIZE = 16, 30, 8, (640, 384)
# One 1080p picture, sent again and again, so that no decoder's time is counted.
CAMERA = (
    "gst:videotestsrc ! video/x-raw,format=NV12,width=1920,height=1080 "
    f"! imagefreeze is-live=true ! video/x-raw,framerate={FPS}/1"
)
FIVE_BOXES = Detections(np.float32([[0, 0, 9, 9]] * 5), np.float32([0.9] * 5), np.int32([0] * 5))


class HostMemory:
    """Stands in for the GPU, with ordinary memory where that would pin it."""

    def pin(self, shape, dtype):
        array = np.zeros(shape, dtype)
        return array, array.ctypes.data

    def unpin(self, address):
        pass

    def on_close(self, release):
        pass


def gpu_staging():
    """The GPU backend's own staging, which needs no pycuda but for its annotations."""
    device = "yolo_edge.runtime.gpu.device"
    sys.modules.setdefault(device, SimpleNamespace(Gpu=HostMemory))
    staging = import_module("yolo_edge.runtime.gpu.staging")
    return staging.Staging(HostMemory(), staging.InputSpec(*INPUT_SIZE, "letterbox"), BATCH)


class StagingDetector:
    """Copies each batch as the GPU backend does. Its "network" sleeps for `seconds` a frame."""

    names, backend, precision, conf, calibrated_on = ("thing",), "staging", "FP16", 0.25, None
    max_batch = BATCH

    def __init__(self, seconds=0.0):
        self._staging, self._bank, self._seconds = gpu_staging(), 0, seconds
        self.copy_seconds = self.ends_at = 0.0

    def start(self, frames):
        began, self._bank = time.monotonic(), 1 - self._bank
        copied = self._staging.copy(frames, self._bank)
        self.copy_seconds = (time.monotonic() - began) / len(frames)
        sleep_until(self.ends_at)
        self._staging.publish(copied)
        self.ends_at = ends_at = time.monotonic() + self._seconds * len(frames)
        found = [FIVE_BOXES] * len(frames)
        return lambda: sleep_until(ends_at) or found


def sleep_until(moment):
    if (left := moment - time.monotonic()) > 0:
        time.sleep(left)


def results_during(results, seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        yield next(results)


def warm_up(streams, results):
    """Until every camera runs, and a second more."""
    while not all(status.frames for status in streams.status()):
        next(results)
    for _ in results_during(results, 1):
        pass
