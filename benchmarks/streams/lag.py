"""A frame's age at output with a model three times slower than the camera, beside OpenCV's loop.

    python -m benchmarks.streams.lag [MINUTES]

The camera paints the clock into each picture, so an age includes encoding, the RTSP server and
decoding. The model reads that clock, and sleeps.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import cv2
import numpy as np

from tests.rigs.streams import FFMPEG, Process, RtspServer
from yolo_edge.detections import Detections
from yolo_edge.sources import Source
from yolo_edge.streams.config import RunConfig
from yolo_edge.streams.runner import Runner

FPS, WIDTH, HEIGHT = 15, 320, 240
INFERENCE = 3 / FPS
BITS, STRIPE = 20, 16
START = time.monotonic()


def centiseconds():
    return round((time.monotonic() - START) * 100)


def film(camera, done):
    noise = np.random.default_rng(0).integers(96, 160, (HEIGHT, WIDTH), np.uint8)
    while not done.wait(-time.monotonic() % (1 / FPS)):
        picture = np.roll(noise, centiseconds() // 4, axis=1)
        picture[:64] = np.repeat((centiseconds() >> np.arange(BITS) & 1) * 255, STRIPE)
        camera.write(picture.tobytes())
        camera.flush()


def slow_model(image):
    time.sleep(INFERENCE)
    return int((image[32, STRIPE // 2 :: STRIPE, 1] > 127) @ (1 << np.arange(BITS)))


class ClockReader:
    names, max_batch, backend, precision, conf = ("clock",), 1, "sleep", "FP32", 0.5
    calibrated_on = None

    def start(self, frames):
        box = np.float32([[slow_model(frames[0].to_bgr()), 0, 0, 0]])
        return lambda: [Detections(box, np.float32([1]), np.int32([0]))]


def read_jsonl(pipe, ages):
    for line in pipe:
        ages.append((centiseconds(), json.loads(line)["detections"][0]["box"][0]))


def opencv_loop(url, ages, done):
    os.environ["OPENCV_FFMPEG_CAPTURE_OPTIONS"] = "rtsp_transport;tcp"
    capture = cv2.VideoCapture(url)
    while not done.is_set() and (image := capture.read()[1]) is not None:
        painted = slow_model(image)
        ages.append((centiseconds(), painted))


def report(name, ages, minutes):
    now, painted = np.transpose(ages) / 100
    for minute in (1, minutes):
        chosen = (now - painted)[(now - now[0]) // 60 == minute - 1]
        figures = (
            f"median {np.median(chosen):.2f} s, worst {max(chosen):.2f} s" if len(chosen) else ""
        )
        print(f"{name}, minute {minute}: {figures or 'no frames'}")
    print(f"{name}: frames came for {now[-1] - now[0]:.0f} s")
    over = (now - painted > 2 * INFERENCE + 1 / FPS).sum()
    print(f"{name}: worst {max(now - painted):.2f} s; {over} of {len(now)} frames over the bound")


def main(minutes, folder):
    raw = f"-f rawvideo -pix_fmt gray -s {WIDTH}x{HEIGHT} -r {FPS} -probesize 32 -i -"
    h264 = f"-c:v libx264 -preset ultrafast -tune zerolatency -pix_fmt yuv420p -g {FPS}"
    command = [*FFMPEG, *f"{raw} {h264} -f rtsp -rtsp_transport tcp".split()]
    done, ours, theirs = threading.Event(), [], []
    with (
        RtspServer(folder) as server,
        Process(*command, url := server.url("clock"), stdin=subprocess.PIPE) as camera,
    ):
        threading.Thread(target=film, args=(camera.child.stdin, done), daemon=True).start()
        server.wait_for("is publishing")
        time.sleep(2)
        reading, writing = os.pipe()
        threading.Thread(target=read_jsonl, args=(os.fdopen(reading), ours), daemon=True).start()
        plain = threading.Thread(target=opencv_loop, args=(url, theirs, done))
        plain.start()
        runner = Runner(RunConfig(sources=(Source(url),), jsonl=Path(f"/dev/fd/{writing}")))
        threading.Timer(minutes * 60 + 2, runner.stop).start()
        runner.run(ClockReader())
        done.set()
        plain.join()
    print(f"bound: {2 * INFERENCE + 1 / FPS:.2f} s")
    report("yolo-edge", ours, minutes)
    report("cv2.VideoCapture", theirs, minutes)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(int(sys.argv[1]) if sys.argv[1:] else 10, Path(scratch))
