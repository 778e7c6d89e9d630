"""Random changes to training images, and to their boxes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from yolo_edge.datasets import Sample
from yolo_edge.detections.boxes import area
from yolo_edge.model.description import InputSpec
from yolo_edge.model.placement import Placement
from yolo_edge.support.arrays import Floats, Pixels

HUE_TURNS = 0.015
SATURATION = 1.5
EXPOSURE = 1.4
MOSAIC_ZOOM = 1.4
PLAIN_ZOOM = 1.15
LEAST_VISIBLE = 0.25
_LEAST_SIDE = 2.0  # pixels
# BGR to brightness and two axes of colour (YIQ).
_TO_YIQ = np.array([[0.114, 0.587, 0.299], [-0.322, -0.274, 0.596], [0.312, -0.523, 0.211]])
_FROM_YIQ = np.linalg.inv(_TO_YIQ)


class Example(NamedTuple):
    """A BGR image of the network's size. `ignored` marks boxes that teach nothing."""

    image: Pixels
    boxes: Floats
    class_ids: NDArray[np.int32]
    ignored: NDArray[np.bool_]


def recolour(image: Pixels, random: Generator, hue_turns: float = HUE_TURNS) -> Pixels:
    """Hue, saturation and exposure are all linear in YIQ, so one pass does the three."""
    angle = 2 * np.pi * random.uniform(-hue_turns, hue_turns)
    cos, sin = factor(random, SATURATION) * np.array((np.cos(angle), np.sin(angle)))
    change = factor(random, EXPOSURE) * np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]])
    return cast(Pixels, cv2.transform(image, _FROM_YIQ @ change @ _TO_YIQ))


def factor(random: Generator, most: float) -> float:
    """From 1 / most to most, as likely to shrink as to grow."""
    return float(most ** random.uniform(-1, 1))


@dataclass(frozen=True)
class Augmenter:
    """`load` gives a sample's image, shrunk to fit the input."""

    samples: Sequence[Sample]
    load: Callable[[Sample], Pixels]
    spec: InputSpec
    flip: bool

    def example(self, index: int, random: Generator, *, mosaic: bool) -> Example:
        """A mosaic fills the input with parts of this sample and of three others."""
        width, height = self.spec.width, self.spec.height
        canvas = np.empty((height, width, 3), np.uint8)
        tiles, indices = [(0, 0, width, height)], [index]
        if mosaic:
            x, y = (int(side * random.uniform(0.2, 0.8)) for side in (width, height))
            tiles = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
            indices += random.integers(len(self.samples), size=3).tolist()
        zoom = MOSAIC_ZOOM if mosaic else PLAIN_ZOOM
        parts = [
            self._paste(self.samples[chosen], canvas, tile, zoom, random)
            for chosen, tile in zip(indices, tiles, strict=True)
        ]
        boxes, class_ids, ignored = (np.concatenate(part) for part in zip(*parts, strict=True))
        return Example(canvas, boxes, class_ids, ignored)

    def _paste(
        self,
        sample: Sample,
        canvas: Pixels,
        tile: tuple[int, int, int, int],
        zoom: float,
        random: Generator,
    ) -> tuple[Floats, NDArray[np.int32], NDArray[np.bool_]]:
        image = self.load(sample)
        left, top, right, bottom = tile
        room = np.array((right - left, bottom - top))
        size = np.maximum(np.array(image.shape[1::-1]) * factor(random, zoom), 1).round()
        # A twentieth past either end, so that the padding of a letterbox is seen on every side.
        slack = room - size
        shift = (slack / 2 + random.uniform(-1, 1, 2) * (abs(slack) / 2 + size / 20)).round()
        mirrored = self.flip and random.random() < 0.5

        zoomed = cv2.resize(cv2.flip(image, 1) if mirrored else image, size.astype(int).tolist())
        (x1, y1), (x2, y2) = np.clip((shift, shift + size), 0, room).astype(int)
        across, down = shift.astype(int)
        view = canvas[top:bottom, left:right]
        view[:] = self.spec.pad
        if x1 < x2 and y1 < y2:
            part = zoomed[y1 - down : y2 - down, x1 - across : x2 - across]
            view[y1:y2, x1:x2] = recolour(cast(Pixels, part), random)

        place = Placement.fit(sample.width, sample.height, self.spec)
        boxes = place.to_content(sample.boxes) * np.tile(size / (place.width, place.height), 2)
        if mirrored:
            boxes[:, [0, 2]] = size[0] - boxes[:, [2, 0]]
        whole = (boxes + np.tile(shift + np.array((left, top)), 2)).astype(np.float32)
        cut = np.clip(whole, (left, top) * 2, (right, bottom) * 2).astype(np.float32)
        visible = area(cut) > LEAST_VISIBLE * area(whole) * ~sample.ignored
        tiny = (cut[:, 2:] - cut[:, :2]).min(1) < _LEAST_SIDE
        return cut[visible], sample.class_ids[visible], (sample.ignored | tiny)[visible]
