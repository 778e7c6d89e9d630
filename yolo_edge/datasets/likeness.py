"""Which images are copies of each other, and which are frames of one clip.

Images are compared as small grey thumbnails, each with a fixed number of others, so the work grows
in step with their number.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import compress, pairwise
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from tqdm import tqdm

from yolo_edge.datasets.origins import Origin
from yolo_edge.images.files import read_thumbnail
from yolo_edge.support.arrays import Floats, Indices
from yolo_edge.support.errors import ImageError

THUMBNAIL_SIDE = 16
_IMAGES_A_TASK = 4096
# These three are in grey levels. A flatter thumbnail says nothing about its image.
LEAST_CONTRAST = 2.0
COPY_LARGEST_DIFFERENCE = 8.0
_COPY_MEAN_DIFFERENCE = 1.5
# Correlations of one frame with the next. Unrelated photographs have about 0.1, and seldom 0.5.
_SAME_SCENE = 0.8
# A person close to the camera can change most of the picture. So where the steps around one are
# typically as alike as footage, it has to be lower still to be a cut.
_FOOTAGE, _CUT = 0.6, 0.35
_STEPS_AROUND = 4
_FEWEST_TO_PART = 10
# Recompressed copies share a 16-bit hash over half the time, so one of 12 hashes finds them.
_HASHES, _HASH_BITS = 12, 16


class Likeness:
    """Compares a list of images. Every result is made of indices into that list."""

    def __init__(self, images: Sequence[Path]) -> None:
        self.images = images
        self._thumbnails = _thumbnails(images)
        self._telling = np.zeros(len(images), bool)
        self._hashes = np.zeros((len(images), _HASHES))
        for part in _parts(np.arange(len(images))):
            centred = self._centred(part)
            self._telling[part] = centred.std(1) >= LEAST_CONTRAST
            self._hashes[part] = _hashed(centred)
        self.origins = [Origin.of(image) for image in images]
        self._part_cameras()
        self.in_time = sorted(range(len(images)), key=lambda at: (self.origins[at], images[at]))

    def augmented_copies(self) -> Iterator[tuple[int, int]]:
        """Pairs that join all the files which Roboflow made from one image."""
        for first, second in pairwise(self.in_time):
            same_origin = self.origins[first] == self.origins[second]
            if same_origin and any(".rf." in self.images[at].stem for at in (first, second)):
                yield first, second

    def consecutive_frames(self) -> Iterator[tuple[int, int]]:
        """Pairs whose names follow each other in one series, and which show the same scene."""
        pairs = []
        for first, second in pairwise(self.in_time):
            earlier, later = self.origins[first], self.origins[second]
            if earlier.series == later.series and earlier.numbers != later.numbers:
                pairs.append((first, second))
        if not pairs:
            return
        alike = self._correlations(pairs)
        around = sliding_window_view(np.pad(alike, _STEPS_AROUND, "reflect"), 2 * _STEPS_AROUND + 1)
        is_footage = np.median(around, 1) >= _FOOTAGE
        is_named_so = np.array([self.origins[first].is_from_video for first, _ in pairs])
        yield from compress(pairs, is_named_so | (alike >= np.where(is_footage, _CUT, _SAME_SCENE)))

    def near_duplicates(self) -> Iterator[tuple[int, int]]:
        """Pairs that join the images which differ only in size, brightness or compression."""
        telling = np.flatnonzero(self._telling)
        for hashes in self._hashes.T:
            order = telling[np.argsort(hashes[telling], kind="stable")]
            for part in _parts(np.column_stack((order[:-1], order[1:]))):
                yield from map(tuple, part[self._are_copies(*part.T)].tolist())

    def copies_among(self, wanted: Indices, others: Indices) -> dict[int, int]:
        """For each of `wanted` that has a near-duplicate among `others`, one of those."""
        found: dict[int, int] = {}
        if not len(others := others[self._telling[others]]):
            return found
        for hashes in self._hashes.T:
            order = others[np.argsort(hashes[others], kind="stable")]
            after = np.searchsorted(hashes[order], hashes[wanted])
            for neighbour in (after - 1, after):
                pairs = np.column_stack((wanted, order.take(neighbour, mode="clip")))
                for part in _parts(pairs):
                    found.update(part[self._are_copies(*part.T)].tolist())
        return found

    def _part_cameras(self) -> None:
        """Parts a series whose images are footage only when sorted by their last number first."""
        by_series = defaultdict(list)
        for at, origin in enumerate(self.origins):
            if len(origin.numbers) > 1:
                by_series[origin.series].append(at)
        for own in by_series.values():
            if len(own) < _FEWEST_TO_PART:
                continue
            parted = {at: self.origins[at].by_last_number() for at in own}
            as_named = self._typical_step(sorted(own, key=self.origins.__getitem__))
            by_camera = self._typical_step(sorted(own, key=parted.__getitem__))
            if as_named < _FOOTAGE and by_camera >= _SAME_SCENE:
                for at in own:
                    self.origins[at] = parted[at]

    def _typical_step(self, order: list[int]) -> float:
        return float(np.median(self._correlations(list(pairwise(order)))))

    def _correlations(self, pairs: list[tuple[int, int]]) -> Floats:
        return np.concatenate([self._correlation(*part.T) for part in _parts(np.array(pairs))])

    def _centred(self, indices: Indices) -> Floats:
        thumbnails = self._thumbnails[indices].astype(np.float32)
        thumbnails -= thumbnails.mean(1, keepdims=True)
        return thumbnails

    def _are_copies(self, first: Indices, second: Indices) -> NDArray[np.bool_]:
        close = are_copies(self._centred(first), self._centred(second))
        return np.asarray(close & self._telling[first] & self._telling[second])

    def _correlation(self, first: Indices, second: Indices) -> Floats:
        """0 where either thumbnail is too flat to tell."""
        a, b = self._centred(first), self._centred(second)
        telling = self._telling[first] & self._telling[second]
        return np.asarray((a * b).mean(1) / np.where(telling, a.std(1) * b.std(1), np.inf))


def are_copies(
    first: Floats, second: Floats, largest: float = COPY_LARGEST_DIFFERENCE
) -> NDArray[np.bool_]:
    """Whether rows of thumbnails, each less its mean, are near-duplicates. The rows broadcast."""
    difference = np.abs(first - second)
    mean = _COPY_MEAN_DIFFERENCE * largest / COPY_LARGEST_DIFFERENCE
    return np.asarray((difference.max(1) <= largest) & (difference.mean(1) <= mean))


def _parts(rows: Indices) -> Iterator[Indices]:
    """A few thousand rows at a time, so that no step needs all the thumbnails as floats."""
    return (rows[at : at + _IMAGES_A_TASK] for at in range(0, len(rows), _IMAGES_A_TASK))


def _thumbnails(images: Sequence[Path]) -> NDArray[np.uint8]:
    """A damaged image's stays black. Whoever uses the image reports the damage."""
    thumbnails = np.zeros((len(images), THUMBNAIL_SIDE**2), np.uint8)

    def read(at: int) -> None:
        with suppress(ImageError):
            thumbnails[at] = read_thumbnail(images[at], THUMBNAIL_SIDE).ravel()

    with (
        ThreadPoolExecutor(4) as pool,
        tqdm(desc="Comparing images", total=len(images), disable=None, leave=False) as progress,
    ):
        for part in _parts(np.arange(len(images))):
            for _ in pool.map(read, part.tolist()):
                progress.update()
    return thumbnails


def _hashed(centred: Floats) -> NDArray[np.float64]:
    """Numbers that tend to be close for similar thumbnails, shaped (images, _HASHES).

    The whole part is the signs of some random projections, and the fraction is one more of them.
    """
    # RandomState's numbers are the same in every version of numpy.
    directions = np.random.RandomState(0).randn(THUMBNAIL_SIDE**2, _HASHES * (_HASH_BITS + 1))
    projected = (centred @ directions).reshape(len(centred), _HASHES, -1)
    signs = (projected[..., 1:] > 0) @ (1 << np.arange(_HASH_BITS))
    return np.asarray(signs + np.arctan(projected[..., 0] / 1000) / np.pi)
