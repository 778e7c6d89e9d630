"""Measures what a quantised model loses, on images that it was not calibrated on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median

import onnx

from yolo_edge.calibration.agreement import (
    CLEAR_SCORE,
    FEWEST_OBJECTS,
    LEAST_SCORE,
    Agreement,
    clear_objects,
    compare,
)
from yolo_edge.calibration.inference import detect, detect_in_views
from yolo_edge.calibration.loss import Estimator, Evidence, Loss, with_labels
from yolo_edge.calibration.pictures import Picture
from yolo_edge.calibration.resampling import losses, resampled_ap
from yolo_edge.calibration.views import MIRRORED, RESCALED, SHIFTED
from yolo_edge.datasets import Sample
from yolo_edge.detections import SCORING_CONF, Detections
from yolo_edge.evaluation import score
from yolo_edge.model.description import Description
from yolo_edge.support.arrays import Doubles
from yolo_edge.support.errors import YoloEdgeError

# The first two show the float model's jitter. A mirror may rightly change what it finds.
COPIES = (SHIFTED, RESCALED, MIRRORED)
_JITTER_COPIES = 2
# How many of the float model's other views each view is scored against.
_JUDGES = 2
# In per cent. A model that never finds an object twice gives nothing to divide by.
_LEAST_MERIT = 1.0
# A large set gets fewer copies, so that a trial's time stays bounded.
_MOST_COPIED_PICTURES = 600


@dataclass(frozen=True)
class Labels:
    """Labelled images, and the class names that their labels refer to."""

    samples: list[Sample]
    names: tuple[str, ...]


@dataclass(frozen=True)
class Accuracy:
    """How a quantised model did on the hold-out images.

    `found`, `agreement` and `ap`, which needs labels, are of the images as they are. The loss and
    the agreement's `score_ratio` also count the images' copies.
    """

    loss: Loss
    evidence: Evidence
    ap: float | None
    agreement: Agreement
    found: list[Detections]

    @property
    def drop(self) -> float:
        """The per cent of the AP that is most likely lost."""
        return self.loss.likeliest

    @property
    def loss_range(self) -> tuple[float, float]:
        """The least and the most of the AP that may be lost, in per cent. Below 0 is a gain."""
        return self.loss.range


class HoldOut:
    """The hold-out images, and the float model's detections on them to compare others with.

    `labels`, where given, has one sample for each picture.
    """

    def __init__(
        self,
        exact: onnx.ModelProto,
        description: Description,
        pictures: list[Picture],
        labels: Labels | None = None,
    ) -> None:
        self.description, self.pictures, self._labels = description, pictures, labels
        self._conf = SCORING_CONF if labels else LEAST_SCORE
        self._copies = COPIES[: max(1, _MOST_COPIED_PICTURES // len(pictures))]
        self.reference = detect(exact, description, pictures, self._conf)
        objects = clear_objects(self.reference)
        if objects < FEWEST_OBJECTS:
            raise YoloEdgeError(
                f"The model finds {objects} objects scoring over {CLEAR_SCORE} in the "
                f"{len(pictures)} images set aside to check INT8, and the check proves nothing "
                f"with under {FEWEST_OBJECTS}. Give --calib more images or a longer video of what "
                "the model detects. If these show plenty, the model needs more training. Without "
                "--int8 you get FP16, which needs no images."
            )
        self.reference_ap = self._ap(self.reference)
        if self.reference_ap == 0:
            raise YoloEdgeError(
                "The float model scores 0 AP on these labels, so they cannot show a loss. "
                "Check that the data set suits the model."
            )
        in_copies = self._detect_in_copies(exact)
        moved = in_copies[:_JITTER_COPIES]
        self._jitter = fmean(compare(self.reference, found).disagreement for found in moved)
        self._references = [self.reference, *in_copies]
        self._reference_merit = self._merit(self._references)
        self._resampled_reference = self._resampled_ap(self._references, labels) if labels else None

    def measure(self, candidate: onnx.ModelProto) -> Accuracy:
        found = detect(candidate, self.description, self.pictures, self._conf)
        views = [found, *self._detect_in_copies(candidate)]
        agreements = list(map(compare, self._references, views))
        evidence = Evidence(
            shortfall=100 * (1 - self._merit(views) / self._reference_merit),
            disagreement=fmean(agreement.disagreement for agreement in agreements),
            jitter=self._jitter,
            # An object that chance hides in one view is not lost.
            vanished=median(agreement.vanished for agreement in agreements),
        )
        loss = Estimator().estimate(evidence)
        if self._labels and self._resampled_reference is not None:
            resampled = self._resampled_ap(views, self._labels)
            loss = with_labels(loss, losses(self._resampled_reference, resampled))
        score_ratio = median(agreement.score_ratio for agreement in agreements)
        agreement = replace(agreements[0], score_ratio=score_ratio)
        return Accuracy(loss, evidence, self._ap(found), agreement, found)

    def _merit(self, views: list[list[Detections]]) -> float:
        """The per cent of the expected AP that these get against the float model's other views.

        Against the same view, the float model would be perfect, and any change a loss.
        """
        disagreements = []
        for number, found in enumerate(views):
            others = self._references[number + 1 :] + self._references[:number]
            disagreements += [compare(other, found).disagreement for other in others[:_JUDGES]]
        return max(100 - fmean(disagreements), _LEAST_MERIT)

    def _detect_in_copies(self, proto: onnx.ModelProto) -> list[list[Detections]]:
        return detect_in_views(proto, self.description, self.pictures, self._copies, self._conf)

    def _resampled_ap(self, views: Sequence[list[Detections]], labels: Labels) -> Doubles:
        return resampled_ap(views, labels.samples, self.description.names, labels.names)

    def _ap(self, found: list[Detections]) -> float | None:
        if self._labels is None:
            return None
        return score(found, self._labels.samples, self.description.names, self._labels.names).ap
