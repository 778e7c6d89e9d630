from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from msgspec import structs

from tests.engines.samples import quantised
from tests.rigs import foreign
from tests.rigs.doubles import fake_gpu  # noqa: F401
from tests.rigs.kernel_cases import as_fp32, assert_alike, scene
from tests.rigs.networks import cfg, conv, head, random_model, section
from tests.rigs.warping import random_warp, with_warp
from yolo_edge import Detector, YoloEdgeError
from yolo_edge.darknet.onnx_writer import write_onnx
from yolo_edge.loading.models import load_model
from yolo_edge.loading.options import ModelOptions
from yolo_edge.model import graph
from yolo_edge.model.resizing import FixedSizeError, fitted_input, fitted_size, resized
from yolo_edge.runtime.reference import cpu_session


def letterboxed(side=128, **spec):
    layers = [conv(8, 3, stride=2) for _ in range(5 if side > 128 else 3)]
    model = random_model(cfg(*layers, head(), size=side)).with_input(None, "letterbox")
    model = as_fp32(write_onnx(model))
    spec = structs.replace(model.description.input, **spec)
    return replace(model, description=structs.replace(model.description, input=spec))


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        ([(1920, 1080)], (640, 384)),
        ([(1080, 1920)], (384, 640)),
        ([(640, 427)], (640, 480)),
        ([(4000, 100)], (640, 256)),
        ([(500, 499)], (640, 640)),
        ([(1920, 1080), (640, 480)], (640, 480)),
        ([(1920, 1080), (1080, 1920)], (640, 640)),
        ([], (640, 640)),
    ],
)
def test_the_input_holds_the_frames_with_little_padding(frames, expected):
    assert fitted_size(letterboxed(640).description, frames) == expected


@pytest.mark.parametrize("spec", [{"fixed": True}, {"resize": "stretch"}])
def test_a_chosen_size_and_a_stretch_are_not_fitted(spec):
    assert fitted_size(letterboxed(**spec).description, [(1920, 1080)]) == (128, 128)


def warped(**spec):
    return with_warp(resized(letterboxed(640, **spec), (416, 160)), random_warp())


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        ([(1920, 1080)], (416, 160)),
        ([(640, 480), (1280, 720)], (416, 160)),
        ([], (416, 160)),
        ([(640, 480)], (352, 288)),
        ([(1080, 1920)], (224, 352)),
        ([(500, 500)], (352, 352)),
    ],
)
def test_a_warp_keeps_its_size_and_other_shapes_get_one_of_their_own(frames, expected):
    assert fitted_size(warped().description, frames) == expected


@pytest.mark.parametrize("spec", [{"fixed": True}, {"resize": "stretch"}])
def test_a_chosen_size_and_a_stretch_are_not_fitted_beside_a_warp(spec):
    assert fitted_size(warped(**spec).description, [(640, 480)]) == (416, 160)


def test_every_frame_gets_an_input_that_the_cells_tile_and_only_the_cameras_the_warp():
    model = warped()
    spec_for, warp = fitted_input(model), model.description.input.warp
    sizes = np.random.default_rng(0).integers(1, 2000, (300, 2)).tolist()
    assert any(warp.suits(*size) for size in sizes)
    for size in sizes:
        spec = spec_for(*size)
        assert (spec.width % 32, spec.height % 32) == (0, 0)
        assert spec.width * spec.height <= 2 * 416 * 160
        assert (spec.warp == warp) == warp.suits(*size)


@pytest.mark.parametrize("size", [(64, 96), (160, 32), (16, 16)])
@pytest.mark.parametrize("kind", ["11", "26"])
def test_attention_at_another_size_is_what_pytorch_computes(tmp_path, monkeypatch, kind, size):
    foreign.write(tmp_path / "first.onnx", kind, names={0: "a", 1: "b", 2: "c"})
    model = resized(load_model(tmp_path / "first.onnx", ModelOptions()).onnx, size)
    model.check("the resized model")
    network = foreign.write(tmp_path / "first.onnx", kind)
    images = np.random.default_rng(0).random((2, 3, *size[::-1]), np.float32)
    features = foreign.torch.from_numpy(images)
    found = cpu_session(model.proto).run(None, {"images": images})
    for stage, ends, logits in zip(network.stages, network.ends, found, strict=True):
        features = stage(features)
        expected = foreign.torch.cat([end(features) for end in ends], 1).detach().numpy()
        np.testing.assert_allclose(logits, expected, atol=1e-4)


def test_an_int8_model_keeps_its_scales_at_another_size():
    model = quantised(letterboxed())
    wide = resized(model, (128, 64))
    assert wide.proto.graph.initializer == model.proto.graph.initializer
    assert graph.shapes(wide.proto)[wide.description.heads[0].output][2:] == (8, 16)


def test_a_size_that_the_cells_do_not_tile_is_refused():
    with pytest.raises(YoloEdgeError, match="multiples of 8"):
        resized(letterboxed(), (100, 64))


def test_a_graph_with_a_table_of_positions_keeps_its_size():
    model = letterboxed()
    last = model.proto.graph.node[-1]
    output, last.output[0] = last.output[0], "before"
    graph.add_node(model.proto, "Add", "before", np.zeros((16, 16), np.float32), name=output)
    with pytest.raises(FixedSizeError, match="fixed to 128x128"):
        resized(model, (128, 64))
    assert fitted_input(model)(1920, 1080) == model.description.input


def test_a_large_model_gets_only_two_sizes(monkeypatch):
    monkeypatch.setattr("yolo_edge.model.resizing._MANY_WEIGHTS", 100)
    spec_for = fitted_input(letterboxed(640))
    specs = [spec_for(*frame) for frame in ((4000, 100), (1920, 1080), (640, 480), (9, 16))]
    assert [(spec.width, spec.height) for spec in specs] == [(640, 384)] * 2 + [(640, 640)] * 2


def test_the_cpu_gives_each_frame_the_input_of_its_shape():
    model = letterboxed()
    with Detector(model, backend="cpu", conf=0.2) as fitting:
        for frame, size in ((scene(160, 90, 0), (128, 72)), (scene(60, 80, 1), (96, 128))):
            with Detector(resized(model, size), backend="reference", conf=0.2) as exact:
                assert_alike(fitting(frame), exact(frame))


@pytest.mark.usefixtures("fake_gpu")
def test_an_engine_is_fitted_until_a_frame_needs_the_full_size(caplog):
    caplog.set_level("INFO", "yolo_edge")
    model, wide, square = letterboxed(), scene(160, 90, 0), scene(90, 90, 1)
    expecting = replace(model, build=structs.replace(model.build, frame_size=(1920, 1080)))
    with Detector(expecting, conf=0.2) as gpu, Detector(model, backend="cpu", conf=0.2) as cpu:
        started = gpu.start([wide])
        assert (gpu.backend, "full size" in caplog.text) == ("tensorrt", False)
        assert_alike(gpu(square), cpu(square))
        assert_alike(started()[0], cpu(wide))
        assert "full size" in caplog.text


def with_layers_before_the_head(model, add_layers):
    """`add_layers` takes a function that adds a node, and the features. It gives new features."""
    nodes = list(model.proto.graph.node)
    last = max(index for index, node in enumerate(nodes) if node.op_type == "Conv")
    del model.proto.graph.node[last:]
    nodes[last].input[0] = add_layers(partial(graph.add_node, model.proto), nodes[last].input[0])
    model.proto.graph.node.extend(nodes[last:])
    return model


def shuffled(width, height):
    """Eight channels, shuffled in two groups of four, on cells of 8 pixels."""

    def shuffle(add, features):
        grid = (height // 8, width // 8)
        groups = add("Reshape", features, np.array((-1, 2, 4, *grid)))
        swapped = add("Transpose", groups, perm=(0, 2, 1, 3, 4))
        return add("Reshape", swapped, np.array((-1, 8, *grid)))

    return with_layers_before_the_head(resized(letterboxed(), (width, height)), shuffle)


def test_a_shuffle_of_as_many_channels_as_cells_stays_a_shuffle():
    images = {"images": np.random.default_rng(0).random((1, 3, 32, 48), np.float32)}
    found = cpu_session(resized(shuffled(16, 16), (48, 32)).proto).run(None, images)
    np.testing.assert_array_equal(found, cpu_session(shuffled(48, 32).proto).run(None, images))


@pytest.mark.parametrize("size", [(128, 72), (160, 160)])
@pytest.mark.parametrize("kind", ["AveragePool", "MaxPool"])
def test_a_pool_over_the_whole_grid_stays_one(kind, size):
    def gated(pool, **window):
        return with_layers_before_the_head(
            letterboxed(), lambda add, features: add("Mul", features, add(pool, features, **window))
        )

    images = {"images": np.random.default_rng(0).random((1, 3, *size[::-1]), np.float32)}
    found, expected = (
        cpu_session(resized(model, size).proto).run(None, images)
        for model in (gated(kind, kernel_shape=(16, 16), strides=(16, 16)), gated(f"Global{kind}"))
    )
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        cfg(*[conv(8, 3, stride=2)] * 3, head(), size=100),
        cfg(
            conv(8, 3, stride=8),
            head(),
            section("route", layers=0),
            conv(8, 3, stride=3),
            head(),
            section("route", layers=0),
            conv(8, 3, stride=4),
            head(),
            size=192,
        ),
    ],
    ids=["uneven cells", "strides of 24 and 32"],
)
def test_strides_that_do_not_divide_the_fitted_size_leave_the_input_whole(text):
    model = write_onnx(random_model(text).with_input(None, "letterbox"))
    assert fitted_input(model)(1920, 1080) == model.description.input
