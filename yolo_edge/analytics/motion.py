"""Where each track is expected, and how well each box fits it.

A track has five small Kalman filters, each with a value and its rate of change: the centre's x and
y, the logarithms of width and height, and the score. Noise in x and y is in units of the object's
size, so that near and far objects behave alike. All filters live in one array with a column for
each track, because a frame's time goes on the number of numpy calls and hardly on their sizes.
For the same reason, all that is linear in the state comes out of one matrix product.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from yolo_edge.analytics.geometry import Box
from yolo_edge.support.arrays import Doubles, Floats, Indices

# The rows of the state.
_VALUE, _RATE = slice(0, 5), slice(5, 10)
_VALUE_VARIANCE, _COVARIANCE, _RATE_VARIANCE = slice(10, 15), slice(15, 20), slice(20, 25)
_CENTRE, _VELOCITY, _VELOCITY_VARIANCE = slice(0, 2), slice(5, 7), slice(20, 22)
_LOG_WIDTH, _LOG_HEIGHT, _USUAL_SCORE = 2, 3, 4
_HIDDEN = 25  # Seconds since the track last had a box.
_HANDICAP = 26  # Added to the cost of every box.
_RESTLESSNESS = 27  # Multiplies the random changes of speed.
_ONE = 28
_NOISE = slice(29, 34)  # The variance of a clear box's errors, which is the same for all tracks.
_ROWS = 34
# The further rows of a prediction.
_SPREAD = slice(34, 39)  # The variance of a box's distance from the value, times `_TAIL_START`.
_MINUS_LOG_AREA = slice(39, 44)  # For x and y. It is 0 for the others.
_PRIOR, _ALLOWANCE = slice(44, 46), slice(46, 48)  # Each has a factor of the score, and a constant.
_CLEAR_SCORE = 48
_PREDICTED_ROWS = 49
# The rows of measured boxes: the squares of the five values, the values, and 1.
_SQUARES, _MEASURED, _SIDES, _SCORE_AND_ONE = slice(0, 5), slice(5, 10), slice(7, 9), slice(9, 11)
SCORE = 9

# Variances for x, y, width, height and score. docs/evidence/tracking.md says how they were fitted.
_BOX_NOISE = np.square([[0.052], [0.06], [0.105], [0.039], [0.18]])
_MOST_BOX_NOISE = 9 * _BOX_NOISE
_DRIFT_A_SECOND = np.square([0.04, 0.09, 0.17, 0.055, 0.42])
_RATE_DRIFT_A_SECOND = np.square([0.28, 0.32, 0.038, 0.038, 0])
_FIRST_RATE_VARIANCE = np.square([1.25, 1.25, 0.12, 0.12, 0])
_SLOWING_SECONDS = 20.0

# A pair's cost is a Student-t likelihood, whose long tails forgive a box that is partly hidden.
# It is the logarithm of 1 + distance² / `_TAIL_START`, and all other costs are on that scale.
_TAIL_START = 6.6
_VAGUENESS_COSTS = np.full(5, 0.11)
_HIDDEN_COST_A_SECOND = 0.12
_UNCONFIRMED_COST = 1.0
_MATCH_REWARD, _LONG_STEP_REWARD, _SCORE_REWARD = 0.8, 0.65, 1.2
_LONG_STEP = 0.2
# A hidden track wants a box with a good score: faint ones are mostly parts of its neighbours.
_GOOD_SCORE, _SCORE_REWARD_A_SECOND = 0.7, 0.5
# A track may pay this much more for a faint box that no other wants, until it has been hidden.
_FAINT_ALLOWANCE, _IN_SIGHT_SECONDS = 0.9, 0.3

# How much less a faint box moves its track.
_FAINT_NOISE_POWER = np.array(-3.4)
# A box is not faint if it scores this many times its track's usual score.
_USUAL_SCORE_RANGE = 1.6
# The share of the tracks' common error that is put down to the camera, in place and in speed.
_CAMERA_SHIFT, _CAMERA_SPEED = 0.5, 4.5
_LEAST_SHAKE, _HALF_SHAKE, _RESTLESSNESS_A_SHAKE = 1.0, 1.0, 0.56
# A camera that has been steady is checked only this often.
_CALM_SECONDS = 0.4
# The box noise grows until the mean error is this many of its expected deviations.
_USUAL_ERROR, _LEARNING_RATE = 0.73, 0.45

# numpy takes these in half the time that it needs for plain numbers.
_UNITY, _MINUS_TWO, _SECOND_PLACE = np.array(1.0), np.array(-2.0), np.array(0.01)
_ONES = np.ones(5)
_CORNERS_TO_MEASURED = np.zeros((11, 4))
_CORNERS_TO_MEASURED[5:9] = np.kron([[0.5, 0.5], [-1.0, 1.0]], np.eye(2))  # Centre, then sides.
# Sides and scores outside this range, and NaN, are no detection.
LEAST, MOST = 1e-5, 1e6


def measure(xyxy: Floats, scores: Floats) -> Doubles | None:
    """Boxes as the filters see them, with a column for each. None if any box is no detection."""
    # argmin and argmax find a NaN too, and are much quicker than min and max.
    if not -MOST < xyxy.item(xyxy.argmin()) <= xyxy.item(xyxy.argmax()) < MOST:
        return None
    measured: Doubles = _CORNERS_TO_MEASURED.dot(xyxy.T)
    measured[SCORE] = scores
    positive = measured[_SIDES.start : SCORE + 1]
    if not LEAST < positive.item(positive.argmin()) <= positive.item(positive.argmax()) < 2 * MOST:
        return None
    sides = measured[_SIDES]
    np.log(sides, sides)
    measured[-1] = _UNITY
    return measured


class Motion:
    """The filters of one camera's tracks, and what they have learnt of its scene.

    For each frame, call `advance`, and then `costs` and `correct` if it has boxes.
    """

    def __init__(self) -> None:
        self._state: Doubles = np.zeros((_ROWS, 0))
        self._step = 0.0
        self._unwatched = 0.0
        self._noise: Doubles = _BOX_NOISE
        # How far the tracks have lately erred in one direction: near 0 for a fixed camera.
        self._shake = 0.0
        self._newcomer = np.zeros((_ROWS, 1))
        self._newcomer[_VALUE_VARIANCE] = self._newcomer[_NOISE] = _BOX_NOISE
        self._newcomer[_RATE_VARIANCE, 0] = _FIRST_RATE_VARIANCE
        self._newcomer[_HANDICAP] = _UNCONFIRMED_COST
        self._newcomer[[_RESTLESSNESS, _ONE]] = 1

    def advance(self, seconds: float) -> None:
        self._step = seconds
        self._predicted = _transition(round(seconds * 1000)).dot(self._state)
        self._state = self._predicted[:_ROWS]

    def costs(self, measured: Doubles) -> Doubles:
        """The cost of giving each box to each track, as (tracks, boxes). Under 0 is worth it."""
        predicted = self._predicted
        value, spread = predicted[_VALUE], predicted[_SPREAD]
        self._per_area = np.exp(predicted[_MINUS_LOG_AREA])
        self._weights = weights = self._per_area / spread
        # The weighted squares of all differences, as a² - 2ab + b², are one matrix product.
        weighted = weights * value
        own_squares = _ONES.dot(weighted * value)[None]
        of_tracks = np.concatenate((weights, weighted * _MINUS_TWO, own_squares))
        np.square(measured[_MEASURED], measured[_SQUARES])
        costs: Doubles = of_tracks.T.dot(measured)
        np.abs(costs, costs)  # Rounding may take the distance of a tiny box far under 0.
        np.log1p(costs, costs)

        prior = predicted[_PRIOR]
        for_any_box = prior[1]
        for_any_box += _VAGUENESS_COSTS.dot(np.log(spread / predicted[_NOISE]))
        costs += prior.T.dot(measured[_SCORE_AND_ONE])
        return costs

    def with_second_chance(self, costs: Doubles, measured: Doubles) -> Doubles:
        """Lets a track in sight take a faint box that fits it, if no other track has a claim.

        Such pairs get a cost just under 0, so that they never displace a better one.
        """
        lowered = costs - self._predicted[_ALLOWANCE].T.dot(measured[_SCORE_AND_ONE])
        lowered *= _SECOND_PLACE
        best: Doubles = np.minimum(costs, lowered)
        return best

    def hidden_cost(self, track: int) -> float:
        """The part of a track's costs that is for the time since it was last seen."""
        return self._state.item(_HIDDEN, track) * _HIDDEN_COST_A_SECOND

    def correct(self, measured: Doubles, boxes: Indices, matched: Doubles, matches: int) -> None:
        """Moves each track towards its box. `matched` is 1 for a track that has one, else 0."""
        state = self._predicted
        value, variance, covariance = state[_VALUE], state[_VALUE_VARIANCE], state[_COVARIANCE]
        observed = measured[_MEASURED].take(boxes, 1, None, "clip")
        self._errors = errors = observed - value
        clear = np.minimum(state[_CLEAR_SCORE], _UNITY)
        doubt = np.minimum(observed[_USUAL_SCORE] / clear, _UNITY) ** _FAINT_NOISE_POWER
        trust = matched / (variance + self._noise.dot(doubt[None]))
        self._follow_camera(errors, trust, matches)

        value_gain, rate_gain = variance * trust, covariance * trust
        rate, rate_variance, hidden = state[_RATE], state[_RATE_VARIANCE], state[_HIDDEN]
        value += value_gain * errors
        rate += rate_gain * errors
        rate_variance -= rate_gain * covariance
        covariance -= value_gain * covariance
        variance -= value_gain * variance
        hidden -= hidden * matched

    def _follow_camera(self, errors: Doubles, trust: Doubles, matches: int) -> None:
        """Moves all tracks, hidden ones too, by the error that the matched ones share.

        It takes that part out of `errors`.
        """
        self._unwatched += self._step
        if self._shake < _LEAST_SHAKE and self._unwatched < _CALM_SECONDS:
            return
        share_of_a_second, self._unwatched = self._unwatched / (self._unwatched + 1), 0.0
        if matches < 3:
            self._shake -= self._shake * share_of_a_second
            return
        per_area = self._per_area[0]
        weight_x, weight_y = trust.dot(per_area).tolist()[_CENTRE]
        pull_x, pull_y = (trust * errors).dot(per_area).tolist()[_CENTRE]
        shift_x, shift_y = pull_x / weight_x, pull_y / weight_y
        significance = min(10.0, shift_x * pull_x + shift_y * pull_y)
        self._shake += (significance - self._shake) * share_of_a_second
        if self._shake < _LEAST_SHAKE:
            return

        belief = matches / (matches + 3) * self._shake / (self._shake + _HALF_SHAKE)
        belief *= math.sqrt(min(1, self._step / _LONG_STEP))
        # After a long step, the full share would overshoot.
        place, speed = belief * _CAMERA_SHIFT, belief * min(_CAMERA_SPEED, 1 / self._step)
        shift = np.zeros((10, 1))
        shift[0, 0], shift[1, 0] = shift_x * place, shift_y * place
        shift[5, 0], shift[6, 0] = shift_x * speed, shift_y * speed
        moved = shift.repeat(len(per_area), 1)
        self._state[:10] += moved
        errors -= moved[_VALUE]

    def learn(self, followed: Doubles) -> None:
        """Fits the noise, and a newcomer's speed, to the tracks for which `followed` is 1.

        They must be among those that `correct` has just moved.
        """
        if not (count := float(followed.dot(followed))):
            return
        state, newcomer = self._state, self._newcomer
        deviations = np.abs(self._errors) * np.sqrt(self._weights * _TAIL_START)
        excess = np.minimum(deviations, 2.0).dot(followed) - _USUAL_ERROR * count
        growth = np.exp(excess * (_LEARNING_RATE / (count + 3)))
        noise = np.minimum(np.maximum(self._noise * growth[:, None], _BOX_NOISE), _MOST_BOX_NOISE)
        self._noise = state[_NOISE] = newcomer[_NOISE] = newcomer[_VALUE_VARIANCE] = noise

        velocity = state[_VELOCITY]
        newcomer[_VELOCITY, 0] = velocity.dot(followed) * (0.9 / (count + 2))
        squares = (velocity * velocity).dot(self._per_area[0] * followed) / count
        variance = newcomer[_VELOCITY_VARIANCE, 0]
        variance += _LEARNING_RATE * (_FIRST_RATE_VARIANCE[:2] + squares - variance)
        state[_RESTLESSNESS] = newcomer[_RESTLESSNESS] = 1 + _RESTLESSNESS_A_SHAKE * self._shake

    def add(self, measured: Doubles, boxes: Sequence[int]) -> None:
        """Starts an unconfirmed track at each of these boxes, after the others."""
        added = self._newcomer.repeat(len(boxes), 1)
        added[_VALUE] = measured[_MEASURED].take(boxes, 1)
        self._state = np.concatenate((self._state, added), 1)

    def keep(self, tracks: Sequence[int]) -> None:
        self._state = self._state.take(np.array(tracks, np.intp), 1)

    def confirm(self, track: int) -> None:
        self._state[_HANDICAP, track] = 0

    def disable(self, track: int) -> None:
        """The track gets no more boxes."""
        self._state[_HANDICAP, track] = 1e6

    def hold(self, track: int, box: Box) -> None:
        """Expects the track at this box and at rest, however long it has been hidden."""
        x1, y1, x2, y2 = box
        column = self._state[:, track]
        column[:_USUAL_SCORE] = (x1 + x2) / 2, (y1 + y2) / 2, math.log(x2 - x1), math.log(y2 - y1)
        column[_RATE] = column[_COVARIANCE] = 0
        column[_VALUE_VARIANCE] = column[_NOISE]
        column[_RATE_VARIANCE] = 0.2 * _RATE_DRIFT_A_SECOND
        column[_HIDDEN] = min(column[_HIDDEN], 0.3)

    def boxes(self) -> list[list[float]]:
        """Each track's smoothed box, as (x1, y1, x2, y2)."""
        centre = self._state[_CENTRE]
        half = np.exp(self._state[_LOG_WIDTH:_USUAL_SCORE]) * 0.5
        boxes: list[list[float]] = np.concatenate((centre - half, centre + half)).T.tolist()
        return boxes

    def speeds(self) -> list[float]:
        """Each track's speed, in its own sizes a second."""
        size = np.exp((self._state[_LOG_WIDTH] + self._state[_LOG_HEIGHT]) / 2)
        speeds: list[float] = (np.hypot(*self._state[_VELOCITY]) / size).tolist()
        return speeds


@lru_cache(maxsize=512)
def _transition(milliseconds: int) -> Doubles:
    """The matrix that makes a state's prediction for this much later."""
    seconds = milliseconds / 1000
    moved = _movement(seconds)
    matrix = np.zeros((_PREDICTED_ROWS, _ROWS))
    matrix[:_ROWS] = moved
    matrix[_SPREAD] = (moved[_VALUE_VARIANCE] + moved[_NOISE]) * _TAIL_START
    matrix[_MINUS_LOG_AREA][_CENTRE] = -moved[_LOG_WIDTH] - moved[_LOG_HEIGHT]
    matrix[_CLEAR_SCORE] = moved[_USUAL_SCORE] * _USUAL_SCORE_RANGE

    for_its_score, for_any_box = matrix[_PRIOR]
    for_its_score[[_HIDDEN, _ONE]] = -_SCORE_REWARD_A_SECOND, -_SCORE_REWARD
    reward = _MATCH_REWARD + _LONG_STEP_REWARD * min(1, seconds / _LONG_STEP)
    least_vagueness = _VAGUENESS_COSTS.sum() * math.log(_TAIL_START)
    a_second = _HIDDEN_COST_A_SECOND + _SCORE_REWARD_A_SECOND * _GOOD_SCORE
    for_any_box[[_HANDICAP, _HIDDEN, _ONE]] = 1, a_second, -reward - least_vagueness

    for_its_score, for_any_box = matrix[_ALLOWANCE]
    for_its_score[_ONE] = -_FAINT_ALLOWANCE
    for_any_box[[_HIDDEN, _ONE]] = -_FAINT_ALLOWANCE / _IN_SIGHT_SECONDS, _FAINT_ALLOWANCE
    return matrix


def _movement(seconds: float) -> Doubles:
    """The matrix that moves a state on by this time: values, variances and clocks at once."""
    kept = math.exp(-seconds / _SLOWING_SECONDS)
    reach = _SLOWING_SECONDS * (1 - kept)
    one_filter = np.array(
        [
            [1, reach, 0, 0, 0],
            [0, kept, 0, 0, 0],
            [0, 0, 1, 2 * reach, reach * reach],
            [0, 0, 0, kept, kept * reach],
            [0, 0, 0, 0, kept * kept],
        ]
    )
    matrix = np.eye(_ROWS)
    for value in range(5):
        matrix[value:_HIDDEN:5, value:_HIDDEN:5] = one_filter
    matrix[_VALUE_VARIANCE, _ONE] = _DRIFT_A_SECOND * seconds
    matrix[_VALUE_VARIANCE, _RESTLESSNESS] = _RATE_DRIFT_A_SECOND * (reach * reach * seconds / 3)
    matrix[_COVARIANCE, _RESTLESSNESS] = _RATE_DRIFT_A_SECOND * (reach * reach / 2)
    matrix[_RATE_VARIANCE, _RESTLESSNESS] = _RATE_DRIFT_A_SECOND * (reach * (1 + kept) / 2)
    matrix[_HIDDEN, _ONE] = seconds
    return matrix
