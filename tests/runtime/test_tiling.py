from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs

from tests.rigs.doubles import fake_gpu  # noqa: F401
from tests.rigs.environment import data
from tests.rigs.kernel_cases import assert_alike, scene, small_model
from tests.rigs.warping import random_warp, with_warp
from yolo_edge import Detector
from yolo_edge.datasets import load_dataset
from yolo_edge.runtime.cpu.backend import CpuBackend


def test_tiles_find_the_small_people_of_a_large_picture():
    from benchmarks.tiles.__main__ import average_precision
    from benchmarks.tiles.mosaics import mosaics

    ((picture, labels),) = mosaics(load_dataset(data("coco")), "val", 1, 8)

    def ap(**options):
        model = data("models/yolox_nano.onnx")
        with Detector(model, conf=0.05, classes="person", **options) as detector:
            return float(average_precision([detector(picture)], [labels])["AP"])

    assert ap(tile=640) > max(20, 3 * ap())


def test_tiles_are_views_of_the_picture(monkeypatch):
    frame, given, real = scene(300, 200, 0), [], CpuBackend.start
    monkeypatch.setattr(CpuBackend, "start", lambda *a: given.extend(a[1]) or real(*a))
    with Detector(small_model(), backend="reference", tile="100x80") as detector:
        detector(frame)
        assert "merge" in detector.stage_seconds([frame])
    assert len(given) > 6
    assert all(np.shares_memory(tile.planes[0], frame.planes[0]) for tile in given)


@pytest.mark.parametrize("tile", ["160x90", "110x62", "64x36"])
@pytest.mark.parametrize("turns", [0, 1])
def test_only_the_whole_picture_gets_a_models_warp(monkeypatch, tile, turns):
    frame, given, real = scene(320, 180, 0).turned(turns), [], CpuBackend.start
    monkeypatch.setattr(CpuBackend, "start", lambda *a: given.extend(a[1]) or real(*a))
    warp = random_warp(frame.width / frame.height)
    model = with_warp(small_model(), warp)
    tile = "x".join(reversed(tile.split("x"))) if turns else tile
    with Detector(model, backend="reference", tile=tile) as detector:
        detector(frame)
    whole, *tiles = (warp.suits(part.width, part.height) for part in given)
    assert whole and tiles and not any(tiles)


@pytest.mark.usefixtures("fake_gpu")
def test_a_gpu_takes_a_turned_frames_tiles_as_one_batch():
    frame, options = scene(100, 200, 0).turned(1), {"tile": 96, "conf": 0.2}
    model = small_model()
    # The CPU would otherwise fit its input to each tile's shape.
    spec = structs.replace(model.description.input, fixed=True)
    model = replace(model, description=structs.replace(model.description, input=spec))
    with Detector(model, backend="tensorrt", frame_sizes=[(200, 100)], **options) as gpu:
        assert gpu.build.max_batch == 3
        found = gpu(frame)
    with Detector(model, backend="reference", **options) as cpu:
        assert_alike(found, cpu(frame))
