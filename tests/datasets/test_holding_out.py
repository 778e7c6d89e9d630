import shutil
from hashlib import md5, sha256

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from tests.datasets import sets
from tests.rigs.environment import data
from yolo_edge.cli.main import main
from yolo_edge.datasets import load_dataset
from yolo_edge.datasets.leaks import find_leaks
from yolo_edge.support.errors import YoloEdgeError


def scene(seed):
    blotches = np.random.default_rng(seed).integers(0, 255, (9, 12, 3), np.uint8)
    return cv2.resize(blotches, (160, 120), interpolation=cv2.INTER_CUBIC)


def frame(seed, number):
    pixels, left = scene(seed), 2 * number % 140
    top = 10 + 30 * (number // 70 % 3)
    pixels[top : top + 30, left : left + 20] = 255
    return pixels


def add(root, name, pixels, class_id=0, quality=95):
    path = root / f"{name}.jpg"
    sets.write(path, cv2.imencode(".jpg", pixels, (cv2.IMWRITE_JPEG_QUALITY, quality))[1].tobytes())
    sets.write(path.with_suffix(".txt"), f"{class_id} 0.5 0.5 0.2 0.2\n")


def add_clip(root, name, seed, numbers):
    for number in numbers:
        add(root, name.format(number), frame(seed, number))


def stems(dataset, split):
    return sorted(sample.image.stem for sample in dataset.split(split))


def test_one_video_gives_up_its_last_stretch_and_a_gap(tmp_path):
    add_clip(tmp_path, "frame{}", 0, range(65))
    dataset = load_dataset(tmp_path)
    train, val = ({int(stem[5:]) for stem in stems(dataset, name)} for name in ("train", "val"))
    assert (train, val) == (set(range(47)), set(range(52, 65)))


def test_a_hash_after_each_frames_number_does_not_hide_the_clip(tmp_path):
    for number in range(65):
        add(tmp_path, f"{number:04}_{md5(bytes([number])).hexdigest()}", frame(0, number))
    assert [int(stem[:4]) for stem in stems(load_dataset(tmp_path), "val")] == [*range(52, 65)]


def test_someone_who_fills_the_picture_does_not_end_a_clip(tmp_path):
    for number in range(40):
        pixels = frame(0, number)
        if number % 8 == 4:
            pixels[:, :70] = scene(number)[:, :70]
        add(tmp_path, f"{number:02}", pixels)
    assert stems(load_dataset(tmp_path), "val") == [str(number) for number in range(32, 40)]


@pytest.mark.parametrize("name", ["clip{clip}_{{:03}}", "clip{clip}/{{:03}}", "{clip}{{:02}}"])
def test_clips_are_held_out_whole(tmp_path, name):
    for clip in range(5):
        add_clip(tmp_path, name.format(clip=clip), clip, range(0, 24, 2))
    val = {str(s.image.relative_to(tmp_path)) for s in load_dataset(tmp_path).split("val")}
    names = (name.format(clip=clip) + ".jpg" for clip in range(5))
    assert val in [set(map(own.format, range(0, 24, 2))) for own in names]


def test_near_duplicates_and_roboflows_copies_stay_together(tmp_path):
    for seed in range(30):
        names = (md5(f"{seed} {copy}".encode()).hexdigest() for copy in range(4))
        add(tmp_path, f"{next(names)}-{seed}", scene(seed))
        add(tmp_path, f"{next(names)}-{seed}", cv2.resize(scene(seed), (320, 240)), quality=60)
        for copy in (scene(100 + seed), scene(100 + seed)[::-1]):
            add(tmp_path, f"photo-{100 + seed}_jpg.rf.{next(names)}", copy)
    dataset = load_dataset(tmp_path)
    train, val = (
        {stem.partition("_")[0].partition("-")[2] for stem in stems(dataset, name)}
        for name in ("train", "val")
    )
    assert (len(train), len(val), train & val) == (48, 12, set())


def test_a_stretch_never_takes_a_class_out_of_training(tmp_path):
    for number in range(50):
        add(tmp_path, f"{number:02}", frame(0, number), class_id=number // 40)
    dataset = load_dataset(tmp_path)
    assert sum(sample.class_ids[0] for sample in dataset.split("train")) >= 5
    assert len(dataset.split("val")) == 10


@pytest.mark.parametrize("clips", [3, 5])
def test_clips_of_one_class_each_all_teach_and_all_validate(tmp_path, clips):
    for clip in range(clips):
        for number in range(20):
            add(tmp_path, f"clip{clip}_{number:02}", frame(clip, 3 * number), class_id=clip)
    dataset = load_dataset(tmp_path)
    for split, numbers in (("train", range(14)), ("val", range(16, 20))):
        assert stems(dataset, split) == [f"clip{c}_{n:02}" for c in range(clips) for n in numbers]


@pytest.mark.parametrize("joint", ["-", "__"])
def test_a_clip_is_still_one_after_label_studio_has_renamed_its_frames(tmp_path, joint):
    for number in range(65):
        prefix = md5(str(number).encode()).hexdigest()[:8]
        add(tmp_path, f"{prefix}{joint}frame{number}", frame(0, 2 * number))
    dataset = load_dataset(tmp_path)
    train, val = (
        {int(stem.partition("frame")[2]) for stem in stems(dataset, name)}
        for name in ("train", "val")
    )
    assert (train, val) == (set(range(47)), set(range(52, 65)))


@pytest.mark.parametrize("name", ["2026010{}-{:06}", "0{}012026-{:06}", "0000{}{:03}-door"])
def test_a_date_or_a_number_at_a_names_start_is_not_taken_for_a_hash(tmp_path, name):
    for day in range(1, 6):
        for number in range(12):
            add(tmp_path, name.format(day, number), frame(day, 2 * number))
    days = [[name.format(day, number) for number in range(12)] for day in range(1, 6)]
    assert stems(load_dataset(tmp_path), "val") in days


def test_cameras_whose_number_ends_the_name_are_clips_of_their_own(tmp_path):
    for camera in range(2):
        add_clip(tmp_path, f"{{:03}}_cam{camera}", camera, range(0, 60, 3))
    dataset = load_dataset(tmp_path)
    for split, numbers in (("train", range(0, 42, 3)), ("val", range(48, 60, 3))):
        assert stems(dataset, split) == [f"{n:03}_cam{c}" for n in numbers for c in range(2)]


def test_the_frames_that_roboflow_took_from_a_video_are_a_clip_however_it_augmented_them(tmp_path):
    for number in range(20):
        for turn in (1, -1):
            digits = md5(f"{number} {turn}".encode()).hexdigest()
            add(tmp_path, f"door_mp4-{number}_jpg.rf.{digits}", frame(0, 3 * number)[::turn])
    dataset = load_dataset(tmp_path)
    train, val = (
        {int(stem[9:].partition("_")[0]) for stem in stems(dataset, name)}
        for name in ("train", "val")
    )
    assert (train, val) == (set(range(14)), set(range(16, 20)))


def test_a_scene_in_which_nothing_moves_is_still_split(tmp_path):
    for number in range(20):
        add(tmp_path, f"{number:02}", scene(0))
    assert stems(load_dataset(tmp_path), "val") == ["16", "17", "18", "19"]


def test_a_model_keeps_its_validation_images_as_the_set_grows(tmp_path):
    for clip in "ab":
        add_clip(tmp_path / "set", clip + "/{:03}", ord(clip), range(30))
    before = load_dataset(tmp_path / "set")
    val = {sample.image.parts[-2:] for sample in before.split("val")}
    trained_on = before.fingerprint()
    assert before.for_models(trained_on).split("train") == before.split("train")
    shutil.move(tmp_path / "set", tmp_path / "moved")
    add_clip(tmp_path / "moved", "a/{:03}", ord("a"), range(30, 70))
    grown = load_dataset(tmp_path / "moved")
    seen = grown.for_models(trained_on, "")
    assert (grown.scoring_split(), seen.scoring_split()) == ("all", "val")
    assert {sample.image.parts[-2:] for sample in seen.split("val")} == val
    assert val.isdisjoint(sample.image.parts[-2:] for sample in seen.split("train"))


def test_a_model_keeps_its_validation_images_when_another_clip_brings_the_same_names(tmp_path):
    add_clip(tmp_path, "a/{:03}", 0, range(30))
    before = load_dataset(tmp_path)
    trained_on, val = before.fingerprint(), [sample.image for sample in before.split("val")]
    add_clip(tmp_path, "b/{:03}", 1, range(30))
    seen = load_dataset(tmp_path).for_models(trained_on)
    assert [sample.image for sample in seen.split("val")] == val


def test_a_model_of_version_0_2_is_scored_on_the_split_that_it_was_trained_with(tmp_path):
    add_clip(tmp_path, "frame{}", 0, range(65))
    dataset = load_dataset(tmp_path)
    by_hash = sorted((sha256(stem.encode()).hexdigest(), stem) for stem in stems(dataset, "all"))
    seen = dataset.for_models(" ".join(mark[:12] for mark, _ in by_hash[-16:]))
    assert seen.scoring_split() == "val"
    assert stems(seen, "val") == sorted(stem for _, stem in by_hash[:13])
    assert stems(seen, "train") == sorted(stem for _, stem in by_hash[13:])


@pytest.mark.parametrize("version", ["0.2", "0.3"])
def test_a_model_knows_its_set_after_label_studio_has_renamed_the_images(tmp_path, version):
    add_clip(tmp_path, "frame{}", 0, range(30))
    before = load_dataset(tmp_path)
    trained_on = before.fingerprint()
    if version == "0.2":
        trained_on = trained_on.partition(" /")[0]
    val = stems(before.for_models(trained_on), "val")
    for file in list(tmp_path.iterdir()):
        file.rename(tmp_path / f"{md5(file.stem.encode()).hexdigest()[:8]}-{file.name}")
    seen = load_dataset(tmp_path).for_models(trained_on)
    assert seen.scoring_split() == "val"
    assert sorted(stem[9:] for stem in stems(seen, "val")) == val


def test_models_with_no_held_out_image_in_common_are_refused(tmp_path):
    add_clip(tmp_path, "frame{}", 0, range(20))
    first = load_dataset(tmp_path).fingerprint()
    add_clip(tmp_path, "frame{}", 0, range(20, 60))
    dataset = load_dataset(tmp_path)
    with pytest.raises(YoloEdgeError, match="held out from the training of all these models"):
        dataset.for_models(first, dataset.fingerprint()).split("val")


def test_data_check_names_each_leak_in_a_sets_own_splits(tmp_path):
    for seed in range(12):
        add(tmp_path, f"train/photo{seed}", scene(seed))
        add(tmp_path, f"val/photo{seed}", scene(50 + seed))
    add(tmp_path, "val/renamed", cv2.resize(scene(3), (400, 300)), quality=50)
    add(tmp_path, f"train/a_jpg.rf.{'0' * 32}", scene(20))
    add(tmp_path, f"test/a_jpg.rf.{'1' * 32}", scene(20)[:, ::-1])
    add_clip(tmp_path, "train/frame{:02}", 30, range(0, 30, 3))
    add_clip(tmp_path, "val/frame{:02}", 30, range(30, 60, 3))
    result = CliRunner().invoke(main, ["data", "check", str(tmp_path)])
    text = result.output.replace(f"{tmp_path}/", "")
    assert result.exit_code == 0
    assert "val/renamed.jpg is a near-duplicate of train/photo3.jpg" in text
    assert "1.jpg is an augmented copy of train/a_jpg" in text
    assert "val/frame42.jpg is within 5 frames of train/frame27.jpg" in text
    assert "6 of the 23 images in val leak" in text
    assert "1 of the 1 images in test leak" in text


def test_unrelated_photographs_are_no_leak_and_are_split_by_name():
    assert find_leaks(load_dataset(data("coco")).splits) == []
    dataset = load_dataset(data("voc100/pascalvoc_format"))
    by_hash = sorted(stems(dataset, "all"), key=lambda stem: sha256(stem.encode()).hexdigest())
    assert stems(dataset, "val") == sorted(by_hash[:20])
    assert len(dataset.split("train")) == 80
