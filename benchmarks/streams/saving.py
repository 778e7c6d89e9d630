"""What --save costs for a frame of a video: python -m benchmarks.streams.saving VIDEO [MODEL]"""

import sys
import tempfile
from contextlib import closing
from dataclasses import replace
from itertools import count
from pathlib import Path
from statistics import median

import cv2

from benchmarks.cpu.timing import in_turns, timed
from yolo_edge.detector import Detector
from yolo_edge.streams.outputs.claims import ClaimedFile
from yolo_edge.streams.outputs.painter import Painter
from yolo_edge.streams.outputs.save import Saver
from yolo_edge.streams.scheduler import Streams

FRAMES, ROUNDS, SECONDS = 60, 5, 0.3


def main(video, model=None):
    with Detector(model) as detector, Streams(video, frames=FRAMES) as streams:
        results = list(streams.detect(detector))
    with tempfile.TemporaryDirectory() as folder:
        place = ClaimedFile(Path(folder, "saved.mp4"), repeatable=False)
        saver, numbers = Saver(results[0].source, {results[0].path: place}), count()
        steps = {
            "Drawing, through BGR": lambda r: cv2.cvtColor(r.annotated(), cv2.COLOR_BGR2YUV_I420),
            "Drawing, as --save does": Painter(results[0].frame).paint,
            "Drawing and encoding": lambda r: saver.write(replace(r, position=next(numbers) / 30)),
        }
        with closing(saver):
            times = in_turns([timed(step, results) for step in steps.values()], ROUNDS, SECONDS)
    for name, seconds in zip(steps, times, strict=True):
        print(f"{name}: {median(seconds) * 1000:.2f} ms")


if __name__ == "__main__":
    main(*sys.argv[1:])
