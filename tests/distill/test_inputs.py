import math

import pytest

from tests.distill import squares
from tests.distill.test_focus import crowd, footage
from yolo_edge.distill.inputs import at_size
from yolo_edge.distill.student import runnable
from yolo_edge.model.onnx_model import OnnxModel
from yolo_edge.model.resizing import fitted_size
from yolo_edge.train.inputs import without_warp

START = squares.untrained_start().model.with_input(None, "letterbox")
DISTANT_CARS = footage(crowd(0.5, 0.3))


@pytest.mark.parametrize("model", [START, runnable(START)], ids=["darknet", "onnx"])
def test_a_warped_student_is_compared_with_a_plain_start_that_is_as_fast(model):
    student = at_size(model, DISTANT_CARS, (384, 160), warp=True)
    own, plain = student.description.input, without_warp(student).description
    assert (own.width, own.height, own.warp.suits(1920, 1080)) == (384, 160, True)
    assert plain.input.warp is None
    assert math.prod(fitted_size(plain, [(1920, 1080)])) == pytest.approx(384 * 160, rel=0.05)


@pytest.mark.parametrize(("size", "warp"), [((384, 160), False), ((160, 384), True)])
def test_no_warp_where_it_is_turned_off_or_would_squash_the_frame(size, warp):
    spec = at_size(START, DISTANT_CARS, size, warp=warp).description.input
    assert (spec.width, spec.height, spec.warp, spec.fixed) == (*size, None, True)


def test_a_start_of_one_size_is_compared_at_that_size(monkeypatch):
    student = at_size(
        runnable(START.with_input((384, 160), None)), DISTANT_CARS, (384, 160), warp=True
    )
    monkeypatch.setattr(OnnxModel, "keeps_box_arithmetic", True)
    spec = without_warp(student).description.input
    assert (spec.width, spec.height, spec.warp) == (384, 160, None)
