"""How far one model's detections depart from another's on the same images, with no labels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from yolo_edge.detections import Detections
from yolo_edge.detections.boxes import iou
from yolo_edge.support.arrays import Floats, Indices

LEAST_SCORE = 0.01
SURE = 0.5
FEWEST_OBJECTS = 10
# In per cent. A smaller change cannot be told from chance on a few dozen objects.
SCORE_CHANGE_ALLOWED = 3.0
_SAME_OBJECT_IOU = 0.5
# 1 - IoU between a detector's box and the true one, typically.
_OWN_BOX_ERROR = 0.25
# A detection over this score counts as a clear object. Only those show whether scores shrink.
CLEAR_SCORE = 0.25
# Most small disagreements cost no AP against labels. So the loss is taken to grow as the square of
# the disagreement up to this value, in per cent, and to equal it beyond.
_QUADRATIC_UP_TO = 65
# A clear object has vanished if no box of its class, with this IoU, keeps this share of its score.
_TRACE_IOU = 0.3
_TRACE_SCORE = 1 / 3
_OBJECTS_PER_TOLERATED_MISS = 100


@dataclass(frozen=True)
class Agreement:
    """How a candidate model's detections compare with a reference model's.

    `disagreement` is the per cent of the reference's expected AP that the candidate lacks, and
    `vanished` the per cent of its clear objects that are gone. `score_ratio` is under 1 where
    scores shrink. Of the objects that score over 0.5, `sure_before` counts the reference's,
    `sure_after` the candidate's, and `sure_in_both` those that they share. `differences` says how
    much each image differs.
    """

    disagreement: float
    vanished: float
    score_ratio: float
    sure_before: int
    sure_after: int
    sure_in_both: int
    differences: list[float]

    @property
    def drop(self) -> float:
        """A rough per cent of the AP lost, to tell a faulty engine or kernel from a sound one.

        The guard needs better, and uses `loss.Estimator`.
        """
        share_that_costs = min(1.0, self.disagreement / _QUADRATIC_UP_TO)
        return max(self.disagreement * share_that_costs, self.vanished)

    @property
    def score_change(self) -> float:
        """In per cent."""
        return 100 * (self.score_ratio - 1)


def clear_objects(results: list[Detections]) -> int:
    """How many detections score over CLEAR_SCORE. A comparison needs FEWEST_OBJECTS of them."""
    return sum(int((found.confidence > CLEAR_SCORE).sum()) for found in results)


def compare(reference: list[Detections], candidate: list[Detections]) -> Agreement:
    """Compares two models' detections on each image.

    Each reference box is taken to be a true object with a probability equal to its score, so that
    a small change to a doubtful box costs little. The disagreement is the share of the reference's
    expected AP that the candidate lacks.
    """
    reference = [found[found.confidence > LEAST_SCORE] for found in reference]
    candidate = [found[found.confidence > LEAST_SCORE] for found in candidate]
    before, after, chances, differences = [], [], [], []
    for exact, noisy in zip(reference, candidate, strict=True):
        partner, overlap = _match(exact, noisy)
        # A box with no partner has the index -1, and so gets the score 0.
        partner_score = np.concatenate((exact.confidence, [0]), dtype=np.float64)[partner]
        chance = partner_score * _box_quality(overlap)
        before.append(partner_score)
        after.append(noisy.confidence)
        chances.append(chance)
        unmatched = np.delete(exact.confidence, partner[partner >= 0])
        difference = np.square(unmatched).sum() + np.square(noisy.confidence - chance).sum()
        differences.append(float(difference))

    old, new = np.concatenate(before), np.concatenate(after)
    scores = np.concatenate([found.confidence for found in reference])
    reference_ap = _expected_ap(scores, scores)
    candidate_ap = _expected_ap(new, np.concatenate(chances))
    disagreement = max(0, 1 - candidate_ap / reference_ap) if reference_ap else 0
    clear = (old > 0) & (old + new > 2 * CLEAR_SCORE)
    return Agreement(
        disagreement=100 * disagreement,
        vanished=100 * _vanished(reference, candidate),
        score_ratio=float(new[clear].sum() / old[clear].sum()) if clear.any() else 0.0,
        sure_before=int((scores > SURE).sum()),
        sure_after=int((new > SURE).sum()),
        sure_in_both=int(((old > SURE) & (new > SURE)).sum()),
        differences=differences,
    )


def _vanished(reference: list[Detections], candidate: list[Detections]) -> float:
    """The share of clear objects that are gone. As in AP, every class counts the same."""
    classes, traced = [], []
    for exact, noisy in zip(reference, candidate, strict=True):
        clear = exact[exact.confidence > CLEAR_SCORE]
        strong = noisy.confidence > _TRACE_SCORE * clear.confidence[:, None]
        classes.append(clear.class_id)
        traced.append((strong & (_overlaps(clear, noisy) > _TRACE_IOU)).any(1))
    _, kind, counts = np.unique(np.concatenate(classes), return_inverse=True, return_counts=True)
    weights = 1 / (counts[kind] * len(counts))
    # In a crowd, the least noise can make NMS swap one box for another, so a few do not count.
    tolerated = 1 + len(kind) // _OBJECTS_PER_TOLERATED_MISS
    missed = np.sort(weights[~np.concatenate(traced)])
    return float(missed[:-tolerated].sum())


def _overlaps(rows: Detections, columns: Detections) -> Floats:
    """IoU, or 0 between different classes."""
    same_class = rows.class_id[:, None] == columns.class_id
    overlaps: Floats = iou(rows.xyxy[:, None], columns.xyxy) * same_class
    return overlaps


def _match(exact: Detections, noisy: Detections) -> tuple[Indices, Floats]:
    """For each noisy box, its exact partner (-1: none) and their IoU. Best scores choose first."""
    overlaps = _overlaps(noisy, exact)
    partner, overlap = np.full(len(noisy), -1), np.zeros(len(noisy), np.float32)
    for row in np.flatnonzero((overlaps > _SAME_OBJECT_IOU).any(1)):
        # Where boxes crowd, the partner should be alike in score as well as in place.
        alike = overlaps[row] - np.abs(exact.confidence - noisy.confidence[row])
        column = np.where(overlaps[row] > _SAME_OBJECT_IOU, alike, -np.inf).argmax()
        if overlaps[row, column] > _SAME_OBJECT_IOU:
            partner[row], overlap[row] = column, overlaps[row, column]
            overlaps[:, column] = 0
    return partner, overlap


def _box_quality(overlap: Floats) -> Floats:
    """The share of its AP that a box keeps. Independent errors add in quadrature."""
    error = np.hypot(_OWN_BOX_ERROR, 1 - overlap)
    quality: Floats = (1 - error) / (1 - _OWN_BOX_ERROR)
    return quality.clip(0)


def _expected_ap(scores: Floats, chances: NDArray[np.floating]) -> float:
    """The expected AP, up to a constant factor, if each box is right with its given chance."""
    ranked = chances[np.argsort(-scores, kind="stable")].astype(np.float64)
    precision = ranked.cumsum() / np.arange(1, len(ranked) + 1)
    return float(ranked @ precision)
