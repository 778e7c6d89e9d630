"""Annotated H.264 in fragmented MP4, which plays however the writing ends."""

import os
from collections.abc import Callable
from fractions import Fraction
from io import FileIO
from typing import Any, cast

import av
import cv2
import numpy as np

from yolo_edge.streams.outputs.files import write_whole
from yolo_edge.streams.result import Result

_TICKS = 90_000
_KEYFRAME_SECONDS = 2
# Seconds. The muxer refuses a frame that lasts 2**31 ticks, which is 6.6 hours.
_LONGEST_GAP = 3600
# FFmpeg's numbers for BT.601 and limited range, which is what OpenCV's conversion gives.
_BT601, _LIMITED = 6, 1
_CONTAINER = {
    "movflags": "empty_moov+default_base_moof+frag_keyframe",
    "frag_duration": "500000",
    "flush_packets": "1",
}
# x264 on the CPU, since an Orin Nano has no encoder. zerolatency holds no frame back.
_ENCODER = {"preset": "superfast", "tune": "zerolatency", "crf": "23"}


class _Fragments:
    """Collects what the muxer writes, so that only whole fragments reach the file."""

    def __init__(self) -> None:
        self.pending = bytearray()

    def write(self, data: bytes) -> None:
        self.pending += data


class Recording:
    """One file, of the first frame's size. Later frames of another size are fitted into it.

    `make_room` is told the size of each write beforehand.
    """

    def __init__(self, file: FileIO, first: Result, make_room: Callable[[int], None]) -> None:
        self.start = first.position
        self.size = 0
        # Frames that are encoded, but not yet in the file.
        self.unwritten = 0
        self.has_frames = False
        self._file = file
        self._make_room = make_room
        self._fragments = _Fragments()
        self._container = av.open(
            cast(Any, self._fragments), "w", "mp4", container_options=_CONTAINER
        )
        self._stream = self._container.add_stream("libx264", 30, _ENCODER)
        codec = self._stream.codec_context
        codec.width, codec.height = (n + n % 2 for n in (first.frame.width, first.frame.height))
        codec.pix_fmt, codec.colorspace, codec.color_range = "yuv420p", _BT601, _LIMITED
        codec.time_base = self._stream.time_base = Fraction(1, _TICKS)
        self._last_tick: int | None = None
        self._next_keyframe = 0

    def can_reach(self, result: Result) -> bool:
        """Whether the time from the last frame to `result` fits into one file."""
        return result.position - self.start - (self._last_tick or 0) / _TICKS <= _LONGEST_GAP

    def add(self, result: Result) -> None:
        codec = self._stream.codec_context
        width, height = codec.width, codec.height
        image = result.annotated((width, height))
        if image.shape[:2] != (height, width):
            spare = np.subtract((height, width), image.shape[:2])
            image = np.pad(image, [*((n // 2, n - n // 2) for n in spare), (0, 0)])
        planes = cast(Any, cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420))
        picture = av.VideoFrame.from_ndarray(planes, format="yuv420p")

        tick, duration = round((result.position - self.start) * _TICKS), _TICKS // 30
        if self._last_tick is not None:
            tick = max(tick, self._last_tick + _TICKS // 1000)
            duration = tick - self._last_tick
        picture.pts, picture.time_base, self._last_tick = tick, Fraction(1, _TICKS), tick
        if tick >= self._next_keyframe:
            picture.pict_type = av.video.frame.PictureType.I
            self._next_keyframe = tick + _KEYFRAME_SECONDS * _TICKS
        for packet in self._stream.encode(picture):
            packet.duration = duration  # a guess, which stands only for the last frame
            self._container.mux(packet)
        self._flush()
        self.unwritten += 1

    def close(self) -> None:
        with self._file:
            self._container.close()
            self._flush()
            if self._file.seekable():
                os.fsync(self._file.fileno())

    def abandon(self) -> None:
        """After a failed write: what is in the file stays playable, and nothing may follow it."""
        self._file.close()
        self._container.close()

    def _flush(self) -> None:
        if data := bytes(self._fragments.pending):
            self._fragments.pending.clear()
            self._make_room(len(data))
            write_whole(self._file, data)
            self.size += len(data)
            self.has_frames |= self.unwritten > 0
            self.unwritten = 0
