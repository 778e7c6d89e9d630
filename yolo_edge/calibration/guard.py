"""The accuracy guard: the most sensitive layers fall back to FP16 until the loss is small."""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import TypeAlias

import onnx

from yolo_edge.calibration.agreement import SCORE_CHANGE_ALLOWED
from yolo_edge.calibration.fallback import fallback_costs, fallback_steps
from yolo_edge.calibration.holdout import Accuracy, HoldOut
from yolo_edge.calibration.placement import Placer
from yolo_edge.support.errors import YoloEdgeError

log = logging.getLogger(__name__)

# Per cent of the AP. It bounds the upper end of the loss range.
DEFAULT_MAX_DROP = 2.5
# Under this share of the multiply-adds, INT8 has too little left to gain over FP16.
LEAST_INT8_SHARE = 0.5
# The guard goes under this share only if the limit leaves it no choice.
_WANTED_INT8_SHARE = 0.9
# Per cent of the AP. A cautious guard is content with this likeliest loss.
_AIM = 1.0
# Fine-tuning takes a minute or so, and is not tried for a range that ends further over the limit.
_WITHIN_REACH_OF_TUNING = 1.6
# A trial costs a pass over the images, so the next waits until the sum of the INT8 layers'
# sensitivities has fallen to this share of the last one's, or further after a wide miss.
_STEP = 0.8
# A cautious guard starts a layer in FP16 if its share of the INT8 layers' sensitivity is this many
# times its share of the work.
_SENSITIVITY_PER_COST = 5

# Makes the graph that has the given convolutions in INT8.
Writer: TypeAlias = Callable[[list[str]], onnx.ModelProto]


@dataclass(frozen=True)
class Trial:
    """One choice of INT8 convolutions, and its accuracy on the hold-out images."""

    int8_convs: list[str]
    int8_share: float
    precision_changes: int
    accuracy: Accuracy

    def __str__(self) -> str:
        least, most = self.accuracy.loss_range
        return (
            f"{self.int8_share:.1%} of the multiply-adds in INT8 lose from {least:.1f}% to "
            f"{_rounded_up(most):.1f}% of the AP, and change scores by "
            f"{self.accuracy.agreement.score_change:+.1f}%"
        )

    @property
    def least_limit(self) -> float:
        """The least `max_drop` that this trial meets."""
        most, change = self.accuracy.loss_range[1], abs(self.accuracy.agreement.score_change)
        return most if change <= SCORE_CHANGE_ALLOWED else max(most, change)


def guard(
    placer: Placer,
    write: Writer,
    sensitivity: dict[str, float],
    holdout: HoldOut,
    max_drop: float,
    cautious: bool = False,
    write_tuned: Writer | None = None,
) -> tuple[onnx.ModelProto, list[Trial]]:
    """A graph whose loss range ends at or under `max_drop`, and the trials up to it.

    The first graph to pass is taken. With `cautious`, layers that cause much error for little work
    start in FP16, and more follow while the likeliest loss is over _AIM and _WANTED_INT8_SHARE can
    still be held. `write_tuned` makes a fine-tuned graph, and is tried before that is given up.
    """
    trials: list[Trial] = []

    def tried(int8: list[str], make: Writer) -> tuple[onnx.ModelProto, Trial]:
        proto, share = make(int8), placer.network.multiply_add_share(int8)
        trial = Trial(int8, share, placer.layout(int8).precision_changes, holdout.measure(proto))
        trials.append(trial)
        log.info("%s.", trial)
        return proto, trial

    passed = None
    next_at = math.inf
    for int8, is_milestone in _choices(placer, sensitivity, cautious):
        share = placer.network.multiply_add_share(int8)
        if passed and share < _WANTED_INT8_SHARE:
            break
        remaining = sum(sensitivity[name] for name in int8)
        if remaining >= next_at and not is_milestone:
            continue
        proto, trial = tried(int8, write)
        near_miss = max_drop < trial.least_limit <= _WITHIN_REACH_OF_TUNING * max_drop
        if (
            write_tuned
            and near_miss
            and is_milestone
            and share >= _WANTED_INT8_SHARE
            and not passed
        ):
            log.info("Fine-tuning towards the float model, to keep this much in INT8.")
            tuned_proto, tuned = tried(int8, write_tuned)
            if tuned.least_limit <= max_drop:
                return tuned_proto, trials
        if trial.least_limit > max_drop:
            wanted = max_drop / trial.least_limit
        else:
            passed = proto, list(trials)
            if not cautious or trial.accuracy.drop <= _AIM:
                break
            wanted = _AIM / trial.accuracy.drop
        next_at = remaining * min(_STEP, wanted)
    if passed is None:
        raise YoloEdgeError(_why_not(min(trials, key=lambda trial: trial.least_limit), max_drop))
    return passed


def _why_not(best: Trial, max_drop: float) -> str:
    max_change = max(SCORE_CHANGE_ALLOWED, max_drop)
    failure = (
        f"INT8 cannot keep the loss within {max_drop:g}% of the AP and {max_change:g}% of the "
        f"scores while it holds {LEAST_INT8_SHARE:.0%} of the multiply-adds. At best, {best}."
    )
    would_pass = f"--max-drop {_rounded_up(best.least_limit):g}"
    if best.least_limit > DEFAULT_MAX_DROP:
        return (
            f"{failure} Export with --fp16, calibrate on more varied images, or accept that loss "
            f"with {would_pass}."
        )
    return (
        f"{failure} That is an ordinary result: --max-drop limits the most that may be lost, and "
        f"the likeliest loss is only {best.accuracy.drop:.1f}%. Pass {would_pass}, or leave the "
        f"option out for the default of {DEFAULT_MAX_DROP:g}."
    )


def _rounded_up(per_cent: float) -> float:
    return math.ceil(10 * per_cent) / 10


def _choices(
    placer: Placer, sensitivity: dict[str, float], cautious: bool
) -> Iterator[tuple[list[str], bool]]:
    """Sets of INT8 convolutions, from the largest down to LEAST_INT8_SHARE.

    Each comes with whether it is the last to hold _WANTED_INT8_SHARE, or the last of all.
    """
    share_of = placer.network.multiply_add_share
    for int8, next_int8 in pairwise(chain(fallback_steps(placer, sensitivity), [[]])):
        next_share = share_of(next_int8)
        if cautious and next_share >= _WANTED_INT8_SHARE:
            (leaving,) = set(int8).difference(next_int8)
            cost = fallback_costs(placer, int8, [leaving])[leaving]
            remaining = sum(sensitivity[name] for name in int8)
            if sensitivity[leaving] > _SENSITIVITY_PER_COST * cost * remaining:
                continue
        cautious = False
        is_last = next_share < LEAST_INT8_SHARE
        yield int8, is_last or next_share < _WANTED_INT8_SHARE <= share_of(int8)
        if is_last:
            return
