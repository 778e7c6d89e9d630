import numpy as np
import pytest
from faster_coco_eval import COCO, COCOeval_faster

from tests.evaluation.made_up import NOWHERE, A, B, C, found, sample
from yolo_edge.evaluation.diagnosis import diagnose
from yolo_edge.evaluation.mistakes import ERRORS, Judgement
from yolo_edge.evaluation.scores import Comparison

NAMES = ("cat", "dog")
THIRD_OF_C = (40, 0, 55, 50)


def diagnosed(detections, samples, model_names=NAMES):
    comparison = Comparison(detections, samples, model_names, NAMES)
    return diagnose(comparison, comparison.scores())


def among_good_images(detections, labels):
    """Four objects are found with scores below those of the image under test."""
    return diagnosed([detections, *[found(A, scores=0.5)] * 4], [labels, *[sample(A)] * 4])


@pytest.mark.parametrize(
    ("detections", "error", "cost", "pairs"),
    [
        (found(), Judgement.MISSED, 0.2, {("cat", None)}),
        (found(NOWHERE, C), Judgement.BACKGROUND, 1 / 6, {(None, "cat")}),
        (found(C, class_id=1), Judgement.WRONG_CLASS, 0.2, {("cat", "dog")}),
        (found(THIRD_OF_C), Judgement.LOOSE_BOX, 1 - 0.8 * 0.8, {("cat", None), (None, "cat")}),
        (found(C, C), Judgement.DUPLICATE, 0.8 / 6, {(None, "cat")}),
    ],
)
def test_each_error_is_counted_once_and_costs_what_it_took(detections, error, cost, pairs):
    result = among_good_images(detections, sample(C))
    for kind in ERRORS:
        assert result.errors[kind] == pytest.approx((1, cost) if kind is error else (0, 0))
    assert result.scores.voc_ap + cost == pytest.approx(1)
    assert result.confusion.keys() - {("cat", "cat")} == pairs


def test_an_object_with_too_low_a_score_is_missed_and_is_not_found_twice_when_mended():
    faint = found(*[NOWHERE] * 5, C, scores=[0.2] * 5 + [0.1])
    result = among_good_images(faint, sample(C))
    assert result.errors[Judgement.MISSED] == pytest.approx((1, 1 - result.scores.voc_ap))
    assert result.errors[Judgement.BACKGROUND] == (0, 0)


def test_ignored_objects_and_classes_that_the_model_lacks_are_no_errors():
    samples = [sample(A, B, C, difficult=[1], crowd=[2]), sample(B, class_id=1)]
    result = diagnosed([found((41, 1, 45, 9), A), found()], samples, ["cat"])
    assert not any(cost.cases for cost in result.errors.values())
    assert result.confusion == {("cat", "cat"): 1}


@pytest.mark.parametrize(
    ("detections", "labels", "fields"),
    [
        (found(C), sample(), ["label"]),
        (found(C), sample(C, class_id=1), ["class"]),
        (found(THIRD_OF_C), sample(C), ["box"]),
        (found(C, THIRD_OF_C), sample(C), ["label"]),
        (found(C, C), sample(C), []),
        (found(C, C, class_id=[0, 1]), sample(C), []),
    ],
)
def test_a_sure_detection_that_contradicts_the_labels_casts_doubt(detections, labels, fields):
    result = among_good_images(detections, labels)
    assert [doubt.field for doubt in result.images[0].doubts(result.sure)] == fields
    assert not result.images[0].doubts(0.95)


def test_ap_by_size_is_the_reference_scorer_s():
    random = np.random.default_rng(0)
    samples, detections, truths, guesses = [], [], [], []

    def entries(boxes, image, class_ids):
        for (x1, y1, x2, y2), kind in zip(boxes.tolist(), class_ids.tolist(), strict=True):
            sides = [x2 - x1, y2 - y1]
            yield {"image_id": image, "category_id": kind, "bbox": [x1, y1, *sides]} | {
                "area": sides[0] * sides[1],
                "iscrowd": 0,
            }

    for image in range(1, 21):
        corners, class_ids = random.uniform(0, 400, (6, 2)), random.integers(0, 2, 6)
        boxes = np.hstack((corners, corners + random.uniform(20, 160, (6, 1))))
        guessed, scores = boxes + random.uniform(-8, 8, (6, 4)), random.random(6).tolist()
        samples.append(sample(*boxes, class_id=class_ids))
        detections.append(found(*guessed, class_id=class_ids, scores=scores))
        truths += entries(boxes, image, class_ids)
        guesses += [
            entry | {"score": score}
            for entry, score in zip(entries(guessed, image, class_ids), scores, strict=True)
        ]
    truth = COCO(
        {
            "images": [{"id": image} for image in range(1, 21)],
            "categories": [{"id": 0}, {"id": 1}],
            "annotations": [entry | {"id": n} for n, entry in enumerate(truths, 1)],
        }
    )
    reference = COCOeval_faster(truth, truth.loadRes(guesses), "bbox")
    reference.run()
    sizes = diagnosed(detections, samples).sizes.values()
    assert [size.ap for size in sizes] == pytest.approx(reference.stats[3:6], abs=1e-6)
    assert sum(size.objects for size in sizes) == 120
