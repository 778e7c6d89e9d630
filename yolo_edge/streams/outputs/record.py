"""--record: continuous video with nothing drawn, in segments."""

import time

from yolo_edge.sources.packets import Packet
from yolo_edge.streams.feed import Feed
from yolo_edge.streams.outputs.claims import ClaimedFile, is_repeatable
from yolo_edge.streams.outputs.files import OutputFile
from yolo_edge.streams.outputs.footage import FootageSink
from yolo_edge.streams.outputs.outlet import Sink
from yolo_edge.streams.outputs.save import DEFAULT_SEGMENT, Segments
from yolo_edge.streams.outputs.setup import Setup
from yolo_edge.streams.outputs.targets import labelled, require_folder, shares_for
from yolo_edge.streams.outputs.video import Recording
from yolo_edge.support.errors import YoloEdgeError

_MOST_REORDERED = 16


def sinks(setup: Setup) -> list[Sink]:
    folder = require_folder("--record", setup.config.record)
    if blurred := [feed.name for feed in setup.feeds if feed.source.blur]:
        raise YoloEdgeError(
            f"--record copies the source's own video, in which --blur can hide nothing, and "
            f"{blurred[0]} is to be blurred. Use --save with --segment."
        )
    paths = {feed: folder / f"{label}.mp4" for label, feed in labelled(setup.feeds).items()}
    shares = shares_for(setup.cap, "record", paths, writers_each=1)
    seconds = setup.config.segment or DEFAULT_SEGMENT
    recorders: list[Sink] = []
    for feed, path in paths.items():
        place = setup.claims.claim_series(path, is_repeatable(feed.reader))
        recorders.append(Recorder(feed, place, Segments(seconds, shares[feed])))
    return recorders


class Recorder(FootageSink):
    """A segment starts at a keyframe, so that it plays alone, and no frame falls between two."""

    def __init__(self, feed: Feed, place: ClaimedFile, segments: Segments) -> None:
        super().__init__(feed, str(place.path.with_stem(f"{place.path.stem}-*")))
        self._place, self._segments = place, segments
        self._recording: Recording | None = None
        # The keyframe that ends the segment, and the pictures after it that are shown before it.
        self._ending: list[Packet] = []

    def take(self, packet: Packet) -> None:
        if self._ending:
            keyframe = self._ending[0]
            is_shown_before = packet.stream is keyframe.stream and packet.stamp < keyframe.stamp
            if is_shown_before and len(self._ending) <= _MOST_REORDERED:
                self._ending.append(packet)
                return
            self._cut()
        if recording := self._recording:
            if packet.stream is not recording.stream or not recording.mp4.can_reach(packet):
                self._close()
            elif packet.is_keyframe and self._is_over(recording, packet):
                self._ending = [packet]
                return
        self._add(packet)

    def finish(self) -> None:
        ending, self._ending = self._ending, []
        for packet in ending:
            self._add(packet)
        self._close()

    def _is_over(self, recording: Recording, packet: Packet) -> bool:
        is_long = packet.position - recording.start >= self._segments.seconds
        return is_long or recording.file.is_full

    def _cut(self) -> None:
        """Pictures that are built on both sides of the keyframe go with it into the old segment."""
        keyframe = self._ending[0]
        if len(self._ending) == 1:
            self._ending.clear()
        self.finish()
        self._add(keyframe)

    def _add(self, packet: Packet) -> None:
        if self._recording is None and packet.is_keyframe:
            age = time.monotonic() - packet.position if packet.stream.live else 0
            file = OutputFile(self._place, self._segments.share, started=time.time() - age)
            self._recording = Recording(file, packet, self.rotation_of(packet))
        if recording := self._recording:
            try:
                recording.add(packet)
            except (OSError, YoloEdgeError):
                self._recording = None
                recording.abandon()
                raise

    def _close(self) -> None:
        recording, self._recording = self._recording, None
        if recording:
            try:
                recording.close()
            finally:
                recording.abandon()
