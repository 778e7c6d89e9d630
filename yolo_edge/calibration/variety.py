"""What the calibration images cover: how many scenes, and which light, colour and noise."""

from collections.abc import Sequence
from typing import cast

import cv2
import numpy as np

from yolo_edge.calibration.pictures import Picture
from yolo_edge.images.look import Look
from yolo_edge.model.calibrated_looks import CalibratedLooks
from yolo_edge.support.arrays import Floats, Pixels

# With fewer scenes, what was measured on the images says little about any other.
FEWEST_SCENES = 10
_LAYOUT_SIZE = (16, 16)
_COLOUR_BINS, _GREY_BINS = 6, 64
# A fixed camera's frames share their layout. Those of a camera that turns, or of a microscope,
# share only their colours and greys.
_SAME_LAYOUT, _SAME_COLOURS, _SAME_GREYS = 0.7, 0.9, 0.95


def count_scenes(pictures: Sequence[Picture]) -> int:
    """In effect how many scenes they show: one over the chance that two are of the same scene.

    So a few odd pictures among one camera's add next to nothing.
    """
    images = [picture.content for picture in pictures]
    greys = [cast(Pixels, cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)) for image in images]
    same_layout = _cosines([_layout(grey) for grey in greys]) > _SAME_LAYOUT
    same_colours = _cosines([_histogram(image, _COLOUR_BINS) for image in images]) > _SAME_COLOURS
    same_greys = _cosines([_histogram(grey, _GREY_BINS) for grey in greys]) > _SAME_GREYS
    return round(1 / float((same_layout | (same_colours & same_greys)).mean()))


def calibrated_looks(pictures: Sequence[Picture]) -> CalibratedLooks:
    footage = [Look.of(picture.content) for picture in pictures if picture.is_footage]
    photographs = [Look.of(picture.content) for picture in pictures if not picture.is_footage]
    return CalibratedLooks.of(pictures[0].spec, footage, photographs)


def _layout(grey: Pixels) -> Floats:
    small = cv2.resize(grey, _LAYOUT_SIZE, interpolation=cv2.INTER_AREA).astype(np.float32)
    centred: Floats = small - small.mean()
    return centred


def _histogram(image: Pixels, bins: int) -> Floats:
    """The square roots of the counts, so that the cosine of two is Bhattacharyya's coefficient."""
    channels = np.atleast_3d(image).shape[2]
    counts = cv2.calcHist([image], range(channels), None, [bins] * channels, [0, 256] * channels)
    return np.sqrt(counts, dtype=np.float32)


def _cosines(arrays: list[Floats]) -> Floats:
    rows = np.stack([array.ravel() for array in arrays])
    rows /= np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-6)
    cosines: Floats = rows @ rows.T
    return cosines
