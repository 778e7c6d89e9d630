"""Fits the loss estimator's two constants, and checks them on models left out of the fit."""

import math
from dataclasses import astuple

import numpy as np

from yolo_edge.calibration.loss import NINE_IN_TEN, Estimator, Evidence

# A graph that disagrees more is refused whatever the constants, so it has no say in them.
MOST_DISAGREEMENT = 15
# More than 9 in 10, since a new model errs more than those that were fitted.
HELD_IN_THE_FIT = 0.95


def fit(records):
    """The gain with the least error in deviations, and the spread that holds HELD_IN_THE_FIT."""
    records = [r for r in records if r["evidence"]["disagreement"] < MOST_DISAGREEMENT]

    true = np.array([record["loss"] for record in records])

    def errors(gain):
        """In deviations, for a spread of 1."""
        estimates = [Estimator(gain, 1).estimate(Evidence(**r["evidence"])) for r in records]
        likeliest, deviation = np.array([astuple(loss) for loss in estimates]).T
        return np.abs(true - likeliest) / deviation

    gain = min(np.arange(0.3, 2, 0.01), key=lambda gain: np.square(errors(gain)).sum())
    spread = np.quantile(errors(gain), HELD_IN_THE_FIT) / NINE_IN_TEN
    return Estimator(round(float(gain), 2), math.ceil(100 * spread) / 100)


def holds(estimator, record):
    least, most = estimator.estimate(Evidence(**record["evidence"])).range
    return least <= record["loss"] <= most


def holds_when_left_out(records):
    """For each record, whether its range holds with constants fitted on the other models alone."""
    models = {record["model"] for record in records}
    without = {model: fit([r for r in records if r["model"] != model]) for model in models}
    return [holds(without[record["model"]], record) for record in records]
