"""Choosing one source's frames: from each stretch of time, the new frame that is most in doubt."""

import math

from yolo_edge.analytics import Tracker
from yolo_edge.sources.files import is_still
from yolo_edge.streams.collecting.collection import Collection
from yolo_edge.streams.collecting.glimpses import Glimpse
from yolo_edge.streams.collecting.naming import source_of
from yolo_edge.streams.collecting.options import LOOKS_A_SECOND
from yolo_edge.streams.collecting.worth import doubt_of
from yolo_edge.streams.result import Result

# These are seconds. Objects have moved too far in a frame that is further off than a neighbour.
FARTHEST_NEIGHBOUR = 0.25
# A track that is lost for longer was more likely hidden than overlooked.
_LONGEST_FLICKER = 1.0
_ROUNDING = 0.002
# From this doubt up, a frame's record gives it as the reason.
_UNSURE = 0.3


class Picker:
    """Takes a source's results in order. The frames that it keeps are `gap` seconds apart or more.

    Once the collection is full, the stretches grow with the time between its frames. So ever fewer
    are written, and a service spares its flash memory.
    """

    def __init__(self, collection: Collection, gap: float) -> None:
        self._collection, self._gap = collection, gap
        # With room for frames that come a little early.
        self._step = 0.7 * min(gap, 1 / LOOKS_A_SECOND)
        self._clip: tuple[str, int, int] | None = None
        self._flicker = _Flicker()
        # The newest glimpse waits for the next, which tells whether a track flickered in it.
        self._newest: Glimpse | None = None
        self._best: Glimpse | None = None
        self._stretch_ends = self._earliest = -math.inf

    def see(self, result: Result) -> None:
        if result.path and is_still(result.path):
            self._begin((source_of(result), 0, 0), result)
            self._offer(_glimpse_of(result), gap=0)
            return
        self._begin((result.origin, result.frame.width, result.frame.height), result)
        waiting = self._newest
        apart = result.position - waiting.result.position if waiting else math.inf
        if apart < self._step:
            return
        returned, renamed = self._flicker.update(result)
        self._newest = glimpse = _glimpse_of(result, renamed)
        if waiting:
            if returned:
                waiting = _glimpse_of(waiting.result, returned, waiting.before)
            if apart <= FARTHEST_NEIGHBOUR:
                waiting.after, glimpse.before = result, waiting.result
            self._offer(waiting, self._gap)

    def finish(self) -> None:
        """Decides on the frames in hand."""
        newest, self._newest = self._newest, None
        if newest:
            self._offer(newest, self._gap)
        self._keep_best(self._gap)

    def _begin(self, clip: tuple[str, int, int], result: Result) -> None:
        """Starts afresh if the result is not from the same clip as the last one."""
        went_back = self._newest and result.position < self._newest.result.position
        if clip != self._clip or went_back:
            self._clip, self._flicker = clip, _Flicker()
            self.finish()
            self._earliest = -math.inf

    def _offer(self, glimpse: Glimpse, gap: float) -> None:
        position = glimpse.result.position + _ROUNDING
        if position >= self._stretch_ends:
            self._keep_best(gap)
        is_better = self._best is None or glimpse.doubt > self._best.doubt
        if position >= self._earliest and is_better and self._collection.is_new(glimpse):
            if self._best is None:
                length = max(gap, self._collection.usual_gap(glimpse.result) / 2)
                self._stretch_ends = glimpse.result.position + length
            self._best = glimpse

    def _keep_best(self, gap: float) -> None:
        best, self._best = self._best, None
        # Another source may have given the same picture meanwhile.
        if best and self._collection.is_new(best):
            self._earliest = best.result.position + gap
            self._collection.add(best)


def _glimpse_of(result: Result, flickers: int = 0, before: Result | None = None) -> Glimpse:
    doubt = doubt_of(result.with_faint().confidence, flickers)
    if flickers:
        return Glimpse(result, "flicker", doubt, before)
    return Glimpse(result, "unsure" if doubt >= _UNSURE else "new", doubt, before)


class _Flicker:
    """Tracks a source's objects, to notice those that the model loses or renames for a moment."""

    def __init__(self) -> None:
        self._tracker = Tracker()
        self._last_seen: dict[int, float] = {}
        self._position = -math.inf

    def update(self, result: Result) -> tuple[int, int]:
        """How many tracks are back that the last frame lacked, and how many have another class."""
        tracked = self._tracker.update(result.detections, result.position)
        recent = result.position - _LONGEST_FLICKER
        self._last_seen = {track: at for track, at in self._last_seen.items() if at >= recent}
        tracks = [track for track in tracked.ids if track is not None]
        returned = sum(self._last_seen.get(track, math.inf) < self._position for track in tracks)
        renamed = int((tracked.detections.class_id != result.detections.class_id).sum())
        self._last_seen |= dict.fromkeys(tracks, result.position)
        self._position = result.position
        return returned, renamed
