import errno
import threading
from dataclasses import replace

import av
import cv2
import numpy as np
import pytest

from tests.rigs.streams import ffmpeg, wait_until
from tests.streams.doubles import FixedDetector, result
from yolo_edge.images.drawing import class_color
from yolo_edge.images.frames import Frame
from yolo_edge.sources import Source, read_frames
from yolo_edge.streams.config import RunConfig
from yolo_edge.streams.outputs import files
from yolo_edge.streams.outputs.claims import ClaimedFile
from yolo_edge.streams.outputs.jsonl import JsonLines
from yolo_edge.streams.outputs.outlet import Outlet, Sink
from yolo_edge.streams.outputs.save import Saver, Segments
from yolo_edge.streams.runner import Runner


class Stalled(Sink):
    name, depth = "stalled", 2

    def __init__(self):
        self.go, self.taken = threading.Event(), []

    def write(self, result):
        self.taken.append((result.source, result.index))
        self.go.wait()

    def close(self):
        pass


def test_a_stalled_output_sheds_old_live_results_and_keeps_a_file_s(caplog):
    outlet = Outlet(sink := Stalled())
    outlet.thread.start()
    outlet.put(result(0))
    wait_until(lambda: sink.taken)
    for index in range(1, 6):
        outlet.put(result(index))
    assert not outlet.full
    for index in range(3):
        outlet.put(result(index, source="file", live=False))
    assert outlet.full
    sink.go.set()
    outlet.finish()
    outlet.thread.join()
    assert sink.taken == [("camera", i) for i in (0, 4, 5)] + [("file", i) for i in range(3)]
    assert (outlet.status().written, outlet.status().lost, outlet.failed) == (6, 3, False)
    assert caplog.messages == ["stalled cannot keep up, and is losing results."]


def test_json_lines_may_be_emptied_by_logrotate(tmp_path):
    lines = JsonLines(ClaimedFile(path := tmp_path / "a.jsonl", repeatable=False))
    lines.write(result(0))
    path.write_text("")
    lines.write(result(1))
    lines.close()
    assert path.read_text() == result(1).to_json() + "\n"


def saver_of(path, segments=None):
    return Saver("camera", {None: ClaimedFile(path, repeatable=False)}, segments)


def save(path, results, segments=None):
    saver = saver_of(path, segments)
    for item in results:
        saver.write(item)
    saver.close()


def times_in(path):
    with av.open(path) as container:
        return [frame.time for frame in container.decode(video=0)]


def test_video_keeps_true_times_through_gaps(tmp_path):
    times = [0, 0.04, 0.1, 0.433, 7.5, 7.54, 7.6]
    save(tmp_path / "a.mp4", [result(i, 5000 + time) for i, time in enumerate(times)])
    assert times_in(tmp_path / "a.mp4") == pytest.approx(times, abs=1e-3)


def test_video_lasts_for_days_and_goes_on_in_a_new_file_after_a_night_s_outage(tmp_path):
    days = [3000 * step for step in range(60)]
    times = [*days, days[-1] + 8 * 3600, days[-1] + 8 * 3600 + 1]
    save(tmp_path / "a.mp4", [result(i, time, (32, 32)) for i, time in enumerate(times)])
    assert [times_in(path) for path in sorted(tmp_path.iterdir())] == [days, [0, 1]]


def test_video_keeps_its_colours_and_fits_other_sizes(tmp_path):
    results = [result(0, size=(321, 241)), result(1, size=(640, 240))]
    save(tmp_path / "a.mp4", results)
    first, wide = (frame.to_bgr().astype(int) for frame in read_frames(tmp_path / "a.mp4"))
    assert first.shape == wide.shape == (242, 322, 3)
    assert np.abs(first[:241, :321] - results[0].annotated()).mean() < 6
    assert np.abs(first[44, 60:100].mean(axis=0) - class_color(0)).max() < 40
    assert wide[:50].max() < 10 < wide[70:170].mean()


def yuv_result(index, layout, matrix, full_range):
    """Smooth colours, in planes with padded rows as a decoder gives them."""
    corners = np.random.default_rng(index).integers(90, 166, (3, 2, 2), np.uint8)
    luma = cv2.resize(corners[0], (352, 240))[:, :320]
    chroma = [cv2.resize(plane, (176, 120))[:, :160] for plane in corners[1:]]
    planes = (luma, *chroma) if layout == "i420" else (luma, np.dstack(chroma))
    return replace(result(index), frame=Frame(planes, layout, matrix, full_range))


@pytest.mark.parametrize(
    "colours", [("i420", "bt709", False), ("nv12", "bt601", False), ("i420", "bt601", True)]
)
def test_yuv_is_drawn_on_and_encoded_as_it_is(colours, tmp_path, monkeypatch):
    results = [yuv_result(index, *colours) for index in range(3)]
    expected = [item.annotated() for item in results]
    with monkeypatch.context() as patch:
        patch.delattr(Frame, "to_bgr")
        save(tmp_path / "a.mp4", results)
    for item, image, frame in zip(results, expected, read_frames(tmp_path / "a.mp4"), strict=True):
        assert (frame.matrix, frame.full_range) == colours[1:]
        assert np.abs(frame.to_bgr().astype(int) - image).mean() < 3
        assert np.abs(frame.to_bgr()[180, 60:180].mean(axis=0) - class_color(0)).max() < 40
        assert frame.planes[0][40:80].min() < 70, "the label's text"
        assert np.array_equal(item.annotated(), image), "other outputs share the frame"


def test_a_camera_that_returns_in_other_colours_is_converted(tmp_path):
    results = [yuv_result(0, "i420", "bt709", False), yuv_result(1, "nv12", "bt601", True)]
    save(tmp_path / "a.mp4", results)
    _, second = read_frames(tmp_path / "a.mp4")
    assert np.abs(second.to_bgr().astype(int) - results[1].annotated()).mean() < 3


def test_saved_video_plays_as_its_source_does(clip, tmp_path):
    narrow, turned, part = (tmp_path / name for name in ("narrow.mp4", "turned.mp4", "part.ts"))
    ffmpeg("-i", clip, "-t", 1, "-vf", "scale=160:240,setsar=2", narrow)
    ffmpeg("-i", narrow, "-c", "copy", "-metadata:s:v", "rotate=90", turned)
    ffmpeg("-i", narrow, "-c", "copy", part)
    (joined := tmp_path / "joined.ts").write_bytes(part.read_bytes() * 2)
    sources = tuple(Source(str(path)) for path in (turned, joined))
    assert Runner(RunConfig(sources=sources, save=f"{tmp_path}/out/")).run(FixedDetector())

    tenths = [index / 10 for index in range(20)]
    assert times_in(tmp_path / "out/joined.mp4") == pytest.approx(tenths, abs=0.01)
    ffmpeg("-i", turned, "-frames:v", 1, "-s", "240x320", tmp_path / "shown.png")
    ffmpeg("-i", tmp_path / "out/turned.mp4", "-frames:v", 1, tmp_path / "saved.png")
    shown, saved = (cv2.imread(str(tmp_path / name)) for name in ("shown.png", "saved.png"))
    assert saved.shape == (320, 240, 3) and np.abs(saved.astype(int) - shown).mean() < 12
    with av.open(tmp_path / "out/turned.mp4") as container:
        assert container.streams.video[0].sample_aspect_ratio in (None, 0, 1)


def test_reports_name_the_precision_that_ran_and_count_reused_frames(tmp_path):
    ffmpeg("-f", "lavfi", "-i", "smptebars=size=320x240:rate=10:duration=3", tmp_path / "still.mp4")
    detector = FixedDetector(during=lambda: setattr(detector, "precision", "INT8"))
    sources = (Source(str(tmp_path / "still.mp4")),)
    runner = Runner(RunConfig(sources=sources, jsonl=tmp_path / "a.jsonl", skip_still=True))
    assert runner.run(detector)
    reused, report = 30 - sum(detector.batch_sizes), runner.report()
    assert reused > 10 and report.ending == "finished"
    assert report.line().startswith("double INT8 | ") and f" {reused} reused" in report.line()
    totals, still, _ = report.summary(1)
    assert " on double INT8: " in totals and still.startswith(f"{reused} of them were still")


def test_a_restart_keeps_the_earlier_recording(tmp_path):
    save(tmp_path / "a.mp4", map(result, range(3)))
    save(tmp_path / "a.mp4", map(result, range(5)))
    assert [len(times_in(path)) for path in sorted(tmp_path.iterdir())] == [3, 5]


def test_segments_each_play_and_together_hold_every_frame(tmp_path):
    save(tmp_path / "a.mp4", map(result, range(50)), Segments(2, None))
    assert [len(times_in(path)) for path in sorted(tmp_path.iterdir())] == [20, 20, 10]


def test_a_segmented_output_goes_by_a_pattern_that_finds_its_files(tmp_path):
    save(tmp_path / "a.mp4", map(result, range(30)), segments := Segments(2, None))
    name = saver_of(tmp_path / "a.mp4", segments).name
    assert [path.match(name) for path in tmp_path.iterdir()] == [True, True]


def test_recording_resumes_in_a_new_file_once_there_is_room(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("yolo_edge.streams.outputs.save._RETRY", 0)
    saver = saver_of(tmp_path / "a.mp4")
    refused = 0
    for index in range(60):
        with monkeypatch.context() as patch:
            if 20 <= index < 40:
                patch.setattr(files, "write_whole", full)
            try:
                saver.write(result(index))
            except OSError:
                refused += 1
    saver.close()
    before, after = (len(times_in(path)) for path in sorted(tmp_path.iterdir()))
    assert before >= 15 and after == 20
    assert before + after == 60 - refused - saver.undelivered
