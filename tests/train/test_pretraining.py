import json

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from tests.datasets.sets import write
from tests.rigs.pictures import SCENE, saved
from yolo_edge.cli.main import main
from yolo_edge.darknet.architectures import architecture_cfg
from yolo_edge.darknet.cfg import parse_cfg
from yolo_edge.datasets import load_dataset
from yolo_edge.datasets.fingerprints import split_by_name
from yolo_edge.loading.checkpoint import Checkpoint
from yolo_edge.model.description import InputSpec
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.train.adapting import as_classifier
from yolo_edge.train.hardware import open_hardware
from yolo_edge.train.network import DarknetNetwork
from yolo_edge.train.pretraining import ClassificationTask, ImageTree, ten_crops
from yolo_edge.train.settings import Settings
from yolo_edge.train.starting import starting_detector


def write_tree(root, images):
    """Stripes that run across, or down."""
    random = np.random.default_rng(images)
    for name, shape in (("across", (12, 1, 3)), ("down", (1, 12, 3))):
        (root / name).mkdir(parents=True)
        for number in range(images):
            stripes = cv2.resize(random.integers(0, 256, shape, np.uint8), (80, 60))
            cv2.imwrite(str(root / name / f"{number}.JPEG"), stripes)
    return root


def test_the_published_schedule(tmp_path, small_cfg):
    tree, settings = ImageTree.read(write_tree(tmp_path, 5)), Settings("pretrain", "")
    with open_hardware() as hardware:
        task = ClassificationTask(settings, tree, InputSpec(224, 224), hardware)
    (optimiser,) = task.optimisers(DarknetNetwork(parse_cfg(small_cfg.read_text())))
    assert [optimiser.defaults[key] for key in ("lr", "momentum", "weight_decay")] == [
        0.1,
        0.9,
        0.0005,
    ]
    stages = [(task.size(e / 170)[0], 0.1 * task.rate_share(0, e / 170)) for e in (80, 160, 169)]
    assert task.epochs == 170
    np.testing.assert_allclose(stages, [(224, 0.1 / 16), (448, 0.001), (448, 0.001)])
    assert (len(tree.train), len(tree.val)) == (8, 2)


def test_frames_of_a_clip_are_held_out_by_time_unless_the_run_began_otherwise(tmp_path):
    for name in ("across", "down"):
        (tmp_path / name).mkdir()
        for number in range(50):
            cv2.imwrite(str(tmp_path / f"{name}/frame_{number:03}.png"), np.roll(SCENE, number, 1))

    def numbers(images):
        return [int(image.stem[-3:]) for image, _ in images]

    tree = ImageTree.read(tmp_path)
    assert max(numbers(tree.train)) + 5 <= min(numbers(tree.val))
    earlier = ImageTree.read(tmp_path, by_name=True)
    assert [image for image, label in earlier.val if label] == split_by_name(
        sorted(tmp_path.glob("down/*"))
    )[1]


def test_darknet53_with_1000_classes_is_the_stock_network():
    cfg = architecture_cfg("darknet53")
    assert parse_cfg(as_classifier(cfg, "darknet53", 1000, (256, 256))) == parse_cfg(cfg)


def test_ten_crops_are_the_corners_the_centre_and_their_mirrors():
    image = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)
    crops = ten_crops(image, (56, 56))
    starts = [(0, 0), (0, 40), (8, 0), (8, 40), (4, 20)]
    assert np.array_equal(crops[:5], [image[y : y + 56, x : x + 56] for y, x in starts])
    assert np.array_equal(crops[5:], np.flip(crops[:5], 2))


def test_a_tree_needs_classes(tmp_path):
    with pytest.raises(YoloEdgeError, match="2 or more classes"):
        ImageTree.read(write_tree(tmp_path, 2) / "across")


def test_a_backbone_learns_to_classify_and_then_starts_a_detector(tmp_path, shapes):
    write_tree(tmp_path / "tree/train", 32)
    write_tree(tmp_path / "tree/val", 6)
    options = "--arch edge --size 32 --epochs 16 --fine-epochs 2 --batch 16 --lr 0.03"
    paths = ["--data", str(tmp_path / "tree"), "-o", str(tmp_path / "run")]
    result = CliRunner().invoke(main, ["pretrain", *paths, *options.split()])
    assert result.exit_code == 0, result.output
    epochs = json.loads((tmp_path / "run/metrics.json").read_text())["epochs"]
    assert len(epochs) == 18
    assert max(epoch["scores"].get("top-1", 0) for epoch in epochs) > 0.9

    best = tmp_path / "run/best.safetensors"
    detector = starting_detector(Settings("train", "", weights=str(best)), load_dataset(shapes))
    assert detector.origin == "edge"
    classifier = Checkpoint.load(best).model
    for name, tensor in classifier.weights.tensors.items():
        if int(name.split(".")[0]) < len(classifier.graph.layers) - 3:
            assert np.array_equal(detector.weights.tensors[name], tensor)


def test_a_timed_run_warms_up_however_long_it_took_to_start(tmp_path):
    tree, settings = ImageTree.read(write_tree(tmp_path, 5)), Settings("pretrain", "", minutes=10)
    with open_hardware() as hardware:
        task = ClassificationTask(settings, tree, InputSpec(224, 224), hardware)
    assert task.rate_share(1, 0.01) < 0.1 < 0.9 < task.rate_share(40, 0.02)


def test_a_flat_val_folder_is_not_passed_over(tmp_path):
    write_tree(tmp_path / "train", 3)
    (write_tree(tmp_path / "other", 2) / "down").rename(tmp_path / "val")
    with pytest.raises(YoloEdgeError, match="val needs its images in a subfolder"):
        ImageTree.read(tmp_path)


def test_a_damaged_image_is_named_and_left_out(tmp_path, caplog):
    jpeg = saved(SCENE, "JPEG")
    for name in (f"{kind}/{number}.jpg" for kind in "ab" for number in range(5)):
        write(tmp_path / name, jpeg[:-200] if name == "b/3.jpg" else jpeg)
    tree = ImageTree.read(tmp_path)
    assert len(tree.train + tree.val) == 9
    assert "3.jpg: the image is damaged" in caplog.text
