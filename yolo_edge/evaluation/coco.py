"""COCO's average precision, by faster-coco-eval."""

from collections.abc import Sequence

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster
from numpy.typing import NDArray

from yolo_edge.arrays import Floats
from yolo_edge.datasets import Sample
from yolo_edge.detections import Detections


def average_precision(
    found: Sequence[Detections], samples: Sequence[Sample], class_ids: Sequence[int]
) -> NDArray[np.float64]:
    """Shaped (classes, the ten overlaps from 0.5 to 0.95). `class_ids` are in rising order."""
    truths: list[dict[str, object]] = []
    guesses: list[dict[str, object]] = []
    for image, (detections, sample) in enumerate(zip(found, samples, strict=True), 1):
        # The scorer ignores a box whose area is out of range: just what `difficult` asks for.
        truths += (
            {"image_id": image, "category_id": kind, "bbox": box, "iscrowd": crowd, "area": area}
            for kind, box, crowd, area in zip(
                sample.class_ids.tolist(),
                _xywh(sample.boxes),
                sample.crowd.astype(int).tolist(),
                np.where(sample.difficult, -1.0, 1.0).tolist(),
                strict=True,
            )
        )
        guesses += (
            {"image_id": image, "category_id": kind, "bbox": box, "score": score, "area": 1.0}
            for kind, box, score in zip(
                detections.class_id.tolist(),
                _xywh(detections.xyxy),
                detections.confidence.tolist(),
                strict=True,
            )
        )

    def indexed(annotations: list[dict[str, object]]) -> COCO:
        for number, annotation in enumerate(annotations, 1):
            annotation["id"] = number
        images = [{"id": image} for image in range(1, len(samples) + 1)]
        categories = [{"id": kind} for kind in class_ids]
        return COCO({"images": images, "categories": categories, "annotations": annotations})

    scorer = COCOeval_faster(indexed(truths), indexed(guesses), "bbox")
    scorer.params.areaRng, scorer.params.areaRngLbl = scorer.params.areaRng[:1], ["all"]
    scorer.params.maxDets = [100]
    scorer.evaluate()
    scorer.accumulate()
    by_overlap_and_class: NDArray[np.float64] = scorer.eval["precision"][..., 0, 0].mean(1)
    return by_overlap_and_class.T


def _xywh(boxes: Floats) -> list[list[float]]:
    rows: list[list[float]] = np.hstack((boxes[:, :2], boxes[:, 2:] - boxes[:, :2])).tolist()
    return rows
