"""The steps of a distillation, in order."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
from msgspec import structs

from yolo_edge.datasets import Dataset
from yolo_edge.datasets.dataset import spread
from yolo_edge.detections import SCORING_CONF
from yolo_edge.detector import Detector
from yolo_edge.distill import folder as folders
from yolo_edge.distill.agreement import agreement_in
from yolo_edge.distill.folder import Folder, Request
from yolo_edge.distill.footage import gather, read_shots, require_pictures
from yolo_edge.distill.inputs import at_size, at_speed, with_camera_input
from yolo_edge.distill.lessons import Lessons, Shot, lessons_from
from yolo_edge.distill.options import (
    DEFAULT_MINUTES,
    DEFAULT_SPEED_UP,
    SOURCE_OPTIONS,
    TEACHER_OPTIONS,
    DistillOptions,
)
from yolo_edge.distill.report import (
    REPORT_FILE,
    ClassReport,
    DistillReport,
    DistillResult,
    Speed,
    judged,
)
from yolo_edge.distill.speed import seconds_a_frame
from yolo_edge.distill.student import Start, runnable
from yolo_edge.distill.training import Trained, Training
from yolo_edge.evaluation import Scores, score
from yolo_edge.export import export
from yolo_edge.images.files import read_image
from yolo_edge.images.frames import Frame
from yolo_edge.loading.checkpoint import BEST_FILE, Checkpoint, Model
from yolo_edge.loading.models import find_model, load_model
from yolo_edge.loading.options import ModelOptions
from yolo_edge.sources import Reader, Source
from yolo_edge.support.files import printable, write_atomically
from yolo_edge.train.advice import USEFUL_AP50
from yolo_edge.train.anchors import box_sizes
from yolo_edge.train.inputs import without_warp

log = logging.getLogger(__name__)

# Too many to stay in the processor's cache, like those of a camera.
_TIMED_FRAMES = 16
_CALIBRATION_FRAMES = 200
# What follows training takes about this many times as long as scoring the starting weights.
_CLOSING_FACTOR = 2
_CLOSING_SECONDS = 10.0


def distill_model(
    teacher: Path, sources: Sequence[Source], options: DistillOptions, started: float
) -> DistillResult:
    """`started` is when, by time.monotonic, the command began to spend its minutes."""
    if options.output:
        folders.require_usable(options.output)
    job = _Job(teacher, sources, options, started)
    with folders.opened(options.output, job.request) as folder:
        return job.run(folder)


class _Job:
    """Making one checks all that can be checked before anything is written."""

    def __init__(
        self, teacher: Path, sources: Sequence[Source], options: DistillOptions, started: float
    ) -> None:
        self._options, self._started = options, started
        self._seconds = 60 * (options.minutes or DEFAULT_MINUTES)
        self._speed_up = options.speed_up or DEFAULT_SPEED_UP
        self._sources = [source.inheriting(options.among(SOURCE_OPTIONS)) for source in sources]
        self._source_names = [Reader(source).name for source in self._sources]
        self._teacher_path = find_model(teacher)
        reading = ModelOptions(**options.among(TEACHER_OPTIONS))
        self._teacher = load_model(self._teacher_path, reading).onnx
        description = self._teacher.description
        self._class_ids = [
            i for each in options.classes or () for i in description.class_ids([each])
        ]
        self._start = Start.read(options.weights, options.size)
        if not (options.output and Folder(options.output).last_checkpoint.exists()):
            require_pictures(self._sources)

    @property
    def request(self) -> Request:
        models = [path.resolve() for path in (self._teacher_path, self._start.path)]
        views = [(source.rotate, source.crop) for source in self._sources]
        training = models, self._class_ids, self._options.size, self._speed_up
        shown = training if self._options.warp else (*training, "no warp")
        return Request(repr((self._source_names, views)), repr(shown))

    def run(self, folder: Folder) -> DistillResult:
        lessons = self._lessons(folder)
        held_out = lessons.dataset.split("val")
        frames = [Frame((read_image(sample.image),)) for sample in spread(held_out, _TIMED_FRAMES)]
        start = self._start.student(lessons, self._options.size)
        untrained = self._with_its_input(start, folder, lessons, frames)

        began = time.monotonic()
        # Only weights that were trained with a warp are at their best with one.
        baseline = start if start.description.input.warp else without_warp(untrained)
        before = _scores(lessons.dataset, baseline)
        closing = _CLOSING_SECONDS + _CLOSING_FACTOR * (time.monotonic() - began)
        deadline = self._started + self._seconds - closing
        training = Training(self._start, untrained, folder, deadline, self._options.steps)
        trained = training.on_earlier_frames(lessons)
        after = _scores(lessons.dataset, trained.model)
        further = _if_no_worse(training.on_all_frames(trained, lessons), after, lessons.dataset)
        checkpoint = _save((further or trained).model, after, lessons.dataset, folder)
        model = _export_quietly(checkpoint, folder)

        spec = untrained.description.input
        size = spec.width, spec.height
        sides = np.sqrt(box_sizes(lessons.dataset.split("train"), size, spec.warp).prod(1))
        classes = _class_reports(lessons, before, after)
        report = DistillReport(
            teacher=printable(self._teacher_path.name),
            weights=printable(self._start.path.name),
            sources=[printable(name) for name in self._source_names],
            size=size,
            warped=spec.warp is not None,
            frames=len(lessons.dataset.split("train")),
            held_out_frames=len(held_out),
            object_side=float(np.median(sides)),
            steps=trained.steps,
            steps_on_all_frames=further.steps if further else 0,
            before=agreement_in(before),
            after=agreement_in(after),
            classes=classes,
            unseen=[name for name in lessons.dataset.names if name not in classes],
            speed=self._speed(model, frames),
            seconds=time.monotonic() - self._started,
        )
        report = judged(report, classes_were_named=bool(self._class_ids))
        write_atomically(
            folder.path / REPORT_FILE, msgspec.json.format(msgspec.json.encode(report))
        )
        log.info("\n%s", report.summary())
        return DistillResult(folder.path, model, checkpoint, report)

    def _lessons(self, folder: Folder) -> Lessons:
        if not folder.last_checkpoint.exists():
            with Detector(self._teacher, classes=self._class_ids or None) as teacher:
                gather(teacher, self._sources, folder.frames, self._seconds)
        labelled, shots = read_shots(folder.frames)
        return lessons_from(labelled, shots, self._names(labelled, shots))

    def _names(self, labelled: Dataset, shots: Sequence[Shot]) -> tuple[str, ...]:
        """The student's classes.

        Unless the user chose them, those that the start knows stay even if the footage lacks them:
        a road on which nobody walked for some minutes will still see people.
        """
        if self._class_ids:
            names = self._teacher.description.names
            return tuple(dict.fromkeys(" ".join(names[i].split()) for i in self._class_ids))
        seen = {i for shot in shots for i in shot.sample.class_ids[~shot.sample.ignored].tolist()}
        known = self._start.known(labelled.names)
        return tuple(name for i, name in enumerate(labelled.names) if i in seen or name in known)

    def _with_its_input(
        self, student: Model, folder: Folder, lessons: Lessons, frames: Sequence[Frame]
    ) -> Model:
        size, warp, samples = self._options.size, self._options.warp, lessons.dataset.split("train")
        if folder.last_checkpoint.exists():
            spec = Checkpoint.load(folder.last_checkpoint).model.description.input
            return with_camera_input(student, (spec.width, spec.height), spec.warp)
        if size:
            return at_size(student, samples, size, warp=warp)
        return at_speed(student, samples, self._teacher, frames, self._speed_up, warp=warp)

    def _speed(self, model: Path, frames: Sequence[Frame]) -> Speed:
        sizes = [(frame.width, frame.height) for frame in frames]
        with (
            Detector(self._teacher, frame_sizes=sizes) as teacher,
            Detector(model, frame_sizes=sizes) as student,
        ):
            slow, fast = seconds_a_frame((teacher, student), frames)
        wanted = None if self._options.size else self._speed_up
        return Speed(student.backend, 1000 * slow, 1000 * fast, slow / fast, wanted)


def _scores(dataset: Dataset, model: Model) -> Scores:
    """On the CPU, since a GPU would first build an engine for a model that is not kept."""
    samples = dataset.split("val")
    with Detector(runnable(model), conf=SCORING_CONF, backend="cpu") as detector:
        found = detector.detect([sample.image for sample in samples])
    return score(found, samples, dataset.names, dataset.names)


def _if_no_worse(further: Trained | None, earlier: Scores, dataset: Dataset) -> Trained | None:
    """A student that has learnt the held-out frames has to do at least as well on them."""
    if further and agreement_in(_scores(dataset, further.model)).ap < agreement_in(earlier).ap:
        log.info("That did not help, so the student stays as it was.")
        return None
    return further


def _save(model: Model, scores: Scores, dataset: Dataset, folder: Folder) -> Path:
    """The checkpoint, with the threshold that suits it and the frames to calibrate it on."""
    conf = scores.best_conf if agreement_in(scores).ap50 >= USEFUL_AP50 else None
    model = replace(model, description=structs.replace(model.description, conf=conf))
    images = tuple(sample.image for sample in spread(dataset.split("train"), _CALIBRATION_FRAMES))
    Checkpoint(model, images).save(path := folder.path / BEST_FILE)
    return path


def _export_quietly(checkpoint: Path, folder: Folder) -> Path:
    """The export would say that it measured no accuracy, just before the report gives it."""
    logger = logging.getLogger(export.__module__)
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        return export(checkpoint, output=folder.path).model
    finally:
        logger.setLevel(level)


def _class_reports(lessons: Lessons, before: Scores, after: Scores) -> dict[str, ClassReport]:
    def ap50(scores: Scores, name: str) -> float | None:
        return scores.per_class[name].ap50 if name in scores.per_class else None

    learnt, held_out = lessons.boxes("train"), lessons.boxes("val")
    return {
        name: ClassReport(learnt[name], held_out[name], ap50(before, name), ap50(after, name))
        for name in lessons.dataset.names
        if learnt[name] or held_out[name]
    }
