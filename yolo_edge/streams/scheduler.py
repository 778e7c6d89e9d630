"""Any number of sources through one detector, as an iterator of results."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from yolo_edge.detections import Detections
from yolo_edge.detections.tiles import input_sizes
from yolo_edge.images.frames import Frame
from yolo_edge.model.calibrated_looks import CalibratedLooks
from yolo_edge.runtime.backend import Forecast, Pending, Underway
from yolo_edge.sources import Capture, Reader
from yolo_edge.sources.options import AnySource, Source, SourceOptions
from yolo_edge.streams.feed import Feed, SourceStatus
from yolo_edge.streams.overlap import LiveOverlap
from yolo_edge.streams.result import Result
from yolo_edge.streams.selection import DetectorSettings, Selection
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.files import unused_name
from yolo_edge.support.values import Size

MAX_SOURCES = 256
# While one batch is in the network, this many still frames are read past to find it another.
_MOST_IN_HAND = 24
# Seconds between looks at an idle run, and at outputs that are holding a file back.
_IDLE, _HELD = 0.2, 0.005
_CLOSING, _FIRST_FRAME = 0.5, 3.0


class _Taken(NamedTuple):
    """A frame that has left its source's queue."""

    feed: Feed
    number: int
    capture: Capture


class _Started(NamedTuple):
    """A batch. `pending` gives the detections of those of its frames that are not `still`."""

    frames: list[_Taken]
    still: list[bool]
    pending: Pending

    def forecast(self) -> Forecast | None:
        return self.pending.forecast() if isinstance(self.pending, Underway) else None


# A frame and its detections, or None if it is still.
_Found: TypeAlias = tuple[_Taken, Detections | None]


class BatchDetector(DetectorSettings, Protocol):
    """The part of `Detector` that streams use."""

    @property
    def max_batch(self) -> int: ...
    @property
    def backend(self) -> str: ...
    @property
    def precision(self) -> str: ...
    @property
    def calibrated_on(self) -> CalibratedLooks | None: ...
    def start(
        self, images: Sequence[Frame], /, *, conf: float = ..., tiles: Sequence[Size | None] = ...
    ) -> Pending: ...


def _start(detector: BatchDetector, batch: list[tuple[Feed, Frame]]) -> Pending:
    """One batch has one threshold: the lowest that its sources need."""
    own: dict[str, Any] = {}
    if (conf := min(feed.needed_conf for feed, _ in batch)) != detector.conf:
        own["conf"] = conf
    if any(tiles := [feed.source.tile for feed, _ in batch]):
        own["tiles"] = tiles
    return detector.start([frame for _, frame in batch], **own)


class Streams:
    """Reads every source on a thread of its own, and detects on the thread that iterates.

        with Detector() as detector, Streams([0, "rtsp://gate/live"]) as streams:
            for result in streams.detect(detector):
                print(result.source, result.detections.xyxy)

    A live source gives its newest frame and reconnects for ever. A file gives every frame in
    order. `frames` ends each source after that many results. It and the other `options`, such as
    `max_fps`, `conf` and `rotate`, hold for each source that does not set its own.
    """

    def __init__(
        self, sources: AnySource | Iterable[AnySource], frames: int | None = None, **options: Any
    ) -> None:
        shared = SourceOptions.from_keywords({"frames": frames, **options}).given()
        listed = [source.inheriting(shared) for source in Source.each_of(sources)]
        if not 1 <= len(listed) <= MAX_SOURCES:
            raise YoloEdgeError(f"Give 1 to {MAX_SOURCES} sources, not {len(listed)}.")
        self._changed = threading.Condition()
        self._closed = False
        self.feeds: list[Feed] = []
        for source in listed:
            reader = Reader(source, among=len(listed))
            name = unused_name(reader.name, lambda name: any(f.name == name for f in self.feeds))
            self.feeds.append(Feed(source, reader, name, self._changed, len(listed)))
        # Among others, a missing camera is waited for. Alone, it is most likely a mistake.
        if len(self.feeds) == 1:
            self.feeds[0].reader.check_camera()
        self._turns = list(self.feeds)
        # Frames on their way to being results, oldest first. They outlast a loop that is left.
        self._unread: deque[_Found] = deque()
        self._started: deque[_Started] = deque()
        self._returned: deque[_Taken] = deque()
        self._last_used: tuple[BatchDetector, float] | None = None
        self._failure: Exception | None = None
        self._overlap = LiveOverlap()
        self._is_live = any(feed.reader.live for feed in self.feeds)

    def detect(self, detector: BatchDetector) -> Iterator[Result]:
        """Results until every source has ended. Raises at the end if a source was damaged.

        A loop that is left may be taken up again, with any detector, and loses no frame.
        """
        while self._advance(detector, lambda: False):
            if self._unread:
                yield self._next_result(detector)
        if problems := [feed.status().problem for feed in self.feeds if feed.damaged]:
            raise YoloEdgeError(" ".join(map(str, problems)))

    def batches(
        self, detector: BatchDetector, hold_files: Callable[[], bool] = lambda: False
    ) -> Iterator[list[Result]]:
        """Each batch's results, and an empty list now and then while no frame is ready.

        While `hold_files()` is true, only live sources are served.
        """
        while self._advance(detector, hold_files):
            yield [self._next_result(detector) for _ in range(len(self._unread))]

    def frame_sizes(self) -> Iterator[Size]:
        """The (width, height) of each source's pictures and tiles, or none if one is unknown.

        It is for `Detector(frame_sizes=...)`, and does nothing until it is iterated. Then it waits
        a few seconds for the first frame of a live source that does not state its size.
        """
        sizes = {feed: feed.reader.expected_size() for feed in self.feeds}
        unknown = [feed for feed, size in sizes.items() if size is None]
        if not all(feed.reader.live for feed in unknown):
            return
        for feed in unknown:
            feed.start()
        with self._changed:
            if not self._changed.wait_for(lambda: all(f.waiting for f in unknown), _FIRST_FRAME):
                return
            found = {feed: size or feed.waiting[0][1].size for feed, size in sizes.items()}
        for feed, size in found.items():
            yield from input_sizes(feed.source.upright_size(size), feed.source.tile)

    def check(self, detector: BatchDetector) -> None:
        """Raises if a source names a class that the detector lacks. Iterating checks that too."""
        for feed in self.feeds:
            Selection(feed.source, detector)

    def status(self) -> list[SourceStatus]:
        return [feed.status() for feed in self.feeds]

    def stop(self) -> None:
        """Ends the iteration after the batches in hand. Any thread may call it."""
        self._closed = True
        for feed in self.feeds:
            feed.stop()

    def close(self) -> None:
        """Stops, and waits briefly. A thread that is still connecting ends by its time-out."""
        self.stop()
        deadline = time.monotonic() + _CLOSING
        for feed in self.feeds:
            if feed.thread.is_alive():
                feed.thread.join(max(0, deadline - time.monotonic()))

    def __enter__(self) -> "Streams":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _next_result(self, detector: BatchDetector) -> Result:
        (feed, index, capture), found = self._unread.popleft()
        return feed.finish(index, capture, found, detector.names)

    def _advance(self, detector: BatchDetector, hold_files: Callable[[], bool]) -> bool:
        """Finishes the next batch into `_unread`, unless that holds frames. False at the end."""
        self._use(detector)
        if self._unread:
            return True
        self._overlap.caller_returns()
        is_stale = self._is_live and self._has_stale_batch()
        if not is_stale:
            self._start_ahead(detector, hold_files)
        if not self._started:
            failure, self._failure = self._failure, None
            if failure:
                raise failure
            for feed in self.feeds:
                feed.drift_watch.end()
            return False
        frames, still, pending = self._started[0]
        found = iter(pending())
        self._started.popleft()
        for taken, is_still in zip(frames, still, strict=True):
            self._unread.append((taken, None if is_still else next(found)))
        if is_stale:
            with self._changed:
                self._unread = deque(each for each in self._unread if not each[0].feed.drop_taken())
        self._overlap.caller_leaves()
        return True

    def _has_stale_batch(self) -> bool:
        """Whether one was started ahead, and the caller then stayed away for long."""
        running = self._started[0].forecast() if self._started else None
        return running is not None and self._overlap.is_stale(running)

    def _use(self, detector: BatchDetector) -> None:
        """What was begun with another detector or another threshold is done again."""
        if not hasattr(detector, "start"):
            raise YoloEdgeError(f"Expected a Detector, but got {type(detector).__name__}.")
        if self._last_used == (detector, detector.conf):
            return
        for feed in self.feeds:
            feed.use(detector)
            feed.drift_watch.use(detector.calibrated_on)
        if self._last_used is None:
            for feed in self.feeds:
                feed.forget_drops()  # `frame_sizes` may have started it before the model loaded.
                feed.start()
        self._last_used = detector, detector.conf
        begun = [taken for taken, _ in self._unread]
        begun += [taken for batch in self._started for taken in batch.frames]
        self._unread.clear()
        self._started.clear()
        self._failure = None
        self._give_back(begun)

    def _give_back(self, frames: list[_Taken]) -> None:
        self._returned.extendleft(reversed(frames))
        for feed in self.feeds:
            feed.forget_scene()

    def _start_ahead(self, detector: BatchDetector, hold_files: Callable[[], bool]) -> None:
        """An error is kept in `_failure`, to come after the results of the frames before it."""
        try:
            while not self._failure and self._may_start_another(detector, hold_files):
                held = hold_files()
                if not self._returned and not self._wait_for_frame(held):
                    return
                self._started.append(self._start_batch(detector, held))
        except Exception as error:
            self._failure = error

    def _may_start_another(self, detector: BatchDetector, hold_files: Callable[[], bool]) -> bool:
        """Files keep two batches in the network. With cameras, this waits for the last moment."""
        if self._is_live:
            if len(self._started) != 1:
                return not self._started
            running, held = self._started[0].forecast(), hold_files()
            return running is not None and self._overlap.wait_to_start(
                running, lambda: self._count_ready(held, detector.max_batch)
            )
        in_network = sum(not all(batch.still) for batch in self._started)
        in_hand = sum(len(batch.frames) for batch in self._started)
        return len(self._started) < 2 or (in_network == 1 and in_hand < _MOST_IN_HAND)

    def _start_batch(self, detector: BatchDetector, held: bool) -> _Started:
        """Whatever is ready now. Still frames take no room in the detector's batch."""
        frames: list[_Taken] = []
        still: list[bool] = []
        changed: list[tuple[Feed, Frame]] = []
        most = max(detector.max_batch, len(self.feeds))
        began = time.monotonic()
        try:
            while len(changed) < detector.max_batch and len(frames) < most:
                if not (taken := self._take(held)):
                    break
                frames.append(taken)
                feed, number, capture = taken
                frame = feed.source.upright(capture.frame)
                still.append(feed.shows_nothing_new(number, capture, frame))
                if not still[-1]:
                    changed.append((feed, frame))
            if changed:
                self._overlap.preparing.add((time.monotonic() - began) / len(changed))
            return _Started(frames, still, _start(detector, changed) if changed else list)
        except BaseException:
            self._give_back(frames)
            raise

    def _wait_for_frame(self, held: bool) -> bool:
        """Waits briefly. False if no frame will ever come."""

        def ended() -> bool:
            return self._closed or all(feed.exhausted for feed in self.feeds)

        with self._changed:
            self._changed.wait_for(lambda: self._in_turn(held) or ended(), _HELD if held else _IDLE)
            for feed in self.feeds:
                if feed.crash:
                    raise feed.crash
            return not ended()

    def _take(self, held: bool) -> _Taken | None:
        if self._returned:
            return self._returned.popleft()
        with self._changed:
            if not (feed := self._in_turn(held)):
                return None
            self._turns.remove(feed)
            self._turns.append(feed)
            return _Taken(feed, *feed.take())

    def _in_turn(self, held: bool) -> Feed | None:
        """The longest unserved source that has a frame ready."""
        return next(self._ready(held), None)

    def _count_ready(self, held: bool, most: int) -> int:
        with self._changed:
            return min(most, sum(len(feed.waiting) for feed in self._ready(held)))

    def _ready(self, held: bool) -> Iterator[Feed]:
        ready = (feed for feed in self._turns if feed.waiting)
        return (feed for feed in ready if not held or feed.waiting[0][1].position is None)
