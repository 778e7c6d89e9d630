"""Collecting frames and having the teacher label them, within their shares of the time."""

import logging
import time
import timeit
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from yolo_edge.datasets import Dataset, load_dataset
from yolo_edge.detector import Detector
from yolo_edge.distill.lessons import Shot
from yolo_edge.labelling import collect, label
from yolo_edge.sources import Reader, Source
from yolo_edge.streams.collecting.records import read_records
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.thresholds import DEFAULT_CONF

log = logging.getLogger(__name__)

_COLLECTING_SHARE, _LABELLING_SHARE = 0.3, 0.15
_LEAST_FRAMES, _MOST_FRAMES = 40, 2000
# More would be seen too seldom in training to be worth their labelling.
_FRAMES_A_MINUTE = 80
# A camera needs a few seconds to give its first frame.
_LEAST_SECONDS = 10
_GAP_SECONDS = 0.05
# In grey levels. It is low, since a small object that has moved makes a frame worth having.
_LEAST_CHANGE = 4
_LONGEST_SIDE = 1920
_UNSURE = 0.1
# To read a frame and write its labels.
_HANDLING_SECONDS = 0.02


def gather(teacher: Detector, sources: Sequence[Source], folder: Path, seconds: float) -> None:
    """Makes `folder` a labelled collection. It may hold the frames of an earlier attempt.

    `seconds` are for the whole command.
    """
    frame_seconds = _teacher_seconds(teacher) + _HANDLING_SECONDS
    affordable = min(_LABELLING_SHARE * seconds / frame_seconds, _FRAMES_A_MINUTE * seconds / 60)
    frames = min(max(round(affordable), _LEAST_FRAMES), _MOST_FRAMES)
    duration = max(_COLLECTING_SHARE * seconds, _LEAST_SECONDS)
    if any(Reader(source).live for source in sources):
        log.info("Watching for %.0f s, to collect up to %d frames.", duration, frames)
    began = time.monotonic()
    collected = collect(
        sources=sources,
        output=folder,
        frames=frames,
        duration=duration,
        gap=_GAP_SECONDS,
        least_change=_LEAST_CHANGE,
        max_side=_LONGEST_SIDE,
        neighbours=False,
    )
    if collected.interrupted:
        raise KeyboardInterrupt
    if not collected.frames:
        raise YoloEdgeError(" ".join(("No frame could be collected.", *collected.problems)))
    for problem in collected.problems:
        log.warning("%s", problem)
    log.info("Collected %d frames in %.0f s.", len(collected.frames), time.monotonic() - began)
    plain = {"mirror": False, "tiles": False, "neighbours": False}
    if label(teacher, folder, folder, conf=DEFAULT_CONF, unsure=_UNSURE, **plain).interrupted:
        raise KeyboardInterrupt


def read_shots(folder: Path) -> tuple[Dataset, list[Shot]]:
    """The labelled collection, and its frames with their sources and times."""
    labelled = load_dataset(folder)
    samples = {sample.image.name: sample for sample in labelled.split("all")}
    shots = [
        Shot(samples[frame.image], frame.source, frame.moment)
        for frame in read_records(folder)
        if frame.image in samples
    ]
    return labelled, shots


def _teacher_seconds(teacher: Detector) -> float:
    blank = np.zeros((720, 1280, 3), np.uint8)
    return min(timeit.repeat(lambda: teacher(blank), number=1, repeat=3))
