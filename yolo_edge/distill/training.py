"""A student's training: how long it lasts, and which frames it learns from when."""

import logging
import math
import time
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from yolo_edge.datasets.fingerprints import fingerprint
from yolo_edge.distill.folder import Folder
from yolo_edge.distill.lessons import Lessons
from yolo_edge.distill.student import Start
from yolo_edge.distill.task import StudentTask
from yolo_edge.loading.checkpoint import Checkpoint, Model
from yolo_edge.support.stored import decode
from yolo_edge.train.cache import ShrunkImages
from yolo_edge.train.hardware import open_hardware
from yolo_edge.train.inputs import input_in_words
from yolo_edge.train.loop import Loop
from yolo_edge.train.records import LAST_FILE
from yolo_edge.train.runs import for_hardware
from yolo_edge.train.settings import RunState

log = logging.getLogger(__name__)

# A student that sees each frame more often than this learns the frames, and gets worse on later
# ones. The second figure is for going on with all frames.
VIEWS, FURTHER_VIEWS = 60, 35
LEAST_IMAGES = 4000
# Training gets this long even if the steps before it have used up the time.
_LEAST_SECONDS = 5.0
# Of the first training's time. In less, the weights would be shaken up and not settle again.
_LEAST_FURTHER_SHARE = 0.25


@dataclass(frozen=True)
class Trained:
    """`model` is the last one and not the best, so that its held-out score is no lucky pick."""

    model: Model
    steps: int
    seconds: float


@dataclass(frozen=True)
class Training:
    """It lasts for `steps`, else until `deadline` by time.monotonic at the most.

    One that was stopped goes on from its last checkpoint in `folder`.
    """

    start: Start
    untrained: Model
    folder: Folder
    deadline: float
    steps: int | None

    def on_earlier_frames(self, lessons: Lessons) -> Trained:
        return self._run(self.untrained, lessons, self.folder.training, VIEWS, seed=0)

    def on_all_frames(self, trained: Trained, lessons: Lessons) -> Trained | None:
        """Spends time that is left on the held-out frames too. None if there is too little.

        Time is only left where the frames are few, and there each further one counts.
        """
        lessons, folder = lessons.with_all_frames(), self.folder.training_on_all
        has_time = self.deadline - time.monotonic() > _LEAST_FURTHER_SHARE * trained.seconds
        is_due = has_time or (folder / LAST_FILE).exists()
        if self.steps or not is_due or not self.start.is_experienced(lessons):
            return None
        log.info("It now learns the held-out frames too, so the scores that follow flatter it.")
        learnt = fingerprint([sample.image for sample in lessons.dataset.split("train")], [])
        description = structs.replace(trained.model.description, trained_on=learnt)
        model = replace(trained.model, description=description)
        return self._run(model, lessons, folder, FURTHER_VIEWS, seed=1)

    def _run(self, model: Model, lessons: Lessons, folder: Path, views: int, seed: int) -> Trained:
        spec, last = model.description.input, folder / LAST_FILE
        experienced = self.start.is_experienced(lessons)
        enough = max(views * len(lessons.dataset.split("train")), LEAST_IMAGES)
        with open_hardware() as hardware, ShrunkImages(spec) as images:
            settings = self.start.settings(lessons, (spec.width, spec.height))
            first = Checkpoint(model)
            state = RunState(structs.replace(for_hardware(settings, hardware), seed=seed))
            if last.exists():
                first = Checkpoint.load(last)
                state = decode(first.state_text, RunState, last)
                log.info("Going on from step %d.", state.step)
            task = StudentTask(
                state.settings, lessons, self.untrained, images, hardware, experienced=experienced
            )
            started = time.monotonic()
            if self.steps:
                task.last_for(self.steps)
                state.settings = structs.replace(state.settings, minutes=None)
            elif state.progress < 1:
                started = _fit_into(max(self.deadline - started, _LEAST_SECONDS), state)
            log.info("Training at %s on %s.", input_in_words(model), hardware)
            folder.mkdir(exist_ok=True)
            # A start that has new classes to learn goes on gaining for much longer.
            most_images = enough if experienced else math.inf
            Loop(task, first, state, hardware, started, most_images).run(folder)
        return Trained(Checkpoint.load(last).model, state.step, state.history[-1].seconds)


def _fit_into(seconds: float, state: RunState) -> float:
    """Makes the rest of the schedule take `seconds`, and gives the `started` for its `Loop`."""
    whole = seconds / (1 - state.progress)
    state.settings = structs.replace(state.settings, minutes=whole / 60)
    recorded = state.history[-1].seconds if state.history else 0
    return time.monotonic() + recorded - state.progress * whole
