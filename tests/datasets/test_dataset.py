import contextlib
import json
import logging

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from tests.datasets import sets
from tests.rigs.environment import data
from yolo_edge.cli.main import main
from yolo_edge.datasets import NoDatasetError, load_dataset, read_dataset
from yolo_edge.images.files import read_image
from yolo_edge.support.errors import YoloEdgeError

COPIES = ("pascalvoc_format", "yolo_format", "coco_format_v1", "cvat_format")


def test_four_formats_give_the_same_273_boxes_and_the_same_split():
    copies = [load_dataset(data(f"voc100/{copy}")) for copy in COPIES]
    first, *others = (sorted((n, *np.rint(box)) for n, *box in sets.labels(c)) for c in copies)
    assert len(first) == 273
    assert others == [first] * 3
    assert len({copy.fingerprint() for copy in copies}) == 1


@pytest.mark.parametrize(
    ("name", "classes", "images"),
    [("bccd", 3, [205, 87, 72]), ("chess", 13, [202, 58, 29]), ("coco", 80, [160, 158])],
)
def test_real_sets_keep_their_own_splits(name, classes, images):
    dataset = load_dataset(data(name))
    assert (len(dataset.names), [len(part) for part in dataset.splits.values()]) == (
        classes,
        images,
    )


def test_several_sets_in_one_folder_are_not_guessed_between():
    with pytest.raises(YoloEdgeError, match=r"Name one: .*obj\.data.*\.json.*pascalvoc_format"):
        load_dataset(data("voc100"))


def test_repairs_are_counted_in_the_log(tmp_path, caplog):
    with caplog.at_level(logging.WARNING):
        load_dataset(sets.yolo(tmp_path, sets.ROWS * 3))
    assert "4 repaired: a repeated label" in caplog.text


def test_a_link_that_loops_is_walked_once(tmp_path):
    (sets.yolo(tmp_path) / "images/again").symlink_to(tmp_path / "images")
    assert sets.read(tmp_path) == (sets.BOXES, [])


def test_check_lists_every_bad_label_with_its_line():
    result = CliRunner().invoke(main, ["data", "check", str(data("bccd"))])
    assert result.exit_code == 0
    for text in ("BloodImage_00338.xml, line 158", "BloodImage_00343.xml, line 50", "85.0%"):
        assert text in result.stdout


def test_check_goes_on_past_errors_and_fails(tmp_path):
    sets.yolo(tmp_path, "0 40 30 40 40\n7 0.5 0.5 0.1 0.1\n")
    result = CliRunner().invoke(main, ["data", "check", str(tmp_path)])
    assert (result.exit_code, result.stdout.count("error: ")) == (1, 2)


@pytest.mark.parametrize(
    ("layout", "file", "clean"),
    [
        (sets.voc, "Annotations/a.xml", sets.xml()),
        (sets.yolo, "labels/a.txt", sets.ROWS),
        (sets.yolo, "data.yaml", "train: images\nnc: 2\nnames: [cat, dog]\n"),
        (sets.yolo, "obj.data", "classes=2\ntrain=images\nnames=labels/classes.txt\n"),
        (sets.coco, "annotations/instances.json", json.dumps(sets.coco_content())),
        (sets.yolo, "labels/classes.txt", "cat\ndog\n"),
        (sets.voc, "ImageSets/Main/train.txt", "a\n"),
        (sets.cvat, "annotations.xml", sets.cvat_xml()),
        (sets.labelme, "images/a.json", json.dumps(sets.labelme_content())),
    ],
    ids=["voc", "rows", "yaml", "data", "coco", "names", "image-set", "cvat", "labelme"],
)
def test_any_edit_gives_valid_boxes_or_a_clear_error(tmp_path, layout, file, clean):
    layout(tmp_path)
    words = st.sampled_from(["nan", "inf", "-", "9e99", "\0", "\n", '"', "null", " 7 ", "<", ""])

    @given(st.integers(0, len(clean)), st.integers(0, 4), words | st.text(max_size=3))
    def check(start, length, inserted):
        sets.write(tmp_path / file, clean[:start] + inserted + clean[start + length :])
        with contextlib.suppress(YoloEdgeError):
            dataset = read_dataset(tmp_path)
            for name, x1, y1, x2, y2 in sets.labels(dataset):
                assert name in dataset.names
                assert 0 <= x1 < x2 <= 200
                assert 0 <= y1 < y2 <= 100

    check()


def test_an_image_outside_the_split_folders_is_trained_on(tmp_path):
    for folder in ("train", "val", "more"):
        sets.yolo(tmp_path / folder)
    dataset = read_dataset(tmp_path)
    assert [len(part) for part in dataset.splits.values()] == [2, 1]
    assert [problem.outcome for problem in dataset.problems] == ["repaired"]


def test_two_label_files_for_the_same_images_are_an_error(tmp_path):
    sets.write(sets.coco(tmp_path) / "annotations/old.json", json.dumps(sets.coco_content()))
    with pytest.raises(YoloEdgeError, match="two sets of labels"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_a_samples_size_is_that_of_the_decoded_image(tmp_path, suffix, orientation):
    image = sets.picture(tmp_path / f"a.{suffix}", orientation=orientation)
    sets.write(tmp_path / "a.txt", sets.ROWS)
    (sample,) = read_dataset(tmp_path).split("all")
    assert (sample.height, sample.width) == read_image(image).shape[:2]


def test_a_val_split_that_repeats_train_is_replaced_by_a_held_out_share(tmp_path):
    images = data("chess/train/images")
    (tmp_path / "data.yaml").write_text(f"train: {images}\nval: {images}\nnc: 13")
    dataset = load_dataset(tmp_path / "data.yaml")
    assert (len(dataset.split("train")), len(dataset.split("val"))) == (162, 40)


@pytest.mark.parametrize("stray", ["readme.txt", "train/notes.json", "val/a.xml"])
def test_pictures_with_no_labels_are_no_data_set(tmp_path, stray):
    sets.picture(tmp_path / "train/a.jpg")
    sets.write(tmp_path / stray, "{}")
    for path in (tmp_path, sets.write(tmp_path / "list.txt", "train/a.jpg")):
        with pytest.raises(NoDatasetError):
            load_dataset(path)


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("labels/a.txt", "0 40 30 40 40"),
        ("labels/other.txt", sets.ROWS),
        ("data.yaml", "train: images\nnames: [cat]"),
        ("annotations.xml", "<annotations><image"),
        ("train.json", '{"images": [], "annotations": ['),
        ("export.json", '[{"annotations": [{"result": [{"from_name": "label"}]}]}]'),
    ],
)
def test_a_broken_set_is_not_taken_for_no_data_set(tmp_path, file, content):
    sets.picture(tmp_path / "images/a.jpg")
    sets.write(tmp_path / file, content)
    with pytest.raises(YoloEdgeError) as raised:
        load_dataset(tmp_path)
    assert not isinstance(raised.value, NoDatasetError)
