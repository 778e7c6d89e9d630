import logging
import signal
import sys
from copy import deepcopy

import numpy as np
import pytest
from click.testing import CliRunner

from tests.distill import squares
from tests.rigs.environment import data
from tests.rigs.streams import Process, ffmpeg, wait_until
from yolo_edge import Detector, YoloEdgeError
from yolo_edge.cli.main import main
from yolo_edge.detections.boxes import iou
from yolo_edge.distill import DistillReport, distill, training
from yolo_edge.distill.footage import read_shots
from yolo_edge.evaluation import evaluate
from yolo_edge.loading.checkpoint import Checkpoint
from yolo_edge.support.stored import decode
from yolo_edge.train.settings import RunState


def run(scene, output, source="squares.mp4", teacher="teacher.onnx", **options):
    defaults = {"weights": scene / "start.safetensors", "size": squares.SIZE, "steps": 150}
    return distill(scene / teacher, scene / source, output=output, **defaults | options)


def command(scene, output, *more):
    files = ["--source", scene / "squares.mp4", "--weights", scene / "start.safetensors"]
    words = ["distill", scene / "teacher.onnx", *files, "--size", "128x96", "-o", output, *more]
    return list(map(str, words))


@pytest.fixture(scope="module")
def taught(scene, tmp_path_factory):
    return run(scene, tmp_path_factory.mktemp("taught"))


def test_a_student_learns_what_the_teacher_finds(taught):
    report = taught.report
    assert report.before.ap50 < 0.5 < 0.9 < report.after.ap50
    assert (report.faults, report.steps, report.size) == ([], 150, squares.SIZE)
    assert report.speed.speed_up == pytest.approx(report.speed.teacher_ms / report.speed.student_ms)
    assert decode((taught.folder / "distill.json").read_text(), DistillReport, "") == report

    # The footage had no square at this height, nor this background.
    image = np.full((96, 128, 3), 30, np.uint8)
    image[36:61, 50:75] = 255
    with Detector(taught.folder) as student:
        assert (student.names, student.conf) == (("square",), report.after.conf)
        best = student(image, conf=0.1).xyxy[0]
    assert iou(best, np.float32([50, 36, 75, 61])) > 0.6


def test_the_checkpoint_names_only_earlier_frames_to_calibrate_on(taught):
    frames = sorted((taught.folder / "frames/images").iterdir())
    learnt = sorted(Checkpoint.load(taught.checkpoint).images)
    assert learnt == frames[: taught.report.frames]
    assert len(learnt) + taught.report.held_out_frames < len(frames)


def test_the_student_gets_the_teachers_own_scores(scene, taught):
    _, (shot, *_) = read_shots(taught.folder / "frames")
    with Detector(scene / "teacher.onnx") as teacher:
        found = teacher(shot.sample.image)
    assert len(found) >= 2
    assert sorted(shot.scores[~shot.sample.ignored]) == pytest.approx(
        sorted(found.confidence), abs=0.02
    )
    assert shot.scores.min() < 1


def test_a_start_that_knows_the_classes_stays_close_to_its_weights(scene, taught, tmp_path):
    again = run(scene, tmp_path, weights=taught.checkpoint, steps=30)
    before, after = (Checkpoint.load(r.checkpoint).model.weights.tensors for r in (taught, again))
    assert again.report.before.ap50 > 0.9
    assert np.array_equal(before["3.mean"], after["3.mean"])
    assert (
        0
        < np.linalg.norm(after["3.kernel"] - before["3.kernel"])
        < 0.05 * np.linalg.norm(before["3.kernel"])
    )


@pytest.fixture
def with_time_left(scene, taught, tmp_path, monkeypatch):
    """Distils from a start that knows the squares, with far more minutes than its frames need."""
    for name, value in {"VIEWS": 4, "FURTHER_VIEWS": 8, "LEAST_IMAGES": 0}.items():
        monkeypatch.setattr(training, name, value)
    return lambda: run(scene, tmp_path, weights=taught.checkpoint, steps=None, minutes=60)


def test_time_that_is_left_goes_to_the_held_out_frames(with_time_left, tmp_path):
    result = with_time_left()
    report, frames = result.report, tmp_path / "frames"
    last = tmp_path / "training/last.safetensors"
    batch = decode(Checkpoint.load(last).state_text, RunState, last).settings.batch
    assert report.steps == pytest.approx(4 * report.frames / batch, abs=1)
    assert report.steps_on_all_frames == pytest.approx(
        8 * len(read_shots(frames)[1]) / batch, abs=1
    )
    assert "It then learnt those frames too" in report.summary()

    # The report gives the score of the student that had not seen them.
    assert evaluate(last, data=frames).scores.ap == pytest.approx(report.after.ap, abs=0.005)
    with pytest.raises(YoloEdgeError, match=r"No image of .* held out"):
        evaluate(result.model, data=frames)


def test_a_student_that_the_held_out_frames_made_worse_is_not_kept(with_time_left, monkeypatch):
    def spoilt(self, trained, lessons):
        worse = deepcopy(trained)
        worse.model.weights.tensors["3.kernel"][:] = 0
        return worse

    monkeypatch.setattr(training.Training, "on_all_frames", spoilt)
    result = with_time_left()
    assert result.report.steps_on_all_frames == 0
    assert evaluate(result.model, data=result.folder / "frames").scores.ap50 > 0.9


def test_a_run_that_stopped_after_its_training_does_not_train_again(with_time_left, tmp_path):
    first = with_time_left()
    weights = Checkpoint.load(first.checkpoint).model.weights.tensors["3.kernel"]
    (tmp_path / "distill.json").unlink()
    again = with_time_left()
    assert again.report.steps_on_all_frames == first.report.steps_on_all_frames > 0
    assert np.array_equal(
        Checkpoint.load(again.checkpoint).model.weights.tensors["3.kernel"], weights
    )


@pytest.fixture(scope="module")
def corner(scene):
    """The squares keep to the top left quarter of the picture."""
    padded = ["-vf", "pad=256:192:0:0:0x202020", "-crf", 10]
    ffmpeg("-i", scene / "squares.mp4", *padded, scene / "corner.mp4")
    squares.teacher((256, 192)).save(scene / "wide.onnx")
    return {"teacher": "wide.onnx", "source": "corner.mp4"}


def test_a_student_with_a_warp_finds_objects_where_they_are(scene, corner, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "yolo_edge"):
        warped = run(scene, tmp_path / "warped", **corner)
    assert (warped.report.warped, warped.report.faults) == (True, [])
    assert "Training at 128x96 with a warp" in caplog.text
    assert "accuracy was not measured" not in caplog.text
    image = np.full((192, 256, 3), 30, np.uint8)
    image[58:83, 50:75] = 255
    with Detector(warped.model) as student:
        assert iou(student(image).xyxy[0], np.float32([50, 58, 75, 83])) > 0.7

    plain = run(scene, tmp_path / "plain", **corner, warp=False, steps=1).report
    assert not plain.warped
    assert warped.report.object_side > 1.2 * plain.object_side

    again = run(scene, tmp_path / "again", **corner, weights=warped.checkpoint, steps=1).report
    assert again.before.ap == pytest.approx(warped.report.after.ap, abs=0.02)


def test_a_collection_can_be_the_source(scene, taught, tmp_path):
    report = run(scene, tmp_path, taught.folder / "frames", steps=1).report
    assert report.held_out_frames == taught.report.held_out_frames


def test_a_student_that_is_no_good_is_called_so_and_kept(scene, tmp_path):
    result = CliRunner().invoke(main, command(scene, tmp_path, "--steps", 1))
    assert result.exit_code == 1
    assert "This student is no good. It finds" in result.stderr
    assert result.stdout == f"{tmp_path}\n"
    assert (tmp_path / "model.onnx").exists()


def test_minutes_that_are_too_few_still_give_a_student(scene, tmp_path):
    result = run(scene, tmp_path, steps=None, minutes=0.01, classes=["circle", "square"])
    assert result.report.steps >= 1
    assert "The footage taught it nothing of circle." in result.report.caveats
    assert Checkpoint.load(result.checkpoint).model.description.names == ("circle", "square")


def test_after_ctrl_c_the_same_command_goes_on(scene, tmp_path, caplog):
    last = tmp_path / "training/last.safetensors"

    def step():
        return last.exists() and decode(Checkpoint.load(last).state_text, RunState, last).step

    words = command(scene, tmp_path, "--minutes", 60)
    # A shell's background job inherits an ignored SIGINT.
    interruptible = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with Process(sys.executable, "-m", "yolo_edge", *words, **interruptible) as first:
        wait_until(lambda: step() or first.child.poll() is not None, "an epoch", 300)
        with pytest.raises(YoloEdgeError, match="Another run is using"):
            run(scene, tmp_path)
        assert first.end(signal.SIGINT) == 1
    assert f"repeat the command with -o {tmp_path}" in first.messages
    assert "Traceback" not in first.messages

    reached, frames = step(), sorted((tmp_path / "frames/images").iterdir())
    with pytest.raises(YoloEdgeError, match="was begun with another teacher"):
        run(scene, tmp_path, size=64)
    with caplog.at_level(logging.INFO, "yolo_edge"):
        result = run(scene, tmp_path, steps=None, minutes=0.01)
    assert f"Going on from step {reached}." in caplog.text
    assert result.report.steps > reached
    assert sorted((tmp_path / "frames/images").iterdir()) == frames


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (list(squares.frames(30, brightness=120)), "The teacher finds nothing in the 30 frames"),
        (list(squares.frames(1)) * 30, "too few frames that differ from each other: 1,"),
        ([np.zeros((96, 128, 3), np.uint8)] * 30, "No frame could be collected"),
    ],
    ids=["empty", "frozen", "black"],
)
def test_footage_with_nothing_to_learn_is_refused(scene, tmp_path, images, message):
    video = squares.write_video(tmp_path / "video.mp4", images)
    with pytest.raises(YoloEdgeError, match=message):
        run(scene, tmp_path / "out", video)


def test_frames_of_other_footage_are_not_mixed_in(scene, tmp_path):
    with pytest.raises(YoloEdgeError, match="The teacher finds nothing"):
        run(scene, tmp_path, classes=["circle"])
    with pytest.raises(YoloEdgeError, match="was begun with"):
        run(scene, tmp_path, rotate=90)
    assert list(run(scene, tmp_path, classes=["square"], steps=1).report.classes) == ["square"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": ["dog"]}, "dog"),
        ({"classes": []}, "at least one class"),
        ({"source": "missing.mp4"}, "missing.mp4"),
        ({"weights": "missing.onnx"}, "missing.onnx does not exist"),
        ({"weights": None}, "name the student's start with --weights"),
        ({"speed_up": 2}, "not both"),
        ({"minutes": 0}, "more than 0"),
        ({"minuts": 1}, "Did you mean minutes"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(scene, tmp_path, options, message):
    with pytest.raises(YoloEdgeError, match=message):
        run(scene, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_it_overwrites_neither_a_student_nor_other_files(scene, taught, tmp_path):
    with pytest.raises(YoloEdgeError, match="holds a finished student"):
        run(scene, taught.folder)
    (tmp_path / "model.onnx").write_text("mine")
    with pytest.raises(YoloEdgeError, match="holds other files"):
        run(scene, tmp_path)


@pytest.mark.parametrize("weights", ["yolo-fastest-1.1.weights", "yolo11n.onnx"])
def test_other_starts_keep_their_classes_and_get_the_cameras_shape(weights, tmp_path):
    upright = ["-vf", "fps=4,crop=288:432:400:0"]
    ffmpeg("-ss", 6, "-t", 10, "-i", data("video/people.mp4"), *upright, tmp_path / "door.mp4")
    teacher, start = data("models/yolox_nano.onnx"), data(f"models/{weights}")
    options = {"weights": start, "speed_up": 1000, "steps": 2, "output": tmp_path / "out"}
    result = distill(teacher, tmp_path / "door.mp4", **options)
    assert result.report.size == (128, 192)
    assert result.report.classes["person"].ap50_after > 0.7
    assert "giraffe" in result.report.unseen
