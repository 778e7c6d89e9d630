"""The decoding and NMS kernels against their CPU twin."""

from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from tests.rigs.kernel_cases import assert_same, on_one_gpu, random_frame
from tests.rigs.warping import random_warp
from yolo_edge.detections import MAX_CANDIDATES, Thresholds
from yolo_edge.model.activations import sigmoid
from yolo_edge.model.codings import CODINGS
from yolo_edge.model.description import Description, Head, InputSpec
from yolo_edge.model.placement import Placement
from yolo_edge.runtime.postprocess import postprocess

pytestmark = pytest.mark.usefixtures("machine")

# Scores made of these logits are equal or well apart, so no rounding can change their order.
LEVELS = np.arange(-12, 13, dtype=np.float32) / 4
# Probabilities, as rounding in a network can leave them: a little out of range.
SHARES = np.arange(-1, 18, dtype=np.float32) / 16
SOURCES = [(640, 360), (123, 457), (50, 50)]
# A height logit at which a box in the padding still reaches into the frame.
TALL = 2
EVERYTHING = Thresholds(conf=0, iou=1, max_det=MAX_CANDIDATES)
FAMILIES = {
    "yolox": {"box_coding": "offsets", "class_activation": "none"},
    "v5": {"box_coding": "pixels", "class_activation": "none"},
    "v8": {"box_coding": "distances", "distance_bins": 16, "objectness": False},
    "v8, decoded": {"box_coding": "pixels", "objectness": False, "class_activation": "none"},
    "26": {"box_coding": "distances", "objectness": False, "nms_kind": "none"},
}


def describe(classes, *grids, anchors=3, size_coding="exp", centre_gain=1.0, **scoring):
    shapes = ((9.0, 13.0), (21.0, 17.0), (31.0, 47.0))[:anchors]
    heads = tuple(
        Head(f"head{index}", rows, columns, shapes, centre_gain, size_coding)
        for index, (rows, columns) in enumerate(grids)
    )
    names = tuple(map(str, range(classes)))
    return Description(InputSpec(160, 128, "letterbox"), heads, names, **scoring)


def random_heads(description, batch=1, seed=0, dtype=np.float32):
    """Shaped (batch, anchors, channels, rows, columns)."""
    random = np.random.default_rng(seed)
    box = 4 * description.distance_bins
    # The means and spreads of a box's channels, which make a few boxes inside out.
    mean, spread = {"pixels": ((80, 64, 30, 30), 18), "distances": (1, 1)}.get(
        description.box_coding, (0, 0.7)
    )
    levels = SHARES if description.class_activation == "none" else LEVELS
    heads = []
    for head in description.heads:
        shape = (batch, len(head.anchors), description.anchor_channels, head.rows, head.columns)
        logits = random.choice(levels, shape)
        noise = random.normal(0, spread, logits[:, :, :box].shape)
        logits[:, :, :box] = noise + np.reshape(mean, (-1, 1, 1))
        heads.append(logits.astype(dtype))
    return heads


def run_kernels(description, thresholds, heads):
    from yolo_edge.runtime.gpu.device import Gpu
    from yolo_edge.runtime.gpu.launcher import Launcher
    from yolo_edge.runtime.gpu.network import DeviceArray
    from yolo_edge.runtime.gpu.stages import Postprocessor
    from yolo_edge.runtime.gpu.staging import Staging

    batch = len(heads[0])
    with closing(Gpu()) as gpu, gpu.current:
        staging = Staging(gpu, description.input, batch)
        staging.publish(staging.copy([random_frame(*size) for size in SOURCES[:batch]]))
        arrays = [DeviceArray(gpu.upload(head.tobytes()), head.shape, head.dtype) for head in heads]
        stage = Postprocessor(gpu, Launcher(gpu), staging, description, thresholds, arrays)
        runs = []
        for _ in range(2):
            stage.decode(batch)
            stage.suppress(batch)
            gpu.stream.synchronize()
            runs.append(stage.read(batch))
    for first, second in zip(*runs, strict=True):
        for field in ("xyxy", "confidence", "class_id"):
            assert getattr(first, field).tobytes() == getattr(second, field).tobytes()
    return runs[0]


def check(description, thresholds, heads):
    results = run_kernels(description, thresholds, heads)
    for index, found in enumerate(results):
        raw = [head[index].astype(np.float32).reshape(-1, *head.shape[3:]) for head in heads]
        place = Placement.fit(*SOURCES[index], description.input)
        assert (found.xyxy[:, 2:] > found.xyxy[:, :2]).all()
        assert_same(found, postprocess(raw, description, thresholds, place))
    return results[0]


@pytest.fixture
def small_buffer(monkeypatch, machine):
    monkeypatch.setattr("yolo_edge.runtime.gpu.stages.capacity_for", lambda _: 2 * MAX_CANDIDATES)


def test_the_levels_give_no_near_ties():
    scores = np.unique(np.outer(sigmoid(LEVELS), sigmoid(LEVELS)))
    assert (np.diff(scores) / scores[1:]).min() > 5e-6


@st.composite
def cases(draw):
    classes = draw(st.sampled_from((1, 2, 7, 9, 41)))
    coding = draw(st.sampled_from(list(CODINGS)))
    description = describe(
        classes,
        *draw(st.lists(st.tuples(st.integers(1, 9), st.integers(1, 11)), min_size=1, max_size=3)),
        anchors=draw(st.integers(1, 3)),
        size_coding=draw(st.sampled_from(("exp", "squared"))),
        centre_gain=draw(st.sampled_from((1.0, 1.05, 2.0))),
        nms_kind=draw(st.sampled_from(("iou", "diou", "none"))),
        box_coding=coding,
        distance_bins=draw(st.sampled_from((1, 3, 16))) if coding == "distances" else 1,
        objectness=draw(st.booleans()),
        class_activation=draw(st.sampled_from(("sigmoid", "none"))),
    )
    thresholds = Thresholds(
        conf=draw(st.sampled_from((0.25, 0.001, 0.0, 0.6, 0.9, 1.0))),
        iou=draw(st.sampled_from((0.45, 0.0, 0.1, 0.8, 1.0))),
        max_det=draw(st.sampled_from((300, 1, 31, 32, 33, 1500))),
        class_ids=draw(st.none() | st.lists(st.integers(0, classes - 1), max_size=3).map(tuple)),
        agnostic_nms=draw(st.booleans()),
    )
    batch, seed = draw(st.integers(1, 3)), draw(st.integers(0, 99))
    dtype = draw(st.sampled_from((np.float32, np.float16)))
    return description, thresholds, random_heads(description, batch, seed, dtype)


@on_one_gpu
@given(cases())
def test_any_heads_and_thresholds(case):
    check(*case)


@pytest.mark.parametrize("source", SOURCES)
def test_boxes_go_back_through_a_warp_for_only_the_frame_that_it_suits(source):
    plain = describe(2, (5, 7))
    spec = structs.replace(plain.input, warp=random_warp(source[0] / source[1]))
    description = structs.replace(plain, input=spec)
    assert len(check(description, EVERYTHING, random_heads(description, batch=3))) > 50


def test_no_candidates_in_one_frame_of_a_batch():
    description = describe(4, (5, 7))
    heads = random_heads(description, batch=2)
    heads[0][0, :, 4] = -9
    assert len(check(description, Thresholds(), heads)) == 0


@pytest.mark.parametrize("count", [1, 2, 255, 256, 257, 1023, 1024, 1025, 1537])
def test_counts_at_the_edges_of_chunks_and_tiers(count):
    description = describe(1, (1, count), anchors=1)
    heads = random_heads(description)
    heads[0][:, :, 3] = TALL
    assert len(check(description, EVERYTHING, heads)) == count


def test_every_anchor_of_a_full_size_model_is_a_candidate():
    description = describe(80, (13, 13), (26, 26), (52, 52))
    heads = random_heads(description, dtype=np.float16)
    assert len(check(description, Thresholds(conf=0.001), heads)) > 200


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("spoilt_share", [0, 0.004])
def test_each_family_of_heads(family, spoilt_share):
    grids = [(1, 420)] if "pixels" in FAMILIES[family].values() else [(16, 20), (8, 10), (4, 5)]
    description = describe(12, *grids, anchors=1, **FAMILIES[family])
    heads, random = random_heads(description, batch=2, dtype=np.float16), np.random.default_rng(2)
    for head in heads:
        spoilt = random.random(head.shape) < spoilt_share
        head[spoilt] = random.choice((np.nan, np.inf, -np.inf), spoilt.sum())
    assert len(check(description, Thresholds(conf=0.5), heads)) > 100


def test_a_thousand_classes():
    description = describe(1000, (3, 5))
    found = check(description, Thresholds(conf=0.5, max_det=1000), random_heads(description))
    assert found.class_id.max() > 990


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("buffer", ["holds them", "overflows"])
def test_only_the_best_candidates_reach_nms(request, buffer, tied):
    if buffer == "overflows":
        request.getfixturevalue("small_buffer")
    description = describe(8, (30, 31))
    heads = random_heads(description)
    if tied:
        heads[0][:, :, 4:] = 1
    # NMS keeps few of them, so it works through all that it is given.
    assert 5 < len(check(description, Thresholds(0.001, 0.02, MAX_CANDIDATES), heads)) < 2000


def test_every_candidate_is_kept(small_buffer):
    description = describe(200, (3, 29), anchors=1)
    heads = random_heads(description)
    heads[0][:, :, 3] = TALL
    assert len(check(description, EVERYTHING, heads)) == MAX_CANDIDATES


@pytest.mark.parametrize("nms_kind", ["iou", "none"])
def test_agnostic_nms_leaves_an_object_one_class(nms_kind):
    description = describe(3, (9, 11), nms_kind=nms_kind)
    heads = random_heads(description)
    by_class, agnostic = (
        check(description, Thresholds(0.1, max_det=1000, agnostic_nms=flag), heads)
        for flag in (False, True)
    )
    assert len(np.unique(by_class.xyxy, axis=0)) < len(by_class)
    assert len(np.unique(agnostic.xyxy, axis=0)) == len(agnostic) > 0


def test_a_suppressed_box_suppresses_nothing():
    # Each box clashes with its neighbours alone, and ties go left to right: the longest chain.
    description = describe(1, (1, 600), anchors=1)
    heads = [np.zeros((1, 1, 6, 1, 600), np.float32)]
    heads[0][:, :, 2] = np.log(2 * (160 / 600) / 9)
    assert len(check(description, Thresholds(0.1, 0.2, 1000), heads)) == 300


@pytest.mark.parametrize("class_ids", [None, (1, 11)])
def test_softmax_classes(class_ids):
    description = describe(12, (5, 7), class_activation="softmax")
    heads = random_heads(description, batch=2)
    heads[0][:, :, 5:] = np.random.default_rng(0).normal(-200, 3, heads[0][:, :, 5:].shape)
    assert len(check(description, Thresholds(0.2, class_ids=class_ids), heads)) > 3


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("size_coding", ["exp", "squared"])
@pytest.mark.parametrize("activation", ["sigmoid", "softmax"])
def test_non_finite_and_huge_logits_never_become_boxes(activation, size_coding, dtype):
    description = describe(2, (9, 9), size_coding=size_coding, class_activation=activation)
    heads = random_heads(description, dtype=dtype)
    random = np.random.default_rng(1)
    if activation == "softmax":
        heads[0][:, :, 5:] += random.normal(0, 1, heads[0][:, :, 5:].shape).astype(dtype)
    spoilt = random.random(heads[0].shape) < 0.08
    heads[0][spoilt] = random.choice((np.nan, np.inf, -np.inf, 60000, -60000, 50), spoilt.sum())
    found = check(description, Thresholds(), heads)
    assert len(found) > 10
    assert np.isfinite(found.xyxy).all()
    assert np.isfinite(found.confidence).all()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_wholly_broken_output_gives_nothing(value):
    description = describe(3, (4, 4))
    heads = [np.full_like(head, value) for head in random_heads(description)]
    assert len(check(description, EVERYTHING, heads)) == 0
