"""--save: annotated images, videos and segments."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from yolo_edge.images.files import encode_image
from yolo_edge.sources.files import is_still
from yolo_edge.streams.outputs.claims import ClaimedFile, is_repeatable
from yolo_edge.streams.outputs.disk_cap import Share
from yolo_edge.streams.outputs.encoder import Encoder
from yolo_edge.streams.outputs.files import OutputFile, require_unchanged
from yolo_edge.streams.outputs.mp4 import LONGEST_GAP
from yolo_edge.streams.outputs.outlet import Sink
from yolo_edge.streams.outputs.setup import Setup
from yolo_edge.streams.outputs.targets import Targets, is_folder, plan_targets
from yolo_edge.streams.outputs.video import Recording
from yolo_edge.streams.result import Result
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.own_files import write_own

DEFAULT_SEGMENT = 600.0
# Seconds from a failed write to the next try, in a new file.
_RETRY = 5.0


@dataclass(frozen=True)
class Segments:
    seconds: float
    share: Share | None


def sinks(setup: Setup) -> list[Sink]:
    """One for each source, so that their encoders run side by side."""
    config = setup.config
    plans = plan_targets(setup.feeds, str(config.save))
    seconds = config.segment or (DEFAULT_SEGMENT if setup.cap else None)
    if seconds and not any(map(_videos, plans.values())):
        raise YoloEdgeError("--segment and --max-disk apply to video, and this run saves images.")
    shares = {repeatable: _share(setup, plans, repeatable) for repeatable in (False, True)}
    savers: list[Sink] = []
    for feed, targets in zip(setup.feeds, plans.values(), strict=True):
        repeatable = is_repeatable(feed.reader)
        claimed = {}
        for target in dict.fromkeys(targets.values()):
            in_segments = seconds and not is_still(target)
            claim = setup.claims.claim_series if in_segments else setup.claims.claim
            claimed[target] = claim(target, repeatable)
        places = {origin: claimed[target] for origin, target in targets.items()}
        segments = Segments(seconds, shares[repeatable]) if seconds else None
        savers.append(Saver(feed.name, places, segments))
    return savers


def _videos(targets: Targets) -> list[Path]:
    return [target for target in targets.values() if not is_still(target)]


def _share(setup: Setup, plans: Mapping[str, Targets], repeatable: bool) -> Share | None:
    """Files and cameras record under different names, so a trial deletes no camera's past."""
    videos = {
        label: _videos(targets)
        for feed, (label, targets) in zip(setup.feeds, plans.items(), strict=True)
        if is_repeatable(feed.reader) == repeatable
    }
    if not setup.cap or not videos:
        return None
    place = str(setup.config.save)
    names = list(videos) if is_folder(place) else [Path(place).name]
    kind = "files" if repeatable else "live"
    paths = [path for paths in videos.values() for path in paths]
    return setup.cap.share([f"{kind} {name}" for name in names], paths, writers=len(videos))


class Saver(Sink):
    """Files open at their first frame, so a run that fails to start leaves them alone.

    `places` is by the file that a result came from, or None where the source reads none.
    """

    needs_pixels = True
    depth = 32

    def __init__(
        self,
        source: str,
        places: Mapping[Path | None, ClaimedFile],
        segments: Segments | None = None,
    ) -> None:
        first, *others = dict.fromkeys(place.path for place in places.values())
        pattern = first.with_stem(f"{first.stem}-*") if segments else first
        self.name = str(first.parent if others else pattern)
        self.source = source
        self._places = places
        self._segments = segments
        self._recording: Recording | None = None
        self._encoder: Encoder | None = None
        self._position = 0.0
        self._place: ClaimedFile | None = None
        self._failure: OSError | YoloEdgeError | None = None
        self._failed_at = 0.0

    def write(self, result: Result) -> None:
        place = self._places[result.path]
        if is_still(place.path):
            content = encode_image(result.annotated(), place.path.suffix)
            require_unchanged(place)
            write_own(place.path, content)
            return
        if self._failure and time.monotonic() - self._failed_at < _RETRY:
            raise self._failure.with_traceback(None)
        try:
            if self._recording and (place != self._place or self._is_over(self._recording, result)):
                self.close()
            self._encoder = self._encoder or Encoder(result, drawn=True)
            packet = self._encoder.encode(result)
            self._recording = self._recording or Recording(self._open(place, result), packet)
            self._recording.add(packet)
            self._position = result.position
        except (OSError, YoloEdgeError) as error:
            self._failure, self._failed_at = error, time.monotonic()
            self._let_go()
            raise

    def close(self) -> None:
        try:
            if self._recording:
                self._recording.close()
        finally:
            self._let_go()

    def _is_over(self, recording: Recording, result: Result) -> bool:
        if recording.file.is_full or result.position - self._position > LONGEST_GAP:
            return True
        return bool(self._segments and result.position - recording.start >= self._segments.seconds)

    def _open(self, place: ClaimedFile, first: Result) -> OutputFile:
        if self._segments:
            file = OutputFile(place, self._segments.share, started=first.time)
        else:
            file = OutputFile(place, None, again=place == self._place)
        self._place = place
        return file

    def _let_go(self) -> None:
        recording, self._recording = self._recording, None
        self._encoder = None
        if recording:
            self.undelivered += recording.unwritten
            recording.abandon()
