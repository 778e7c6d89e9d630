"""Labelling better than a model detects, by showing it several views of each image."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from yolo_edge.detections import Detections
from yolo_edge.detector import Detector
from yolo_edge.images.files import read_image
from yolo_edge.labelling.fusing import fused
from yolo_edge.labelling.motion import carried, small_grey
from yolo_edge.support.arrays import Pixels
from yolo_edge.support.errors import ImageError

# Each view gives boxes down to this share of the least score, since they add to a mean.
_VIEW_SHARE = 0.3
# An image that is smaller than this share of the model's input has nothing more to show in tiles.
_LEAST_TILED_SHARE, _LEAST_TILED_SIDE = 0.75, 64


class _Seen(NamedTuple):
    pixels: Pixels
    grey: Pixels
    found: Detections


class Labeller:
    """Gives an image's boxes that score over `least_score`, best first.

    A score is the mean over the views: the image, its mirror image, its tiles, and each neighbour.
    Images are best given in the order of time, as the last few are remembered.
    """

    def __init__(
        self, detector: Detector, least_score: float = 0.1, mirror: bool = True, tiles: bool = True
    ) -> None:
        self._detector, self._least_score = detector, least_score
        self._mirror, self._tiles = mirror, tiles
        self._conf = _VIEW_SHARE * least_score
        self._seen = lru_cache(4)(self._see)

    def __call__(self, image: Path, neighbours: Sequence[Path] = ()) -> Detections:
        """`neighbours` are frames from just before and after, at any scale."""
        pixels, grey, plain = self._seen(image)
        height, width = pixels.shape[:2]
        views = [plain]
        if self._mirror:
            views.append(self._in_mirror(pixels))
        if self._tiles and (tile := self._tile_side(max(width, height))):
            views += self._detector.start([pixels], conf=self._conf, tiles=[(tile, tile)])()
        hints = []
        for neighbour in neighbours:
            try:
                other = self._seen(neighbour)
            except ImageError:  # The image can do without it.
                continue
            size = other.pixels.shape[1], other.pixels.shape[0]
            hints.append(carried(other.found, size, other.grey, (width, height), grey))
        found = fused(views, hints, self._detector.thresholds)
        boxes = found.xyxy.clip(0, np.array([width, height] * 2, np.float32))
        has_area = (boxes[:, 2:] - boxes[:, :2]).min(1) >= 1
        clipped = Detections(boxes, found.confidence, found.class_id)
        return clipped[has_area & (found.confidence > self._least_score)]

    def _see(self, image: Path) -> _Seen:
        pixels = read_image(image)
        return _Seen(pixels, small_grey(pixels), self._detector(pixels, conf=self._conf))

    def _in_mirror(self, pixels: Pixels) -> Detections:
        found = self._detector(np.asarray(cv2.flip(pixels, 1), np.uint8), conf=self._conf)
        boxes = found.xyxy.copy()
        boxes[:, [0, 2]] = pixels.shape[1] - found.xyxy[:, [2, 0]]
        return Detections(boxes, found.confidence, found.class_id)

    def _tile_side(self, longer_side: int) -> int | None:
        model = self._detector.description.input
        least = max(_LEAST_TILED_SHARE * max(model.width, model.height), _LEAST_TILED_SIDE)
        return longer_side // 2 if longer_side >= least else None
