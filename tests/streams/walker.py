"""A video of one textured object that walks from left to right, and a detector that finds it."""

import av
import numpy as np

from tests.rigs.streams import ffmpeg
from yolo_edge.detections import Detections, Thresholds
from yolo_edge.streams.config import RunConfig
from yolo_edge.streams.runner import Runner

FPS, FRAMES = 10, 80
DOOR = "door:0.5,1,0.5,0"
# Its middle passes the middle of the picture in this frame.
CROSSING = 40
X264 = ("-c:v", "libx264", "-preset", "ultrafast", "-bf", 2, "-g", FPS, "-sc_threshold", 0)
X265 = ("-c:v", "libx265", "-preset", "ultrafast", "-g", FPS, "-x265-params", "log-level=none")


def left_edge(index):
    return 20 + 3 * index


def make_walk(path, encoder=X264, more=()):
    """The object is 40 x 80 pixels of light stripes, on a dark ground of 320 x 240."""
    frames = np.full((FRAMES, 240, 320), 30, np.uint8)
    for index, frame in enumerate(frames):
        frame[100:180, left_edge(index) : left_edge(index) + 40] = (
            [255] * 2 + [130, 130, 255, 255] * 9 + [130] * 2
        )
    raw = path.with_suffix(".raw")
    frames.tofile(raw)
    source = ("-f", "rawvideo", "-pix_fmt", "gray", "-s", "320x240", "-r", FPS, "-i", raw)
    ffmpeg(*source, *more, *encoder, "-pix_fmt", "yuv420p", path)
    raw.unlink()
    return path


def bright_box(image):
    rows, columns = (np.flatnonzero((image[..., 0] > 100).sum(axis) > 20) for axis in (1, 0))
    return [columns[0], rows[0], columns[-1] + 1, rows[-1] + 1]


def shown_index(image):
    """Which frame of the walk this is."""
    return round((bright_box(image)[0] - left_edge(0)) / 3)


def images_of(path):
    with av.open(path) as container:
        return [frame.to_ndarray(format="bgr24") for frame in container.decode(video=0)]


class WalkDetector:
    """`score_of(index)` is the object's score in that frame."""

    backend, precision, conf, max_batch = "double", "FP32", 0.25, 1
    calibrated_on = None
    names, thresholds = ("person", "car"), Thresholds()

    def __init__(self, score_of=lambda _: 0.9):
        self.score_of = score_of

    def start(self, frames, conf=None):
        return lambda: [self._find(frame.to_bgr(), conf or self.conf) for frame in frames]

    def _find(self, image, conf):
        score = np.float32([self.score_of(shown_index(image))])
        return Detections(np.float32([bright_box(image)]), score, np.int32([0]))[score > conf]


def run_walk(source, detector=None, **options):
    """Whether the run went well."""
    return Runner(RunConfig(sources=source, **options)).run(detector or WalkDetector())
