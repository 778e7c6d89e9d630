"""How much of its AP an INT8 model may lose, as a range that holds for 9 exports in 10."""

import math
from dataclasses import dataclass

from yolo_edge.support.arrays import Doubles

# This many standard deviations either side of the mean hold 90% of a normal distribution.
NINE_IN_TEN = 1.645
# A gain decides nothing, so the range of a small loss is cut off below zero to be this narrow.
_WIDEST = 2.9
# The damage that noise of a given size usually does counts this much beside the shortfall.
_WEIGHT_OF_NOISE = 0.3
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
        reach = NINE_IN_TEN * self.deviation
        least, most = self.likeliest - reach, min(self.likeliest + reach, 100.0)
        return (max(least, most - _WIDEST) if most < _WIDEST else least), most


@dataclass(frozen=True)
class Evidence:
    """What unlabelled images show of a loss, in per cent.

    `disagreement` and `vanished` compare the INT8 model with the float one, as `Agreement` does.
    `jitter` is the float model's disagreement with itself when a picture moves a little.
    `shortfall` is how much less of the expected AP the INT8 model gets than the float one, when
    the float model's detections in other views of each picture stand in for labels.
    """

    shortfall: float
    disagreement: float
    jitter: float
    vanished: float


@dataclass(frozen=True)
class Estimator:
    """Estimates a loss with no labels. `python -m benchmarks.int8 fit` gives these constants."""

    gain: float = 0.96
    spread: float = 0.5

    def estimate(self, evidence: Evidence) -> Loss:
        """Joins the shortfall, which is fair but noisy, with a steadier guess from the noise.

        A change that is small beside the model's own jitter is about as often for the better as
        for the worse. So the same disagreement costs a steady model more than a shaky one.
        """
        disagreement = evidence.disagreement
        share_that_costs = math.sqrt(disagreement / max(evidence.jitter, _LEAST_JITTER))
        by_noise = disagreement * min(share_that_costs, 1.0)
        lost = self.gain * (evidence.shortfall + _WEIGHT_OF_NOISE * by_noise)
        # One part is the luck of many small changes, and the other is the estimate's own error.
        deviation = self.spread * math.hypot(math.sqrt(disagreement), by_noise)
        return Loss(min(max(lost, evidence.vanished), 100.0), deviation)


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
