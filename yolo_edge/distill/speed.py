"""Timing a student beside its teacher, and the input size that makes it fast enough."""

import math
import time
from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import cycle, product
from statistics import median

from yolo_edge.detector import Detector
from yolo_edge.distill.focus import Focus
from yolo_edge.images.frames import Frame
from yolo_edge.model.onnx_model import OnnxModel
from yolo_edge.support.values import Size

_ROUNDS, _LEAST_CALLS = 3, 3
# After the other detector's turn, a small network takes twice its usual time for some dozens of
# milliseconds. So a turn is twice this long, and only its second half counts.
_HALF_TURN_SECONDS = 0.06
# Room for the noise of timing, and for a trained student's finding more boxes.
_MARGIN = 1.05
# Below this many pixels a detector finds little, however fast it is.
_LEAST_LONG_SIDE = 192
# Sizes come in steps of a stride, so few have exactly the best shape.
_SHAPE_TOLERANCE = 1.2


def seconds_a_frame(detectors: Sequence[Detector], frames: Sequence[Frame]) -> list[float]:
    """Each detector's time from a frame to its boxes.

    They take turns, and each one's best round counts, so that other programs weigh little.
    """
    rounds = [[_round(detector, frames) for detector in detectors] for _ in range(_ROUNDS)]
    return [min(times) for times in zip(*rounds, strict=True)]


def sizes_for(frame: Size, stride: int, longest: int, focus: Focus | None = None) -> list[Size]:
    """The inputs that suit a frame, the smallest first.

    With no `focus`, the frame fills each in one direction and nearly in the other. None is longer
    than `longest`, or than the frame needs.
    """
    width, height = frame
    most = max(min(longest, max(frame) + stride - 1), _LEAST_LONG_SIDE + stride - 1)

    def holding(side: float) -> int:
        return math.ceil(side / stride) * stride

    sides = range(stride, most + 1, stride)
    if focus:
        sizes = {size for size in product(sides, sides) if focus.suits(size, _SHAPE_TOLERANCE)}
    else:
        sizes = {(side, holding(side * height / width)) for side in sides}
        sizes |= {(holding(side * width / height), side) for side in sides}
    return sorted((size for size in sizes if _LEAST_LONG_SIDE <= max(size) <= most), key=math.prod)


def largest_that(is_fast_enough: Callable[[Size], bool], sizes: Sequence[Size]) -> Size:
    """Of `sizes`, which are in rising order. Where none is fast enough, it is the smallest.

    Another program's burst of work can make a size seem too slow, and would mislead the whole
    search. So the size that ends it is timed once more.
    """
    fast = 0
    while True:
        too_slow = bisect_left(sizes, True, lo=fast + 1, key=lambda size: not is_fast_enough(size))
        if too_slow == len(sizes) or not is_fast_enough(sizes[too_slow]):
            return sizes[too_slow - 1]
        fast = too_slow


def largest_fast_size(
    teacher: Detector,
    students: Callable[[Size], OnnxModel],
    sizes: Sequence[Size],
    frames: Sequence[Frame],
    speed_up: float,
) -> Size:
    """The largest of `sizes` at which the student is `speed_up` times as fast as the teacher."""

    def is_fast_enough(size: Size) -> bool:
        with Detector(students(size), backend=teacher.backend) as student:
            slow, fast = seconds_a_frame((teacher, student), frames)
        return slow >= _MARGIN * speed_up * fast

    return largest_that(is_fast_enough, sizes)


def _round(detector: Detector, frames: Sequence[Frame]) -> float:
    _times(detector, frames)
    return median(_times(detector, frames))


def _times(detector: Detector, frames: Sequence[Frame]) -> list[float]:
    times: list[float] = []
    unused = cycle(frames)
    end = time.perf_counter() + _HALF_TURN_SECONDS
    while len(times) < _LEAST_CALLS or time.perf_counter() < end:
        times.append(_seconds(detector, next(unused)))
    return times


def _seconds(detector: Detector, frame: Frame) -> float:
    start, used_before = time.perf_counter(), time.process_time()
    detector(frame)
    elapsed, used = time.perf_counter() - start, time.process_time() - used_before
    # On a CPU, whatever passes beyond the time that the cores worked was another program's turn.
    # Windows counts that work in ticks, so a short call may seem to have used none.
    return min(elapsed, used) if used and detector.backend == "cpu" else elapsed
