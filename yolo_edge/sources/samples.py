"""GStreamer's samples as captures, whose frames are read in the pipeline's own memory."""

from collections.abc import Callable
from functools import partial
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


class Samples:
    """Makes one pipeline's captures, given the modules Gst and GstVideo.

    A frame simply keeps a buffer that its pool can replace. Any other goes through `lender`.
    """

    def __init__(self, gst: Any, video: Any, display: Display | None = None) -> None:
        self._gst, self._video, self._display = gst, video, display
        # The matrix and whether the range is full, where the caps cannot be relied on.
        self.colours: tuple[Matrix, bool] | None = None
        self.lender = Lender()

    def capture(
        self, sample: Any, position: float | None = None, path: Path | None = None
    ) -> Capture:
        info, buffer = self._video.VideoInfo.new_from_caps(sample.get_caps()), sample.get_buffer()
        display = self._display or Display(info.par_n / info.par_d)
        read: Callable[[], Frame] = partial(self._read, buffer, info, display)
        if not _is_replaceable(self._gst, buffer):
            read = self.lender.lend(read)
        return Capture(read, display.size(info.width, info.height), position, path)

    def _read(self, buffer: Any, info: Any, display: Display) -> Frame:
        content, name = mapped(buffer), info.finfo.name
        geometry = self._video.buffer_get_video_meta(buffer) or info
        layout = _LAYOUTS.get(name, "i420")
        if packing := _PACKINGS.get(name):
            stored = _planes(content, geometry, stored_shapes(packing, info.width, info.height))
            planes = as_i420(stored, packing, info.width)
        else:
            planes = _planes(content, geometry, plane_shapes(layout, info.width, info.height))
        return display.apply(Frame(planes, layout, *(self.colours or self._tagged(info))))

    def _tagged(self, info: Any) -> tuple[Matrix, bool]:
        matrices, colour = self._video.VideoColorMatrix, info.colorimetry
        matrix: Matrix = "bt709" if colour.matrix in (matrices.BT709, matrices.BT2020) else "bt601"
        return matrix, colour.range == getattr(self._video.VideoColorRange, "0_255")


def _is_replaceable(gst: Any, buffer: Any) -> bool:
    """Whether it is ordinary memory, from a pool that makes as many buffers as are asked for."""
    pool = buffer.pool
    if pool is None or pool.__gtype__.name not in ("GstBufferPool", "GstVideoBufferPool"):
        return False
    if buffer.get_meta(gst.parent_buffer_meta_api_get_type()):
        return False  # It keeps another buffer alive, which may be a camera's.
    *_, most = pool.config_get_params(pool.get_config())
    return most == 0 and bool(buffer.get_memory(0).is_type("SystemMemory"))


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
