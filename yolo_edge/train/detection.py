"""Training a detector: its batches, its loss and its validation."""

import logging
import math
from collections.abc import Sequence
from itertools import repeat
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.optim import Optimizer

from yolo_edge.darknet.model import DarknetModel
from yolo_edge.datasets import Dataset, Sample
from yolo_edge.datasets.dataset import spread
from yolo_edge.detections import SCORING_CONF, Detections, Thresholds
from yolo_edge.evaluation import Scores, score
from yolo_edge.evaluation.report import Predictions, write_report
from yolo_edge.images.warping import unwarped
from yolo_edge.loading.checkpoint import BEST_FILE, Model
from yolo_edge.model.description import Description
from yolo_edge.model.placement import Placement
from yolo_edge.runtime.gpu.torch_operations import UnknownOperatorError
from yolo_edge.runtime.postprocess import postprocess
from yolo_edge.runtime.preprocess import preprocess_content
from yolo_edge.support.arrays import Pixels
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.train.advice import USEFUL_AP50, remedies
from yolo_edge.train.assignment import Targets
from yolo_edge.train.augment import Augmenter, Example
from yolo_edge.train.cache import ShrunkImages
from yolo_edge.train.coding import AnchorGrid
from yolo_edge.train.graph_network import GraphNetwork
from yolo_edge.train.hardware import Hardware
from yolo_edge.train.loop import Validation
from yolo_edge.train.network import TrainableDarknet
from yolo_edge.train.optimisers import muon_and_adamw
from yolo_edge.train.recipes import recipe_for
from yolo_edge.train.records import PREDICTIONS_FILE
from yolo_edge.train.settings import RunState, Settings
from yolo_edge.train.sheets import prediction_tile, save_sheet
from yolo_edge.train.trainable import Trainable

log = logging.getLogger(__name__)

RATE = 0.04
BACKBONE_RATE = 0.02
# Higher rates wipe out what a whole detector already knows. Its new classes still have to be
# learnt by the heads, so AdamW's rate falls less.
FINE_TUNING_RATE = 0.005
ADAM_RATE_SHARE, FINE_TUNING_ADAM_SHARE = 0.3, 0.6
WARM_UP_STEPS = 40
# Past this the rate also falls with the root of the step, or a long run would be mostly noise.
FULL_RATE_STEPS = 2000
MOSAIC_UNTIL = 0.75
_LEAST_EPOCHS, _MOST_EPOCHS, _WANTED_IMAGES = 100, 1000, 40_000
_SHOWN = 12
# How many batches of how many images give the statistics that batch norm is put back with.
_MEASURED = (4, 8)
# Enough to rank checkpoints by, and it bounds the memory that scoring takes.
_MOST_VALIDATED = 1000


def targets_of(examples: Sequence[Example]) -> Targets:
    _, *labels = zip(*examples, strict=True)
    boxes, class_ids, ignored = (torch.from_numpy(np.concatenate(part)) for part in labels)
    image = torch.repeat_interleave(torch.tensor([len(example.boxes) for example in examples]))
    taught = ~ignored
    return Targets(
        boxes[taught], class_ids[taught].long(), image[taught], boxes[ignored], image[ignored]
    )


class DetectionTask:
    def __init__(
        self,
        settings: Settings,
        dataset: Dataset,
        description: Description,
        images: ShrunkImages,
        hardware: Hardware,
    ) -> None:
        self._settings, self._description, self._hardware = settings, description, hardware
        self._name = dataset.name
        training, held_out = dataset.split("train"), dataset.split("val")
        self._images, self._validation = images, spread(held_out, _MOST_VALIDATED)
        self._augmenter = Augmenter(training, images, description.input, settings.flip)
        self._recipe = recipe_for(settings)
        self._grid = AnchorGrid(description, hardware.device)
        self.training_images, self.validation_images = len(training), len(self._validation)
        enough = min(max(_LEAST_EPOCHS, _WANTED_IMAGES // len(training)), _MOST_EPOCHS)
        self.epochs = settings.epochs or enough

    def network(self, model: Model) -> Trainable:
        network = self._placed(model)
        if isinstance(network, GraphNetwork):
            random = np.random.default_rng(self._settings.seed)
            batches = random.integers(self.training_images, size=_MEASURED).tolist()
            network.restore_batch_norm(
                self._as_input(
                    [self._augmenter.example(i, random, mosaic=True).image for i in batch]
                )
                for batch in batches
            )
        return network

    def optimisers(self, network: Trainable) -> list[Optimizer]:
        settings = self._settings
        if settings.fine_tuning:
            usual, share = FINE_TUNING_RATE, FINE_TUNING_ADAM_SHARE
        else:
            usual, share = BACKBONE_RATE if settings.weights else RATE, ADAM_RATE_SHARE
        rate = settings.learning_rate or usual
        return muon_and_adamw(network, rate, rate * share, self._hardware.dtype)

    def rate_share(self, step: int, progress: float) -> float:
        ceiling = min(1, (step + 1) / WARM_UP_STEPS, math.sqrt(FULL_RATE_STEPS / (step + 1)))
        return ceiling * (1 + math.cos(math.pi * progress)) / 2

    def losses(
        self, network: nn.Module, draws: Sequence[tuple[int, Generator]], progress: float
    ) -> dict[str, Tensor]:
        examples = self._examples(draws, progress)
        logits = self._logits(network, self._as_input([example.image for example in examples]))
        return self._loss_terms(logits, self._targets(examples))

    def validate(self, network: Trainable, progress: float, folder: Path) -> Validation:
        """Through the runtime's own code before and after the network, as `eval` would score."""
        samples, names = self._validation, self._description.names
        found = self._detect_all(network)
        scores = score(found, samples, names, names)
        tiles = [
            prediction_tile(self._even(sample), sample, d[d.confidence > scores.best_conf], names)
            for sample, d in spread(list(zip(samples, found, strict=True)), _SHOWN)
        ]
        save_sheet(tiles, folder / PREDICTIONS_FILE)
        # A useless model's best threshold is noise, and may be so low that boxes flood `run`.
        conf = scores.best_conf if scores.ap50 >= USEFUL_AP50 else None
        return Validation(self._figures(scores), conf)

    def conclude(self, best: Model, state: RunState, folder: Path) -> None:
        names = self._description.names
        with torch.no_grad():
            found = self._detect_all(self._placed(best).eval())
        title = f"{self._name}, split val"
        page = write_report(
            folder, [Predictions("best", names, found)], self._validation, names, title=title
        )
        log.info("What it gets wrong: %s", page)
        log.info("The best model has %.1f AP: %s", 100 * state.best, folder / BEST_FILE)
        if state.best_scores["AP50"] < USEFUL_AP50:
            advice = remedies(state, self._augmenter.samples, self._description)
            log.warning("This model finds too little to be of use.\n- %s", "\n- ".join(advice))
        elif conf := best.description.conf:  # A version 1 checkpoint has none.
            log.info("Its best threshold, %.2f, is its default --conf.", conf)

    def _examples(self, draws: Sequence[tuple[int, Generator]], progress: float) -> list[Example]:
        indices, randoms = zip(*draws, strict=True)
        return list(self._hardware.loaders.map(self._example, indices, randoms, repeat(progress)))

    def _example(self, index: int, random: Generator, progress: float) -> Example:
        mosaic = not self._recipe.published and progress < MOSAIC_UNTIL
        return self._augmenter.example(index, random, mosaic=mosaic)

    def _logits(self, network: nn.Module, images: Tensor) -> Tensor:
        with self._hardware.autocast():
            outputs = network(images)
        return self._grid.flatten(outputs)

    def _targets(self, examples: Sequence[Example]) -> Targets:
        return Targets(*map(self._hardware.upload, targets_of(examples)))

    def _loss_terms(self, logits: Tensor, targets: Targets) -> dict[str, Tensor]:
        chosen = self._recipe.assign(self._grid, targets, logits.detach())
        return self._recipe.losses(self._grid, chosen, logits)

    def _placed(self, model: Model) -> Trainable:
        hardware, frozen = self._hardware, self._settings.freeze or 0
        if isinstance(model, DarknetModel):
            return hardware.place(TrainableDarknet(model, frozen))
        try:
            return GraphNetwork(model, str(hardware.device), hardware.dtype, frozen)
        except UnknownOperatorError as error:
            raise YoloEdgeError(
                f"{self._settings.weights} cannot be trained, since training lacks {error.node}."
            ) from error

    def _as_input(self, images: Sequence[Pixels]) -> Tensor:
        return self._hardware.as_input(np.stack(images), self._description.input)

    def _figures(self, scores: Scores) -> dict[str, float]:
        return {"AP": scores.ap, "AP50": scores.ap50}

    def _even(self, sample: Sample) -> Pixels:
        """The image with the detail that the network gets, but in the image's own shape."""
        image, spec = self._images(sample), self._description.input
        if mesh := Placement.fit(sample.width, sample.height, spec).mesh:
            size = mesh.lossless_size((spec.width, spec.height), sample.width / sample.height)
            return unwarped(image, size, mesh)
        return image

    def _detect_all(self, network: Trainable) -> list[Detections]:
        samples, batch = self._validation, self._settings.batch or 1
        batches = (samples[start : start + batch] for start in range(0, len(samples), batch))
        return [found for part in batches for found in self._detect(network, part)]

    def _detect(self, network: Trainable, samples: Sequence[Sample]) -> list[Detections]:
        description, spec = self._description, self._description.input
        inputs = np.empty((len(samples), 3, spec.height, spec.width), np.float32)
        places = [Placement.fit(sample.width, sample.height, spec) for sample in samples]
        shrunk = self._hardware.loaders.map(self._images, samples)
        for image, place, planes in zip(shrunk, places, inputs, strict=True):
            preprocess_content(image, place, spec, planes)
        images = self._hardware.upload(torch.from_numpy(inputs))
        with self._hardware.autocast():
            outputs = network(images.contiguous(memory_format=self._hardware.layout))
        heads = [output.contiguous().float().cpu().numpy() for output in outputs]
        return [
            postprocess([head[row] for head in heads], description, Thresholds(SCORING_CONF), place)
            for row, place in enumerate(places)
        ]
