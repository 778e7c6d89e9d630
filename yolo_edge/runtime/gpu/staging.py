"""Frames into pinned memory, where the preprocessing kernel reads them in place."""

import math
from collections.abc import Callable, Sequence
from ctypes import sizeof
from dataclasses import astuple, dataclass
from functools import partial
from itertools import accumulate
from typing import TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from yolo_edge.images.frames import PLANE_CHANNELS, Frame, turned_size
from yolo_edge.model.description import InputSpec
from yolo_edge.model.placement import Placement
from yolo_edge.runtime.gpu import structs
from yolo_edge.runtime.gpu.copiers import Copiers
from yolo_edge.runtime.gpu.device import Gpu
from yolo_edge.support.arrays import Indices, Pixels
from yolo_edge.support.errors import YoloEdgeError

_ALIGNMENT = 256
_COLOUR_ONE = 1 << 10
_MOST_PLANS = 64
# Bytes. Picking rows in smaller pieces than this is slower than copying them all.
_LEAST_PIECE = 64


Copy: TypeAlias = Callable[[Pixels], object]


@dataclass(frozen=True)
class _Plan:
    """How frames of one format are staged: what the kernels are told, and each plane's copy."""

    info: bytes
    copies: list[Copy]
    size: int

    def carry_out(self, frame: Frame) -> None:
        stored = frame.unturned() if frame.turns else frame
        for plane, copy in zip(stored.planes, self.copies, strict=True):
            copy(plane)


class Staging:
    """A ring of two banks, each with a slot for every frame of a batch.

    The kernels find everything through `address`, so a frame of a new size or layout, or in the
    other bank, changes no kernel argument, and a recorded graph stays valid.
    """

    def __init__(self, gpu: Gpu, spec: InputSpec, max_batch: int) -> None:
        self.max_batch = max_batch
        infos, self.address = gpu.pin((max_batch * sizeof(structs.FrameInfo),), np.uint8)
        self._infos = infos.data
        self._banks = [[_Slot(gpu, spec) for _ in range(max_batch)] for _ in range(2)]
        self._copiers = Copiers()
        gpu.on_close(self._copiers.settle)

    def copy(self, frames: Sequence[Frame], bank: int = 0) -> bytes:
        """Fills a bank that the GPU is not reading. Gives what to `publish`."""
        self._copiers.settle()
        jobs, infos, size = [], b"", 0
        for slot, frame in zip(self._banks[bank], map(Frame.in_place, frames), strict=False):
            plan = slot.plan_for(frame)
            jobs.append(partial(plan.carry_out, frame))
            infos += plan.info
            size += plan.size
        self._copiers.run(jobs, size)
        return infos

    def publish(self, copied: bytes) -> None:
        """Points the kernels at the copied frames. The stream must be idle."""
        self._infos[: len(copied)] = copied


class _Slot:
    def __init__(self, gpu: Gpu, spec: InputSpec) -> None:
        self._gpu = gpu
        self._spec = spec
        self._memory, self._address = gpu.pin((_ALIGNMENT,), np.uint8)
        self._plans: dict[object, _Plan] = {}

    def plan_for(self, frame: Frame) -> _Plan:
        shapes = [(plane.shape, plane.strides) for plane in frame.planes]
        key = (frame.layout, frame.matrix, frame.full_range, frame.turns, *shapes)
        plan = self._plans.get(key)
        if plan is None:
            if len(self._plans) == _MOST_PLANS:
                self._plans.clear()
            plan = self._plans[key] = self._plan(frame)
        return plan

    def _plan(self, frame: Frame) -> _Plan:
        steps = _channels(frame)
        place = Placement.fit(frame.width, frame.height, self._spec)
        # The planes are copied as they lie in memory, and the kernel turns the picture.
        planes = frame.unturned().planes
        _, resized_rows = turned_size((place.width, place.height), frame.turns)
        chosen = [_rows_read(plane, resized_rows) for plane in planes]
        shapes = [
            plane.shape if rows is None else (len(rows), *plane.shape[1:])
            for plane, rows in zip(planes, chosen, strict=True)
        ]
        sizes = (-(-math.prod(shape) // _ALIGNMENT) * _ALIGNMENT for shape in shapes)
        offsets = list(accumulate(sizes, initial=0))
        self._reserve(offsets[-1])

        info = structs.FrameInfo(
            place=astuple(place)[:-1], plane_count=len(shapes), turns=frame.turns
        )
        info.yuv_to_bgr[:] = np.rint(frame.yuv_to_bgr() * _COLOUR_ONE).astype(int).ravel().tolist()
        copies = []
        for index, (shape, rows) in enumerate(zip(shapes, chosen, strict=True)):
            height, width = planes[index].shape[:2]
            offset, step = offsets[index], steps[index]
            info.planes[index] = structs.Plane(
                self._address + offset, width, height, width * step, step, rows is not None
            )
            target = self._memory[offset:][: math.prod(shape)].reshape(shape)
            copies.append(_copier(planes[index], rows, target))
        return _Plan(bytes(info), copies, offsets[-1])

    def _reserve(self, size: int) -> None:
        if size > len(self._memory):
            self._plans.clear()
            outgrown = self._address
            # The margin keeps a folder of ever larger images from pinning memory at each one.
            self._memory, self._address = self._gpu.pin((size + size // 4,), np.uint8)
            self._gpu.unpin(outgrown)


def _channels(frame: Frame) -> tuple[int, ...]:
    """Checked, because the kernel would read a malformed frame out of bounds."""
    expected = PLANE_CHANNELS[frame.layout]
    given = tuple(math.prod(plane.shape[2:]) if plane.size else 0 for plane in frame.planes)
    if given != expected:
        raise YoloEdgeError(
            f"Expected a {frame.layout} frame to have planes of {expected} channels, "
            f"but got shapes {[plane.shape for plane in frame.planes]}."
        )
    return expected


def _rows_read(plane: Pixels, height: int) -> Indices | None:
    """The two rows that each output row blends, where copying only those is less work.

    This is `taps_of` in preprocess.cuh.
    """
    can_pick = plane.flags.c_contiguous or _piece(plane) >= _LEAST_PIECE
    if 2 * height >= len(plane) or not (can_pick or _is_odd_multiple(len(plane), height)):
        return None
    odd = np.arange(1, 2 * height, 2, dtype=np.float32)
    centres = (odd * np.float32(len(plane)) - np.float32(height)) / np.float32(2 * height)
    return (centres.astype(np.intp)[:, None] + (0, 1)).ravel()


def _is_odd_multiple(rows: int, height: int) -> bool:
    """Whether each output row lies right on one row, as from 1080 to 360, and blends no other."""
    is_exact = 2 * rows * height < 1 << 24  # in the kernel's float32
    return is_exact and rows % height == 0 and rows // height % 2 == 1


def _piece(plane: Pixels) -> int:
    """The most bytes that both a row and its padding are made of. 0 if the rows are not plain."""
    pitch, row = plane.strides[0], plane[0]
    return math.gcd(pitch, row.size) if row.flags.c_contiguous and pitch >= row.size else 0


def _copier(like: Pixels, rows: Indices | None, target: Pixels) -> Copy:
    """What copies `rows` (None: all) of any plane with the shape and strides of `like`."""
    if rows is None:
        return partial(np.copyto, target)
    if _is_odd_multiple(len(like), len(rows) // 2):
        step, firsts = 2 * len(like) // len(rows), target[::2]
        return lambda plane: np.copyto(firsts, plane[step // 2 :: step])
    # In its default mode, `take` copies through a buffer of its own.
    if like.flags.c_contiguous:
        return lambda plane: plane.take(rows, 0, target, "clip")
    # It would also first copy all of a padded plane, so it gets the same memory as even pieces.
    piece = _piece(like)
    apart, across = like.strides[0] // piece, like[0].size // piece
    shape = ((len(like) - 1) * apart + across, piece)
    wanted, pieces = (rows[:, None] * apart + np.arange(across)).ravel(), target.reshape(-1, piece)
    return lambda plane: as_strided(plane, shape, (piece, 1)).take(wanted, 0, pieces, "clip")
