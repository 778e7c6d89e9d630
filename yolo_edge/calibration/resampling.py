"""COCO's AP in many resamples of the same labelled images, for a paired bootstrap.

The scorer behind `eval` would match every box again for each resample. Here boxes are matched
once, and a resample only changes how many times each image counts.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from yolo_edge.datasets import Sample
from yolo_edge.detections import Detections
from yolo_edge.detections.boxes import area, iou, shared_area
from yolo_edge.evaluation.grouping import rows_by_class
from yolo_edge.evaluation.scores import Comparison
from yolo_edge.support.arrays import Doubles, Floats, Indices

RESAMPLES = 200
_OVERLAPS = np.linspace(0.5, 0.95, 10)


class _Outcomes(NamedTuple):
    """Shaped (detections, overlaps). A detection that is neither a hit nor excused is false."""

    hit: NDArray[np.bool_]
    excused: NDArray[np.bool_]


def resampled_ap(
    views: Sequence[Sequence[Detections]],
    samples: Sequence[Sample],
    model_names: Sequence[str],
    dataset_names: Sequence[str],
) -> Doubles:
    """The AP of all views together: first on the images as they are, then on each resample.

    `views[v][i]` is what was found in view v of `samples[i]`. An image is drawn with all of its
    views, and every call with as many images draws the same ones.
    """
    found = [detections for view in views for detections in view]
    comparison = Comparison(found, list(samples) * len(views), model_names, dataset_names)
    found = [own[np.argsort(-own.confidence, kind="stable")] for own in comparison.found]
    outcomes = zip(*map(_match, found, comparison.samples), strict=True)
    hit, excused = map(np.concatenate, outcomes)
    scores = np.concatenate([own.confidence for own in found])
    classes = np.concatenate([own.class_id for own in found])
    image = np.repeat(np.arange(len(found)) % len(samples), [len(own) for own in found])
    true_classes = np.concatenate([sample.class_ids[~sample.ignored] for sample in samples])
    true_image = np.repeat(np.arange(len(samples)), [(~s.ignored).sum() for s in samples])

    draws = _draws(len(samples))
    total, present = np.zeros(len(draws)), np.zeros(len(draws))
    for rows, true_rows in zip(
        rows_by_class(classes, comparison.scored),
        rows_by_class(true_classes, comparison.scored),
        strict=True,
    ):
        ranked = rows[np.argsort(-scores[rows], kind="stable")]
        summed = _summed_precision(_Outcomes(hit[ranked], excused[ranked]), image[ranked], draws)
        objects = len(views) * draws[:, true_image[true_rows]].sum(1)
        total += summed / np.maximum(objects, 1)
        present += objects > 0
    return total / np.maximum(present, 1)


def losses(before: Doubles, after: Doubles) -> Doubles:
    """The per cent of the AP lost in each draw. Where there was no AP, none is lost."""
    kept: Doubles = np.divide(after, before, out=np.ones_like(before), where=before > 0)
    return 100 * (1 - kept)


def _draws(images: int) -> Floats:
    """How many times each image counts in each draw. In the first, all count once."""
    drawn = np.random.default_rng(0).multinomial(images, np.full(images, 1 / images), RESAMPLES)
    return np.vstack((np.ones(images), drawn)).astype(np.float32)


def _match(found: Detections, sample: Sample) -> _Outcomes:
    """COCO's rule: best score first, a detection takes the free object that it overlaps most."""
    same_class = found.class_id[:, None] == sample.class_ids
    boxes = found.xyxy[:, None]
    share_inside = shared_area(boxes, sample.boxes) / np.maximum(area(boxes), 1e-12)
    overlap = np.where(sample.crowd, share_inside, iou(boxes, sample.boxes)) * same_class
    ignored = sample.ignored
    hit, excused = np.zeros((2, len(found), len(_OVERLAPS)), bool)
    free = np.ones((len(_OVERLAPS), len(sample.boxes)), bool)
    for row in np.flatnonzero((overlap >= _OVERLAPS[0]).any(1)):
        close = free & (overlap[row] >= _OVERLAPS[:, None])
        # An object that counts comes before any that is ignored.
        best = np.where(close, overlap[row] + ~ignored, 0).argmax(1)
        matched = close.any(1)
        hit[row], excused[row] = matched & ~ignored[best], matched & ignored[best]
        free[matched, best[matched]] = sample.crowd[best[matched]]
    return _Outcomes(hit, excused)


def _summed_precision(outcomes: _Outcomes, image: Indices, draws: Floats) -> Doubles:
    """For each draw, one class's AP times its number of objects. Rows come best score first."""
    matched = np.flatnonzero((outcomes.hit | outcomes.excused).any(1))
    ranks = np.array([counts[image].cumsum()[matched] for counts in draws])
    weights = draws[:, image[matched]]
    total = np.zeros(len(draws))
    for hit, excused in zip(outcomes.hit[matched].T, outcomes.excused[matched].T, strict=True):
        counted = (ranks - (weights * excused).cumsum(1))[:, hit]
        hits = weights[:, hit]
        precision = hits.cumsum(1) / np.maximum(counted, 1)
        best_later = np.maximum.accumulate(precision[:, ::-1], 1)[:, ::-1]
        total += (hits * best_later).sum(1)
    return total / len(_OVERLAPS)
