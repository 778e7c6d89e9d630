"""How the images looked that an INT8 model was calibrated on, and whether a frame looks so too."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple, TypeAlias

import msgspec
import numpy as np

from yolo_edge.images.frames import Frame
from yolo_edge.images.look import Look
from yolo_edge.model.description import Count, InputSpec, Resize, Warp
from yolo_edge.model.placement import Placement

_Level: TypeAlias = Annotated[float, msgspec.Meta(ge=0)]
Span: TypeAlias = tuple[_Level, _Level]
Spans: TypeAlias = Annotated[tuple[Span, ...], msgspec.Meta(min_length=1)]

# Of photographs, this share at each end is left out: one night shot does not calibrate for nights.
_ODD_SHARE = 0.03


class _Scale(NamedTuple):
    """Two values of a measure are alike within the factor `margin`, once `floor` is added to both.

    `less` and `more` are the words for a departure. `less` is None where less does no harm.
    """

    floor: float
    margin: float
    less: str | None
    more: str

    def distance(self, one: float, other: float) -> float:
        """In margins."""
        return abs(math.log((one + self.floor) / (other + self.floor), self.margin))


_SCALES = {
    "brightness": _Scale(8, 1.5, "darker", "brighter"),
    "contrast": _Scale(4, 1.5, "lower in contrast", "higher in contrast"),
    "colour": _Scale(2, 2.0, "greyer", "more colourful"),
    "noise": _Scale(2, 1.8, None, "noisier"),
    "haze": _Scale(50, 1.5, None, "hazier"),
}


@dataclass(frozen=True)
class Departure:
    """A `measure` of `Look` whose `value` is far from `calibrated`, the nearest calibrated range.

    `change` says it in a word, such as "darker".
    """

    measure: str
    change: str
    value: float
    calibrated: tuple[float, float]


class CalibratedLooks(msgspec.Struct, frozen=True):
    """For each measure of `Look`, the ranges that the images covered, from low to high.

    Images of day and of night give two ranges, and dusk lies in neither. All were measured as an
    input of `width`, `height`, `resize` and `warp` holds them, whatever input the model now has.
    """

    width: Count
    height: Count
    resize: Resize
    brightness: Spans
    contrast: Spans
    colour: Spans
    noise: Spans
    haze: Spans
    warp: Warp | None = None
    version: int = 2

    @classmethod
    def of(
        cls, spec: InputSpec, footage: Sequence[Look], photographs: Sequence[Look]
    ) -> "CalibratedLooks":
        """Every look of `footage` counts, since it may stand for a long stretch of time."""
        odd = int(_ODD_SHARE * len(photographs))
        spans = {}
        for measure, scale in _SCALES.items():
            usual = sorted(getattr(look, measure) for look in photographs)
            usual = usual[odd : len(usual) - odd]
            spans[measure] = _spans(usual + [getattr(look, measure) for look in footage], scale)
        return cls(spec.width, spec.height, spec.resize, warp=spec.warp, **spans)  # type: ignore[arg-type]

    @property
    def spans(self) -> dict[str, Spans]:
        return {measure: getattr(self, measure) for measure in _SCALES}

    def look_of(self, frame: Frame) -> Look:
        spec = InputSpec(self.width, self.height, self.resize, warp=self.warp)
        place = Placement.fit(frame.width, frame.height, spec)
        return Look.of(place.content_of(frame))

    def departures(self, look: Look, margins: float = 1) -> tuple[Departure, ...]:
        """The measures in which `look` lies more than that many margins from every range."""
        found = []
        for measure, spans in self.spans.items():
            scale, value = _SCALES[measure], getattr(look, measure)
            distances = [scale.distance(value, min(max(value, low), high)) for low, high in spans]
            nearest = spans[np.argmin(distances)]
            change = scale.less if value < nearest[0] else scale.more
            is_harmless = scale.less is None and value < spans[-1][1]
            if change and not is_harmless and min(distances) > margins:
                found.append(Departure(measure, change, round(value, 1), nearest))
        return tuple(found)


def _spans(values: Iterable[float], scale: _Scale) -> Spans:
    """Ranges that hold all values. A gap that is wider than a margin parts two of them."""
    spans: list[Span] = []
    for value in sorted(round(value, 1) for value in values):
        if spans and scale.distance(value, spans[-1][1]) <= 1:
            spans[-1] = spans[-1][0], value
        else:
            spans.append((value, value))
    return tuple(spans)
