"""No image is taken for another, and no split."""

import json

import pytest

from tests.datasets import sets
from tests.datasets.sets import BOXES, ROWS, picture, read, write
from yolo_edge.datasets import load_dataset, read_dataset
from yolo_edge.datasets.split_names import split_in
from yolo_edge.support.errors import YoloEdgeError


@pytest.fixture
def root(tmp_path):
    """Two sets side by side, whose files have the same names."""
    for folder in ("day/train", "day/val", "night/train", "night/val"):
        picture(tmp_path / folder / "images/1.jpg")
        write(tmp_path / folder / "labels/1.txt", ROWS)
    return tmp_path


def manifest(root, text):
    return write(root / "day/data.yaml", f"{text}\nnames: [cat, dog]")


def folders(dataset):
    """By split, the two folders above each image's own."""
    return {
        split: ["/".join(sample.image.parts[-4:-2]) for sample in samples]
        for split, samples in dataset.splits.items()
    }


@pytest.mark.parametrize(
    "text",
    [
        "train: [train/images, ../night/train/images]\nval: ../night/val/images",
        "path: ../night\ntrain: [../day/train/images, train/images]\nval: val/images",
    ],
)
def test_a_path_that_exists_is_used_as_written(root, text):
    dataset = read_dataset(manifest(root, text))
    assert folders(dataset) == {"train": ["day/train", "night/train"], "val": ["night/val"]}
    assert not dataset.problems


def test_a_path_leads_out_of_a_linked_set_as_the_system_would_follow_it(root):
    manifest(root, "train: train/images\nval: ../night/val/images")
    (root / "links").mkdir()
    (root / "links/day").symlink_to(root / "day")
    assert folders(load_dataset(root / "links/day"))["val"] == ["night/val"]


@pytest.mark.parametrize(
    "text",
    [
        "train: train/images\nval: /mnt/unplugged/night/val/images",
        "train: train/images\nval: E:\\night\\val\\images",
        "train: train/images\nval: ../dusk/val/images",
        "train: [train/images, more/train/images]",
        "train: /old/day/train/images\nval: /old/dusk/val/images\ntest: /old/dawn/val/images",
        "train: /old/a/train/images\nval: /old/b/val/images",
        "path: ../night\ntrain: train/images\nval: only-in-day",
        "train: train.txt\nval: val.txt",
    ],
)
def test_another_set_s_missing_path_is_not_swapped_for_a_local_one(root, text):
    sets.yolo(root / "day/only-in-day")
    write(root / "day/train.txt", "train/images/1.jpg")
    write(root / "day/val.txt", "/mnt/unplugged/dusk/val/images/1.jpg")
    with pytest.raises(YoloEdgeError, match=r"may be another set's.* -> .*day"):
        load_dataset(manifest(root, text))


@pytest.mark.parametrize(
    "text",
    [
        "train: /old/x/train/images\nval: /old/x/val/images",
        "train: train/images\nval: /old/day/val/images",
        "path: /old/x\ntrain: train/images\nval: val/images",
        "train: train/images\nval: ../val/images",
    ],
)
def test_a_set_that_has_moved_is_found_and_the_guess_is_told(root, text, caplog):
    dataset = load_dataset(manifest(root, text))
    assert folders(dataset) == {"train": ["day/train"], "val": ["day/val"]}
    assert "was guessed" in caplog.text and f"-> {root}/day/" in caplog.text


def test_roboflow_s_path_says_so_where_it_leads_to_another_set(root):
    sets.yolo(root / "train")
    (problem,) = read_dataset(manifest(root, "train: ../train/images")).problems
    assert "drop the ../" in problem.kind


def test_no_key_that_names_images_is_dropped_in_silence(root):
    text = "train: train\nval: val\nvalid: ../night/val\nextra: ../night/train\nlicence: MIT"
    dataset = read_dataset(manifest(root, text))
    assert folders(dataset)["val"] == ["day/val", "night/val"]
    assert [problem.detail for problem in dataset.problems] == ["extra"]


@pytest.mark.parametrize(
    ("text", "expected", "notes"),
    [
        ("train: .\nval: val", {"train": ["day/train"], "val": ["day/val"]}, 1),
        ("train: train\nval: .", {"train": ["day/train"], "val": ["day/val"]}, 1),
        ("train: .\ntest: val", {"train": ["day/train"], "test": ["day/val"]}, 1),
        ("train: train\nval: ./train/images/", {"train": ["day/train"]}, 0),
        ("train: train\nval: ../link", {"train": ["day/train"]}, 0),
    ],
)
def test_no_image_is_both_trained_and_scored_on(root, text, expected, notes):
    (root / "link").symlink_to(root / "day/train")
    dataset = read_dataset(manifest(root, text))
    assert (folders(dataset), len(dataset.problems)) == (expected, notes)


def test_links_to_one_image_are_one_image(root):
    for name in ("2", "3"):
        (root / f"day/train/images/{name}.jpg").symlink_to("../../val/images/1.jpg")
        write(root / f"day/train/labels/{name}.txt", ROWS)
    dataset = read_dataset(manifest(root, "train: train/images\nval: val/images"))
    assert folders(dataset) == {"train": ["day/train"], "val": ["day/val"]}


@pytest.mark.parametrize(
    ("names", "split"),
    [
        (("train_test_split", "val"), "val"),
        (("test_tubes_train",), "train"),
        (("train_station", "valid"), "val"),
        (("val", "train"), "val"),
        (("instances_val2017",), "val"),
        (("latest", "trains"), "all"),
    ],
)
def test_a_split_s_word_in_a_longer_name_does_not_mislead(names, split):
    assert split_in(*names) == split


def coco_file(path, *names):
    content = sets.coco_content()
    content["images"] = [{"id": n, "file_name": name} for n, name in enumerate(names, 1)]
    write(path, json.dumps(content))


@pytest.mark.parametrize(
    ("files", "images"),
    [
        ({"annotations/val.json": ["1.jpg", "2.jpg"]}, ["train/1.jpg", "val/2.jpg"]),
        ({"labels.json": ["north/1.jpg", "north/2.jpg"]}, ["south/1.jpg", "north/2.jpg"]),
        ({"labels.json": ["north/2.jpg", "south/2.jpg"]}, ["south/2.jpg"]),
        ({"labels.json": ["2.png", "2.jpg"]}, ["2.jpg"]),
    ],
)
def test_coco_labels_of_an_image_that_is_gone_land_on_no_namesake(tmp_path, files, images):
    for image in images:
        picture(tmp_path / image)
    for file, names in files.items():
        coco_file(tmp_path / file, *names)
    assert read(tmp_path) == ([], ["skipped"])


def test_coco_images_in_the_set_come_before_those_beside_it(tmp_path):
    for folder in ("val", "set/images"):
        picture(tmp_path / folder / "1.jpg")
    coco_file(tmp_path / "set/val.json", "1.jpg")
    (sample,) = load_dataset(tmp_path / "set").split("all")
    assert sample.image.parent.name == "images"


@pytest.mark.parametrize(("own", "other"), [("train", "val"), ("north", "south")])
def test_voc_labels_of_an_image_that_is_gone_land_on_no_namesake(tmp_path, own, other):
    write(tmp_path / own / "Annotations/a.xml", sets.xml(BOXES[:1]))
    sets.voc(tmp_path / other)
    assert read(tmp_path) == (BOXES, ["skipped"])


def test_voc_lists_tell_namesakes_apart_by_their_folders(tmp_path):
    for split, camera in (("train", "north"), ("val", "south")):
        picture(tmp_path / f"JPEGImages/{camera}/a.jpg")
        write(tmp_path / f"Annotations/{camera}/a.xml", sets.xml())
        write(tmp_path / f"ImageSets/Main/{split}.txt", f"{camera}/a")
    splits = load_dataset(tmp_path).splits
    assert [[s.image.parent.name for s in own] for own in splits.values()] == [["north"], ["south"]]
    write(tmp_path / "ImageSets/Main/val.txt", "a")
    with pytest.raises(YoloEdgeError, match="several XML files have this name"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("folder", ["runs/predict/labels", "labels_old"])
def test_an_empty_image_takes_no_labels_from_another_folder(tmp_path, folder):
    picture(sets.yolo(tmp_path) / "images/empty.jpg")
    write(tmp_path / folder / "empty.txt", ROWS)
    assert read(tmp_path) == (BOXES, ["repaired"])


def test_labels_in_a_folder_of_another_name_are_found_and_the_guess_is_told(tmp_path):
    (sets.yolo(tmp_path) / "labels").rename(tmp_path / "boxes")
    assert read(tmp_path) == (BOXES, ["repaired"])


def test_two_images_do_not_share_one_label_file(tmp_path):
    for name in ("b.jpg", "b.png"):
        picture(sets.yolo(tmp_path) / "images" / name)
    write(tmp_path / "labels/b.txt", ROWS)
    assert read(tmp_path) == (BOXES, ["skipped"])
