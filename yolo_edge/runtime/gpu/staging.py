"""Frames into pinned memory, where the preprocessing kernel reads them in place."""

import math
from collections.abc import Callable, Sequence
from ctypes import sizeof
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from yolo_edge.images.frames import PLANE_CHANNELS, Frame, turned_size
from yolo_edge.images.warping import SUBPIXELS, Mesh, sample_points
from yolo_edge.model.description import InputSpec
from yolo_edge.model.placement import Placement
from yolo_edge.runtime.gpu import structs
from yolo_edge.runtime.gpu.copiers import Copiers
from yolo_edge.runtime.gpu.device import Gpu
from yolo_edge.support.arrays import Indices, Pixels
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.values import Size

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
    # A warp's points, each after its place in the slot, which other formats overwrite.
    tables: list[tuple[Pixels, Pixels]]
    size: int

    def carry_out(self, frame: Frame) -> None:
        stored = frame.unturned() if frame.turns else frame
        for plane, copy in zip(stored.planes, self.copies, strict=True):
            copy(plane)
        for target, table in self.tables:
            np.copyto(target, table)


@dataclass(frozen=True)
class _Reads:
    """What the kernel reads of one plane. `Plane` in frame.cuh explains the last two fields.

    `rows` are the two that each output row blends, or None where copying all is less work.
    With `firsts_only`, the second of each pair weighs nothing.
    """

    shape: tuple[int, ...]
    rows: Indices | None
    firsts_only: bool
    points: NDArray[np.int32]
    widest_gap: int

    @classmethod
    def of(cls, plane: Pixels, resized: Size, mesh: Mesh | None, is_chroma: bool) -> "_Reads":
        height = resized[1]
        if mesh:
            axes = zip(mesh, resized, (plane.shape[1], len(plane)), strict=True)
            across, down = (sample_points(*axis, nearest=is_chroma) for axis in axes)
            points, widest_gap = np.concatenate((across, down)), int(np.diff(across).max(initial=1))
            upper_rows = down.astype(np.intp) // SUBPIXELS
        else:
            points, widest_gap = np.empty(0, np.int32), 0
            upper_rows = _upper_rows(len(plane), height)
        firsts_only = not mesh and _is_odd_multiple(len(plane), height)
        can_pick = firsts_only or plane.flags.c_contiguous or _piece(plane) >= _LEAST_PIECE
        if 2 * height >= len(plane) or not can_pick:
            return cls(plane.shape, None, False, points, widest_gap)
        rows = np.minimum(upper_rows[:, None] + (0, 1), len(plane) - 1).ravel()
        return cls((len(rows), *plane.shape[1:]), rows, firsts_only, points, widest_gap)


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
        resized = turned_size((place.width, place.height), frame.turns)
        mesh = place.mesh and place.mesh.unturned(frame.turns)
        planes = frame.unturned().planes
        reads = [_Reads.of(plane, resized, mesh, index > 0) for index, plane in enumerate(planes)]
        sizes = (_aligned(math.prod(read.shape)) + _aligned(read.points.nbytes) for read in reads)
        offsets = list(accumulate(sizes, initial=0))
        self._reserve(offsets[-1])

        rectangle = (place.left, place.top, place.width, place.height)
        info = structs.FrameInfo(
            place=(*rectangle, frame.width, frame.height, bool(mesh)),
            plane_count=len(planes),
            turns=frame.turns,
        )
        info.yuv_to_bgr[:] = np.rint(frame.yuv_to_bgr() * _COLOUR_ONE).astype(int).ravel().tolist()
        copies, tables = [], []
        for index, (plane, read, step) in enumerate(zip(planes, reads, steps, strict=True)):
            height, width = plane.shape[:2]
            table_at = offsets[index]
            pixels_at = table_at + _aligned(read.points.nbytes)
            info.planes[index] = structs.Plane(
                pixels=self._address + pixels_at,
                points=self._address + table_at if mesh else None,
                width=width,
                height=height,
                pitch=width * step,
                step=step,
                paired=read.rows is not None,
                widest_gap=read.widest_gap,
            )
            target = self._memory[pixels_at:][: math.prod(read.shape)].reshape(read.shape)
            copies.append(_copier(plane, read, target))
            if mesh:
                table = read.points.view(np.uint8)
                tables.append((self._memory[table_at:][: len(table)], table))
        return _Plan(bytes(info), copies, tables, offsets[-1])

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


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def _upper_rows(rows: int, height: int) -> Indices:
    """The first row that each output row blends in an even resize: `taps_of` in preprocess.cuh."""
    odd = np.arange(1, 2 * height, 2, dtype=np.float32)
    centres = (odd * np.float32(rows) - np.float32(height)) / np.float32(2 * height)
    return centres.astype(np.intp)


def _is_odd_multiple(rows: int, height: int) -> bool:
    """Whether each output row lies right on one row, as from 1080 to 360, and blends no other."""
    is_exact = 2 * rows * height < 1 << 24  # in the kernel's float32
    return is_exact and rows % height == 0 and rows // height % 2 == 1


def _piece(plane: Pixels) -> int:
    """The most bytes that both a row and its padding are made of. 0 if the rows are not plain."""
    pitch, row = plane.strides[0], plane[0]
    return math.gcd(pitch, row.size) if row.flags.c_contiguous and pitch >= row.size else 0


def _copier(like: Pixels, read: _Reads, target: Pixels) -> Copy:
    """What copies the rows that are read, of any plane with the shape and strides of `like`."""
    rows = read.rows
    if rows is None:
        return partial(np.copyto, target)
    if read.firsts_only:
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
