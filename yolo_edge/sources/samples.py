"""GStreamer's samples as captures, whose frames are read in the pipeline's own memory."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from yolo_edge.images.frames import Frame, Layout, Matrix, plane_shapes
from yolo_edge.images.loans import Planes
from yolo_edge.sources.capture import Capture
from yolo_edge.sources.display import Display
from yolo_edge.sources.halving import Packing, as_i420, stored_shapes
from yolo_edge.sources.lending import Lender
from yolo_edge.sources.mapping import mapped
from yolo_edge.support.arrays import Pixels
from yolo_edge.support.errors import YoloEdgeError

_LAYOUTS: dict[str, Layout] = {"NV12": "nv12", "I420": "i420", "BGRx": "bgrx", "BGR": "bgr"}
_PACKINGS: dict[str, Packing] = {"YUY2": "yuyv", "UYVY": "uyvy", "Y42B": "planar"}
FORMATS = (*_LAYOUTS, *_PACKINGS)


@dataclass(frozen=True)
class _Form:
    """What a sample's caps say. Asking GStreamer at each frame would cost more than copying it."""

    caps: Any
    width: int
    height: int
    layout: Layout
    packing: Packing | None
    colours: tuple[Matrix, bool]
    display: Display
    offset: list[int]
    stride: list[int]

    @cached_property
    def shown_size(self) -> tuple[int, int]:
        return self.display.size(self.width, self.height)

    @cached_property
    def stored_shapes(self) -> list[tuple[int, ...]]:
        if self.packing:
            return stored_shapes(self.packing, self.width, self.height)
        return plane_shapes(self.layout, self.width, self.height)


class Samples:
    """Makes one pipeline's captures, given the modules Gst and GstVideo.

    A frame simply keeps a buffer that its pool can replace. Any other goes through `lender`.
    """

    def __init__(self, gst: Any, video: Any, display: Display | None = None) -> None:
        self._gst, self._video, self._display = gst, video, display
        # The matrix and whether the range is full, where the caps cannot be relied on.
        self.colours: tuple[Matrix, bool] | None = None
        self.lender = Lender()
        self._form: _Form | None = None
        self._growing_pool: Any = None

    def capture(
        self, sample: Any, position: float | None = None, path: Path | None = None
    ) -> Capture:
        caps, buffer = sample.get_caps(), sample.get_buffer()
        if self._form is None or self._form.caps != caps:
            self._form, self._growing_pool = self._form_of(caps), None
        read: Callable[[], Frame] = partial(self._read, buffer, self._form)
        if not self._is_replaceable(buffer):
            read = self.lender.lend(read)
        return Capture(read, self._form.shown_size, position, path)

    def _form_of(self, caps: Any) -> _Form:
        info = self._video.VideoInfo.new_from_caps(caps)
        return _Form(
            caps=caps,
            width=info.width,
            height=info.height,
            layout=_LAYOUTS.get(info.finfo.name, "i420"),
            packing=_PACKINGS.get(info.finfo.name),
            colours=self.colours or self._tagged(info),
            display=self._display or Display(info.par_n / info.par_d),
            offset=info.offset,
            stride=info.stride,
        )

    def _tagged(self, info: Any) -> tuple[Matrix, bool]:
        matrices, colour = self._video.VideoColorMatrix, info.colorimetry
        matrix: Matrix = "bt709" if colour.matrix in (matrices.BT709, matrices.BT2020) else "bt601"
        return matrix, colour.range == getattr(self._video.VideoColorRange, "0_255")

    def _is_replaceable(self, buffer: Any) -> bool:
        pool = buffer.pool
        if pool is not None and pool is not self._growing_pool and self._can_grow(pool, buffer):
            self._growing_pool = pool
        return pool is not None and pool is self._growing_pool

    def _can_grow(self, pool: Any, buffer: Any) -> bool:
        """Whether a pool makes as many buffers as are asked for, in ordinary memory."""
        if pool.__gtype__.name not in ("GstBufferPool", "GstVideoBufferPool"):
            return False
        if buffer.get_meta(self._gst.parent_buffer_meta_api_get_type()):
            return False  # Each keeps another buffer alive, which may be a camera's.
        *_, most = pool.config_get_params(pool.get_config())
        return most == 0 and bool(buffer.get_memory(0).is_type("SystemMemory"))

    def _read(self, buffer: Any, form: _Form) -> Frame:
        geometry = self._video.buffer_get_video_meta(buffer) or form
        planes = _planes(mapped(buffer), geometry, form.stored_shapes)
        if form.packing:
            planes = as_i420(planes, form.packing, form.width)
        return form.display.apply(Frame(planes, form.layout, *form.colours))


def buffer_times(gst: Any, buffer: Any) -> tuple[float | None, float]:
    """Its time stamp and its duration, in seconds. A source or decoder need set neither."""
    stamp = None if buffer.pts == gst.CLOCK_TIME_NONE else buffer.pts / gst.SECOND
    lasts = buffer.duration not in (0, gst.CLOCK_TIME_NONE)
    return stamp, buffer.duration / gst.SECOND if lasts else 1 / 25


def _planes(content: Pixels, geometry: Any, shapes: list[tuple[int, ...]]) -> Planes:
    """Views that keep the buffer's own row pitch."""
    places = zip(shapes, geometry.offset, geometry.stride, strict=False)
    try:
        return tuple(
            np.ndarray(shape, np.uint8, content, offset, (stride, *shape[2:], 1))
            for shape, offset, stride in places
        )
    except (TypeError, ValueError):
        raise YoloEdgeError(
            f"The pipeline gave {len(content)} bytes, too few for the picture that its caps state."
        ) from None
