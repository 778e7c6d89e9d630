"""Sorting one image's detections and objects by the kind of error.

The kinds follow Bolya et al., "TIDE: A General Toolbox for Identifying Object Detection Errors".
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from yolo_edge.datasets import Sample
from yolo_edge.detections import Detections
from yolo_edge.detections.boxes import iou
from yolo_edge.evaluation.voc import OVERLAP, Match, match
from yolo_edge.support.arrays import Indices

# With less IoU than this, a detection has nothing to do with an object.
_TOUCHING = 0.1


class Judgement(IntEnum):
    """What became of a detection. MISSED is an object that no detection is on."""

    CORRECT = 0
    MISSED = 1
    BACKGROUND = 2
    WRONG_CLASS = 3
    LOOSE_BOX = 4
    DUPLICATE = 5

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", " ")


ERRORS = tuple(kind for kind in Judgement if kind is not Judgement.CORRECT)

# What may be wrong: a whole label is missing, or a label has the wrong class or the wrong box.
Field: TypeAlias = Literal["label", "class", "box"]
# A box that fits badly is more often the model's fault than the label's.
_DOUBT_WEIGHTS: dict[Field, float] = {"label": 1, "class": 1, "box": 0.5}


class Doubt(NamedTuple):
    """The detection in `row` suggests a mistake in the labels. More `weight` is more likely."""

    weight: float
    field: Field
    row: int


@dataclass(frozen=True, eq=False)
class JudgedImage:
    """One image's detections, best score first, each with its `Judgement`.

    `target` is the row of the object that a detection is on, or -1. `wanted` marks the objects
    that the model should have found.
    """

    sample: Sample
    found: Detections
    kind: Indices
    target: Indices
    wanted: NDArray[np.bool_]

    @classmethod
    def of(cls, found: Detections, sample: Sample, scored: NDArray[np.bool_]) -> "JudgedImage":
        """`scored` says for each class whether the model is expected to find it."""
        found, hit, claimed = match(found, sample)
        kind = np.full(len(found), Judgement.BACKGROUND, np.intp)
        target = np.full(len(found), -1, np.intp)
        if len(sample.boxes):
            overlap = iou(found.xyxy[:, None], sample.boxes) * ~sample.crowd
            own_class = overlap * (found.class_id[:, None] == sample.class_ids)
            # Where several apply, the last one stands.
            for error, overlaps, least in (
                (Judgement.LOOSE_BOX, own_class, _TOUCHING),
                (Judgement.WRONG_CLASS, overlap - own_class, OVERLAP),
                (Judgement.DUPLICATE, own_class, OVERLAP),
            ):
                applies = overlaps.max(1) >= least
                kind[applies], target[applies] = error, overlaps.argmax(1)[applies]
            kind[hit], target[hit] = Judgement.CORRECT, claimed[hit]
        return cls(sample, found, kind, target, scored[sample.class_ids] & ~sample.ignored)

    def above(self, conf: float) -> "JudgedImage":
        """As at a higher threshold. Better scores claim objects first, so no kind changes."""
        kept = self.found.confidence > conf
        kind, target = self.kind[kept], self.target[kept]
        return JudgedImage(self.sample, self.found[kept], kind, target, self.wanted)

    def unfound(self) -> Indices:
        """The rows of the wanted objects that have no correct detection."""
        return np.setdiff1d(
            np.flatnonzero(self.wanted), self.target[self.kind == Judgement.CORRECT]
        )

    def missed(self) -> Indices:
        """The rows of the wanted objects that have not even a faulty detection."""
        return np.setdiff1d(np.flatnonzero(self.wanted), self.target)

    def near_hits(self, error: Judgement) -> Indices:
        """The rows of the detections that would be correct if that error were mended.

        Of several on one object, that is the best.
        """
        rows = np.flatnonzero((self.kind == error) & np.isin(self.target, self.unfound()))
        return rows[np.unique(self.target[rows], return_index=True)[1]]

    def mended(self, error: Judgement, conf: float) -> Match:
        """The detections as they would be without the cases of that error at the threshold.

        Each faulty detection is made correct if it can be, and is dropped otherwise. A missed
        object is found with the threshold as its score.
        """
        shown = self.above(conf)
        if error is Judgement.MISSED:
            gained = shown.missed()
            scores = np.full(len(gained), conf, np.float32)
        else:
            rows = shown.near_hits(error)
            gained, scores = shown.target[rows], shown.found.confidence[rows]
        hit = self.kind == Judgement.CORRECT
        faulty = (self.kind == error) & (self.found.confidence > conf)
        kept = ~faulty & ~(hit & np.isin(self.target, gained))
        found = Detections(
            np.concatenate((self.found.xyxy[kept], self.sample.boxes[gained])),
            np.concatenate((self.found.confidence[kept], scores)),
            np.concatenate((self.found.class_id[kept], self.sample.class_ids[gained])),
        )
        hit = np.concatenate((hit[kept], np.ones(len(gained), bool)))
        return Match(found, hit, np.concatenate((self.target[kept], gained)))

    def counts(self) -> Indices:
        """How many there are of each `Judgement`."""
        counts = np.bincount(self.kind, minlength=len(Judgement))
        counts[Judgement.MISSED] = len(self.missed())
        return counts

    def doubts(self, sure: float) -> list[Doubt]:
        """The detections that score `sure` or more and contradict the labels, gravest first."""
        on_nothing = (iou(self.found.xyxy[:, None], self.sample.boxes) < OVERLAP).all(1)
        # This includes a box that grazes an object which was found: it may be on its neighbour.
        unlabelled = on_nothing & ~np.isin(self.target, self.unfound())
        rows_by_field: dict[Field, Indices] = {
            "label": np.flatnonzero(unlabelled),
            "class": self.near_hits(Judgement.WRONG_CLASS),
            "box": self.near_hits(Judgement.LOOSE_BOX),
        }
        doubts = [
            Doubt(float(self.found.confidence[row]) * _DOUBT_WEIGHTS[field], field, row)
            for field, rows in rows_by_field.items()
            for row in rows[self.found.confidence[rows] >= sure].tolist()
        ]
        return sorted(doubts, reverse=True)
