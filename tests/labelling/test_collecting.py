import json
import shutil
import signal
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from tests.labelling.footage import (
    BrightDetector,
    picture,
    place,
    scores_by_step,
    walk,
    write_images,
    write_video,
)
from tests.rigs.streams import Process, RtspServer, make_clip, wait_until
from yolo_edge import YoloEdgeError
from yolo_edge.cli.main import main
from yolo_edge.datasets.holding_out import automatic_split
from yolo_edge.labelling import collect
from yolo_edge.streams.collecting.collection import Collection, Rules
from yolo_edge.streams.collecting.records import read_records

FORMATS = Path(__file__).parents[1] / "formats"


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """20 s, in which no two frames are alike."""
    return walk(tmp_path_factory.mktemp("video") / "yard.mp4", range(200))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "frames"


def size_of(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def images_in(folder):
    return sorted(file.name for file in (folder / "images").iterdir())


def test_frames_are_clean_and_spread_over_the_whole_video(video, out):
    collected = collect(BrightDetector(), video, out, frames=10)
    positions = [frame.position for frame in collected.frames]
    assert collected.added == len(positions) == 10
    assert np.diff([0, *positions, 20]).max() < 4.1
    assert images_in(out) == [frame.image for frame in collected.frames]
    assert read_records(out) and {frame.source for frame in read_records(out)} == {str(video)}
    for frame in collected.frames:
        saved = cv2.imread(str(out / "images" / frame.image)).astype(int)
        assert np.abs(saved - picture(place(round(frame.position * 10)))).max() < 40


def test_the_automatic_split_holds_out_a_collection_s_last_stretch(video, out):
    collect(None, video, out, gap=0.2, neighbours=False)
    images = sorted((out / "images").iterdir())
    training, validation = automatic_split(images, [()] * len(images))
    assert min(validation) > max(training) + 1


def test_a_still_scene_gives_one_frame_and_a_black_one_none(tmp_path, out):
    noise = np.random.default_rng(1).normal(0, 4, (30, *picture(None).shape))
    noisy = (picture(place(0)) + noise).clip(0, 255).astype(np.uint8)
    still = write_video(tmp_path / "still.mp4", [*np.zeros_like(noisy[:10]), *noisy])
    assert [frame.position for frame in collect(None, still, out).frames] == [1.0]


def test_a_rare_light_is_kept(tmp_path, out):
    lights = [0.3 if 42 <= step < 48 else 1.0 for step in range(200)]
    video = write_video(tmp_path / "dusk.mp4", map(picture, map(place, range(200)), lights))
    assert any(4.2 <= frame.position < 4.8 for frame in collect(None, video, out, frames=6).frames)


def test_unsure_and_flickering_frames_are_preferred(video, out):
    detector = BrightDetector(scores_by_step({53: 0.35, 133: 0.0}))
    reasons = {f.position: f.reason for f in collect(detector, video, out, frames=8).frames}
    assert (reasons.pop(5.3), reasons.pop(13.3)) == ("unsure", "flicker")
    assert set(reasons.values()) == {"new"}


def test_sources_share_the_frames_and_have_names_of_their_own(video, tmp_path, out):
    other = write_video(tmp_path / "yard.mp4", (picture(place(s), 0.5) for s in range(60)))
    series = [frame.series for frame in collect(None, [video, other], out, frames=12).frames]
    assert set(series) == {"yard", "yard-2"} and 4 <= series.count("yard") <= 8


def test_a_folder_of_images_loses_only_its_copies(tmp_path, out):
    photos = write_images(tmp_path / "photos", range(0, 50, 10))
    shutil.copy(photos / "010.png", photos / "copy.png")
    collect(None, photos, out, max_side=160)
    assert images_in(out) == [f"{step:03}.jpg" for step in range(0, 50, 10)]
    assert cv2.imread(str(out / "images" / "000.jpg")).shape == (96, 160, 3)


def test_it_goes_on_from_an_earlier_collection(video, out):
    first = collect(None, video, out, frames=5).frames
    (out / "images" / first[0].image).unlink()
    with (out / "collection.jsonl").open("a") as records:
        records.write('{"version":1,"image":"yard_0')  # A power cut.
    second = collect(None, video, out, frames=5)
    assert set(first[1:]) < set(second.frames)
    assert len({frame.position for frame in second.frames}) == len(images_in(out)) == 9
    assert {file.name.split(".")[0] for file in (out / ".neighbours").iterdir()} == {
        name.removesuffix(".jpg") for name in images_in(out)
    }


def test_the_cap_deletes_only_its_own_unlabelled_frames(video, tmp_path, out):
    names = [frame.image for frame in collect(None, video, out, frames=20).frames]
    images = out / "images"
    (out / "labels").mkdir()
    (out / "labels" / names[1]).with_suffix(".txt").touch()
    (images / names[2]).with_suffix(".xml").write_text("<annotation/>")
    (out / "export.json").write_text(json.dumps({"file_name": f"images/0a1b2c3d-{names[3]}"}))
    cv2.imwrite(str(images / names[4]), picture(None)[:99])
    shutil.copy(images / names[5], images / "yard_000099999.jpg")
    foreign = (images / "yard_000099999.jpg").stat().st_size + 200
    cap = size_of(out) // 3

    other = write_video(tmp_path / "night.mp4", (picture(place(s), 0.5) for s in range(100)))
    collected = collect(None, other, out, max_disk=f"{cap / 1000}KB")
    assert collected.added and collected.displaced >= 10
    assert size_of(out) <= cap + foreign
    assert {*names[1:5], "yard_000099999.jpg"} < set(images_in(out))


def test_a_cap_that_labelled_frames_fill_deletes_nothing(video, out):
    names = [frame.image for frame in collect(None, video, out, frames=3).frames]
    (out / "train.txt").write_text("\n".join(names))
    with pytest.raises(YoloEdgeError, match="never deleted"):
        collect(None, video, out, max_disk=f"{size_of(out) / 1000}KB")
    assert images_in(out) == names


def test_a_default_cap_does_not_shrink_a_larger_collection(video, out):
    collect(None, video, out, frames=3)
    collection = Collection(out, Rules(max_disk=1000, is_default_cap=True))
    collection.open()
    with pytest.raises(YoloEdgeError, match="Another process"):
        collect(None, video, out)
    collection.close()
    assert len(images_in(out)) == 3


def test_version_1_of_the_records_opens_and_other_files_are_refused(video, out):
    out.mkdir()
    records = out / "collection.jsonl"
    original = (FORMATS / "version-1-collection.jsonl").read_text()
    records.write_text(original)
    (frame,) = read_records(out)
    assert (frame.image, frame.position, frame.reason) == ("yard_000005300.jpg", 5.3, "unsure")
    for text, cause in [
        (original.replace('"version":1', '"version":9'), "Upgrade"),
        (original.replace("yard_0", "../yard_0"), "line 1"),
        ("My stamps", "line 1"),
    ]:
        records.write_text(text)
        with pytest.raises(YoloEdgeError, match=cause):
            collect(None, video, out)
        assert records.read_text() == text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--blur", "person"], "--blur needs a model"),
        (["--classes", "person"], "--classes needs a model"),
        (["--config", "site.toml"], "--blur needs a model"),
        (["--max-disk", "1KB"], "too small"),
        (["--frames", "0"], "--frames"),
        (["rtsp://admin:hunter2@127.0.0.1/live"], "its own --source"),
    ],
)
def test_mistakes_get_a_message_and_save_nothing(video, out, monkeypatch, arguments, cause):
    monkeypatch.chdir(out.parent)
    Path("site.toml").write_text('blur = ["person"]')
    done = CliRunner().invoke(
        main, ["data", "collect", "--source", str(video), "-o", str(out), *arguments]
    )
    assert done.exit_code and cause in done.output and "hunter2" not in done.output
    assert not list(out.rglob("*.jpg"))


def test_a_damaged_video_is_reported_and_its_frames_are_kept(tmp_path, out):
    clip = make_clip(tmp_path / "cut.mp4")
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    done = CliRunner().invoke(main, ["data", "collect", "--source", str(clip), "-o", str(out)])
    assert done.exit_code == 1 and "cut.mp4" in done.stderr and images_in(out)


def test_a_camera_is_collected_with_no_trace_of_its_password(tmp_path, out):
    with RtspServer(tmp_path) as server, server.publish("gate", make_clip(tmp_path / "a.mp4")):
        url = server.url("gate").replace("://", "://admin:hunter2@") + "?token=sesame77"
        assert collect(None, url, out, frames=2, gap=0.2).added == 2
        assert collect(None, url, out, frames=1, duration=0.5).added <= 1
        arguments = ["data", "collect", "--source", url, "--least-change", 0, "-o", out]
        with Process(sys.executable, "-m", "yolo_edge", *arguments) as command:
            wait_until(lambda: len(read_records(out)) > 3)
            assert command.end(signal.SIGINT) == 0
    frames = read_records(out)
    assert sorted(frame.image for frame in frames) == images_in(out)
    assert all(frame.position is None and frame.image.startswith("127.0.0.1") for frame in frames)
    written = (out / "collection.jsonl").read_text() + command.messages
    assert "hunter2" not in written and "sesame77" not in written
