"""How much a frame is worth labelling, by itself and among the others of its source."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from yolo_edge.streams.collecting.records import CollectedFrame
from yolo_edge.support.arrays import Doubles, Floats

# A box is in doubt between the first score and the last, and most of all at the middle one.
LEAST_SCORE, _MOST_DOUBTFUL_SCORE, _SURE_SCORE = 0.1, 0.35, 0.7
# A flicker counts as this many of the most doubtful boxes.
_FLICKER = 2
# A frame in the greatest doubt is worth this many in none.
_MOST_DOUBT_GAIN = 3.0
# Brightness is told apart in steps of this many grey levels.
_LIGHT_STEP = 32
# A longer time without frames is an outage, and makes the frames beside it worth no more.
_MOST_USUAL_GAPS = 8.0
_LEAST_GAP = 1e-3


def doubt_of(scores: Floats | Sequence[float], flickers: int = 0) -> float:
    """From 0 towards 1. It is 0.5 for one box that could as well be wrong as right."""
    each = np.interp(scores, (LEAST_SCORE, _MOST_DOUBTFUL_SCORE, _SURE_SCORE), (0, 1, 0))
    total = float(each.sum()) + _FLICKER * flickers
    return round(total / (1 + total), 3)


def by_source(frames: Iterable[CollectedFrame]) -> dict[str, list[CollectedFrame]]:
    """Each source's frames in the order of time."""
    sources = defaultdict(list)
    for frame in sorted(frames, key=lambda frame: (frame.source, frame.moment)):
        sources[frame.source].append(frame)
    return sources


def usual_gap(frames: list[CollectedFrame]) -> float:
    """The median seconds between one source's frames, which are in the order of time."""
    gaps = np.diff([frame.moment for frame in frames])
    return float(np.median(gaps)) if len(gaps) else 0.0


def least_useful(
    frames: Iterable[CollectedFrame], spare: Collection[str]
) -> Iterator[CollectedFrame]:
    """The frames whose images are in `spare`, in the order in which they are best given up.

    Each is chosen as if those before it were gone.
    """
    sources = by_source(frames)
    while True:
        rated = [
            (worth, source, place)
            for source, own in sources.items()
            for place, worth in enumerate(_worths(own).tolist())
            if own[place].image in spare
        ]
        if not rated:
            return
        # Rating them all anew for each one would take quadratic time. A few go at once, but no
        # two that lie side by side, since each is cheap only while the other stays.
        gone: set[tuple[str, int]] = set()
        for _, source, place in sorted(rated)[: 1 + len(rated) // 20]:
            if gone.isdisjoint([(source, place - 1), (source, place + 1)]):
                gone.add((source, place))
                yield sources[source][place]
        sources = {
            source: left
            for source, own in sources.items()
            if (left := [frame for at, frame in enumerate(own) if (source, at) not in gone])
        }


def _worths(frames: list[CollectedFrame]) -> Doubles:
    """Grows with the time that a frame stands for, with its doubt, and with how rare its light is.

    It shrinks with the number of its source's frames, so that sources share the room.
    """
    usual = max(usual_gap(frames), _LEAST_GAP)
    gaps = np.diff([frame.moment for frame in frames]) / usual
    # The first frame and the last have nothing beyond them, which counts as a long gap.
    gaps = np.pad(gaps.clip(_LEAST_GAP, _MOST_USUAL_GAPS), 1, constant_values=_MOST_USUAL_GAPS / 2)
    time = gaps[:-1] + gaps[1:]
    doubt = 1 + (_MOST_DOUBT_GAIN - 1) * np.array([frame.doubt for frame in frames])
    thumbnails = np.frombuffer(b"".join(frame.thumbnail for frame in frames), np.uint8)
    light = thumbnails.reshape(len(frames), -1).mean(1).astype(int) // _LIGHT_STEP
    rarity = np.sqrt(len(frames) / np.bincount(light)[light])
    worths: Doubles = time * doubt * rarity / rarity.mean() / len(frames)
    return worths
