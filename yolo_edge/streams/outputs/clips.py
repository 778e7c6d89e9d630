"""--clips: a picture and a clip of each event."""

import logging
import os
import time
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from io import FileIO
from pathlib import Path
from typing import cast

import numpy as np

from yolo_edge.analytics import Event
from yolo_edge.analytics.regions import Region
from yolo_edge.detections import Detections
from yolo_edge.images.canvas import BgrCanvas
from yolo_edge.images.drawing import Mark, draw_detections, draw_marks
from yolo_edge.images.files import encode_image
from yolo_edge.images.frames import Frame
from yolo_edge.sources.packets import Packet
from yolo_edge.streams.feed import Feed
from yolo_edge.streams.outputs.claims import is_repeatable
from yolo_edge.streams.outputs.clip_options import ClipOptions, EventFiles, event_files
from yolo_edge.streams.outputs.disk_cap import Share
from yolo_edge.streams.outputs.encoder import video_of
from yolo_edge.streams.outputs.files import write_whole
from yolo_edge.streams.outputs.footage import FootageSink
from yolo_edge.streams.outputs.history import History, Timestamp, decode_picture
from yolo_edge.streams.outputs.mp4 import Mp4
from yolo_edge.streams.outputs.outlet import Sink
from yolo_edge.streams.outputs.setup import Setup
from yolo_edge.streams.outputs.targets import labelled, require_folder, shares_for
from yolo_edge.streams.result import Result
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.values import Size

log = logging.getLogger(__name__)

# What a source's history may hold, and the events that may wait for their files.
MOST_BYTES, _MOST_EVENTS = 128_000_000, 10_000
# Seconds of history that are kept for an event that is not yet certain.
_LATEST_EVENT = 30.0
# Seconds for which a packet may be stored behind later ones, and for which a camera is waited for.
_REORDERING, _PATIENCE = 0.5, 3.0


def sinks(setup: Setup) -> list[Sink]:
    config = setup.config
    folder = require_folder("--clips", config.clips)
    paths = {feed: folder / f"{label}.clips" for label, feed in labelled(setup.feeds).items()}
    shares = shares_for(setup.cap, "clips", paths, writers_each=0)
    clippers = {}
    for feed, path in paths.items():
        setup.claims.claim_series(path, is_repeatable(feed.reader))
        clippers[feed.name] = Clipper(feed, folder, config, shares[feed])
    setup.counting.listen(lambda event, result: clippers[result.source].notice(event, result))
    return list(clippers.values())


@dataclass(eq=False)
class _Wanted:
    """An event that waits for its clip. `size` is that of the frame that its box is in."""

    event: Event
    moment: Timestamp
    live: bool
    size: Size
    regions: Sequence[Region]
    files: EventFiles
    has_picture: bool = False


class Clipper(FootageSink):
    """An event is certain only some time after it happened, so its picture is decoded again."""

    def __init__(self, feed: Feed, folder: Path, options: ClipOptions, share: Share | None) -> None:
        super().__init__(feed, f"The clip recorder of {feed.name}")
        self._folder, self._share = folder, share
        self._before, self._after = options.clip_before, options.clip_after
        self._history = History()
        self._noticed: deque[_Wanted] = deque()
        self._wanted: list[_Wanted] = []
        self._newest: Result | None = None
        # No later event will have happened before this.
        self._settled: Timestamp | None = None
        self._decoded: tuple[Packet, Frame | None] | None = None
        self._warned_of_memory = False

    def notice(self, event: Event, result: Result) -> None:
        """Takes an event and the frame that made it certain. It never waits."""
        if not self.is_open or len(self._noticed) + len(self._wanted) >= _MOST_EVENTS:
            self.undelivered += 1
            return
        moment = Timestamp(video_of(result), _position(result, event.position, event.time))
        size = (result.frame.width, result.frame.height)
        regions = result.scene.regions if result.scene else ()
        files = cast(EventFiles, event_files(self._folder, event.id))
        self._newest = result
        self._noticed.append(_Wanted(event, moment, result.live, size, regions, files))

    def write(self, result: Result) -> None:
        position = result.position
        if scene := result.scene:
            settled = _position(result, None if result.live else scene.settled, scene.settled)
            position = max(settled, position - _LATEST_EVENT)
        self._settled = Timestamp(video_of(result), position)
        super().write(result)

    def take(self, packet: Packet) -> None:
        self._history.add(packet)
        while self._history.size > MOST_BYTES:
            self._admit()
            self._save([each for each in self._wanted if self._history.is_in_oldest(each.moment)])
            if self._wanted and not self._warned_of_memory:
                self._warned_of_memory = True
                log.warning("%s cuts clips short, to fit %d MB.", self.name, MOST_BYTES // 10**6)
            self._history.drop_oldest()

    def tick(self) -> None:
        settled = self._settled  # read first, so that all events before it have been noticed
        self._admit()
        for wanted in self._wanted:
            if not wanted.has_picture and self._has_passed(wanted, _REORDERING):
                self._save_picture(wanted)
        self._save([each for each in self._wanted if self._has_passed(each, self._after)])
        if needed := [each.moment for each in self._wanted] + ([settled] if settled else []):
            video = needed[0].video
            earliest = min(moment.position for moment in needed if moment.video == video)
            self._history.drop_before(Timestamp(video, earliest - self._before))

    def finish(self) -> None:
        self._admit()
        self._save(list(self._wanted))

    def _admit(self) -> None:
        while self._noticed:
            self._wanted.append(self._noticed.popleft())

    def _has_passed(self, wanted: _Wanted, seconds: float) -> bool:
        end = wanted.moment.position + max(seconds, _REORDERING)
        if wanted.live and time.monotonic() > end + _PATIENCE and self.is_up_to_date:
            return True
        return self._history.has_passed(Timestamp(wanted.moment.video, end))

    def _save(self, due: Iterable[_Wanted]) -> None:
        for wanted in due:
            self._wanted.remove(wanted)
            if not wanted.has_picture:
                self._save_picture(wanted)
            with self.reporting():
                self._write_new(wanted.files.clip, self._clip(wanted.moment), wanted.live)

    def _clip(self, moment: Timestamp) -> bytearray:
        if not (middle := self._history.nearest(moment)):
            raise YoloEdgeError("No keyframe has come that a clip could start with.")
        start, end = moment.position - self._before, moment.position + self._after
        packets = self._history.around(middle, start, end)
        mp4 = Mp4(packets[0], self._share, self.rotation_of(middle))
        content = bytearray()
        for packet in filter(mp4.can_reach, packets):
            content += mp4.add(packet)
        content += mp4.close()
        return content

    def _save_picture(self, wanted: _Wanted) -> None:
        wanted.has_picture = True
        if frame := self._frame_at(wanted.moment):
            image = frame.to_bgr(wanted.size)
            _draw_event(BgrCanvas(image), wanted.event, wanted.regions)
        else:
            image = cast(Result, self._newest).annotated()
        with self.reporting():
            jpeg = encode_image(image, ".jpg")
            marked = self._share.marked_jpeg(jpeg) if self._share else jpeg
            self._write_new(wanted.files.picture, marked, wanted.live)

    def _frame_at(self, moment: Timestamp) -> Frame | None:
        packet = self._history.nearest(moment)
        if packet is None or abs(packet.position - moment.position) > _REORDERING:
            return None
        # Several events often share a frame.
        if self._decoded is None or self._decoded[0] is not packet:
            start = packet.position - (_REORDERING if packet.stream.live else 0)
            packets = self._history.around(packet, start, packet.position)
            self._decoded = packet, decode_picture(packets, packet)
        stored = self._decoded[1]
        return stored and packet.stream.display.turned(self.rotation_of(packet)).apply(stored)

    def _write_new(self, path: Path, content: bytes | bytearray, live: bool) -> None:
        """Writes all of a file or none. It is named by a new id, so it replaces nothing."""
        self._folder.mkdir(parents=True, exist_ok=True)
        # Its stem is the id too, so the cap takes over one that a crash leaves behind.
        unfinished = path.with_name(f"{path.name}-part")
        cap = self._share.cap if self._share else None
        try:
            if cap:
                cap.make_room(path, len(content), keep=not live)
            with FileIO(unfinished, "x") as file:
                write_whole(file, content)
                if self.is_open:  # A stop has no time to wait for the disk with each clip.
                    os.fsync(file.fileno())
            unfinished.rename(path)
        finally:
            unfinished.unlink(missing_ok=True)
            if cap:
                cap.add_closed(path)


def _position(result: Result, position: float | None, unix_time: float) -> float:
    """On the clock of the results, of something that a live source dates by the time of day."""
    return result.position - (result.time - unix_time) if position is None else position


def _draw_event(canvas: BgrCanvas, event: Event, regions: Sequence[Region]) -> None:
    """The object's box and track, and its line or zone."""
    box = np.array([event.box], np.float32)
    found = Detections(box, np.ones(1, np.float32), np.array([event.class_id], np.int32))
    draw_detections(canvas, found, [event.label] * (event.class_id + 1), ids=[event.track])
    caption = (event.name, event.direction or event.event)
    draw_marks(canvas, [Mark(each.points, caption) for each in regions if each.name == event.name])
