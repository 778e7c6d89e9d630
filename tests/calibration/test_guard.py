"""The guard, on a real model and real images."""

import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnxsim
import pytest

from tests.calibration.samples import onnx_model, placer_for
from tests.rigs.environment import data
from tests.rigs.networks import cfg, conv, head
from yolo_edge.calibration.agreement import compare
from yolo_edge.calibration.calibrate import Methods, calibrate
from yolo_edge.calibration.guard import DEFAULT_MAX_DROP, guard
from yolo_edge.calibration.holdout import Accuracy, HoldOut
from yolo_edge.calibration.loss import Loss
from yolo_edge.calibration.network import FloatNetwork
from yolo_edge.calibration.pictures import Picture, gather
from yolo_edge.calibration.placement import Placer
from yolo_edge.calibration.quantise import Int8Options, quantise
from yolo_edge.calibration.rounding import Grid
from yolo_edge.calibration.scores import ScoreRestorer
from yolo_edge.calibration.sensitivity import measure_sensitivity
from yolo_edge.images.files import images_under
from yolo_edge.images.frames import Frame
from yolo_edge.loading.models import load_model
from yolo_edge.loading.options import ModelOptions
from yolo_edge.support.errors import YoloEdgeError


@pytest.fixture(scope="module")
def real():
    model = load_model(data("models/yolo-fastest-1.1.weights"), ModelOptions(size=(256, 256))).onnx
    model = replace(model, proto=onnxsim.simplify(model.proto)[0])
    pictures = gather(images_under(data("coco/train2017"))[:72], model.description.input)
    return SimpleNamespace(
        model=model,
        pictures=pictures[:48],
        holdout=HoldOut(model.proto, model.description, pictures[48:]),
        calibrated=calibrate(Placer(FloatNetwork.read(model.proto)), pictures[:48], Methods()),
    )


def guarded(real, calibrated, max_drop):
    sensitivity = measure_sensitivity(calibrated, real.model.description, real.pictures[:3])
    return guard(calibrated.placer, calibrated.to_proto, sensitivity, real.holdout, max_drop)[1]


def test_one_ruined_range_trips_the_guard_and_its_layer_leaves_int8(real):
    grids = real.calibrated.grids | {"leaky59": Grid(real.calibrated.grids["leaky59"].step / 30)}
    first, *_, last = guarded(real, replace(real.calibrated, grids=grids), max_drop=20)
    assert first.accuracy.drop > 30 and first.int8_share == 1
    assert last.accuracy.loss_range[1] <= 20 and last.int8_share > 0.8
    assert "conv60" not in last.int8_convs


class Proportional:
    """A hold-out on which a graph, given as its INT8 layers, loses its share of the sensitivity."""

    def __init__(self, sensitivity, all_in_int8, deviation):
        self.sensitivity, self.all_in_int8, self.deviation = sensitivity, all_in_int8, deviation

    def measure(self, int8):
        likeliest = self.all_in_int8 * sum(self.sensitivity[name] for name in int8)
        agreement = SimpleNamespace(score_change=0)
        return Accuracy(Loss(likeliest, self.deviation), None, None, agreement, [])


def trials_of(placer, all_in_int8, deviation, max_drop=DEFAULT_MAX_DROP, cautious=True):
    """Of a network whose layers are all equally sensitive."""
    sensitivity = dict.fromkeys(placer.eligible, 1 / len(placer.eligible))
    holdout = Proportional(sensitivity, all_in_int8, deviation)
    graph, trials = guard(placer, list, sensitivity, holdout, max_drop, cautious)
    assert graph == trials[-1].int8_convs
    return trials


@pytest.fixture(scope="module")
def placer():
    return placer_for(onnx_model(cfg(*[conv(16, 3)] * 4, *[conv(16)] * 12, head())))


def test_the_limit_bounds_the_upper_end_and_not_the_likeliest_loss(placer):
    first, *_, last = trials_of(placer, 1.5, deviation=1, cautious=False)
    assert first.accuracy.drop < DEFAULT_MAX_DROP < first.accuracy.loss_range[1]
    assert last.accuracy.loss_range[1] <= DEFAULT_MAX_DROP


def test_a_cautious_guard_spends_a_tenth_of_the_work_on_a_loss_that_would_pass(placer):
    assert trials_of(placer, 2, deviation=0.1, cautious=False)[-1].int8_share == 1
    assert 0.9 <= trials_of(placer, 2, deviation=0.1)[-1].int8_share < 0.93
    assert trials_of(placer, 0.3, deviation=0.1)[-1].int8_share == 1


def test_a_cautious_guard_starts_sensitive_cheap_layers_in_fp16(placer):
    sensitivity = dict.fromkeys(placer.eligible, 0.0) | {"conv9": 0.9, "conv2": 0.1}
    holdout = Proportional(sensitivity, 0, 0)
    (trial,) = guard(placer, list, sensitivity, holdout, 50, cautious=True)[1]
    assert set(placer.eligible) - set(trial.int8_convs) == {"conv9"}


@pytest.mark.parametrize(
    ("deviation", "advice"), [(0.6, "an ordinary result.*leave the option out"), (2, "--fp16")]
)
def test_a_refusal_names_the_limit_that_would_pass(placer, deviation, advice):
    with pytest.raises(YoloEdgeError, match=advice) as refusal:
        trials_of(placer, 0.5, deviation, max_drop=0.3)
    limit = float(re.search(r"--max-drop (\d+(\.\d)?)", str(refusal.value))[1])
    assert trials_of(placer, 0.5, deviation, limit)[-1].accuracy.loss_range[1] > limit - 0.1


def with_lower_objectness(real, logit):
    network = real.calibrated.placer.network
    lowered = {}
    for name in ("conv120", "conv129"):
        bias = network.convs[name].bias.copy()
        bias[4::85] -= logit
        lowered[name] = replace(network.convs[name], bias=bias)
    return network.with_convs(lowered).to_proto()


@pytest.mark.parametrize("logit", [0.2, -0.2])
def test_changed_scores_fail_though_ap_does_not_see_them(real, logit):
    proto = with_lower_objectness(real, logit)
    assert real.holdout.measure(proto).loss_range[1] < DEFAULT_MAX_DROP
    with pytest.raises(YoloEdgeError, match=r"change scores by [-+][4-9]\.\d%"):
        guard(real.calibrated.placer, lambda _: proto, {"conv129": 1}, real.holdout, 2.5)


def test_shrunken_scores_are_restored(real):
    proto = with_lower_objectness(real, 0.2)
    ScoreRestorer(real.model.proto, real.model.description, real.pictures[:8]).restore(proto)
    agreement = real.holdout.measure(proto).agreement
    assert agreement.score_ratio == pytest.approx(1, abs=1e-3)
    assert agreement.sure_before == agreement.sure_after == agreement.sure_in_both > 0


def test_the_estimate_grows_with_the_damage(real):
    exact = real.holdout.reference

    def moved(share):
        sizes = [np.tile(found.xyxy[:, 2:] - found.xyxy[:, :2], 2) for found in exact]
        return [replace(f, xyxy=f.xyxy + share * s) for f, s in zip(exact, sizes, strict=True)]

    def drop(results):
        return compare(exact, results).drop

    assert drop(exact) == pytest.approx(0, abs=1e-6)
    assert drop(moved(0.005)) < 0.1 < drop(moved(0.03)) < 10 < drop(moved(0.1))
    clear = np.concatenate([found.class_id[found.confidence > 0.25] for found in exact])
    # They hold few of the objects, but each class is as much of the AP as any other.
    rare = np.flatnonzero(np.bincount(clear) == 1)
    without_rare = [found[~np.isin(found.class_id, rare)] for found in exact]
    assert drop(without_rare) > 100 * (len(rare) - 2) / len(set(clear)) > 10
    assert drop([found[:0] for found in exact]) == 100


def test_too_few_images(real):
    with pytest.raises(YoloEdgeError, match=r"at least 16 different images.* got 15.*FP16"):
        quantise(real.model, real.pictures[:15], Int8Options())


def test_images_with_nothing_in_them(real):
    walls = (Frame((np.full((9, 9, 3), level, np.uint8),)) for level in range(0, 256, 13))
    pictures = [Picture.of("wall", wall, real.model.description.input) for wall in walls]
    with pytest.raises(YoloEdgeError, match=r"finds 0 objects.*proves nothing.*training.*FP16"):
        quantise(real.model, pictures, Int8Options())


@pytest.mark.parametrize(("relief", "holds_nine_tenths"), [(0.5, True), (1, False)])
def test_fine_tuning_is_tried_once_before_more_layers_leave_int8(placer, relief, holds_nine_tenths):
    sensitivity = dict.fromkeys(placer.eligible, 1 / len(placer.eligible))
    holdout, tuned = Proportional(sensitivity, 4.5, deviation=0.1), []

    def write_tuned(int8):
        tuned.append(placer.network.multiply_add_share(int8))
        return int8[: round(relief * len(int8))]

    trials = guard(placer, list, sensitivity, holdout, DEFAULT_MAX_DROP, True, write_tuned)[1]
    assert len(tuned) == 1 and 0.9 <= tuned[0] < 0.93
    assert (trials[-1].int8_share >= 0.9) == holds_nine_tenths
