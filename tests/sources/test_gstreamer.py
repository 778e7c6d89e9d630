"""The real appsink code, with software elements in place of NVIDIA's."""

import threading
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

from tests.rigs.streams import make_clip
from yolo_edge.sources import (
    Source,
    decoders,
    gstreamer,
    pipelines,
    read_frames,
    reader,
    v4l2,
    videos,
)
from yolo_edge.sources.samples import Samples
from yolo_edge.support.errors import YoloEdgeError

pytestmark = pytest.mark.usefixtures("gst")

ORANGE = "videotestsrc num-buffers=2 pattern=solid-color foreground-color=0xffe07820"


@pytest.mark.parametrize(
    ("pixels", "colorimetry", "layout", "matrix", "full_range"),
    [
        ("NV12", "bt601", "nv12", "bt601", False),
        ("NV12", "bt709", "nv12", "bt709", False),
        ("I420", "1:4:0:0", "i420", "bt601", True),
        ("YUY2", "bt601", "i420", "bt601", False),
        ("UYVY", "bt709", "i420", "bt709", False),
        ("Y42B", "1:4:0:0", "i420", "bt601", True),
        ("BGRx", "sRGB", "bgrx", "bt601", True),
        ("BGR", "sRGB", "bgr", "bt601", True),
    ],
)
def test_layouts_arrive_as_they_are(pixels, colorimetry, layout, matrix, full_range):
    caps = f"video/x-raw,format={pixels},colorimetry=(string){colorimetry}"
    pipeline = f"{ORANGE} ! video/x-raw,format=RGB,width=321,height=241 ! videoconvert ! {caps}"
    _, frame = read_frames(f"gst:{pipeline} ! appsink drop=true")
    assert (frame.layout, frame.matrix, frame.full_range) == (layout, matrix, full_range)
    assert np.abs(frame.to_bgr() - np.full((241, 321, 3), (0x20, 0x78, 0xE0))).max() <= 3


@pytest.fixture
def padded_nv12():
    """100 x 60 in rows of 256 bytes, with four spare rows under the luma, as decoders lay it."""
    memory = np.random.default_rng(0).integers(0, 256, (96, 256), np.uint8)
    return memory, memory[:60, :100], memory[64:94, :100].reshape(30, 50, 2)


def test_padded_nv12_through_a_pipeline(tmp_path, padded_nv12):
    memory, luma, chroma = padded_nv12
    memory.tofile(tmp_path / "raw")
    (frame,) = read_frames(
        f"gst:filesrc location={tmp_path}/raw ! rawvideoparse format=nv12 width=100 height=60 "
        f'plane-strides="<256,256>" plane-offsets="<0,{64 * 256}>" frame-size={memory.size}'
    )
    np.testing.assert_array_equal(frame.planes[0], luma)
    np.testing.assert_array_equal(frame.planes[1], chroma)


def test_a_buffer_s_own_pitch_and_offsets_beat_those_of_its_caps(padded_nv12):
    memory, luma, chroma = padded_nv12
    gst, video = gstreamer.bindings()
    buffer = gst.Buffer.new_wrapped(memory.tobytes())
    geometry = (100, 60, 2, [0, 64 * 256, 0, 0], [256, 256, 0, 0])
    video.buffer_add_video_meta_full(buffer, 0, video.VideoFormat.NV12, *geometry)
    caps = gst.Caps.from_string("video/x-raw,format=NV12,width=100,height=60")
    frame = Samples(gst, video).capture(gst.Sample.new(buffer, caps, None, None)).frame
    assert frame.in_place().planes[0].strides == (256, 1)
    np.testing.assert_array_equal(frame.planes[0], luma)
    np.testing.assert_array_equal(frame.planes[1], chroma)


def test_caps_may_change_mid_stream():
    frames = read_frames(
        f"gst:concat name=joined {ORANGE} ! video/x-raw,format=NV12,width=64,height=48 ! joined. "
        f"{ORANGE} ! video/x-raw,format=BGRx,width=130,height=90 ! joined. joined."
    )
    frames = list(frames)
    assert [(frame.width, frame.height) for frame in frames] == [(64, 48)] * 2 + [(130, 90)] * 2
    assert all(np.abs(f.to_bgr() - np.array((0x20, 0x78, 0xE0))).max() <= 3 for f in frames)


def test_a_jetson_decodes_files_with_gstreamer_and_no_name_is_parsed(tmp_path, monkeypatch):
    clip = make_clip(tmp_path / 'a "b" ! fakesink.mp4', seconds=2)
    expected = [frame.planes[0] for frame in read_frames(clip)]
    monkeypatch.setattr(decoders, "_has_hardware_decoder", lambda: True)
    monkeypatch.delattr(videos, "read_file")
    np.testing.assert_array_equal([frame.planes[0] for frame in read_frames(clip)], expected)


def test_frames_with_no_time_stamps_still_follow_each_other(tmp_path):
    (tmp_path / "raw").write_bytes(bytes(3 * 192))
    caps = "video/x-raw,format=BGR,width=8,height=8,framerate=25/1"
    (read,) = reader.Reader(
        Source(f"gst:filesrc location={tmp_path}/raw blocksize=192 ! {caps}")
    ).parts
    positions = [capture.position for capture in read(threading.Event())]
    assert positions == pytest.approx([0, 0.04, 0.08])


@pytest.mark.parametrize("pixels", ["YUY2", "UYVY", "Y42B"])
def test_a_webcam_s_formats_keep_every_pixel_in_its_place(tmp_path, pixels):
    random = np.random.default_rng(0)
    y, u, v = (random.integers(0, 256, (6, width), np.uint8) for width in (16, 8, 8))
    stored = {
        "YUY2": np.dstack([y[:, ::2], u, y[:, 1::2], v]),
        "UYVY": np.dstack([u, y[:, ::2], v, y[:, 1::2]]),
        "Y42B": np.concatenate([y, u, v], axis=None),
    }
    stored[pixels].tofile(tmp_path / "raw")
    caps = f"video/x-raw,format={pixels},width=16,height=6,framerate=1/1"
    (frame,) = read_frames(f"gst:filesrc location={tmp_path}/raw ! {caps}")
    for plane, expected in zip(frame.planes, (y, u[::2], v[::2]), strict=True):
        np.testing.assert_array_equal(plane, expected)


@pytest.mark.parametrize(
    ("element", "tag", "matrix"),
    [("nvvidconv", "", "bt601"), ("nvvidconv", ",colorimetry=bt709", "bt709"), ("a", "", "bt709")],
)
def test_untagged_hd_from_nvidia_s_converter_is_bt_601(tmp_path, element, tag, matrix):
    (tmp_path / "raw").write_bytes(bytes(size := 1280 * 720 * 3 // 2))
    caps = f"video/x-raw,format=NV12,width=1280,height=720,framerate=1/1{tag}"
    source = f"filesrc location={tmp_path}/raw blocksize={size}"
    (frame,) = read_frames(f"gst:{source} ! {caps} ! identity name={element}")
    assert frame.matrix == matrix


def test_a_file_that_the_hardware_will_not_decode_goes_to_ffmpeg(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(decoders, "_has_hardware_decoder", lambda: True)
    monkeypatch.setattr(pipelines, "_download", lambda: "identity error-after=1")
    clip = make_clip(tmp_path / "a.mp4", seconds=1)
    assert len(list(read_frames(clip))) == 10 and "uses a fallback" in caplog.text
    with pytest.raises(YoloEdgeError, match=r"a\.mp4"):
        next(read_frames(Source(clip, decoder="gstreamer")))


def test_a_stream_has_30_seconds_for_its_first_keyframe(monkeypatch):
    clock = SimpleNamespace(monotonic=count().__next__)
    monkeypatch.setattr("yolo_edge.sources.source.time", clock)
    monkeypatch.setattr(gstreamer, "POLL", 0.001)
    with pytest.raises(YoloEdgeError, match=r"Nothing came for 30\.0 s"):
        next(read_frames("gst:videotestsrc is-live=true ! valve drop=true"))


def test_a_cut_file_is_reported(tmp_path):
    content = make_clip(path := tmp_path / "a.mp4").read_bytes()
    path.write_bytes(content[: len(content) // 2])
    with pytest.raises(YoloEdgeError, match=r"a\.mp4"):
        list(read_frames(Source(str(path), decoder="gstreamer")))


@pytest.mark.parametrize(("fourcc", "camera"), [(b"MJPG", "jpegenc"), (b"YUYV", "identity")])
def test_a_usb_camera_s_pipeline_gives_yuv(tmp_path, fourcc, camera):
    usb = pipelines.usb(tmp_path, v4l2.Mode(fourcc, 160, 120, (15, 1)), hardware=True)
    assert usb.properties == {"device": str(tmp_path)}
    _, frame = read_frames("gst:" + usb.description.replace("v4l2src", f"{ORANGE} ! {camera}"))
    assert frame.layout in ("nv12", "i420")
    assert np.abs(frame.to_bgr() - np.full((120, 160, 3), (0x20, 0x78, 0xE0))).max() <= 20


def test_a_jetson_s_pipelines_use_its_hardware(tmp_path, monkeypatch):
    monkeypatch.setattr(pipelines, "has_element", lambda _: True)
    csi = pipelines.csi(1, ((1920, 1080), 60)).description
    assert csi.startswith("nvarguscamerasrc sensor-id=1 ! video/x-raw(memory:NVMM)")
    usb = pipelines.usb(tmp_path, v4l2.Mode(b"MJPG", 160, 120, (15, 1)), hardware=True).description
    assert "jpegparse ! nvv4l2decoder mjpeg=1 ! nvvidconv" in usb

    software = csi.replace("nvarguscamerasrc sensor-id=1", ORANGE).replace("(memory:NVMM)", "")
    frame, _ = read_frames("gst:" + software.replace("nvvidconv", "identity"))
    assert (frame.layout, frame.width, frame.height) == ("nv12", 1920, 1080)


@pytest.mark.parametrize(
    "pipeline",
    [
        "videotestsrc pattern=${SECRET} num-buffers=1",
        "filesrc location=/missing/pass=hunter2 ! decodebin",
        "nosuchsrc user-pw=hunter2",
    ],
)
def test_errors_hold_no_password(pipeline, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2 ! x")
    with pytest.raises(YoloEdgeError) as error:
        list(read_frames(f"gst:{pipeline}"))
    assert "hunter2" not in str(error.value)
