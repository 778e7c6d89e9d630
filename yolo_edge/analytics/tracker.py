"""Gives each object an id that it keeps from frame to frame."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import lap
import numpy as np

from yolo_edge.analytics.candidates import MAX_BOXES, covered_share, usable_rows
from yolo_edge.analytics.motion import SCORE, Motion, measure
from yolo_edge.analytics.track import Track
from yolo_edge.detections import Detections
from yolo_edge.support.arrays import Doubles, Indices
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.values import number

if TYPE_CHECKING:
    import supervision

# The detector's threshold that suits tracking: faint boxes keep a track alive.
TRACKING_CONF = 0.1
# A longer time between two frames is an outage.
OUTAGE_SECONDS = 3.0

# Scores are taken as shares of the best recent one, so that strong and weak detectors look alike.
_LEAST_BEST_SCORE, _BEST_SCORE_SECONDS = 0.5, 60.0
# A box that lies inside a tracked one is mostly a part of it, so its bar is higher.
_BAR, _BAR_WHEN_COVERED = 0.25, 0.45
_ENOUGH_EVIDENCE, _EVIDENCE_SECONDS = 0.28, 0.1
_LEAST_SHOWN_SCORE = 0.14
# A newly confirmed track is a hidden one come back, if their cost is under this.
_RETURN_COST = 0.2
_OTHER_CLASS_COST = 0.65

# How long a track waits for its next box. The longer it was seen, the longer it waits.
_UNCONFIRMED_WAIT, _LEAST_WAIT, _WAIT_A_SECOND_SEEN = 0.25, 0.4, 1.5
_STILL_WAIT_A_SECOND, _MOST_STILL_WAIT = 3.0, 300.0
_REVIEW_SECONDS, _REST_SECONDS = 0.5, 1.0
# A time may go back by this much. More is an outage, and so much is taken to pass in one.
_SHORT_GAP = 0.3
# Tracks that are slower, in their sizes a second, are looked for again after an outage.
_RESTING_SPEED = 0.15
_ZERO = np.array(0.0)


@dataclass(frozen=True, eq=False)
class Tracked:
    """A frame's detections in their order, with each tracked one's steady class.

    `ids` has a whole number for each, or None for a box that is not sure yet or is a duplicate.
    """

    detections: Detections
    ids: list[int | None]

    def to_supervision(self, names: Sequence[str] | None = None) -> "supervision.Detections":
        """The tracked boxes alone, with `tracker_id`, for the `supervision` library."""
        rows = [row for row, track in enumerate(self.ids) if track is not None]
        converted = self.detections[np.array(rows, np.intp)].to_supervision(names)
        converted.tracker_id = np.array([self.ids[row] for row in rows], int)
        return converted


@dataclass(slots=True)
class _Frame:
    """The usable boxes. `rows` are their numbers among all, and `scores` are relative."""

    detections: Detections
    rows: Sequence[int]
    measured: Doubles
    scores: list[float]
    classes: list[int]
    taken: list[int]


class Tracker:
    """Follows the objects that one camera sees.

    A moving object keeps its id while it is hidden for up to `patience` seconds, and a still one
    for up to five minutes. Only a box that scores `start_conf` or more can start a track.
    `class_start_conf` replaces that score for some class ids.
    """

    def __init__(
        self,
        patience: float = 3.0,
        start_conf: float = 0.0,
        class_start_conf: Mapping[int, float] = {},
    ) -> None:
        self._patience = number("patience", patience, 0, _MOST_STILL_WAIT)
        self._start_conf = number("start_conf", start_conf, 0, 1)
        self._class_start_conf = {
            class_id: number("class_start_conf", conf, 0, 1)
            for class_id, conf in class_start_conf.items()
        }
        # Seconds of footage so far. Unlike the frames' times, it skips outages and never goes back.
        self.clock = 0.0
        self.tracks: list[Track] = []
        self._motion = Motion()
        self._time: float | None = None
        self._reviewed = self._rest_checked = -math.inf
        self._best_score = _LEAST_BEST_SCORE
        self._last_id = 0
        self._classes_seen: set[int] = set()

    def update(self, detections: Detections, time: float) -> Tracked:
        """Takes the next frame, also one with no boxes. `time` is in seconds, on any clock."""
        step = self._advance(time)
        classes: list[int] = detections.class_id.tolist()
        if classes and (frame := self._usable(detections, classes)):
            if self.tracks:
                self._match(frame, step)
            self._start_tracks(frame)
        if self.clock - self._reviewed > _REVIEW_SECONDS:
            self._review()
        return self._labelled(detections, classes)

    def boxes(self) -> list[list[float]]:
        """The smoothed box of each of `tracks`. For a hidden one, it is where it is expected."""
        return self._motion.boxes()

    def end_tracks(self) -> None:
        """Forgets every object, as when the picture's size changes. Ids are not used again."""
        for column in range(len(self.tracks)):
            self._end(column)

    def _advance(self, time: float) -> float:
        """Moves the tracks on to this time, and returns the step that `clock` made."""
        if not math.isfinite(time):
            raise YoloEdgeError(f"A frame's time must be a number of seconds, but is {time!r}.")
        step = 0.0 if self._time is None else float(time) - self._time
        self._time = float(time)
        if not -_SHORT_GAP <= step <= OUTAGE_SECONDS:
            self._keep_only_resting_tracks()
            step = _SHORT_GAP
        # Every frame gets a time of its own, by which tracks show that they were seen in it.
        step = max(step, 1e-3)
        self.clock += step
        self._motion.advance(step)
        self._best_score *= math.exp(-step / _BEST_SCORE_SECONDS)
        return step

    def _keep_only_resting_tracks(self) -> None:
        """After an outage, whatever stands where a moving object was is another object."""
        states = zip(self.tracks, self._motion.boxes(), self._motion.speeds(), strict=True)
        for column, (track, box, speed) in enumerate(states):
            if track.still or speed < _RESTING_SPEED:
                self._motion.hold(column, track.resting_box if track.still else box)
            else:
                self._end(column)

    def _usable(self, detections: Detections, classes: list[int]) -> _Frame | None:
        present = set(classes)
        self._classes_seen |= present
        rows: Sequence[int] = range(len(classes))
        measured = None
        if len(present) == 1 and len(classes) <= MAX_BOXES:
            measured = measure(detections.xyxy, detections.confidence)
        if measured is None:
            some = usable_rows(detections)
            detections, rows = detections[some], some.tolist()
            classes = detections.class_id.tolist()
            measured = measure(detections.xyxy, detections.confidence) if rows else None
        if measured is None:
            return None
        scores = measured[SCORE]
        self._best_score = max(_LEAST_BEST_SCORE, self._best_score, scores.item(scores.argmax()))
        scores /= self._best_score
        return _Frame(detections, rows, measured, scores.tolist(), classes, [])

    def _match(self, frame: _Frame, step: float) -> None:
        """Gives boxes to tracks at the least cost."""
        motion, tracks, clock = self._motion, self.tracks, self.clock
        costs = motion.costs(frame.measured)
        if len(self._classes_seen) > 1:
            track_classes = np.array([track.class_id for track in tracks])
            costs += (track_classes[:, None] != frame.detections.class_id) * _OTHER_CLASS_COST
        chosen, matched = _assign(motion.with_second_chance(costs, frame.measured))
        columns, boxes = matched.nonzero()[0].tolist(), chosen.tolist()
        motion.correct(frame.measured, chosen, matched, len(columns))

        rows, scores, classes, taken = frame.rows, frame.scores, frame.classes, frame.taken
        unconfirmed = []
        for column in columns:
            track, box = tracks[column], boxes[column]
            taken.append(box)
            track.last_seen = clock
            track.row = rows[box]
            track.score = score = scores[box]
            if classes[box] == track.class_id:
                track.votes += score * step
            else:
                track.vote_against(classes[box], score * step)
            if not track.id:
                unconfirmed.append(column)

        for column in unconfirmed:
            matched[column] = 0
            track = tracks[column]
            track.evidence += (track.score - track.bar) * math.sqrt(step / _EVIDENCE_SECONDS)
            if track.evidence < 0:
                self._end(column)
            elif track.evidence > _ENOUGH_EVIDENCE:
                self._confirm_or_return(column, costs[:, boxes[column]].tolist())
        if clock - self._reviewed > _REVIEW_SECONDS:
            motion.learn(matched)

    def _confirm_or_return(self, column: int, costs: list[float]) -> None:
        """Gives a track an id: that of a hidden one, if `costs` show that it has come back."""
        track = self.tracks[column]
        hidden = [
            (costs[other] - self._motion.hidden_cost(other), other)
            for other, old in enumerate(self.tracks)
            if old.id and not old.ended and old.last_seen < track.first_seen
        ]
        cost, other = min(hidden, default=(math.inf, column))
        if cost >= _RETURN_COST:
            self._confirm(column)
            return
        # The old track goes on with the new one's filters.
        old = self.tracks[other]
        old.last_seen, old.row, old.score = track.last_seen, track.row, track.score
        self.tracks[column], self.tracks[other] = old, track
        self._motion.confirm(column)
        self._end(other)

    def _confirm(self, column: int) -> None:
        self._last_id += 1
        self.tracks[column].id = self._last_id
        self._motion.confirm(column)

    def _end(self, column: int) -> None:
        self.tracks[column].ended = True
        self._motion.disable(column)

    def _start_tracks(self, frame: _Frame) -> None:
        """Starts a track at each free box that scores over its bar."""
        scores, classes = frame.scores, frame.classes
        untaken = set(range(len(scores))).difference(frame.taken)
        free = [box for box in untaken if scores[box] > _BAR]
        if self._start_conf or self._class_start_conf:
            free = [box for box in free if self._may_start(classes[box], scores[box])]
        if not free:
            return
        free.sort(key=scores.__getitem__, reverse=True)
        corners = frame.detections.xyxy.tolist()
        taken, started = frame.taken, []
        for box in free:
            too_covered = (scores[box] - _BAR) / _BAR_WHEN_COVERED
            covered = covered_share(box, taken, corners, classes, too_covered)
            if covered < too_covered:
                started.append(box)
                taken.append(box)
                seen = corners[box], classes[box], scores[box], frame.rows[box]
                self.tracks.append(Track(*seen, self.clock, _BAR + _BAR_WHEN_COVERED * covered))
        if started:
            self._motion.add(frame.measured, started)
            for column in range(len(self.tracks) - len(started), len(self.tracks)):
                if self.tracks[column].evidence > _ENOUGH_EVIDENCE:
                    self._confirm(column)

    def _may_start(self, class_id: int, relative_score: float) -> bool:
        least = self._class_start_conf.get(class_id, self._start_conf)
        return relative_score > least / self._best_score - 1e-6

    def _review(self) -> None:
        """What needs doing only now and then: noticing stillness, and ending tracks."""
        self._reviewed = clock = self.clock
        if clock - self._rest_checked > _REST_SECONDS:
            self._check_rest()
        kept = []
        for column, track in enumerate(self.tracks):
            hidden = clock - track.last_seen
            if hidden and hidden > self._wait(track):
                track.ended = True
            elif track.still and hidden > _SHORT_GAP:
                self._motion.hold(column, track.resting_box)
            if not track.ended:
                kept.append(column)
        if len(kept) < len(self.tracks):
            self.tracks = [self.tracks[column] for column in kept]
            self._motion.keep(kept)

    def _check_rest(self) -> None:
        self._rest_checked = clock = self.clock
        for track, box in zip(self.tracks, self.boxes(), strict=True):
            if track.last_seen == clock and track.id:
                track.check_rest(box)

    def _wait(self, track: Track) -> float:
        """For how many seconds a track may stay hidden."""
        if not track.id:
            return _UNCONFIRMED_WAIT
        if track.still:
            rested = track.last_seen - track.resting_since
            return max(self._patience, min(_MOST_STILL_WAIT, _STILL_WAIT_A_SECOND * rested))
        seen = track.last_seen - track.first_seen
        return min(self._patience, _LEAST_WAIT + _WAIT_A_SECOND_SEEN * seen)

    def _labelled(self, detections: Detections, classes: list[int]) -> Tracked:
        ids: list[int | None] = [None] * len(classes)
        steady, clock = classes.copy(), self.clock
        for track in self.tracks:
            if track.last_seen == clock and track.id and track.score > _LEAST_SHOWN_SCORE:
                ids[track.row] = track.id
                steady[track.row] = track.class_id
        if steady != classes:
            detections = replace(detections, class_id=np.array(steady, detections.class_id.dtype))
        return Tracked(detections, ids)


def _assign(costs: Doubles) -> tuple[Indices, Doubles]:
    """Each row's column at the least sum of costs, and 1 where that pair costs under 0, else 0."""
    rows, columns = costs.shape
    side = max(rows, columns)
    square = np.zeros((side, side))
    square[:rows, :columns] = np.minimum(costs, _ZERO)
    chosen = lap.lapjv(square, return_cost=False)[0][:rows].astype(np.intp)
    return chosen, -np.sign(square[np.arange(rows), chosen])
