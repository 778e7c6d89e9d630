"""Choosing a student's input: its size, and how the camera's frames are fitted into it."""

import math
from collections.abc import Sequence

from yolo_edge.datasets import Sample
from yolo_edge.detector import Detector
from yolo_edge.distill.focus import Focus, focus_for
from yolo_edge.distill.speed import largest_fast_size, sizes_for
from yolo_edge.distill.student import runnable
from yolo_edge.images.frames import Frame
from yolo_edge.loading.checkpoint import Model
from yolo_edge.model.description import Warp
from yolo_edge.model.onnx_model import OnnxModel
from yolo_edge.model.resizing import FixedSizeError
from yolo_edge.support.limits import MAX_TRAINING_SIDE
from yolo_edge.support.values import Size
from yolo_edge.train.inputs import with_input

# A few minutes may show few objects, so a size that the user chose may be this far from the best.
_CHOSEN_SHAPE_TOLERANCE = 1.6


def with_camera_input(model: Model, size: Size, warp: Warp | None = None) -> Model:
    """Without a warp it has that size for any frame. With one, it has it for its camera's."""
    return with_input(model, size, warp, fixed=warp is None)


def at_size(student: Model, samples: Sequence[Sample], size: Size, *, warp: bool) -> Model:
    """The student at a size that the user chose, with a warp if one suits that size."""
    focus = focus_for(samples, math.prod(size)) if warp else None
    if focus and focus.suits(size, _CHOSEN_SHAPE_TOLERANCE):
        return with_camera_input(student, size, focus.warp)
    return with_camera_input(student, size)


def at_speed(
    student: Model,
    samples: Sequence[Sample],
    teacher: OnnxModel,
    frames: Sequence[Frame],
    speed_up: float,
    *,
    warp: bool,
) -> Model:
    """The student with the largest input at which it is `speed_up` times as fast as the teacher.

    Both are timed on the CPU. The times of a desktop's GPU may say little about the board that
    the student is for.
    """
    own, graph = student.description.input, runnable(student)
    longest = max(own.width, own.height, *_size_of(teacher))
    shape = max(frame.width for frame in frames), max(frame.height for frame in frames)

    def sizes(focus: Focus | None) -> list[Size]:
        # A warped input is flatter than a plain one with as many pixels.
        most = min(2 * longest, MAX_TRAINING_SIDE) if focus else longest
        return sizes_for(shape, student.description.largest_stride, most, focus)

    with Detector(teacher, backend="cpu") as slow:

        def largest(among: Sequence[Size], warp: Warp | None) -> Size:
            return largest_fast_size(
                slow,
                lambda size: runnable(with_camera_input(graph, size, warp)),
                among,
                frames,
                speed_up,
            )

        try:
            plain = largest(sizes(None), None)
        except FixedSizeError:
            return with_camera_input(student, _size_of(student))
        focus = focus_for(samples, math.prod(plain)) if warp else None
        near = [size for size in sizes(focus) if _is_near(size, plain)]
        # A warp is not worth being slower for, where no size may be fast enough.
        if not focus or not near or math.prod(near[0]) > math.prod(plain):
            return with_camera_input(student, plain)
        return with_camera_input(student, largest(near, focus.warp), focus.warp)


def _size_of(model: Model) -> Size:
    return model.description.input.width, model.description.input.height


def _is_near(size: Size, other: Size) -> bool:
    return 0.75 <= math.prod(size) / math.prod(other) <= 1.25
