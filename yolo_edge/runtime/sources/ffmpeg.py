"""Video files, network streams and USB cameras, decoded by FFmpeg through PyAV."""

import threading
import time
from collections import deque
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any, Literal, cast

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import ColorRange, VideoReformatter

from yolo_edge.arrays import Pixels
from yolo_edge.errors import YoloEdgeError
from yolo_edge.frames import Frame, Layout
from yolo_edge.runtime.sources.source import POLL, TIMEOUT, Capture, SourceDownError, StallTimer

_LAYOUTS: dict[str, Layout] = {
    "bgr24": "bgr",
    "bgr0": "bgrx",
    "nv12": "nv12",
    "yuv420p": "i420",
    "yuvj420p": "i420",
}
_CHANNELS: dict[Layout, list[tuple[int, ...]]] = {
    "bgr": [(3,)],
    "bgrx": [(4,)],
    "nv12": [(), (2,)],
    "i420": [(), (), ()],
}
# By FFmpeg's AVColorSpace.
_MATRICES: dict[int, Literal["bt601", "bt709"]] = {1: "bt709", 5: "bt601", 6: "bt601"}
_UNSPECIFIED = 2
# Seconds of undecoded packets at which a live stream skips to a keyframe, and skips regardless.
_BEHIND, _FAR_BEHIND = 0.5, 10.0


def to_frame(picture: av.VideoFrame, reformatter: VideoReformatter) -> Frame:
    """Views of the decoder's own planes where the layout allows, upright as its tag asks."""
    quarter_turns = round(picture.rotation / 90) % 4
    full_range = picture.color_range == ColorRange.JPEG or picture.format.name.startswith("yuvj")
    matrix = _MATRICES.get(picture.colorspace)
    if picture.colorspace == _UNSPECIFIED:
        # As players do: HD is BT.709, unless it came from JPEG.
        matrix = "bt709" if min(picture.width, picture.height) > 576 and not full_range else "bt601"
    if matrix is None or not picture.format.name.startswith(("yu", "uy", "nv", "p0")):
        if picture.format.name not in ("bgr24", "bgr0"):
            picture = reformatter.reformat(picture, format="bgr24")
    elif picture.format.name not in _LAYOUTS:
        levels = ColorRange.JPEG if full_range else ColorRange.MPEG
        picture = reformatter.reformat(
            picture, format="yuv420p", src_color_range=levels, dst_color_range=levels
        )
    layout = _LAYOUTS[picture.format.name]
    planes: list[Pixels] = []
    for plane, channels in zip(picture.planes, _CHANNELS[layout], strict=True):
        shape = (plane.height, plane.width, *channels)
        rows = np.frombuffer(cast(Any, plane), np.uint8).reshape(plane.height, -1)
        rows = rows[:: 1 if plane.line_size > 0 else -1]  # uncompressed AVI is bottom-up
        pixels = rows[:, : int(np.prod(shape[1:]))].reshape(shape)
        if quarter_turns or plane.line_size < 0:
            pixels = np.ascontiguousarray(np.rot90(pixels, quarter_turns))
        planes.append(pixels)
    return Frame(tuple(planes), layout, matrix or "bt601", full_range)


def read_file(path: Path) -> Generator[Capture]:
    """Every frame that can be decoded. Damage is raised after the last of them."""
    with _open_file(path) as container:
        yield from _read_recording(container, str(path), path)


def suits_hardware_decoder(path: Path) -> bool:
    with _open_file(path) as container:
        codec = container.streams.video[0].codec_context
        return codec.name in ("h264", "hevc") and codec.pix_fmt == "yuv420p"


def _open_file(path: Path) -> InputContainer:
    try:
        # The prefix keeps a name with a colon from being read as a protocol.
        container = av.open(f"file:{path}", metadata_errors="replace")
    except av.FFmpegError as error:
        raise YoloEdgeError(f"{path} cannot be read as a video: {error.strerror}.") from error
    # FFmpeg would play a text file as a terminal animation.
    if not container.streams.video or container.format.name == "tty":
        container.close()
        raise YoloEdgeError(f"{path} holds no video.")
    return container


def _read_recording(container: InputContainer, name: str, path: Path | None) -> Iterator[Capture]:
    stream = container.streams.video[0]
    stream.thread_type = "AUTO"
    reformatter = VideoReformatter()
    interval = 1 / float(stream.guessed_rate or 25)
    frames, faults, reached = 0, 0, 0.0
    start: float | None = None
    try:
        # Every stream is read, because the stated duration may be that of the sound.
        for packet in container.demux():
            if packet.pts is not None and packet.time_base:
                end = (packet.pts + (packet.duration or 0)) * packet.time_base
                reached = max(reached, float(end))
            if packet.stream is not stream:
                continue
            try:
                pictures = stream.decode(packet)
            except av.InvalidDataError:
                faults += frames > 0  # a recording may begin between keyframes
                continue
            for picture in pictures:
                moment = frames * interval if picture.pts is None else picture.time
                start = moment if start is None else start
                faults += picture.is_corrupt
                frames += 1
                yield Capture(to_frame(picture, reformatter), moment - start, path=path)
            faults += packet.is_corrupt
    except av.FFmpegError as error:
        raise YoloEdgeError(f"{name} breaks off after {frames} frames: {error.strerror}.") from None
    stated = (container.duration or 0) / av.time_base
    if reached and reached < stated - max(0.5, 2 * interval):
        raise YoloEdgeError(f"{name} is cut short: it ends at {reached:.1f} s of {stated:.1f} s.")
    if faults or not frames:
        raise YoloEdgeError(f"{name} is damaged: not every frame could be decoded ({frames} were).")


def read_url(url: str, name: str, transport: str, stop: threading.Event) -> Generator[Capture]:
    """One connection's frames. A URL that states its duration is read as a recording."""
    options = {"fpsprobesize": "0", "analyzeduration": "1000000", "tls_verify": "1"}
    if url.startswith("rtsp"):
        # The session description names the codec, so probing would only delay the first frame.
        # Cameras sign their own certificates.
        options = {"rtsp_transport": transport, "allowed_media_types": "video", "probesize": "32"}
    container = _connect(url, None, options)
    if container.duration and not url.startswith("rtsp"):
        with container:
            yield from _read_recording(container, name, None)
    else:
        yield from _read_live(container, stop)


def read_device(device: Path, options: dict[str, str], stop: threading.Event) -> Generator[Capture]:
    yield from _read_live(_connect(str(device), "v4l2", options), stop)


def _connect(url: str, demuxer: str | None, options: dict[str, str]) -> InputContainer:
    try:
        container = av.open(
            url, "r", demuxer, container_options=options, timeout=TIMEOUT, metadata_errors="replace"
        )
    except av.FFmpegError as error:
        raise _down(error) from None  # the original quotes the URL, password and all
    if not container.streams.video:
        container.close()
        raise SourceDownError("It sends no video.")
    return container


def _down(error: av.FFmpegError) -> SourceDownError:
    if isinstance(error, av.ExitError):
        return SourceDownError(f"Nothing came for {TIMEOUT:.0f} s.")
    if isinstance(error, av.HTTPUnauthorizedError):
        return SourceDownError("It refused the user name or password (401).")
    return SourceDownError(f"{error.strerror}.")


class _Receiver(threading.Thread):
    """Empties the connection as data comes, so that a slow decoder builds no lag in the network."""

    def __init__(self, container: InputContainer) -> None:
        super().__init__(name="receiver", daemon=True)
        self._container = container
        self._packets: deque[tuple[av.Packet[Any], float]] = deque()
        self._changed = threading.Condition()
        self._stall = StallTimer()
        self._skipped = 0
        self._end: SourceDownError | None = None
        self.wanted = True

    def run(self) -> None:
        end = SourceDownError("The stream ended.")
        try:
            with self._container as container:
                for packet in container.demux(video=0):
                    if not self.wanted:
                        break
                    if packet.size:
                        self._add(packet)
        except av.FFmpegError as error:
            end = _down(error)
        finally:
            with self._changed:
                self._end = end
                self._changed.notify()

    def _add(self, packet: "av.Packet[Any]") -> None:
        now = time.monotonic()
        with self._changed:
            backlog = now - self._packets[0][1] if self._packets else 0
            if backlog > (_BEHIND if packet.is_keyframe else _FAR_BEHIND):
                self._skipped += len(self._packets)
                self._packets.clear()
            self._packets.append((packet, now))
            self._stall.saw_data()
            self._changed.notify()

    def take(self) -> "tuple[av.Packet[Any], float, int] | None":
        """A packet, when it came and how many were skipped before it. None after a short wait."""
        with self._changed:
            self._changed.wait_for(lambda: self._packets or self._end, POLL)
            if self._packets:
                skipped, self._skipped = self._skipped, 0
                return (*self._packets.popleft(), skipped)
            if self._end:
                raise self._end
            self._stall.check()
            return None


def _read_live(container: InputContainer, stop: threading.Event) -> Iterator[Capture]:
    # The decoder keeps its default slice threads: frame threads would each hold a frame back.
    codec = container.streams.video[0].codec_context
    reformatter = VideoReformatter()
    receiver = _Receiver(container)
    receiver.start()
    skipped, last_picture = 0, time.monotonic()
    try:
        while not stop.is_set():
            if not (taken := receiver.take()):
                continue
            packet, received, passed_over = taken
            skipped += passed_over
            try:
                pictures = codec.decode(packet)
            except av.FFmpegError:
                pictures = []  # lost data: the next keyframe mends it
            for picture in pictures:
                yield Capture(to_frame(picture, reformatter), received=received, skipped=skipped)
                skipped, last_picture = 0, received
            if received - last_picture > 3 * TIMEOUT:
                raise SourceDownError("Data comes, but no picture can be decoded from it.")
    finally:
        receiver.wanted = False
        receiver.join(2 * POLL)
