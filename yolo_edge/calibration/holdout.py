"""Measures what a quantised model loses, on images that it was not calibrated on."""

from dataclasses import dataclass

import onnx

from yolo_edge.calibration.agreement import (
    CLEAR_SCORE,
    FEWEST_OBJECTS,
    LEAST_SCORE,
    Agreement,
    clear_objects,
    compare,
)
from yolo_edge.calibration.inference import detect
from yolo_edge.calibration.pictures import Picture
from yolo_edge.datasets import Sample
from yolo_edge.detections import SCORING_CONF, Detections
from yolo_edge.evaluation import score
from yolo_edge.model.description import Description
from yolo_edge.support.errors import YoloEdgeError


@dataclass(frozen=True)
class Labels:
    """Labelled images, and the class names that their labels refer to."""

    samples: list[Sample]
    names: tuple[str, ...]


@dataclass(frozen=True)
class Accuracy:
    """`drop` is the per cent of AP lost: measured where `ap` is known, else estimated."""

    drop: float
    ap: float | None
    agreement: Agreement
    found: list[Detections]

    @property
    def loss_range(self) -> tuple[float, float]:
        """The least and the most of the AP that may be lost, in per cent. Below 0 is a gain."""
        return self.drop - 1, self.drop + 2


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
        self.reference = self._detect(exact)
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

    def measure(self, candidate: onnx.ModelProto) -> Accuracy:
        found = self._detect(candidate)
        agreement = compare(self.reference, found)
        ap = self._ap(found)
        if ap is None or self.reference_ap is None:
            return Accuracy(agreement.drop, None, agreement, found)
        return Accuracy(100 * (1 - ap / self.reference_ap), ap, agreement, found)

    def _detect(self, proto: onnx.ModelProto) -> list[Detections]:
        conf = SCORING_CONF if self._labels else LEAST_SCORE
        return detect(proto, self.description, self.pictures, conf)

    def _ap(self, found: list[Detections]) -> float | None:
        if self._labels is None:
            return None
        return score(found, self._labels.samples, self.description.names, self._labels.names).ap
