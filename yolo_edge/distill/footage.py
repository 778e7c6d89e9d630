"""Collecting frames and having the teacher label them, within their shares of the time."""

import logging
import time
import timeit
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from yolo_edge.datasets import Dataset, Sample, load_dataset
from yolo_edge.datasets.model_labels import ImageLabels, ModelLabels
from yolo_edge.detections.boxes import iou
from yolo_edge.detector import Detector
from yolo_edge.distill.lessons import Shot
from yolo_edge.labelling import collect, label
from yolo_edge.sources import Reader, Source, read_frames
from yolo_edge.streams.collecting.records import read_records
from yolo_edge.support.arrays import Floats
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
_SAME_IOU = 0.9
# To read a frame and write its labels.
_HANDLING_SECONDS = 0.02


def require_pictures(sources: Sequence[Source]) -> None:
    """Raises for a camera that gives no frame now. Collecting would wait for it to come back."""
    for source in sources:
        if Reader(source).live:
            with closing(read_frames(source)) as frames:
                next(frames, None)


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
    record = ModelLabels.of(folder)
    shots = []
    for frame in read_records(folder):
        if record and frame.image in record.labelled and frame.image in samples:
            sample = samples[frame.image]
            scores = _scores_of(sample, record.labelled[frame.image], labelled.names)
            shots.append(Shot(sample, scores, frame.source, frame.moment))
    return labelled, shots


def _scores_of(sample: Sample, labels: ImageLabels, names: Sequence[str]) -> Floats:
    """The teacher's score for each box. One that a person has drawn or changed since gets 1."""
    scores = np.ones(len(sample.boxes), np.float32)
    own_names = np.array([names[class_id] for class_id in sample.class_ids], str)
    for box in labels.boxes:
        same_place = iou(sample.boxes, np.array(box.xyxy, np.float32)) > _SAME_IOU
        scores[same_place & (own_names == box.name)] = box.score
    return scores


def _teacher_seconds(teacher: Detector) -> float:
    blank = np.zeros((720, 1280, 3), np.uint8)
    return min(timeit.repeat(lambda: teacher(blank), number=1, repeat=3))
