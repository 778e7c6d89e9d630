"""Where a model loses its accuracy: by kind of error, by object size and by pair of classes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from yolo_edge.detections.boxes import area
from yolo_edge.evaluation.coco import SIZES, average_precision
from yolo_edge.evaluation.mistakes import ERRORS, JudgedImage, Judgement
from yolo_edge.evaluation.scores import Comparison, Scores
from yolo_edge.evaluation.voc import Curve, Ranking

# The label's class and the detection's. None is no label, or no detection.
ClassPair: TypeAlias = tuple[str | None, str | None]
# A model is sure of a detection from this score on, or from its correct ones' median if lower.
_SURE = 0.7


class ErrorCost(NamedTuple):
    """`cases` are counted at the threshold. `ap` is what VOC's AP would gain without them."""

    cases: int
    ap: float


class SizeScore(NamedTuple):
    """`ap` is None where there are no objects."""

    objects: int
    ap: float | None


@dataclass(frozen=True)
class Diagnosis:
    """`images` and `confusion` are at the threshold `scores.best_conf`.

    A detection that scores `sure` or more casts doubt on a label that it contradicts.
    """

    scores: Scores
    errors: dict[Judgement, ErrorCost]
    sizes: dict[str, SizeScore]
    confusion: Counter[ClassPair]
    curve: Curve
    class_curves: dict[str, Curve]
    images: list[JudgedImage]
    sure: float


def diagnose(comparison: Comparison, scores: Scores) -> Diagnosis:
    names, ranking, scored = comparison.names, comparison.ranking, comparison.scored
    is_scored = np.isin(np.arange(len(names)), scored)
    pairs = zip(comparison.found, comparison.samples, strict=True)
    judged = [JudgedImage.of(found, sample, is_scored) for found, sample in pairs]
    shown = [image.above(scores.best_conf) for image in judged]
    counts = np.sum([image.counts() for image in shown], axis=0)
    gains = {error: _ap_gain(error, judged, comparison, scores) for error in ERRORS}
    correct = ranking.confidence[ranking.hit & (ranking.confidence > scores.best_conf)]
    return Diagnosis(
        scores=scores,
        errors={error: ErrorCost(int(counts[error]), gains[error]) for error in ERRORS},
        sizes=dict(_by_size(comparison, shown)),
        confusion=Counter(pair for image in shown for pair in _class_pairs(image, names)),
        curve=ranking.curve(comparison.scored_objects),
        class_curves={
            names[kind]: own.curve(comparison.objects[kind])
            for kind, own in zip(scored, ranking.by_class(scored), strict=True)
        },
        images=shown,
        sure=min(float(np.median(correct)), _SURE) if len(correct) else np.inf,
    )


def _ap_gain(
    error: Judgement, judged: Sequence[JudgedImage], comparison: Comparison, scores: Scores
) -> float:
    ranking = Ranking.of(image.mended(error, scores.best_conf) for image in judged)
    classes = zip(comparison.scored, ranking.by_class(comparison.scored), strict=True)
    ap = np.mean([own.average_precision(comparison.objects[kind]) for kind, own in classes])
    return max(float(ap) - scores.voc_ap, 0)


def _by_size(
    comparison: Comparison, judged: Sequence[JudgedImage]
) -> Iterator[tuple[str, SizeScore]]:
    areas = np.concatenate([area(image.sample.boxes[image.wanted]) for image in judged])
    ap = average_precision(
        comparison.found, comparison.samples, comparison.scored, list(SIZES.values())
    )
    for column, (name, (least, most)) in enumerate(SIZES.items()):
        objects = int(((areas >= least) & (areas < most)).sum())
        own = ap[..., column]
        yield name, SizeScore(objects, float(own[own >= 0].mean()) if objects else None)


def _class_pairs(image: JudgedImage, names: Sequence[str]) -> Iterator[ClassPair]:
    """Each detection and each wanted object is in exactly one pair."""
    paired = image.kind == Judgement.CORRECT
    paired[image.near_hits(Judgement.WRONG_CLASS)] = True
    labelled = image.sample.class_ids
    for found, target, on_object in zip(image.found.class_id, image.target, paired, strict=True):
        yield names[labelled[target]] if on_object else None, names[found]
    for row in np.setdiff1d(np.flatnonzero(image.wanted), image.target[paired]):
        yield names[labelled[row]], None
