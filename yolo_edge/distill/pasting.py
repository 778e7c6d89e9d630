"""Objects cut out of the footage, and pasted where they never were.

A fixed camera shows each object before the same few backgrounds, and at the same few places. A
student that only saw those could learn the places in place of the objects.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import cv2
import numpy as np
from numpy.random import Generator

from yolo_edge.datasets import Sample
from yolo_edge.datasets.dataset import spread
from yolo_edge.detections.boxes import area, shared_area
from yolo_edge.model.description import InputSpec
from yolo_edge.model.placement import Placement
from yolo_edge.support.arrays import Floats, Indices, Pixels
from yolo_edge.train.augment import Example, factor, recolour

_BACKGROUND_FRAMES = 25
_MOST_FRAMES = 200
_MOST_CUTOUTS = 1000
_LEAST_SIDE = 8  # pixels
_LEAST_DIFFERENCE = 20  # of 255, in any colour
# An outline that fills less of its box belongs to an object that stands still.
_LEAST_FILLED = 0.3
# An object that shares more of its box with another would bring a part of that one along.
_MOST_SHARED = 0.15
_MOST_HIDDEN = 0.6
_ZOOM = 1.5
# The share of objects that are put close to another, since a small model finds crowds hardest.
_CROWDING = 0.6


@dataclass(frozen=True)
class Cutout:
    """The pixels of an object's box. `opacity` is 1 on the object, and 0 on what lay behind it."""

    pixels: Pixels
    opacity: Floats
    class_id: int


def cut_out(
    samples: Sequence[Sample], load: Callable[[Sample], Pixels], spec: InputSpec
) -> list[Cutout]:
    """The objects that stand free in one camera's frames, which must have one size.

    `load` gives a frame's part of the input. An object's outline is where its box differs from
    the median of the frames.
    """
    frames = [load(sample) for sample in spread(samples, _BACKGROUND_FRAMES)]
    background = np.median(frames, 0).astype(np.uint8)
    cutouts = []
    for sample in spread(samples, _MOST_FRAMES):
        image = load(sample)
        boxes = Placement.fit(sample.width, sample.height, spec).to_content(sample.boxes)
        for index in _free_standing(sample):
            left, top, right, bottom = boxes[index].round().astype(int)
            window = np.s_[top:bottom, left:right]
            pixels = image[window].copy()
            if min(pixels.shape[:2]) >= _LEAST_SIDE:
                opacity = _outline(pixels, background[window])
                cutouts.append(Cutout(pixels, opacity, int(sample.class_ids[index])))
    return spread(cutouts, _MOST_CUTOUTS)


def paste(example: Example, cutout: Cutout, random: Generator) -> Example:
    """Draws into the example's image, unless the place that is drawn would hide another object."""
    room = np.array(example.image.shape[1::-1])
    size = (np.array(cutout.pixels.shape[1::-1]) * factor(random, _ZOOM)).round().astype(int)
    if (size > room).any():
        return example
    corner = random.integers(room - size + 1)
    if len(example.boxes) and random.random() < _CROWDING:
        corner = np.clip(_beside(random.choice(example.boxes), size, random), 0, room - size)
    box = np.concatenate((corner, corner + size)).astype(np.float32)
    if (shared_area(example.boxes, box) > _MOST_HIDDEN * area(example.boxes)).any():
        return example
    pixels = recolour(cast(Pixels, cv2.resize(cutout.pixels, size.tolist())), random)
    opacity = cv2.resize(cutout.opacity, size.tolist())
    left, top, right, bottom = box.astype(int)
    behind = example.image[top:bottom, left:right]
    behind[:] = cv2.blendLinear(pixels, behind, opacity, 1 - opacity)
    return Example(
        example.image,
        np.vstack((example.boxes, box)),
        np.append(example.class_ids, np.int32(cutout.class_id)),
        np.append(example.ignored, False),
    )


def _beside(other: Floats, size: Indices, random: Generator) -> Indices:
    """The top left corner of a box that stands a little before `other`, to its left or right."""
    left, _, right, bottom = other
    corner = random.uniform(left - size[0], right), bottom - size[1] * random.uniform(0.8, 1)
    return np.array(corner, np.intp)


def _free_standing(sample: Sample) -> list[int]:
    boxes = sample.boxes
    shared = shared_area(boxes[:, None], boxes[~sample.ignored]).sum(1) - area(boxes)
    free: list[int] = np.flatnonzero(
        ~sample.ignored & (shared < _MOST_SHARED * area(boxes))
    ).tolist()
    return free


def _outline(pixels: Pixels, background: Pixels) -> Floats:
    """The opacity of each pixel. An object that stands still keeps its whole box."""
    differs = (cv2.absdiff(pixels, background).max(2) > _LEAST_DIFFERENCE).astype(np.float32)
    filled = cv2.morphologyEx(differs, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
    if filled.mean() < _LEAST_FILLED:
        return np.ones(differs.shape, np.float32)
    return cast(Floats, cv2.blur(filled, (3, 3)))
