import csv
import json
import shutil
import signal
from pathlib import Path
from zipfile import ZipFile

import cv2
import numpy as np
import pytest
import yaml
from click.testing import CliRunner
from PIL import Image

from tests.labelling.footage import (
    BrightDetector,
    picture,
    place,
    scores_by_step,
    walk,
    write_images,
)
from tests.rigs.streams import write_light_model
from yolo_edge import YoloEdgeError
from yolo_edge.cli.main import main
from yolo_edge.datasets import load_dataset
from yolo_edge.datasets.model_labels import ModelLabels
from yolo_edge.labelling import Labeller, collect, label, yolo_files

FORMATS = Path(__file__).parents[1] / "formats"
STEPS = range(0, 60, 10)
PLAIN = {"mirror": False, "tiles": False}
both_formats = pytest.mark.parametrize("format", ["yolo", "coco"])


@pytest.fixture
def photos(tmp_path):
    return write_images(tmp_path / "photos", STEPS)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "set"


def samples_of(path):
    return {sample.image.name: sample for sample in load_dataset(path).split("all")}


def command(*arguments):
    done = CliRunner().invoke(main, list(map(str, arguments)))
    assert done.exit_code == 0, done.output
    return done


@both_formats
def test_labels_read_back_with_unsure_boxes_ignored_and_listed_first(photos, out, format):
    detector = BrightDetector(scores_by_step({20: 0.2, 40: 0.4}))
    done = label(detector, photos, out, format=format, **PLAIN)
    samples = samples_of(out)
    for step in STEPS:
        sample = samples[f"{step:03}.png"]
        np.testing.assert_allclose(sample.boxes, [place(step)], atol=0.01)
        assert sample.difficult.tolist() == [step == 20]
    assert len(load_dataset(out).model_labelled) == done.written == 6
    assert [image.image.name for image in done.images[:2]] == ["040.png", "020.png"]
    with (out / "review.csv").open() as review:
        assert [out / row["image"] for row in csv.DictReader(review)] == [
            image.image for image in done.images
        ]


def test_yolo_files_are_laid_out_as_label_studio_and_cvat_need(photos, out):
    label(BrightDetector(), photos, out, classes=["car", "person"])
    assert (out / "classes.txt").read_text() == "car\nperson\n"
    assert (out / "labels" / "000.txt").read_text() == "1 0.068750 0.156250 0.100000 0.250000\n"
    with ZipFile(out / "cvat.zip") as archive:
        manifest = yaml.safe_load(archive.read("data.yaml"))
        assert manifest["names"] == {0: "car", 1: "person"}
        listed = archive.read(manifest["train"]).decode().split()
        assert listed == [f"images/train/{step:03}.png" for step in STEPS]
        assert archive.read("labels/train/000.txt") == (out / "labels" / "000.txt").read_bytes()


def test_coco_counts_from_1_and_lists_the_least_sure_first(photos, out):
    label(BrightDetector(scores_by_step({40: 0.4})), photos, out, format="coco", **PLAIN)
    coco = json.loads((out / "annotations" / "instances_default.json").read_text())
    assert coco["images"][0] == {"id": 1, "file_name": "040.png", "width": 320, "height": 192}
    (own,) = (each for each in coco["annotations"] if each["image_id"] == 1)
    assert (own["category_id"], own["bbox"], own["iscrowd"]) == (1, [*place(40)[:2], 32, 48], 0)


def test_corrected_yolo_labels_are_never_replaced(photos, out, caplog):
    label(BrightDetector(), photos, out, classes=["person"])
    (out / "labels" / "000.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    (out / "labels" / "010.txt").write_text("")
    (out / "labels" / "020.txt").unlink()
    (out / "images" / "030.png").unlink()
    write_images(photos, [70])
    done = label(BrightDetector(lambda _: 0.2), photos, out, classes=["car", "person"])
    assert (done.written, len(done.corrected), done.names) == (3, 4, ("person", "car"))
    assert (out / "labels" / "000.txt").read_text() == "0 0.5 0.5 0.2 0.2\n"
    assert not (out / "labels" / "020.txt").exists()
    assert "have no labels for car" in caplog.text
    difficult = {name[:3]: sample.difficult.tolist() for name, sample in samples_of(out).items()}
    relabelled = dict.fromkeys(("040", "050", "070"), [True])  # noqa: RUF024
    assert difficult == {"000": [False], "010": [], "020": [], **relabelled}
    assert {image.stem for image in load_dataset(out).model_labelled} == relabelled.keys()


def test_corrected_coco_labels_are_never_replaced(photos, out):
    label(BrightDetector(), photos, out, format="coco")
    file = out / "annotations" / "instances_default.json"
    coco = json.loads(file.read_text())
    moved, marked, _deleted, _of_removed_image, *others = coco["annotations"]
    moved["bbox"][0] += 5
    marked["attributes"] = {"occluded": True}
    del coco["images"][3]
    file.write_text(json.dumps(coco | {"annotations": [moved, marked, *others], "mine": 1}))
    assert label(BrightDetector(lambda _: 0.2), photos, out).written == 2
    after = json.loads(file.read_text())
    assert (after["annotations"], len(after["images"]), after["mine"]) == ([moved, marked], 5, 1)


def test_a_correction_made_while_the_model_runs_wins(photos, out):
    label(BrightDetector(), photos, out)
    file = out / "labels" / "000.txt"
    label(BrightDetector(lambda _: file.write_text("") or 0.9), photos, out)
    assert file.read_text() == ""


def test_someone_s_own_labels_stay_and_are_not_marked(tmp_path, out):
    write_images(out / "images", STEPS)
    (out / "labels").mkdir()
    (out / "labels" / "000.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    with pytest.raises(YoloEdgeError, match="class numbers"):
        label(BrightDetector(), out, out)
    (out / "classes.txt").write_text("dog\n")
    assert label(BrightDetector(), out, out, classes=["person"]).written == 5
    dataset = load_dataset(out)
    assert [dataset.names[s.class_ids[0]] for s in dataset.split("all")] == ["dog", *["person"] * 5]
    assert len(dataset.model_labelled) == 5


@pytest.mark.parametrize("file", ["data.yaml", "a/b.xml", "annotations/instances_default.json"])
def test_a_folder_with_other_labels_is_refused(photos, out, file):
    (out / file).parent.mkdir(parents=True)
    (out / file).write_text("names: [dog]")
    with pytest.raises(YoloEdgeError, match="Name a new folder"):
        label(BrightDetector(), photos, out)
    assert [path for path in out.rglob("*") if path.is_file()] == [out / file]


@both_formats
def test_deleting_all_the_labels_starts_again(photos, out, format):
    label(BrightDetector(), photos, out, format=format)
    with pytest.raises(YoloEdgeError, match=f"holds {format} labels"):
        label(BrightDetector(), photos, out, format={"yolo": "coco", "coco": "yolo"}[format])
    shutil.rmtree(out / {"yolo": "labels", "coco": "annotations"}[format])
    assert label(BrightDetector(), photos, out).written == len(samples_of(out)) == 6


def test_a_crash_while_saving_makes_no_label_a_correction(photos, out, monkeypatch):
    label(BrightDetector(), photos, out)
    write = yolo_files.write_atomically

    def fail_midway(path, content):
        if path.name == "030.txt":
            raise OSError("No space left on device")
        write(path, content)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(yolo_files, "write_atomically", fail_midway)
        label(BrightDetector(lambda _: 0.2), photos, out)
    assert len(load_dataset(out).model_labelled) == 6
    assert label(BrightDetector(), photos, out).written == 6


def test_images_that_ctrl_c_left_unlabelled_are_not_taught_as_empty(out):
    write_images(out / "images", STEPS)
    done = label(BrightDetector(lambda _: signal.raise_signal(signal.SIGINT) or 0.9), out, out)
    assert done.interrupted and list(samples_of(out)) == ["000.png"]
    label(BrightDetector(), out, out)
    assert len(samples_of(out)) == 6


def test_odd_images_get_names_of_their_own_and_are_saved_upright(tmp_path, out):
    photos = write_images(tmp_path / "photos" / "=day 1", [0]).parent
    cv2.imwrite(str(photos / "a.bmp"), picture(place(10)))
    cv2.imwrite(str(photos / "a.png"), picture(place(20)))
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(picture(place(30)))).save(photos / "phone.JPG", exif=exif, quality=98)
    (photos / "broken.jpg").write_bytes(b"no image")
    for _ in range(2):
        assert label(BrightDetector(), photos, out).unreadable == [photos / "broken.jpg"]
    samples = samples_of(out)
    assert samples.keys() == {"day-1_000.png", "a.png", "a-2.png", "phone.jpg"}
    assert Image.open(out / "images" / "phone.jpg").size == (320, 192)
    np.testing.assert_allclose(samples["phone.jpg"].boxes, [place(30)], atol=1)


def test_a_tool_that_renumbers_the_classes_is_noticed(photos, out):
    label(BrightDetector(), photos, out)
    (out / "classes.txt").write_text("car\nperson\n")
    for attempt in (lambda: load_dataset(out), lambda: label(BrightDetector(), photos, out)):
        with pytest.raises(YoloEdgeError, match="different classes"):
            attempt()


def test_the_mark_follows_a_set_through_label_studio(photos, out, tmp_path):
    label(BrightDetector(), photos, out)
    export = tmp_path / "export"
    for folder in ("images", "labels"):
        (export / folder).mkdir(parents=True)
        for file in (out / folder).iterdir():
            shutil.copy(file, export / folder / f"0a1b2c3d-{file.name}")
    (export / "classes.txt").write_text("car\nperson\n")
    for file in list((export / "labels").iterdir())[1:]:  # The one that is left is now a car.
        file.write_text(f"1{file.read_text()[1:]}")
    shutil.copy(out / "model-labels.json", export)
    assert len(load_dataset(export).model_labelled) == 5


def test_the_mirror_finds_what_the_model_sees_on_one_side_only(photos):
    detector = BrightDetector(lambda box: 0.8 * (box[0] > 160))
    assert not Labeller(detector, **PLAIN)(photos / "000.png")
    found = Labeller(detector, tiles=False)(photos / "000.png")
    assert (found.xyxy.tolist(), found.confidence.tolist()) == ([place(0)], [pytest.approx(0.4)])


def test_neighbours_fill_a_flicker_where_the_object_now_is(tmp_path, out):
    # It moves 14 of its 32 pixels a frame, so the neighbours' own boxes would be too far off.
    detector = BrightDetector(scores_by_step({20: 0.0}))
    collect(detector, walk(tmp_path / "a.mp4", range(0, 40, 2)), out)
    image = "a_000001000.jpg"
    label(detector, out, out, neighbours=False, **PLAIN)
    assert not len(samples_of(out)[image].boxes)
    label(detector, out, out, **PLAIN)
    np.testing.assert_allclose(samples_of(out)[image].boxes, [place(20)], atol=2)


def test_numbered_images_are_neighbours_only_when_asked(tmp_path, out):
    frames, detector = (
        write_images(tmp_path / "f", range(5)),
        BrightDetector(scores_by_step({2: 0})),
    )
    for neighbours, boxes in ((None, 0), (True, 1)):
        label(detector, frames, out, neighbours=neighbours, **PLAIN)
        assert len(samples_of(out)["002.png"].boxes) == boxes


def test_eval_and_data_check_say_that_a_set_is_model_labelled(photos, out, tmp_path):
    model = write_light_model(tmp_path / "teacher.onnx")
    labelling = ("data", "label", model, photos, "-o", out, "--max-det", 5, "--conf", 0.05)
    assert "Labelled 6 images" in command(*labelling).stdout
    assert "Labelled 0 images" in command(*labelling).stdout
    (out / "labels" / "000.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    note = "5 of 6 images are model-labelled, by teacher.onnx"
    assert note in command("data", "check", out).stdout
    scoring = ("eval", model, "--data", out, "--max-det", 5)
    assert note in command(*scoring, "--report", tmp_path / "report").stdout
    assert note in (tmp_path / "report" / "evaluation.html").read_text()
    assert json.loads(command(*scoring, "--json").stdout)["model_labelled"] == 5


def test_version_1_of_the_record_opens_and_a_newer_one_is_refused(out):
    out.mkdir()
    text = (FORMATS / "version-1-model-labels.json").read_text()
    (out / "model-labels.json").write_text(text)
    (labels,) = ModelLabels.of(out).labelled.values()
    assert (labels.boxes, labels.unsure) == ([], [("person", *place(20), 0.2)])
    for old, new, cause in (('n":1', 'n":9', "Upgrade"), ('{"020', '{"../020', "damaged")):
        (out / "model-labels.json").write_text(text.replace(old, new))
        with pytest.raises(YoloEdgeError, match=cause):
            ModelLabels.of(out)
