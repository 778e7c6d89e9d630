"""Decoding with PyAV, and its pictures as `Frame`s."""

import math
import threading
from functools import partial
from typing import Any, BinaryIO, cast

import av
import numpy as np
from av.container import InputContainer
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import ColorRange, VideoReformatter
from PIL import Image

from yolo_edge.images.conversion import DeepPixels, from_16_bits, to_bgr
from yolo_edge.images.frames import Frame, Layout, Matrix, plane_shapes
from yolo_edge.images.loans import Lease, Planes
from yolo_edge.sources.bitstream import CODECS, Bitstream, Codec
from yolo_edge.sources.capture import Capture
from yolo_edge.sources.display import Display
from yolo_edge.sources.halving import Packing, as_i420, stored_shapes
from yolo_edge.sources.lending import Lender
from yolo_edge.sources.packets import Copier, Tap
from yolo_edge.support.arrays import Pixels

_LAYOUTS: dict[str, Layout] = {
    "bgr24": "bgr",
    "bgr0": "bgrx",
    "nv12": "nv12",
    "yuv420p": "i420",
    "yuvj420p": "i420",
}
_PACKINGS: dict[str, Packing] = {
    "yuyv422": "yuyv",
    "uyvy422": "uyvy",
    "yuv422p": "planar",
    "yuvj422p": "planar",
}
# By FFmpeg's AVColorSpace.
_MATRICES: dict[int, Matrix] = {1: "bt709", 5: "bt601", 6: "bt601"}
_UNSPECIFIED = 2


def open_input(url: str | BinaryIO, **options: Any) -> InputContainer:
    # Before 19, a title that is not UTF-8 raises unless this is given. From 19 the option is gone.
    if int(av.__version__.partition(".")[0]) < 19:
        options["metadata_errors"] = "replace"
    return cast(InputContainer, av.open(url, "r", **options))


def has_video(container: InputContainer) -> bool:
    """FFmpeg may know no decoder for a stream, and would play a text file as an animation."""
    videos = container.streams.video
    return bool(videos and videos[0].codec_context) and container.format.name != "tty"


def decode_intact(
    codec: av.VideoCodecContext, packet: "av.Packet[Any] | None"
) -> list[av.VideoFrame]:
    """No pictures where data is lost or damaged: the next keyframe mends it."""
    try:
        return codec.decode(packet)
    except av.FFmpegError:
        return []


def copier_for(stream: av.VideoStream, tap: Tap | None, **facts: Any) -> Copier | None:
    """None unless someone listens and the codec can be copied. `facts` are those of `Copier`."""
    codec = stream.codec_context
    if not tap or not tap.listeners or codec.name not in CODECS:
        return None
    return Copier(tap, Bitstream(cast(Codec, codec.name), codec.extradata or b""), **facts)


def copy_packet(copier: Copier | None, packet: "av.Packet[Any]", interval: float) -> None:
    if copier and packet.size:
        stamp = None if packet.pts is None else float(packet.pts * (packet.time_base or 0))
        copier.add(bytes(packet), packet.is_keyframe, stamp, interval)


def frame_interval(stream: av.VideoStream) -> float:
    return 1 / float(stream.guessed_rate or 25)


class Converter:
    """Turns one stream's decoded pictures into captures. Make it before decoding begins."""

    def __init__(self, stream: av.VideoStream) -> None:
        self._codec = stream.codec_context
        # The container's pixel shape overrides the codec's. Only the codec's may change later.
        stated = float(stream.sample_aspect_ratio or 0)
        coded = float(self._codec.sample_aspect_ratio or 0)
        self._container_aspect = stated if stated != coded else 0
        self._reformatter = VideoReformatter()
        self._reformatting = threading.Lock()  # any thread may read a capture's frame

    def display(self, picture: av.VideoFrame) -> Display:
        aspect = self._container_aspect or float(self._codec.sample_aspect_ratio or 1)
        return Display.from_matrix(_display_matrix(picture), aspect)

    def capture(self, picture: av.VideoFrame, **facts: Any) -> Capture:
        """`facts` are the capture's times and origin."""
        display = self.display(picture)
        size = display.size(picture.width, picture.height)
        return Capture(partial(self._convert, picture, display), size, **facts)

    def lent_capture(self, lease: Lease[av.VideoFrame], lender: Lender, **facts: Any) -> Capture:
        """For a picture that lies in a camera's own buffer."""
        display = self.display(lease.held)
        size = display.size(lease.held.width, lease.held.height)
        return Capture(lender.lend(partial(self._convert_leased, lease, display)), size, **facts)

    def _convert_leased(self, lease: Lease[av.VideoFrame], display: Display) -> Frame:
        frame = self._convert(lease.held, display)
        # Only the lease may refer to the picture. What was converted is in other memory.
        planes = (lease.view(p) if _lies_in(p, lease.held) else p for p in frame.planes)
        return frame.with_planes(tuple(planes))

    def _convert(self, picture: av.VideoFrame, display: Display) -> Frame:
        with self._reformatting:
            stored = to_frame(picture, self._reformatter)
        return display.apply(stored)


def _lies_in(pixels: Pixels, picture: av.VideoFrame) -> bool:
    return any(np.may_share_memory(pixels, _rows(plane)) for plane in picture.planes)


def _rows(plane: Any) -> Pixels:
    """A plane's bytes, padding included, from the top row down."""
    rows = np.frombuffer(plane, np.uint8).reshape(plane.height, -1)
    return rows[::-1] if plane.line_size < 0 else rows  # uncompressed AVI is bottom-up


def _display_matrix(picture: av.VideoFrame) -> list[int]:
    try:
        # picture.side_data makes a reference cycle, which would keep the pixels until a collection.
        matrix = cast(Any, SideDataContainer)(picture).get("DISPLAYMATRIX")
    except ValueError:
        # PyAV 17 cannot list side data that holds a JPEG's EXIF, but still tells the angle.
        angle = math.radians(picture.rotation)
        cosine, sine = round(math.cos(angle)), round(math.sin(angle))
        return [cosine, -sine, 0, sine, cosine]
    return [1, 0, 0, 0, 1] if matrix is None else np.frombuffer(matrix, np.int32).tolist()


def to_frame(picture: av.VideoFrame, reformatter: VideoReformatter) -> Frame:
    """Views of the decoder's own planes, where the layout allows."""
    # These two are read as image files are, so that a model sees what it was trained on.
    if picture.format.name.startswith("gray1"):  # 10 to 16 bits, as from a thermal camera
        deep = reformatter.reformat(picture, format="gray16le").to_ndarray()
        return Frame((from_16_bits(cast(DeepPixels, deep)),))
    if picture.format.name in ("rgba", "ya8"):  # a PNG with transparency
        rgba = reformatter.reformat(picture, format="rgba").to_ndarray()
        return Frame((to_bgr(Image.fromarray(rgba)),))
    full_range = picture.color_range == ColorRange.JPEG or picture.format.name.startswith("yuvj")
    matrix = _MATRICES.get(picture.colorspace)
    if picture.colorspace == _UNSPECIFIED:
        # As players do: HD is BT.709, unless it came from JPEG.
        matrix = "bt709" if min(picture.width, picture.height) > 576 and not full_range else "bt601"
    if matrix is None or not picture.format.name.startswith(("yu", "uy", "nv", "p0")):
        if picture.format.name not in ("bgr24", "bgr0"):
            picture = reformatter.reformat(picture, format="bgr24")
    elif packing := _PACKINGS.get(picture.format.name):
        stored = _views(picture, stored_shapes(packing, picture.width, picture.height))
        return Frame(as_i420(stored, packing, picture.width), "i420", matrix, full_range)
    elif picture.format.name not in _LAYOUTS:
        levels = ColorRange.JPEG if full_range else ColorRange.MPEG
        picture = reformatter.reformat(
            picture, format="yuv420p", src_color_range=levels, dst_color_range=levels
        )
    layout = _LAYOUTS[picture.format.name]
    planes = _views(picture, plane_shapes(layout, picture.width, picture.height))
    return Frame(planes, layout, matrix or "bt601", full_range)


def _views(picture: av.VideoFrame, shapes: list[tuple[int, ...]]) -> Planes:
    return tuple(
        _rows(plane)[:, : math.prod(shape[1:])].reshape(shape)
        for plane, shape in zip(picture.planes, shapes, strict=True)
    )
