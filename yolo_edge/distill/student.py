"""The student: where it starts from, and its training."""

import logging
import time
from dataclasses import dataclass
from pathlib import Path

from msgspec import structs

from yolo_edge.darknet.cfg import parse_cfg
from yolo_edge.darknet.model import DarknetModel
from yolo_edge.darknet.onnx_writer import write_onnx
from yolo_edge.distill.folder import Folder
from yolo_edge.distill.lessons import Lessons
from yolo_edge.distill.task import StudentTask
from yolo_edge.loading.checkpoint import BEST_FILE, Checkpoint, Model
from yolo_edge.loading.models import find_model
from yolo_edge.model.onnx_model import OnnxModel
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.stored import decode
from yolo_edge.support.values import Size
from yolo_edge.train.cache import ShrunkImages
from yolo_edge.train.graph_start import require_trainable, same_classes
from yolo_edge.train.hardware import open_hardware
from yolo_edge.train.inputs import input_in_words
from yolo_edge.train.loop import Loop
from yolo_edge.train.runs import DEFAULT_WEIGHTS, for_hardware
from yolo_edge.train.settings import RunState, Settings
from yolo_edge.train.starting import is_whole_detector, starting_detector
from yolo_edge.train.transfer import read_source

log = logging.getLogger(__name__)

# Training gets this long even if the steps before it have used up the time.
_LEAST_SECONDS = 5.0


@dataclass(frozen=True)
class Start:
    """The weights that a student starts from, and their file."""

    path: Path
    model: Model

    @classmethod
    def read(cls, weights: Path | None, size: Size | None) -> "Start":
        """Refuses weights that cannot be trained, or not at the `size` that the user chose."""
        try:
            path = find_model(weights or Path(DEFAULT_WEIGHTS), (BEST_FILE,))
        except YoloEdgeError as error:
            if weights:
                raise
            raise YoloEdgeError(f"{error} Or name the student's start with --weights.") from error
        model = read_source(path, None, size)
        if isinstance(model, OnnxModel):
            require_trainable(model, path)
        elif size:
            parse_cfg(model.cfg, model.origin, size)
        return cls(path, model)

    def known(self, names: tuple[str, ...]) -> set[str]:
        """Those of the classes that these weights can already find."""
        own = self.model.description.names if is_whole_detector(self.model) else ()
        matches = zip(names, same_classes(names, own), strict=True)
        return {name for name, index in matches if index >= 0}

    def is_experienced(self, lessons: Lessons) -> bool:
        """Whether these weights know every class that the lessons teach."""
        known = self.known(lessons.dataset.names)
        return all(name in known for name, count in lessons.boxes("train").items() if count)

    def settings(self, lessons: Lessons, size: Size | None) -> Settings:
        data, whole = str(lessons.dataset.path.absolute()), is_whole_detector(self.model)
        # The first layers meet smaller objects than they were trained on, so they learn too.
        freeze = 0 if self.is_experienced(lessons) else None
        return Settings(
            "train", data, weights=str(self.path), size=size, freeze=freeze, fine_tuning=whole
        )

    def student(self, lessons: Lessons, size: Size | None) -> Model:
        """The untrained student, with the lessons' classes. `size` is as for `read`."""
        return starting_detector(self.settings(lessons, size), lessons.dataset, self.model)


def runnable(model: Model) -> OnnxModel:
    return write_onnx(model) if isinstance(model, DarknetModel) else model


def train_student(
    start: Start,
    untrained: Model,
    lessons: Lessons,
    folder: Folder,
    *,
    deadline: float,
    steps: int | None,
) -> tuple[Model, int]:
    """Trains for `steps`, else until `deadline` by time.monotonic. Gives the model and its steps.

    A stopped training goes on. The model is the last one, and not the one that did best on the
    held-out frames, so that its score on them is no lucky pick.
    """
    spec = untrained.description.input
    experienced = start.is_experienced(lessons)
    with open_hardware() as hardware, ShrunkImages(spec) as images:
        first = Checkpoint(untrained)
        state = RunState(for_hardware(start.settings(lessons, (spec.width, spec.height)), hardware))
        if folder.last_checkpoint.exists():
            first = Checkpoint.load(folder.last_checkpoint)
            state = decode(first.state_text, RunState, folder.last_checkpoint)
            log.info("Going on from step %d.", state.step)
        task = StudentTask(
            state.settings, lessons, untrained, images, hardware, experienced=experienced
        )
        started = time.monotonic()
        if steps:
            task.last_for(steps)
            state.settings = structs.replace(state.settings, minutes=None)
        elif state.progress < 1:
            started = _fit_into(max(deadline - started, _LEAST_SECONDS), state)
        log.info("Training at %s on %s.", input_in_words(untrained), hardware)
        folder.training.mkdir(exist_ok=True)
        Loop(task, first, state, hardware, started).run(folder.training)
    return Checkpoint.load(folder.last_checkpoint).model, state.step


def _fit_into(seconds: float, state: RunState) -> float:
    """Makes the rest of the schedule take `seconds`, and gives the `started` for its `Loop`."""
    whole = seconds / (1 - state.progress)
    state.settings = structs.replace(state.settings, minutes=whole / 60)
    recorded = state.history[-1].seconds if state.history else 0
    return time.monotonic() + recorded - state.progress * whole
