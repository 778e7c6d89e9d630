"""Frames in a source's own buffers: read in place, never starving it, and valid for ever."""

import copy
import gc
import os
import pickle
import subprocess
import sys
import threading
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

from tests.rigs.environment import ROOT
from tests.rigs.streams import program, wait_until
from tests.streams.doubles import FixedDetector
from yolo_edge import Source, Streams
from yolo_edge.images.frames import Frame
from yolo_edge.sources import Reader, SourceDownError, gstreamer, live, read_frames
from yolo_edge.sources.lending import Lender
from yolo_edge.sources.mapping import mapped
from yolo_edge.support.errors import YoloEdgeError

WIDTH, HEIGHT, BUFFERS = 64, 48, 4


def is_copied(frame):
    """Only a source's own buffers are read-only."""
    return frame.in_place().planes[0].flags.writeable


class Camera:
    """Fills a GStreamer pool of four buffers, and waits when none is free. Picture N is all N."""

    def __init__(self, pixels):
        self._gst, video = gstreamer.bindings()
        self.caps = f"video/x-raw,format={pixels},width={WIDTH},height={HEIGHT},framerate=30/1"
        caps = self._gst.Caps.from_string(self.caps)
        self._size = video.VideoInfo.new_from_caps(caps).size
        self.pool = self._gst.BufferPool.new()
        config = self.pool.get_config()
        self.pool.config_set_params(config, caps, self._size, BUFFERS, BUFFERS)
        assert self.pool.set_config(config) and self.pool.set_active(True)
        self._pictures = 0

    def attach(self, pipeline):
        pipeline.get_by_name("camera").connect("need-data", self._film)
        return pipeline

    def _film(self, source, _):
        _, buffer = self.pool.acquire_buffer(None)
        if buffer:
            buffer.memset(0, self._pictures % 256, self._size)
            self._pictures += 1
            source.emit("push-buffer", buffer)

    def has_all_its_buffers(self):
        self.pool.set_flushing(False)
        at_once = self._gst.BufferPoolAcquireParams()
        at_once.flags = self._gst.BufferPoolAcquireFlags.DONTWAIT
        free = [self.pool.acquire_buffer(at_once)[1] for _ in range(BUFFERS)]
        return all(buffer is not None for buffer in free)


@pytest.fixture(params=["NV12", "YUY2"])
def camera(request, gst, monkeypatch):
    camera = Camera(request.param)
    camera.location = f"gst:appsrc name=camera is-live=true caps={camera.caps}"
    build = gstreamer._build
    monkeypatch.setattr(gstreamer, "_build", lambda pipeline: camera.attach(build(pipeline)))
    # Stopping a pipeline waits for its source, which a real one is woken from.

    def waking(self, most_left=0, real=Lender.take_back):
        if most_left == 0:
            camera.pool.set_flushing(True)
        real(self, most_left)

    monkeypatch.setattr(Lender, "take_back", waking)
    gc.disable()  # Buffers must come back by their counts of references alone.
    yield camera
    gc.enable()


def test_kept_frames_neither_starve_a_camera_nor_change_nor_hold_it(camera):
    with closing(read_frames(Source(camera.location, rotate=90, crop="0,0,1,0.5"))) as frames:
        kept = list(islice(frames, 20))
        assert not is_copied(kept[-1]) and is_copied(kept[0])
    assert camera.has_all_its_buffers()
    for number, frame in enumerate(kept):
        assert (frame.width, frame.height) == (HEIGHT, WIDTH // 2)
        assert all((plane == number).all() for plane in frame.planes)


def test_kept_planes_and_unread_captures_do_not_either(camera):
    with closing(Reader(Source(camera.location)).captures()) as captures:
        planes = [capture.frame.planes[0] for capture in islice(captures, 10)]
        unread = list(islice(captures, 10))
    assert camera.has_all_its_buffers()
    planes += [capture.frame.planes[0] for capture in unread]
    assert [set(plane.flat) for plane in planes] == [{number} for number in range(20)]


def test_a_reader_is_not_disturbed_when_its_buffer_is_wanted_back(camera):
    with closing(read_frames(camera.location)) as frames:
        being_read = next(frames).in_place().planes[0]
        assert len(list(islice(frames, 20))) == 20
    assert not camera.has_all_its_buffers() and not being_read.any()
    del being_read
    assert camera.has_all_its_buffers()


def test_a_run_reads_frames_in_place_and_never_looks_at_a_dropped_one(camera, monkeypatch):
    looked_at = []
    monkeypatch.setattr(
        "yolo_edge.sources.samples.mapped", lambda buffer: looked_at.append(1) or mapped(buffer)
    )
    options = {"skip_still": True, "rotate": 180}
    with Streams(camera.location, **options) as streams:
        (feed,) = streams.feeds
        for result in islice(streams.detect(FixedDetector()), 5):
            result.annotated()
            result.to_json()
            assert not is_copied(result.frame)
            goal = feed.status().dropped + 10
            wait_until(lambda goal=goal: feed.status().dropped >= goal)
            assert not is_copied(result.frame) and len(looked_at) <= feed.status().frames
            del result


def test_a_lent_frame_can_be_pickled_copied_and_written_to(camera):
    with closing(read_frames(camera.location)) as frames:
        _, frame = islice(frames, 2)
        twins = [pickle.loads(pickle.dumps(frame)), copy.deepcopy(frame)]
        frame.planes[0][:] = 7
    assert all((twin.planes[0] == 1).all() for twin in twins) and (frame.planes[0] == 7).all()


@pytest.mark.usefixtures("gst")
def test_a_pool_that_can_grow_has_no_frame_copied_however_many_are_kept():
    moving = "gst:videotestsrc num-buffers=12 pattern=ball ! video/x-raw,format=NV12"
    expected = [frame.planes[0].copy() for frame in read_frames(moving)]
    kept = list(read_frames(moving))
    assert not any(map(is_copied, kept)) and (expected[0] != expected[-1]).any()
    np.testing.assert_array_equal([frame.planes[0] for frame in kept], expected)


@pytest.mark.usefixtures("gst")
def test_a_buffer_too_short_for_its_caps_is_refused(tmp_path):
    (tmp_path / "raw").write_bytes(bytes(100))
    with pytest.raises(YoloEdgeError, match="100 bytes, too few"):
        list(read_frames(f"gst:filesrc location={tmp_path}/raw ! {Camera('NV12').caps}"))


def keep_a_webcam_s_frames(pixels, wanted):
    """Runs in a process of its own, since reading a buffer that is unmapped would end it."""
    device = os.environ["CAMERA"]
    options = {"input_format": pixels, "video_size": f"{WIDTH}x{HEIGHT}", "framerate": "30"}
    gc.disable()
    kept, in_place = [], 0
    captures = live.read(live.connect(device, options, "v4l2"), threading.Event())
    with suppress(SourceDownError), closing(captures):
        for number, capture in enumerate(islice(captures, wanted)):
            kept.append(capture.frame if number % 2 else capture)
            if number == 1:
                being_read = capture.frame.in_place().planes[0]
            in_place += number % 2 and lies_in(device, capture.frame.in_place().planes[0])
    for thread in threading.enumerate()[1:]:
        thread.join()
    assert (being_read == 1).all() and lies_in(device, being_read)
    del being_read
    assert device not in Path("/proc/self/maps").read_text(), "the camera is still busy"
    frames = [each if isinstance(each, Frame) else each.frame for each in kept]
    assert [set(frame.planes[0].flat) for frame in frames] == [{n} for n in range(len(kept))]
    print(len(kept), in_place)


def lies_in(device, array):
    lines = [line for line in Path("/proc/self/maps").read_text().splitlines() if device in line]
    spans = [[int(end, 16) for end in line.split()[0].split("-")] for line in lines]
    return any(start <= array.ctypes.data < end for start, end in spans)


@pytest.mark.parametrize(
    ("pixels", "wanted", "unplugged_after"), [("nv12", 30, -1), ("yuyv422", 99, 30)]
)
def test_ffmpeg_s_webcam_frames_outlast_the_camera(tmp_path, pixels, wanted, unplugged_after):
    driver, device = tmp_path / "driver.so", tmp_path / "video0"
    source = Path(__file__).with_name("camera_driver.c")
    subprocess.run([program("gcc"), "-shared", "-fPIC", source, "-o", driver], check=True)
    device.write_bytes(bytes(8 << 16))
    settings = {"LD_PRELOAD": driver, "CAMERA": device, "UNPLUGGED_AFTER": unplugged_after}
    environment = os.environ | {name: str(value) for name, value in settings.items()}
    call = f"runpy.run_path({__file__!r})['keep_a_webcam_s_frames']({pixels!r}, {wanted})"
    command = [sys.executable, "-c", f"import runpy; {call}"]
    printed = subprocess.check_output(command, env=environment, cwd=ROOT, text=True)
    kept, in_place = map(int, printed.split())
    assert kept == 30 and in_place >= 1
