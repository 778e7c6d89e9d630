import numpy as np
import pytest

from yolo_edge.calibration.guard import DEFAULT_MAX_DROP
from yolo_edge.calibration.loss import Estimator, Evidence, Loss, with_labels


def estimate(disagreement, jitter=20, vanished=0, shortfall=0):
    return Estimator().estimate(Evidence(shortfall, disagreement, jitter, vanished))


def measured(loss, deviation):
    return np.concatenate(([loss], np.random.default_rng(0).normal(loss, deviation, 200)))


def test_the_range_rises_and_widens_with_the_disagreement():
    ranges = np.array([estimate(disagreement).range for disagreement in (0, 0.5, 2, 8, 30)])
    assert ranges[0].tolist() == [0, 0]
    assert (np.diff(ranges[:, 1]) > 0).all() and (np.diff(np.ptp(ranges, axis=1)) > 0).all()
    assert estimate(100, jitter=0, shortfall=100).range[1] == 100


def test_a_steady_model_loses_more_by_the_same_disagreement():
    assert estimate(4, jitter=8).likeliest > 2 * estimate(4, jitter=45).likeliest


def test_vanished_objects_are_lost_whatever_the_rest_do():
    least, most = estimate(0.5, vanished=10).range
    assert 2 < least < 10 < most


def test_many_labels_decide_and_few_leave_the_estimate():
    unlabelled = Loss(0.5, 0.6)
    assert with_labels(unlabelled, measured(1.2, 0.05)).range == pytest.approx((1.1, 1.3), abs=0.03)
    assert with_labels(unlabelled, measured(3, 8)).range == pytest.approx(
        unlabelled.range, abs=0.03
    )


def test_labels_that_contradict_the_estimate_overrule_it():
    assert with_labels(Loss(0.2, 0.2), measured(9, 1)).range == pytest.approx((7.3, 10.6), abs=0.3)


def test_labels_that_cannot_vary_leave_the_estimate():
    """One labelled image is the same in every resample, which does not make its loss certain."""
    assert with_labels(Loss(0.5, 0.6), np.zeros(201)) == Loss(0.5, 0.6)


def test_a_lucky_gain_is_not_promised():
    least, most = with_labels(Loss(0.5, 0.6), measured(-4, 0.5)).range
    assert least <= 0 < most


def test_a_range_that_passes_by_default_is_under_three_points_wide():
    losses = [estimate(d / 2, shortfall=s / 4) for d in range(30) for s in range(-8, 12)]
    passing = [loss.range for loss in losses if loss.range[1] <= DEFAULT_MAX_DROP]
    assert len(passing) > 50 and np.ptp(passing, axis=1).max() < 3
