"""Choosing the range that a tensor's 255 steps cover."""

from collections.abc import Callable
from typing import Literal, TypeAlias

import cv2
import numpy as np

from yolo_edge.arrays import Doubles, Floats
from yolo_edge.calibration.rounding import LEVELS

RangeMethod: TypeAlias = Literal["mse", "minmax", "percentile", "entropy"]

_BINS = 2048
_PERCENTILE = 99.999
# The largest values are mostly objects, so an error there counts for more than one elsewhere.
_CLIPPING_WEIGHT = 16


class Histogram:
    """Counts of magnitudes up to `peak`. Its size does not depend on how much it has seen."""

    def __init__(self, peak: float) -> None:
        # A little over, since the last bin's far edge is not part of it.
        self._top = max(peak, 1e-30) * 1.0001
        self._counts = np.zeros(_BINS)

    def add(self, values: Floats) -> None:
        magnitudes = np.abs(values).reshape(len(values), -1)
        self._counts += cv2.calcHist([magnitudes], [0], None, [_BINS], [0, self._top]).ravel()

    def best_range(self, method: RangeMethod) -> float:
        return _METHODS[method](self._counts) * self._top / _BINS


def _percentile(counts: Doubles) -> int:
    return int(np.searchsorted(counts.cumsum(), counts.sum() * _PERCENTILE / 100)) + 1


def _least_squared_error(counts: Doubles) -> int:
    centres = np.arange(_BINS) + 0.5
    ends = np.arange(_BINS // 32, _BINS + 1, 8)
    beyond = centres - ends[:, None]
    # A value under half a step errs by its own size, which matters for the many zeros of ReLU.
    rounding = np.minimum(centres**2, (ends[:, None] / LEVELS) ** 2 / 12)
    return int(
        ends[(np.where(beyond > 0, _CLIPPING_WEIGHT * beyond**2, rounding) @ counts).argmin()]
    )


def _least_divergence(counts: Doubles) -> int:
    """The end whose 128 levels lose the least information (Kullback-Leibler divergence)."""
    # Zeros are exact in any range, and their spike would drown out the rest.
    counts = np.concatenate(([counts[1]], counts[1:]))

    def divergence(end: int) -> float:
        clipped = counts[:end].copy()
        clipped[-1] += counts[end:].sum()
        used = clipped > 0
        level = (np.arange(end) * (LEVELS + 1) // end)[used]
        coarse = np.bincount(level, counts[:end][used])[level] / np.bincount(level)[level]
        if not coarse.any():
            return np.inf
        true = clipped[used] / clipped.sum()
        return float(true @ np.log(true / np.maximum(coarse / coarse.sum(), 1e-12)))

    return min(range(_BINS, LEVELS, -16), key=divergence)


_METHODS: dict[RangeMethod, Callable[[Doubles], int]] = {
    "mse": _least_squared_error,
    "minmax": lambda _: _BINS,
    "percentile": _percentile,
    "entropy": _least_divergence,
}
