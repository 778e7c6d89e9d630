from pathlib import Path

import numpy as np
import pytest

from yolo_edge.calibration.resampling import _draws, losses, resampled_ap
from yolo_edge.datasets import Sample
from yolo_edge.detections import Detections
from yolo_edge.evaluation import score

NAMES = ("cat", "dog", "owl")


def labelled(random, objects=12):
    corners = random.uniform(0, 150, (objects, 2))
    boxes = np.hstack((corners, corners + random.uniform(20, 60, (objects, 2)))).astype("f4")
    crowd, difficult = random.random((2, objects)) < 0.1
    classes = random.integers(0, len(NAMES), objects).astype(np.int32)
    return Sample(Path("image.jpg"), 220, 220, boxes, classes, crowd, difficult & ~crowd)


def guesses(random, sample, error):
    rows = random.integers(0, len(sample.boxes), 25)
    boxes = sample.boxes[rows] + random.normal(0, error, (len(rows), 4)).astype("f4")
    return Detections(boxes, random.random(len(rows), "f4"), sample.class_ids[rows])


def test_each_resample_scores_as_eval_would_score_those_images():
    random = np.random.default_rng(0)
    samples = [labelled(random) for _ in range(30)]
    views = [[guesses(random, sample, error) for sample in samples] for error in (1, 3)]
    aps = resampled_ap(views, samples, NAMES, NAMES)
    for ap, counts in zip(aps[:4], _draws(len(samples)), strict=False):
        rows = np.repeat(np.arange(len(samples)), counts.astype(int))
        found = [view[row] for view in views for row in rows]
        expected = score(found, [samples[row] for row in rows] * 2, NAMES, NAMES).ap
        # COCO's scorer reads the curve at 101 points, and this takes its whole area.
        assert ap == pytest.approx(expected, abs=0.004)
    assert aps[1:].std() > 0.004


def test_both_models_get_the_same_resamples_and_copies_add_no_certainty():
    random = np.random.default_rng(1)
    samples = [labelled(random) for _ in range(20)]
    good, poor = ([guesses(random, sample, error) for sample in samples] for error in (1, 4))

    def lost(before, after):
        return losses(*(resampled_ap(views, samples, NAMES, NAMES) for views in (before, after)))

    assert not lost([good], [good]).any()
    assert lost([good], [poor]).min() > 10
    assert lost([good] * 3, [poor] * 3) == pytest.approx(lost([good], [poor]), abs=0.01)
    assert (lost([good], [[found[:0] for found in good]]) == 100).all()
