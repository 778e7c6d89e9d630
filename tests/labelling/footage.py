"""Generated footage of one bright object, and a detector that finds it."""

import av
import cv2
import numpy as np

from yolo_edge.detections import Detections, Thresholds
from yolo_edge.detector import Detector
from yolo_edge.model.description import InputSpec

WIDTH, HEIGHT, FPS = 320, 192, 10
_GROUND = cv2.resize(np.random.default_rng(0).uniform(20, 110, (12, 20)), (WIDTH, HEIGHT))


def place(step):
    """The object's box. It comes to each of 200 places once, and a step is a small move."""
    row, column = divmod(step % 200, 40)
    left, top = 6 + 7 * (39 - column if row % 2 else column), 6 + 32 * row
    return [left, top, left + 32, top + 48]


def picture(box, light=1.0):
    image = np.repeat((_GROUND * light)[..., None], 3, 2).astype(np.uint8)
    if box:
        image[box[1] : box[3], box[0] : box[2]] = 255
        image[box[1] + 4 : box[3] - 4 : 6, box[0] + 4 : box[2] - 4] = 210
    return image


def write_video(path, pictures):
    with av.open(str(path), "w") as video:
        stream = video.add_stream("libx264", FPS, options={"preset": "ultrafast", "crf": "12"})
        stream.codec_context.width, stream.codec_context.height = WIDTH, HEIGHT
        for image in pictures:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
        video.mux(stream.encode())
    return path


def walk(path, steps):
    return write_video(path, (picture(place(step)) for step in steps))


def write_images(folder, steps):
    folder.mkdir(parents=True, exist_ok=True)
    for step in steps:
        cv2.imwrite(str(folder / f"{step:03}.png"), picture(place(step)))
    return folder


class BrightDetector(Detector):
    """Finds the bright object as a person. `score_at(box)` is its score there."""

    names, backend, precision, max_batch, conf = ("person", "car"), "double", "FP32", 1, 0.25
    thresholds, calibrated_on = Thresholds(), None
    description = type("Description", (), {"input": InputSpec(320, 320)})

    def __init__(self, score_at=lambda _: 0.9):
        self.score_at = score_at

    def __call__(self, image, conf=None):
        rows, columns = (np.flatnonzero((image[..., 0] > 170).sum(axis) > 8) for axis in (1, 0))
        boxes = [[columns[0], rows[0], columns[-1] + 1, rows[-1] + 1]] if len(rows) else []
        scores = np.float32([self.score_at(box) for box in boxes])
        found = Detections(np.float32(boxes).reshape(-1, 4), scores, np.zeros(len(boxes), np.int32))
        return found[scores > (conf or self.conf)]

    def start(self, images, conf=None, tiles=None):
        pixels = [each if isinstance(each, np.ndarray) else each.to_bgr() for each in images]
        return lambda: [self(image, conf) for image in pixels]


def scores_by_step(scores):
    """For a `BrightDetector` that scores 0.9 but at these steps."""

    def score_at(box):
        near = (step for step in scores if np.abs(np.subtract(place(step), box)).max() <= 2)
        return scores.get(next(near, None), 0.9)

    return score_at
