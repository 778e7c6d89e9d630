"""Sharing out a student's few pixels by where its camera's small objects are.

A fixed camera sees distant objects in the same part of its view all day, and has walls, sky and
near ground that a few pixels do for. Thavamani and others used this for driving, in "FOVEA:
Foveated image magnification for autonomous navigation" (2021).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from yolo_edge.datasets import Sample
from yolo_edge.model.description import WARP_STRIPS, Warp
from yolo_edge.support.arrays import Doubles
from yolo_edge.support.values import Size

_CELLS = 128
_MOST_ASPECT = 8
# In pixels of the input. An object of this side asks for as many pixels as the empty picture does,
# and one under the least side asks for no more than one of that side.
_EASY_SIDE, _LEAST_SIDE = 96, 8
# As a share of the picture's longer side. Later objects are near these ones, not just on them.
_SPREAD = 0.07
# In an object's own heights, times its tallness. A car keeps to its lane, but a person can walk
# sideways and stay as small, so a few people say much about the rows that need pixels and little
# about the columns.
_SIDEWAYS_SPREAD = 2.5
# Boxes whose edges fall in the same cells of a grid this fine are one object that stands still.
_STILL_CELLS = 48
# Against an even resize. The floor is for the objects that a few minutes did not show.
_LEAST_ZOOM, _MOST_ZOOM = 0.35, 2.4
# A warp that enlarges the objects by less than this is not worth having.
_LEAST_GAIN = 1.05
# People hide each other side by side, so tall boxes are widened by this power of their tallness.
_SQUARING = 0.45


@dataclass(frozen=True)
class Focus:
    """A warp, and the width over the height of the input that it is best in."""

    warp: Warp
    shape: float

    def suits(self, size: Size, tolerance: float) -> bool:
        return abs(math.log(size[0] / size[1] / self.shape)) <= math.log(tolerance)


def focus_for(samples: Sequence[Sample], pixels: int) -> Focus | None:
    """For an input of about that many pixels.

    None where the frames differ in shape, or where an even resize would do as well.
    """
    aspect = samples[0].width / samples[0].height
    if not 1 / _MOST_ASPECT <= aspect <= _MOST_ASPECT:
        return None
    boxes = np.concatenate([s.boxes[~s.ignored] / ((s.width, s.height) * 2) for s in samples])
    extents = np.maximum(boxes[:, 2:] - boxes[:, :2], 1 / _CELLS)
    sides = np.sqrt(extents.prod(1) * pixels)
    needs = _weights(boxes) * (_EASY_SIDE / np.maximum(sides, _LEAST_SIDE)) ** 2

    def typical(values: Doubles) -> float:
        return float(np.exp(np.average(np.log(values), weights=needs)))

    tallness = max(typical(extents[:, 1] / extents[:, 0]) / aspect, 1)
    sideways = _SIDEWAYS_SPREAD * tallness * typical(extents[:, 1]) / aspect
    spreads = max(_SPREAD * max(1, 1 / aspect), sideways), _SPREAD * max(1, aspect)
    zooms = [_zooms(boxes[:, axis::2], needs, spreads[axis]) for axis in (0, 1)]
    warp = Warp(aspect, *map(_edges, zooms))
    middles = ((boxes[:, :2] + boxes[:, 2:]) / 2 * _CELLS).astype(int).clip(0, _CELLS - 1)
    across, down = (typical(zooms[axis][middles[:, axis]]) for axis in (0, 1))
    one_shape = all(warp.suits(sample.width, sample.height) for sample in samples)
    if not one_shape or math.sqrt(across * down) < _LEAST_GAIN:
        return None
    # The input's shape undoes half of the warp's distortion of the objects. Training does the rest.
    return Focus(warp, aspect * math.sqrt(down / across) * tallness**_SQUARING)


def _weights(boxes: Doubles) -> Doubles:
    """With a mean of 1. A parked car counts once, since it is easy to learn at any size."""
    cells = (boxes * _STILL_CELLS).astype(int)
    _, places, repeats = np.unique(cells, axis=0, return_inverse=True, return_counts=True)
    weights: Doubles = len(boxes) / len(repeats) / repeats[places.ravel()]
    return weights


def _zooms(spans: Doubles, needs: Doubles, spread: float) -> Doubles:
    """How much to enlarge each cell along one axis, given each box's start and end on it.

    A box is placed to about a pixel, so its error is its need over the zoom. For a fixed number
    of pixels, the sum of those is least where the zoom is the root of the need.
    """
    firsts, lasts = (spans * _CELLS).astype(int).clip(0, _CELLS - 1).T
    each = needs * _CELLS / (lasts - firsts + 1) / len(needs)
    steps = np.bincount(firsts, each, _CELLS + 1) - np.bincount(lasts + 1, each, _CELLS + 1)
    need = steps.cumsum()[None, :_CELLS]
    smooth = cv2.GaussianBlur(need, (0, 0), spread * _CELLS, borderType=cv2.BORDER_REFLECT)
    zooms: Doubles = np.sqrt(1 + smooth[0])
    for _ in range(20):  # Clipping moves the mean, and so on.
        zooms = (zooms / zooms.mean()).clip(_LEAST_ZOOM, _MOST_ZOOM)
    return zooms


def _edges(zooms: Doubles) -> tuple[float, ...]:
    reached = np.append(0, zooms.cumsum()) / zooms.sum()
    edges = np.interp(np.linspace(0, 1, WARP_STRIPS + 1), reached, np.linspace(0, 1, len(reached)))
    return tuple(edges.round(4).tolist())
