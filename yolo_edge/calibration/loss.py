"""How much of its AP an INT8 model may lose, as a range that holds for 9 exports in 10."""

import math
from dataclasses import dataclass

from yolo_edge.support.arrays import Doubles

# This many standard deviations either side of the mean hold 90% of a normal distribution.
_NINE_IN_TEN = 1.645
# Quantising does not make a model better. A larger gain on some set of images is luck.
_MOST_GAIN = 0.5
# The least jitter that is believed, in per cent, so that a very steady model divides by no zero.
_LEAST_JITTER = 1.0
_LEAST_NOISE = 1e-9


@dataclass(frozen=True)
class Loss:
    """The per cent of the AP that is lost: its likeliest value, and its standard deviation."""

    likeliest: float
    deviation: float

    @property
    def range(self) -> tuple[float, float]:
        """The least and the most that may be lost. A negative loss is a gain."""
        reach = _NINE_IN_TEN * self.deviation
        return max(self.likeliest - reach, -_MOST_GAIN), min(self.likeliest + reach, 100.0)


@dataclass(frozen=True)
class Evidence:
    """What unlabelled images show of a loss, in per cent.

    `disagreement` and `vanished` compare the INT8 model with the float one, as `Agreement` does.
    `jitter` is the float model's disagreement with itself when a picture moves a little.
    """

    disagreement: float
    jitter: float
    vanished: float


@dataclass(frozen=True)
class Estimator:
    """Estimates a loss with no labels. `python -m benchmarks.int8 fit` gives these constants."""

    gain: float = 0.95
    spread: float = 0.42

    def estimate(self, evidence: Evidence) -> Loss:
        """Takes the jitter for the error that the model has already.

        A change that is small beside that error is about as often for the better as for the
        worse. So the same disagreement costs a steady model more than a shaky one.
        """
        disagreement = evidence.disagreement
        share_that_costs = self.gain * math.sqrt(disagreement / max(evidence.jitter, _LEAST_JITTER))
        likeliest = max(disagreement * min(share_that_costs, 1.0), evidence.vanished)
        # One part is the luck of many small changes, and the other is the estimate's own error.
        return Loss(likeliest, self.spread * math.hypot(math.sqrt(disagreement), likeliest))


def with_labels(estimate: Loss, measured: Doubles) -> Loss:
    """Weighs an estimate against the losses that labels show, by how sure each is.

    `measured` starts with the loss on the labelled images, and goes on with that on resamples of
    them. Where the labels contradict the estimate, it is trusted less, until only they count.
    """
    gap = float(measured[0]) - estimate.likeliest
    noise = float(measured[1:].var())
    # Labels that are the same in every resample, as one image's are, tell nothing of chance.
    if noise < _LEAST_NOISE:
        return Loss(max(estimate.likeliest, float(measured[0])), estimate.deviation)
    doubt = max(estimate.deviation**2, gap**2 - noise)
    weight = doubt / (doubt + noise)
    return Loss(max(estimate.likeliest + weight * gap, 0.0), math.sqrt(weight * noise))
