"""Notices when a source's pictures stop looking like those that INT8 was calibrated on."""

import logging
from collections.abc import Sequence
from pathlib import Path

from yolo_edge.images.frames import Frame
from yolo_edge.model.calibrated_looks import CalibratedLooks, Departure
from yolo_edge.sources.files import is_still
from yolo_edge.support.errors import listed

log = logging.getLogger(__name__)

# Seconds between the frames that are measured: as a rule, and while a change is in doubt.
_EVERY, _EVERY_IN_DOUBT = 2.0, 0.5
# A change counts once it has lasted this long, which a passing lorry or a flash does not.
_HOLD = 5.0
# It also counts if the source ends first, having spent this share of its time so.
_SHARE_OF_SHORT_SOURCE = 0.25
# Pictures have to come this near again, so that a slow dusk is not reported over and over.
_MARGINS_TO_RETURN = 0.7
# An image file counts as this many seconds, and no gap between two frames counts as more.
_LONGEST_STEP = 1.0


def in_words(drift: Sequence[Departure]) -> str:
    """Such as "darker and greyer"."""
    return listed([departure.change for departure in drift])


class DriftWatch:
    """Follows one source. `drift` is empty while its pictures are in the calibrated ranges.

    It logs once when they leave, and once when they are back. Any thread may read `drift`.
    """

    def __init__(self, source: str) -> None:
        self._calibrated: CalibratedLooks | None = None
        self.drift: tuple[Departure, ...] = ()
        self._source = source
        self._latest: tuple[Departure, ...] = ()
        self._last_moment: float | None = None
        self._clock = self._due = 0.0
        self._changed_at: float | None = None

    def use(self, calibrated: CalibratedLooks | None) -> None:
        """Another model's ranges start the watch afresh. With None, nothing is measured."""
        if calibrated != self._calibrated:
            self._calibrated, self.drift = calibrated, ()
            self._due, self._changed_at = self._clock, None

    def see(self, frame: Frame, moment: float, path: Path | None = None) -> tuple[Departure, ...]:
        """Takes every frame that gets a result, measures a few of them, and gives `drift`.

        `moment` is in seconds, and `path` is the file that the frame is from.
        """
        if (calibrated := self._calibrated) is None:
            return ()
        is_image = path is not None and is_still(path)
        if self._last_moment is not None:
            step = _LONGEST_STEP if is_image else moment - self._last_moment
            self._clock += min(max(step, 0), _LONGEST_STEP)
        self._last_moment = moment
        if is_image or self._clock >= self._due:
            margins = _MARGINS_TO_RETURN if self.drift else 1
            self._judge(calibrated.departures(calibrated.look_of(frame), margins))
            self._due = self._clock + (_EVERY if self._changed_at is None else _EVERY_IN_DOUBT)
        return self.drift

    def end(self) -> None:
        """Settles a change that is still in doubt when the frames end."""
        self._settle_after(_SHARE_OF_SHORT_SOURCE * self._clock)

    def _judge(self, departures: tuple[Departure, ...]) -> None:
        self._latest = departures
        if bool(departures) == bool(self.drift):
            self.drift, self._changed_at = departures, None
        elif self._changed_at is None:
            self._changed_at = self._clock
        self._settle_after(_HOLD)

    def _settle_after(self, seconds: float) -> None:
        if self._changed_at is None or self._clock - self._changed_at < seconds:
            return
        self.drift, self._changed_at = self._latest, None
        if not self.drift:
            log.info("%s: its pictures are back within the calibrated ranges.", self._source)
            return
        log.warning(
            "%s: its pictures are %s than those that this INT8 model was calibrated on (%s), so it "
            "may lose more accuracy than its report says. Export again with such pictures among "
            "those of --calib, or with --fp16.",
            self._source,
            in_words(self.drift),
            "; ".join(map(_figures, self.drift)),
        )


def _figures(departure: Departure) -> str:
    low, high = departure.calibrated
    return f"{departure.measure} {departure.value:.0f}, against {low:.0f} to {high:.0f}"
