"""The one training loop, for every recipe and for pretraining."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import torch
from msgspec import structs
from numpy.random import Generator
from torch import Tensor, nn
from torch.optim import Optimizer
from tqdm.auto import tqdm

from yolo_edge.loading.checkpoint import BEST_FILE, Checkpoint, Model
from yolo_edge.model.description import DESCRIPTION_VERSION
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.stored import encode
from yolo_edge.train.hardware import Hardware
from yolo_edge.train.optimisers import Average, restore_state, saved_state
from yolo_edge.train.records import LAST_FILE, draw_curves, write_metrics
from yolo_edge.train.settings import Epoch, RunState
from yolo_edge.train.trainable import Trainable

log = logging.getLogger(__name__)

_STEPS_BETWEEN_CHECKS = 100
# Validation waits until this many training images a validation image have gone by, ...
_TRAINED_PER_VALIDATED = 50
_MOST_UNVALIDATED = 0.25  # ... or this share of the run.
_SECONDS_BETWEEN_CURVES = 60
_SECONDS_TO_CLOSE = 2.0


class Validation(NamedTuple):
    """`scores` go from 0 to 1, and the first decides which checkpoint is the best.

    `conf` is the threshold that suits the model, if one stands out.
    """

    scores: dict[str, float]
    conf: float | None = None


class Task(Protocol):
    """What is learned, and from what. `progress` goes from 0 to 1 over the run."""

    training_images: int
    validation_images: int
    epochs: int

    def network(self, model: Model) -> Trainable:
        """The model on the device, ready to learn."""

    def optimisers(self, network: Trainable) -> list[Optimizer]: ...

    def rate_share(self, step: int, progress: float) -> float:
        """The learning rate, as a share of the one that the optimisers start with."""

    def losses(
        self, network: nn.Module, draws: Sequence[tuple[int, Generator]], progress: float
    ) -> dict[str, Tensor]:
        """The loss terms on a batch: training images by index, each with its own randomness."""

    def validate(self, network: Trainable, progress: float, folder: Path) -> Validation: ...

    def conclude(self, best: Model, state: RunState, folder: Path) -> None:
        """Reports on the best model, once the run is over."""


class Loop:
    """`started` is when, by time.monotonic, this process began to spend the run's minutes.

    A run of set minutes ends sooner if it has trained on `most_images` by then.
    """

    def __init__(
        self,
        task: Task,
        start: Checkpoint,
        state: RunState,
        hardware: Hardware,
        started: float,
        most_images: float = math.inf,
    ) -> None:
        self._task, self._state, self._hardware = task, state, hardware
        self._images = start.images
        self._started = started - (state.history[-1].seconds if state.history else 0)
        self._network = task.network(start.model)
        self._average = Average(self._network)
        self._optimisers = task.optimisers(self._network)
        self._rates = [(g, g["lr"]) for o in self._optimisers for g in o.param_groups]
        if start.state_tensors:
            restore_state(start.state_tensors, self._network, self._average, self._optimisers)
        self._trained = hardware.synchronised(self._network)
        self._scaler = torch.GradScaler(enabled=hardware.dtype == torch.float16)
        self._batch = (state.settings.batch or 1) * hardware.processes
        self._steps = math.ceil(task.training_images / self._batch)
        self._most_steps = most_images / self._batch
        self._validation_seconds = 0.0
        self._curves_drawn = time.monotonic()

    def run(self, folder: Path) -> None:
        state, leads = self._state, self._hardware.leads
        if leads:
            self._save_last(folder)
        layout = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
        with tqdm(
            total=1, initial=state.progress, bar_format=layout, disable=None if leads else True
        ) as bar:
            while state.progress < 1:
                losses = self._train_epoch(bar, folder)
                if leads:
                    self._record(losses, bar, folder)

    def _train_epoch(self, bar: tqdm, folder: Path) -> dict[str, float]:  # type: ignore[type-arg]
        """All randomness follows from the seed and the step, so a resumed run goes the same way."""
        state, hardware = self._state, self._hardware
        seed, first = state.settings.seed, state.step
        torch.manual_seed(seed + first + hardware.rank)
        order = np.random.default_rng((seed, first)).permutation(self._task.training_images)
        # The last batch is filled up from the first, so all have one shape.
        batches = np.resize(order, (self._steps, self._batch))
        totals: dict[str, Tensor] = {}
        for done, indices in enumerate(batches.tolist(), 1):
            draws = [
                (index, np.random.default_rng((seed, state.step, slot + 1)))
                for slot, index in list(enumerate(indices))[hardware.rank :: hardware.processes]
            ]
            for name, loss in self._step(draws).items():
                totals[name] = loss.detach() + totals.get(name, 0)
            self._advance()
            bar.update(state.progress - bar.n)
            if done % _STEPS_BETWEEN_CHECKS == 0 or done == self._steps or state.progress >= 1:
                means = hardware.mean(torch.stack([*totals.values(), self._weight_sum()]) / done)
                self._require_finite(means, folder)
                bar.set_postfix(epoch=first // self._steps + 1, loss=f"{sum(means[:-1]):.3f}")
            if state.progress >= 1:
                break
        return dict(zip(totals, means[:-1], strict=True))

    def _step(self, draws: Sequence[tuple[int, Generator]]) -> dict[str, Tensor]:
        state = self._state
        share = self._task.rate_share(state.step, state.progress)
        for group, rate in self._rates:
            group["lr"] = rate * share
        losses = self._task.losses(self._trained, draws, state.progress)
        torch.autograd.backward(self._scaler.scale(torch.stack(list(losses.values())).sum()))
        for optimiser in self._optimisers:
            self._scaler.step(optimiser)
            optimiser.zero_grad()
        self._scaler.update()
        self._average.update(state.step)
        return losses

    def _advance(self) -> None:
        state = self._state
        state.step += 1
        if state.settings.minutes is None:
            state.progress = min(1, state.step / (self._steps * self._task.epochs))
            return
        # The last validation has to fit too. Until one is timed, it is guessed from training.
        spent, allowed = time.monotonic() - self._started, 60 * state.settings.minutes
        guess = spent / (state.step * self._batch + 500) * self._task.validation_images
        closing = min((self._validation_seconds or guess) + _SECONDS_TO_CLOSE, allowed / 2)
        progress = self._hardware.agree(spent / (allowed - closing))
        state.progress = min(1, max(state.progress, progress, state.step / self._most_steps))

    def _weight_sum(self) -> Tensor:
        """A last step can spoil the weights after its own loss was still finite."""
        return torch.stack([t.sum() for t in self._average.network.state_dict().values()]).sum()

    def _require_finite(self, values: list[float], folder: Path) -> None:
        if not all(map(math.isfinite, values)):
            raise YoloEdgeError(
                f"The loss stopped being finite by step {self._state.step}. The last good "
                f"checkpoint is kept as {folder / LAST_FILE}. Train again with a lower --lr."
            )

    def _record(self, losses: dict[str, float], bar: tqdm, folder: Path) -> None:  # type: ignore[type-arg]
        state = self._state
        scores = self._validate(folder) if self._validation_is_due() else {}
        seconds, rate = time.monotonic() - self._started, self._rates[0][0]["lr"]
        state.history.append(Epoch(len(state.history) + 1, seconds, rate, losses, scores))
        write_metrics(folder, state.history)
        if state.progress >= 1 or time.monotonic() > self._curves_drawn + _SECONDS_BETWEEN_CURVES:
            draw_curves(folder, state.history)
            self._curves_drawn = time.monotonic()
        self._save_last(folder)
        if scores:
            bar.clear()
            figures = ", ".join(f"{name} {100 * value:.1f}" for name, value in scores.items())
            loss = sum(losses.values())
            log.info("Epoch %d, %.0f s: loss %.3f, %s", len(state.history), seconds, loss, figures)

    def _validation_is_due(self) -> bool:
        state = self._state
        trained = (state.step - state.validated_step) * self._batch
        return (
            state.progress >= min(1, state.validated_progress + _MOST_UNVALIDATED)
            or trained >= _TRAINED_PER_VALIDATED * self._task.validation_images
        )

    def _validate(self, folder: Path) -> dict[str, float]:
        state, began = self._state, time.monotonic()
        with torch.no_grad():
            scores, conf = self._task.validate(self._average.network, state.progress, folder)
        state.validated_step, state.validated_progress = state.step, state.progress
        figure = next(iter(scores.values()))
        # A run may have moved to this folder with only its last checkpoint.
        if figure >= state.best or not (folder / BEST_FILE).exists():
            state.best = figure
            self._checkpoint(conf).save(folder / BEST_FILE)
        self._validation_seconds = time.monotonic() - began
        return scores

    def _checkpoint(self, conf: float | None = None) -> Checkpoint:
        model = self._average.network.model()
        description = structs.replace(model.description, conf=conf, version=DESCRIPTION_VERSION)
        return Checkpoint(replace(model, description=description), self._images)

    def _save_last(self, folder: Path) -> None:
        tensors = saved_state(self._network, self._average, self._optimisers)
        last = replace(self._checkpoint(), state_text=encode(self._state), state_tensors=tensors)
        last.save(folder / LAST_FILE)
