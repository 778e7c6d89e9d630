"""Training on from a student that has a warp."""

import logging

import cv2
import numpy as np
import pytest

from tests.distill.squares import untrained_start
from tests.rigs.warping import random_warp
from tests.train.commands import invoke
from yolo_edge.darknet.onnx_writer import write_onnx
from yolo_edge.datasets import load_dataset
from yolo_edge.images.files import read_image
from yolo_edge.loading.checkpoint import Checkpoint
from yolo_edge.model.description import WARP_STRIPS, Warp
from yolo_edge.train import train
from yolo_edge.train.inputs import with_input
from yolo_edge.train.records import PREDICTIONS_FILE
from yolo_edge.train.settings import Settings
from yolo_edge.train.starting import starting_detector

SIZE = 192, 64
# The left quarter of the picture gets half of the input.
_EDGES = tuple(np.interp(np.linspace(0, 1, WARP_STRIPS + 1), (0, 0.5, 1), (0, 0.25, 1)).tolist())
WARP = Warp(2, _EDGES, tuple(np.linspace(0, 1, WARP_STRIPS + 1).tolist()))


@pytest.fixture(scope="module")
def camera(tmp_path_factory):
    """Pictures of 200 x 100, with a red square from 40 to 60 across."""
    folder = tmp_path_factory.mktemp("camera")
    (folder / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [a, b]\n")
    for split, count in (("train", 8), ("val", 1)):
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True)
        for number in range(count):
            image = np.random.default_rng((count, number)).integers(0, 60, (100, 200, 3), np.uint8)
            image[40:60, 40:60] = 0, 0, 255
            cv2.imwrite(str(folder / f"images/{split}/{split}{number}.png"), image)
            (folder / f"labels/{split}/{split}{number}.txt").write_text("0 0.25 0.5 0.1 0.2\n")
    return folder


def student(folder, warp, graph=False):
    model = with_input(untrained_start().model.with_input(None, "letterbox"), SIZE, warp)
    Checkpoint(write_onnx(model) if graph else model).save(path := folder / "student.safetensors")
    return str(path)


@pytest.mark.parametrize("graph", [False, True], ids=["darknet", "onnx"])
@pytest.mark.parametrize(
    ("warp", "size", "expected", "message"),
    [
        (WARP, None, (*SIZE, WARP), ""),
        (WARP, SIZE, (*SIZE, WARP), ""),
        (WARP, (96, 96), (96, 96, None), "at this --size it has none"),
        (random_warp(4 / 3), None, (128, 128, None), "lose their warp"),
        (random_warp(4 / 3), SIZE, (*SIZE, None), "lose their warp"),
    ],
    ids=["own camera", "own size", "another size", "other images", "other images at own size"],
)
def test_the_warp_stays_where_it_fits(
    camera, tmp_path, caplog, graph, warp, size, expected, message
):
    settings = Settings("train", str(camera), weights=student(tmp_path, warp, graph), size=size)
    with caplog.at_level(logging.INFO, "yolo_edge"):
        spec = starting_detector(settings, load_dataset(camera)).description.input
    assert (spec.width, spec.height, spec.warp) == expected
    assert message in caplog.text
    assert ("warp" in caplog.text.replace(str(tmp_path), "").replace(__name__, "")) == bool(message)


def test_a_run_shows_even_pictures_and_writes_nothing_for_darknet(camera, tmp_path):
    result = train(data=camera, weights=student(tmp_path, WARP), epochs=1, output=tmp_path / "run")
    assert Checkpoint.load(result.checkpoint).model.description.input.warp == WARP
    assert not list(result.folder.glob("best.[cw]*"))
    sheet = read_image(result.folder / PREDICTIONS_FILE)
    red = (sheet[..., 2] > 200) & (sheet[..., :2].max(-1) < 60)
    assert np.median(np.nonzero(red)[1]) / sheet.shape[1] == pytest.approx(0.25, abs=0.02)


def test_anchors_are_sized_through_the_warp(camera, tmp_path):
    shown = invoke("data", "anchors", camera, "--weights", student(tmp_path, WARP)).output
    # Half of the square is enlarged 2 times, and half 2/3 times: 19.2 * 4/3 pixels.
    assert "at 192x64" in shown
    assert "anchors=26,13" in shown
