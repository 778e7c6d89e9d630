"""Fits the loss estimator's two constants, and checks them on models left out of the fit."""

import numpy as np

from yolo_edge.calibration.loss import Estimator, Evidence

# A graph that disagrees more is refused whatever the constants, so it has no say in them.
MOST_DISAGREEMENT = 15


def fit(records):
    """The gain with the least error in deviations, and the least spread that holds 9 in 10."""
    records = [r for r in records if r["evidence"]["disagreement"] < MOST_DISAGREEMENT]

    def errors(gain):
        estimates = [(r, Estimator(gain, 1).estimate(Evidence(**r["evidence"]))) for r in records]
        return np.array([r["loss"] - loss.likeliest for r, loss in estimates])

    estimates = [Estimator(1, 1).estimate(Evidence(**r["evidence"])) for r in records]
    deviations = np.array([loss.deviation for loss in estimates])
    gain = min(np.arange(0.3, 2, 0.01), key=lambda g: np.square(errors(g) / deviations).sum())
    spreads = np.arange(0.1, 2, 0.01)
    # The rank that covers a new record 9 times in 10, as in conformal prediction.
    needed = min(len(records), np.ceil(0.9 * (len(records) + 1)))
    spread = next(
        s for s in spreads if sum(holds(Estimator(gain, s), r) for r in records) >= needed
    )
    return Estimator(round(float(gain), 2), round(float(spread), 2))


def holds(estimator, record):
    least, most = estimator.estimate(Evidence(**record["evidence"])).range
    return least <= record["loss"] <= most


def holds_when_left_out(records):
    """For each record, whether its range holds with constants fitted on the other models alone."""
    models = {record["model"] for record in records}
    without = {model: fit([r for r in records if r["model"] != model]) for model in models}
    return [holds(without[record["model"]], record) for record in records]
