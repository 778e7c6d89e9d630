"""A warped model on a GPU finds what it does on the CPU, whichever frames were expected."""

from dataclasses import replace

import pytest
from msgspec import structs

from tests.rigs.kernel_cases import assert_alike, scene, small_model
from tests.rigs.warping import random_warp, with_warp
from yolo_edge import Detector
from yolo_edge.model.resizing import resized
from yolo_edge.runtime.backend import Underway
from yolo_edge.runtime.gpu.fitting import FittedBackend

CAMERA, WIDE = (320, 180), (300, 110)
only_tensorrt = pytest.mark.parametrize("backend_name", ["tensorrt"], indirect=True)


def warped_model(fixed=False, **build):
    model = with_warp(resized(small_model(max_batch=3, **build), (96, 32)), random_warp())
    description = model.description
    spec = structs.replace(description.input, fixed=fixed)
    return replace(model, description=structs.replace(description, input=spec))


def on_reference(model, frames, **options):
    with Detector(model, backend="reference", conf=0.2, **options) as detector:
        return detector.detect(frames)


@pytest.fixture
def plain_networks(monkeypatch):
    """The models that have been opened for frames of other shapes."""
    opened, around = [], FittedBackend.around
    monkeypatch.setattr(
        FittedBackend, "around", lambda model, how: opened.append(model) or around(model, how)
    )
    return opened


@pytest.mark.parametrize(
    ("frame_sizes", "exported_for"), [(None, None), ([], None), ([CAMERA], WIDE), (None, CAMERA)]
)
def test_the_cameras_frames_are_warped(backend_name, plain_networks, frame_sizes, exported_for):
    model, frames = warped_model(frame_size=exported_for), [scene(*CAMERA, 0)]
    with Detector(model, backend=backend_name, conf=0.2, frame_sizes=frame_sizes) as detector:
        pending = detector.start(frames)
    assert isinstance(pending, Underway)
    assert_alike(*pending(), *on_reference(model, frames))
    assert not plain_networks


@pytest.mark.parametrize("frame_sizes", [[CAMERA, WIDE], [WIDE]])
def test_other_shapes_get_the_input_that_they_do_on_the_cpu(
    backend_name, plain_networks, frame_sizes
):
    model = warped_model()
    frames = [scene(*size, seed) for seed, size in enumerate((WIDE, CAMERA, WIDE, CAMERA))]
    with Detector(model, backend=backend_name, conf=0.2, frame_sizes=frame_sizes) as detector:
        assert len(plain_networks) == 1, "no engine is left to be built during the run"
        found = detector.detect(frames)
        assert min(detector.stage_seconds(frames[:2]).values()) > 0
    assert len(plain_networks) == 1
    for detections, wanted in zip(found, on_reference(model, frames), strict=True):
        assert_alike(detections, wanted)


@only_tensorrt
@pytest.mark.parametrize("fixed", [False, True])
def test_a_shape_that_was_not_expected(backend_name, plain_networks, fixed):
    """With a fixed size, one launch holds warped and letterboxed frames."""
    model = warped_model(fixed)
    frames = [scene(*size, seed) for seed, size in enumerate((CAMERA, (150, 150), CAMERA) * 2)]
    with Detector(model, backend=backend_name, conf=0.2, frame_sizes=[CAMERA]) as detector:
        found = [detector(frames[0]), *detector.detect(frames[1:])]
    assert len(plain_networks) == (not fixed)
    for detections, wanted in zip(found, on_reference(model, frames), strict=True):
        assert_alike(detections, wanted)


@only_tensorrt
@pytest.mark.parametrize("tile", [(180, 180), (160, 90)])
def test_tiles_get_the_plain_network_even_at_the_cameras_shape(backend_name, plain_networks, tile):
    model, frame = warped_model(), scene(*CAMERA, 0)
    with Detector(
        model, backend=backend_name, conf=0.2, tile=tile, frame_sizes=[CAMERA]
    ) as detector:
        assert len(plain_networks) == 1
        assert_alike(detector(frame), *on_reference(model, [frame], tile=tile))
