"""Network streams and USB cameras, decoded by FFmpeg."""

import errno
import re
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any

import av
from av.container import InputContainer

from yolo_edge.images.loans import Lease
from yolo_edge.sources.capture import Capture
from yolo_edge.sources.lending import MOST_LENT, Lender
from yolo_edge.sources.packets import Tap
from yolo_edge.sources.pyav import (
    Converter,
    copier_for,
    copy_packet,
    decode_intact,
    frame_interval,
    has_video,
    open_input,
)
from yolo_edge.sources.source import (
    CERTIFICATE_ADVICE,
    KEYFRAME_TIMEOUT,
    POLL,
    TIMEOUT,
    RefusedError,
    SourceDownError,
    StallTimer,
)

# Seconds of undecoded packets at which a live stream skips to a keyframe that has come, and at
# which it gives them up and waits for one.
_BEHIND, _FAR_BEHIND = 0.5, 10.0


def connect(url: str, options: dict[str, str], demuxer: str | None = None) -> InputContainer:
    # Which options apply is known only once the server has answered, or redirected.
    warnings.filterwarnings("ignore", ".*(tls_verify|ca_file|verifyhost)")
    try:
        container = open_input(url, format=demuxer, container_options=options, timeout=TIMEOUT)
    # Each is raised from None, as the original quotes the URL, password and all.
    except av.HTTPUnauthorizedError:
        raise RefusedError.of(401) from None
    except av.HTTPForbiddenError:
        raise RefusedError.of(403) from None
    except av.FFmpegError as error:
        reason = _reason(error)
        if error.errno == errno.EIO and re.match(r"\w+ps://", url):
            reason += f" {CERTIFICATE_ADVICE}"
        raise SourceDownError(reason) from None
    if not has_video(container):
        container.close()
        raise SourceDownError("It sends no video that FFmpeg can decode.")
    return container


def poll(
    container: InputContainer,
    fetch: Callable[[], InputContainer],
    interval: float,
    stop: threading.Event,
) -> Generator[Capture]:
    """Reads `container`, and fetches it again every `interval` seconds while it holds one image."""
    due = time.monotonic()
    while True:
        pictures = 0
        try:
            with closing(read(container, stop)) as captures:
                for capture in captures:
                    pictures += 1
                    yield capture
        except SourceDownError:
            if pictures != 1:
                raise
        due = max(due + interval, time.monotonic())
        if stop.wait(due - time.monotonic()):
            return
        container = fetch()


def _reason(error: av.FFmpegError) -> str:
    if isinstance(error, av.ExitError):
        return f"Nothing came for {TIMEOUT:.0f} s."
    return f"{error.strerror}."


class _Receiver(threading.Thread):
    """Empties the connection as data comes, so that a slow decoder builds no lag in the network."""

    def __init__(self, connection: Lease[InputContainer], tap: Tap | None) -> None:
        super().__init__(name="receiver", daemon=True)
        self._connection, container = connection, connection.held
        self._copier = copier_for(container.streams.video[0], tap, live=True)
        self._interval = frame_interval(container.streams.video[0])
        self._packets: deque[tuple[av.Packet[Any], float]] = deque()
        self._changed = threading.Condition()
        self._stall = StallTimer()
        self._skipped = 0
        self._awaits_keyframe = False
        # Text, not an exception, whose traceback would keep the decoder and its threads alive.
        self._end: str | None = None
        self._wanted = True

    def run(self) -> None:
        end = "The stream ended."
        try:
            self._receive(self._connection.held)
        except av.FFmpegError as error:
            end = _reason(error)
        finally:
            del self._connection
            with self._changed:
                self._end = end
                self._changed.notify()

    def dismiss(self) -> None:
        """Drops the packets that wait. The thread ends at the next one."""
        with self._changed:
            self._wanted = False
            self._packets.clear()

    def _receive(self, container: InputContainer) -> None:
        for packet in container.demux(video=0):
            if not self._wanted:
                break
            copy_packet(self._copier, packet, self._interval)
            if packet.size:
                self._add(packet)

    def _add(self, packet: "av.Packet[Any]") -> None:
        now = time.monotonic()
        with self._changed:
            if not self._wanted:
                return
            backlog = now - self._packets[0][1] if self._packets else 0
            if backlog > (_BEHIND if packet.is_keyframe else _FAR_BEHIND):
                self._skipped += len(self._packets)
                self._packets.clear()
                self._awaits_keyframe = True
            if self._awaits_keyframe and not packet.is_keyframe:
                self._skipped += 1  # its picture would be built on those that were given up
                return
            self._awaits_keyframe = False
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
                raise SourceDownError(self._end)
            self._stall.check()
            return None


def read(
    container: InputContainer, stop: threading.Event, tap: Tap | None = None
) -> Generator[Capture]:
    """Ends in `SourceDownError` unless it is stopped, and closes the container."""
    # The decoder keeps its default slice threads: frame threads would each hold a frame back.
    codec = container.streams.video[0].codec_context
    converter = Converter(container.streams.video[0])
    connection: Lease[InputContainer] | None
    receiver = _Receiver(connection := Lease(container, container.close), tap)
    # A camera's packets are its driver's buffers, and so are raw pictures. Closing it unmaps them,
    # so that must wait for the last. Any other connection is the receiver's alone to close.
    if "v4l2" not in container.format.name:
        connection = None
    lender = Lender() if connection and codec.name == "rawvideo" else None
    receiver.start()
    skipped, last_picture = 0, time.monotonic()
    taken = packet = picture = None
    try:
        while not stop.is_set():
            if not (taken := receiver.take()):
                continue
            packet, received, passed_over = taken
            skipped += passed_over
            for picture in decode_intact(codec, packet):
                facts = {"received": received, "skipped": skipped}
                if lender:
                    yield converter.lent_capture(Lease(picture, None, connection), lender, **facts)
                    lender.take_back(MOST_LENT)
                else:
                    yield converter.capture(picture, **facts)
                skipped, last_picture = 0, received
            if received - last_picture > KEYFRAME_TIMEOUT:
                raise SourceDownError("Data comes, but no picture can be decoded from it.")
    finally:
        receiver.dismiss()
        del taken, packet, picture
        if lender:
            lender.take_back()
        del connection
        receiver.join(2 * POLL)
