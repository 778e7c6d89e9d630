"""A source's last seconds, kept compressed, and the pictures and clips that can be cut from it."""

from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import av
from av.video.reformatter import VideoReformatter

from yolo_edge.images.frames import Frame
from yolo_edge.sources.packets import Packet
from yolo_edge.sources.pyav import decode_intact, to_frame


class Timestamp(NamedTuple):
    """A position in a video file, or with no `video` on the clock of a camera or of images."""

    video: Path | None
    position: float


class History:
    """Packets in groups, each from a keyframe to the next. A group is kept or dropped whole."""

    def __init__(self) -> None:
        self.size = 0
        self._groups: deque[list[Packet]] = deque()

    def add(self, packet: Packet) -> None:
        if packet.is_keyframe:
            self._groups.append([])
        elif not self._groups or self._groups[-1][0].stream is not packet.stream:
            return
        self._groups[-1].append(packet)
        self.size += len(packet.data)

    def has_passed(self, moment: Timestamp) -> bool:
        """Whether no more packets up to `moment` are to be expected."""
        if not self._groups:
            return False
        newest = self._groups[-1][-1]
        if newest.stream.path == moment.video:
            return newest.position > moment.position
        return self._holds(moment.video)

    def is_in_oldest(self, moment: Timestamp) -> bool:
        oldest = self._groups[0][-1]
        return oldest.stream.path == moment.video and moment.position <= oldest.position

    def drop_oldest(self) -> None:
        self.size -= sum(len(packet.data) for packet in self._groups.popleft())

    def drop_before(self, moment: Timestamp) -> None:
        """Keeps the keyframe that the picture at `moment` needs."""
        while len(self._groups) > 1:
            oldest, following = self._groups[0][0], self._groups[1][0]
            if oldest.stream.path != moment.video:
                is_past = self._holds(moment.video)
            else:
                is_same_video = following.stream.path == moment.video
                is_past = is_same_video and following.position <= moment.position
            if not is_past:
                return
            self.drop_oldest()

    def nearest(self, moment: Timestamp) -> Packet | None:
        packets = (packet for group in self._groups for packet in group)
        of_video = (packet for packet in packets if packet.stream.path == moment.video)
        return min(of_video, key=lambda each: abs(each.position - moment.position), default=None)

    def around(self, middle: Packet, start: float, end: float) -> list[Packet]:
        """The packets of `middle`'s stream, from the last keyframe up to `start` until `end`."""
        start, end = min(start, middle.position), max(end, middle.position)
        groups = [group for group in self._groups if group[0].stream is middle.stream]
        first = max((n for n, group in enumerate(groups) if group[0].position <= start), default=0)
        packets = [packet for group in groups[first:] for packet in group]
        last = max(n for n, packet in enumerate(packets) if packet.position <= end)
        return packets[: last + 1]

    def _holds(self, video: Path | None) -> bool:
        return any(group[0].stream.path == video for group in self._groups)


def decode_picture(packets: Sequence[Packet], wanted: Packet) -> Frame | None:
    """The stored picture at `wanted`'s position, or None if it is damaged.

    `packets` start at a keyframe. A live frame is dated by the packet that brought it out of the
    decoder, which is a later one than its own where pictures are stored out of order.
    """
    codec = av.CodecContext.create(wanted.stream.codec, "r")
    last = packets.index(wanted)
    newest: deque[av.VideoFrame] = deque(maxlen=1)
    for number, packet in enumerate(packets[: last + 1]):
        coded = av.Packet(packet.data)
        coded.pts = number  # comes out on its picture, in whatever order they are shown
        newest += decode_intact(codec, coded)
    if not (wanted.stream.live and newest):
        left = [*newest, *decode_intact(codec, None)]
        newest = deque(picture for picture in left if picture.pts == last)
    return to_frame(newest[0], VideoReformatter()) if newest else None
