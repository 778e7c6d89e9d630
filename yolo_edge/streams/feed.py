"""One source's capture thread: it reconnects, keeps the frames that wait, and counts."""

import logging
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, TypeAlias, cast

from yolo_edge.detections import Detections
from yolo_edge.images.frames import Frame
from yolo_edge.images.masks import Masks
from yolo_edge.model.calibrated_looks import Departure
from yolo_edge.sources import Capture, Reader, Source, SourceDownError
from yolo_edge.sources.reader import Part, is_still
from yolo_edge.sources.view import Mask, check_masks
from yolo_edge.streams.blur import Blur
from yolo_edge.streams.drift import DriftWatch
from yolo_edge.streams.rate import RateLimit
from yolo_edge.streams.result import Result
from yolo_edge.streams.selection import DetectorSettings, Selection
from yolo_edge.streams.still import StillScene
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.values import Size

log = logging.getLogger(__name__)

State: TypeAlias = Literal["connecting", "running", "reconnecting", "finished", "failed"]

# The frames that are decoded ahead: of one file at most, and of all of a run's files together.
_READ_AHEAD, _RUN_READ_AHEAD = 4, 8
# FPS and latency are averaged over this many seconds.
_WINDOW = 3.0


@dataclass(frozen=True)
class SourceStatus:
    """`latency` is seconds from capture to result. `problem` is why the source is not running.

    `dropped` counts frames that the detector was too slow for, not those over `max_fps`. `reused`
    counts those of `frames` that were still, and got an earlier frame's detections. `drift` says
    how its pictures differ from those that an INT8 model was calibrated on, if they do.
    """

    name: str
    state: State
    problem: str | None
    frames: int
    dropped: int
    reconnects: int
    fps: float
    latency: float
    reused: int = 0
    drift: tuple[Departure, ...] = ()


def retry_delay(outage: float) -> float:
    """Quick while an outage is short, and gentle on a camera that stays down."""
    return min(max(outage / 20, 0.2), 5.0)


def _moment(capture: Capture) -> float:
    """Seconds on a file's own time, or on the clock for a live source."""
    return capture.received if capture.position is None else capture.position


class Feed:
    """A live source keeps only its newest frame. A file waits until there is room.

    Everything that the scheduler and the capture thread share is guarded by `changed`.
    While `faint_conf` is set, results also have the `faint` boxes that score over it.
    """

    def __init__(
        self,
        source: Source,
        reader: Reader,
        name: str,
        changed: threading.Condition,
        among: int = 1,
    ) -> None:
        """`among` is the number of sources in the run."""
        self.source, self.reader, self.name = source, reader, name
        self.faint_conf: float | None = None
        self.waiting: deque[tuple[int, Capture]] = deque()
        self.drift_watch = DriftWatch(name)
        self.damaged = False
        self.crash: Exception | None = None
        self.thread = threading.Thread(target=self._run, name="capture", daemon=True)
        self._limit = source.frames
        self._read_ahead = min(_READ_AHEAD, max(1, _RUN_READ_AHEAD // among))
        rates = [rate for rate in (source.max_fps, reader.has_own_rate and source.fps) if rate]
        self._rate = RateLimit(min(rates)) if rates else None
        self.masks = source.mask
        self._selection: Selection
        self._blurred: tuple[int, ...] = ()
        self._blur: Blur | None = None
        self._last_found: Detections | None = None
        self._changed = changed
        self._stop = threading.Event()
        self._state: State = "connecting"
        self._problem: str | None = None
        self._down_since = time.monotonic()
        self._captured = self._taken = self._dropped = self._reconnects = 0
        self._kept = self._reused = 0
        self._path: Path | None = None
        self._in_video = self._images = 0
        self._recent: deque[tuple[float, float]] = deque(maxlen=256)

    @property
    def exhausted(self) -> bool:
        ended = self._state in ("finished", "failed")
        return (ended and not self.waiting) or self._taken == self._limit

    @property
    def masks(self) -> tuple[Mask, ...]:
        """The polygons to ignore. Any thread may set them, and they hold from the next result."""
        return self._polygons

    @masks.setter
    def masks(self, value: Any) -> None:
        self._polygons = polygons = check_masks("mask", value)
        self._masks = Masks(polygons) if polygons else None
        # Someone who moves under a mask must still be followed by the blur.
        ignored = None if self.source.blur else self._masks
        self._scene = StillScene(ignored, self.source.tile) if self.source.skip_still else None

    @property
    def needed_conf(self) -> float:
        """The threshold that the detector has to work with for this source."""
        faint = self.faint_conf
        return self._selection.lowest if faint is None else min(faint, self._selection.lowest)

    def use(self, detector: DetectorSettings) -> None:
        """Finds the source's classes among the detector's. It must come before the first frame."""
        self._selection = Selection(self.source, detector)
        if (blurred := self._selection.blurred) != self._blurred:
            self._blurred, self._blur = blurred, Blur(blurred)

    def start(self) -> None:
        if self.thread.ident is None:
            self.thread.start()

    def forget_drops(self) -> None:
        with self._changed:
            self._dropped = 0

    def take(self) -> tuple[int, Capture]:
        taken = self.waiting.popleft()
        self._taken += 1
        if self._taken == self._limit:
            self.stop()
        self._changed.notify_all()
        return taken

    def drop_taken(self) -> bool:
        """Counts a camera's taken frame as dropped after all, if a newer one is waiting."""
        if not self.waiting or self.waiting[0][1].position is not None:
            return False
        self._taken -= 1
        self._dropped += 1
        self.forget_scene()
        return True

    def shows_nothing_new(self, index: int, capture: Capture, frame: Frame) -> bool:
        """Whether a taken frame can do without the network. Frames are asked about in order."""
        if (scene := self._scene) is None:
            return False
        if index == 0:
            scene.forget()  # another video has begun
        return scene.is_still(frame, _moment(capture))

    def forget_scene(self) -> None:
        """Gives the next frame to the network, still or not."""
        if self._scene:
            self._scene.forget()

    def finish(
        self, index: int, capture: Capture, found: Detections | None, names: Sequence[str]
    ) -> Result:
        """`found` is None for a still frame."""
        now = time.monotonic()
        age = now - capture.received
        path = capture.path
        one_of_several = path and (is_still(path) or len(self.reader.files) > 1)
        frame = self.source.upright(capture.frame)
        detections, faint = self._select(found, (frame.width, frame.height))
        drift = self.drift_watch.see(frame, _moment(capture), path)
        if self._blur:
            if found is not None and path and is_still(path):
                self._blur.note_image(frame)
            frame = self._blur.hide(frame, found, _moment(capture))
        result = Result(
            source=self.name,
            origin=str(path) if one_of_several else self.name,
            index=index,
            time=time.time() - age,
            position=_moment(capture),
            live=capture.position is None,
            path=path,
            frame=frame,
            detections=detections,
            faint=faint,
            names=names,
            reused=found is None,
            drift=drift,
        )
        with self._changed:
            self._recent.append((now, age))
            self._reused += result.reused
        return result

    def stop(self) -> None:
        with self._changed:
            self._stop.set()
            self.waiting.clear()
            self._changed.notify_all()

    def status(self) -> SourceStatus:
        with self._changed:
            now = time.monotonic()
            # The last two always count, so that a slow source shows a rate too.
            recent = list(self._recent)
            recent = [row for row in recent[:-2] if now - row[0] < _WINDOW] + recent[-2:]
            span = recent[-1][0] - recent[0][0] if recent else 0
            flowing = span > 0 and self._state != "reconnecting"
            return SourceStatus(
                name=self.name,
                state=self._state,
                problem=self._problem,
                frames=self._taken,
                dropped=self._dropped,
                reconnects=self._reconnects,
                fps=(len(recent) - 1) / span if flowing else 0.0,
                latency=fmean(age for _, age in recent) if recent else 0.0,
                reused=self._reused,
                drift=self.drift_watch.drift,
            )

    def _select(self, found: Detections | None, size: Size) -> tuple[Detections, Detections | None]:
        """The boxes to report, and the faint ones. They are copies, which a program may change."""
        if found is not None:
            self._last_found = found
        reported, rest = self._selection.split(
            cast(Detections, self._last_found), self._masks, size
        )
        faint = self.faint_conf
        return reported, None if faint is None else rest[rest.confidence > faint]

    def _run(self) -> None:
        try:
            for part in self.reader.parts:
                try:
                    self._read_for_ever(part)
                except (YoloEdgeError, OSError) as error:
                    self.damaged, self._problem = True, str(error)
                    log.error("%s", error)
                if self._stop.is_set() or (self._limit and self._kept >= self._limit):
                    break
        except Exception as error:
            self.crash = error
        with self._changed:
            self._state = "failed" if self.damaged else "finished"
            self._changed.notify_all()

    def _read_for_ever(self, part: Part) -> None:
        while not self._stop.is_set():
            try:
                with closing(part(self._stop)) as captures:
                    for capture in captures:
                        if not self._offer(capture):
                            break
                return
            except SourceDownError as error:
                self._went_down(str(error))
            self._stop.wait(retry_delay(time.monotonic() - self._down_since))

    def _offer(self, capture: Capture) -> bool:
        """Whether more frames are wanted."""
        if self._state != "running":
            self._came_up()
        live = capture.position is None
        self._captured += capture.skipped
        index = self._index_of(capture)
        self._captured += 1
        if not self._within_rate(index, capture):
            return not self._stop.is_set()
        if not live:
            _ = capture.frame  # It will be used, so it is converted here, while the network runs.
        with self._changed:
            if live:
                self._dropped += len(self.waiting) + capture.skipped
                self.waiting.clear()
            self._changed.wait_for(lambda: len(self.waiting) < self._read_ahead)
            if self._stop.is_set():
                return False
            self.waiting.append((index, capture))
            self._kept += not live
            self._changed.notify_all()
        return self._kept != self._limit

    def _within_rate(self, index: int, capture: Capture) -> bool:
        if self._rate is None:
            return True
        if index == 0:
            self._rate.restart()  # another video has begun
        return self._rate.admits(_moment(capture))

    def _index_of(self, capture: Capture) -> int:
        """Each video counts its own frames, and the images count on among themselves."""
        if capture.path is None:
            return self._captured
        if is_still(capture.path):
            self._images += 1
            return self._images - 1
        self._in_video = self._in_video + 1 if capture.path == self._path else 0
        self._path = capture.path
        return self._in_video

    def _came_up(self) -> None:
        if self._state == "reconnecting":
            log.info("%s is up after %.1f s.", self.name, time.monotonic() - self._down_since)
            self._reconnects += 1
            self._problem = None
        self._state = "running"

    def _went_down(self, problem: str) -> None:
        if self._state == "running":
            self._down_since = time.monotonic()
        if problem != self._problem and not self._stop.is_set():
            log.warning("%s is down, and will be tried again. %s", self.name, problem)
        with self._changed:
            self._state, self._problem = "reconnecting", problem
            self._recent.clear()
