"""Our tracker and counter, and the `trackers` package's with supervision's `LineZone`."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import supervision
import trackers

from benchmarks.tracking.footage import Footage
from yolo_edge.analytics import Line, ObjectCounter, Tally, Tracker

Tracks = list[supervision.Detections]


class Ours:
    name = "yolo-edge"

    def track(self, footage: Footage) -> tuple[Tracks, float]:
        """Each frame's tracked boxes, and the seconds that tracking took."""
        tracker = Tracker()
        start = time.perf_counter()
        results = [tracker.update(shot.detections, shot.time) for shot in footage.shots]
        seconds = time.perf_counter() - start
        return [result.to_supervision() for result in results], seconds

    def count(self, footage: Footage, _: Tracks, lines: Sequence[Line]) -> list[np.ndarray]:
        """In and out at each line, for each setting of the counter."""
        counter = ObjectCounter(["person"], lines)
        for shot in footage.shots:
            counter.update(shot.detections, footage.size, shot.time)
        counter.finish()
        tallies = [[Tally(line.name, "person", way) for way in Line.directions] for line in lines]
        return [np.array([[counter.totals.get(tally, 0) for tally in pair] for pair in tallies])]


@dataclass(frozen=True)
class Peer:
    name: str
    kind: type
    by_time: bool

    def track(self, footage: Footage) -> tuple[Tracks, float]:
        tracker = self.kind() if self.by_time else self.kind(frame_rate=footage.fps)
        inputs = [shot.detections.to_supervision() for shot in footage.shots]
        times = [shot.time if self.by_time else None for shot in footage.shots]
        frames = list(zip(inputs, times, strict=True))
        start = time.perf_counter()
        results = [tracker.update(detections, timestamp=at) for detections, at in frames]
        seconds = time.perf_counter() - start
        return [result[result.tracker_id >= 0] for result in results], seconds

    def count(self, footage: Footage, tracks: Tracks, lines: Sequence[Line]) -> list[np.ndarray]:
        frames = _at_one_line(footage, tracks, lines)
        return [_line_zone(frames, len(lines), threshold) for threshold in (1, 3, 8)]


def _at_one_line(footage: Footage, tracks: Tracks, lines: Sequence[Line]) -> Tracks:
    """Each track once for each line that it meets, moved so that this line lies at x = 0.

    One `LineZone` then counts what one for each line would, in a fraction of the time. The class
    is the line's number. Lines must be upright or level, and go right across the picture.
    """
    axes = ["xy".index(line.name[0]) for line in lines]
    places = np.multiply([line.points[0] for line in lines], footage.size)[range(len(lines)), axes]
    bottom = supervision.Position.BOTTOM_CENTER
    past = [each.get_anchors_coordinates(bottom)[:, axes] - places for each in tracks]
    ids = [each.tracker_id.astype(int) for each in tracks]
    sides = np.zeros((2, np.concatenate(ids).max() + 1, len(lines)), bool)
    for track, distance in zip(ids, past, strict=True):
        sides[:, track] |= np.stack((distance <= 0, distance >= 0))
    meets, frames = sides.all(0), []
    for track, distance in zip(ids, past, strict=True):
        row, line = meets[track].nonzero()
        points = np.outer(distance[row, line], [1, 0, 1, 0])
        pairs = track[row] * len(lines) + line
        frames.append(supervision.Detections(points, class_id=line, tracker_id=pairs))
    return frames


def _line_zone(frames: Tracks, lines: int, threshold: int) -> np.ndarray:
    zone = supervision.LineZone(
        supervision.Point(0, -1),
        supervision.Point(0, 1),
        [supervision.Position.BOTTOM_CENTER],
        minimum_crossing_threshold=threshold,
    )
    for frame in frames:
        zone.trigger(frame)
    ways = zone.in_count_per_class, zone.out_count_per_class
    return np.array([[way.get(line, 0) for way in ways] for line in range(lines)])


_KINDS = {
    "SORT": trackers.SORTTracker,
    "ByteTrack": trackers.ByteTrackTracker,
    "OC-SORT": trackers.OCSORTTracker,
    "BoT-SORT": trackers.BoTSORTTracker,
    "C-BIoU": trackers.CBIoUTracker,
}
# They take each frame's time or else the mean rate, and neither is always the better.
PEERS = [
    Peer(name + suffix, kind, by_time=not suffix)
    for name, kind in _KINDS.items()
    for suffix in ("", ", by the mean rate")
]
