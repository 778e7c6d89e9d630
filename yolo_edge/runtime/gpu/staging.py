"""Frames into pinned memory, where the preprocessing kernel reads them in place."""

import math
from ctypes import sizeof
from dataclasses import astuple, dataclass
from itertools import accumulate

import numpy as np

from yolo_edge.arrays import Indices, Pixels
from yolo_edge.boxes import Placement
from yolo_edge.description import InputSpec
from yolo_edge.errors import YoloEdgeError
from yolo_edge.frames import Frame
from yolo_edge.runtime.gpu import structs
from yolo_edge.runtime.gpu.device import Gpu

_ALIGNMENT = 256
_COLOUR_ONE = 1 << 10
_MOST_PLANS = 64
# Each plane's channels, as the kernel assumes them.
_CHANNELS = {"bgr": (3,), "bgrx": (4,), "nv12": (1, 2), "i420": (1, 1, 1)}


@dataclass(frozen=True)
class _Plan:
    """How frames of one format are staged: each plane's place, and its rows if not all are read."""

    info: bytes
    targets: list[tuple[Pixels, Indices | None]]


class Staging:
    """One slot for each frame of a batch. The kernels find everything through `address`, so a
    frame of a new size or layout changes no kernel argument, and a recorded graph stays valid."""

    def __init__(self, gpu: Gpu, spec: InputSpec, max_batch: int) -> None:
        infos, self.address = gpu.pin((max_batch, sizeof(structs.FrameInfo)), np.uint8)
        self.slots = [_Slot(gpu, spec, info.data) for info in infos]


class _Slot:
    def __init__(self, gpu: Gpu, spec: InputSpec, info: memoryview) -> None:
        self._gpu = gpu
        self._spec = spec
        self._info = info
        self._memory, self._address = gpu.pin((_ALIGNMENT,), np.uint8)
        self._plans: dict[object, _Plan] = {}

    def put(self, frame: Frame) -> None:
        """The stream must be idle."""
        planes = frame.planes
        shapes = [(plane.shape, plane.flags.c_contiguous) for plane in planes]
        key = (frame.layout, frame.matrix, frame.full_range, *shapes)
        plan = self._plans.get(key)
        if plan is None:
            if len(self._plans) == _MOST_PLANS:
                self._plans.clear()
            plan = self._plans[key] = self._plan(frame)
        self._info[:] = plan.info
        for plane, (target, rows) in zip(planes, plan.targets, strict=True):
            if rows is None:
                np.copyto(target, plane)
            else:
                # The default mode copies through a buffer of its own.
                plane.take(rows, 0, target, "clip")

    def _plan(self, frame: Frame) -> _Plan:
        steps = _channels(frame)
        place = Placement.fit(frame.width, frame.height, self._spec)
        chosen = [_rows_read(plane, place.height) for plane in frame.planes]
        shapes = [
            plane.shape if rows is None else (len(rows), *plane.shape[1:])
            for plane, rows in zip(frame.planes, chosen, strict=True)
        ]
        sizes = (-(-math.prod(shape) // _ALIGNMENT) * _ALIGNMENT for shape in shapes)
        offsets = list(accumulate(sizes, initial=0))
        self._reserve(offsets[-1])

        info = structs.FrameInfo(place=astuple(place), plane_count=len(shapes))
        info.yuv_to_bgr[:] = np.rint(frame.yuv_to_bgr() * _COLOUR_ONE).astype(int).ravel().tolist()
        targets = []
        for index, (shape, rows) in enumerate(zip(shapes, chosen, strict=True)):
            height, width = frame.planes[index].shape[:2]
            offset, step = offsets[index], steps[index]
            info.planes[index] = structs.Plane(
                self._address + offset, width, height, width * step, step, rows is not None
            )
            targets.append((self._memory[offset:][: math.prod(shape)].reshape(shape), rows))
        return _Plan(bytes(info), targets)

    def _reserve(self, size: int) -> None:
        if size > len(self._memory):
            self._plans.clear()
            outgrown = self._address
            # The margin keeps a folder of ever larger images from pinning memory at each one.
            self._memory, self._address = self._gpu.pin((size + size // 4,), np.uint8)
            self._gpu.unpin(outgrown)


def _channels(frame: Frame) -> tuple[int, ...]:
    """Checked, because the kernel would read a malformed frame out of bounds."""
    expected = _CHANNELS[frame.layout]
    given = tuple(math.prod(plane.shape[2:]) if plane.size else 0 for plane in frame.planes)
    if given != expected:
        raise YoloEdgeError(
            f"Expected a {frame.layout} frame to have planes of {expected} channels, "
            f"but got shapes {[plane.shape for plane in frame.planes]}."
        )
    return expected


def _rows_read(plane: Pixels, height: int) -> Indices | None:
    """The two rows that each output row blends, where copying only those is less work.

    This is `taps_of` in preprocess.cuh. numpy would first copy all of a plane with padded rows.
    """
    if 2 * height >= len(plane) or not plane.flags.c_contiguous:
        return None
    odd = np.arange(1, 2 * height, 2, dtype=np.float32)
    centres = (odd * np.float32(len(plane)) - np.float32(height)) / np.float32(2 * height)
    return (centres.astype(np.intp)[:, None] + (0, 1)).ravel()
