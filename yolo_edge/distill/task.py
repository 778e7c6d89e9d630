"""How a student learns one scene without forgetting the others.

Footage from a fixed camera holds one background and few different objects. Ordinary fine-tuning
on it wipes out most of what the starting weights knew, so the student is held close to them.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.optim import Optimizer

from yolo_edge.datasets import Sample
from yolo_edge.distill.agreement import agreement_in
from yolo_edge.distill.lessons import Lessons
from yolo_edge.distill.pasting import cut_out, paste
from yolo_edge.distill.rehearsal import departure, random_views
from yolo_edge.evaluation import Scores
from yolo_edge.images.files import SAMPLE_PHOTOGRAPH, read_image
from yolo_edge.loading.checkpoint import Model
from yolo_edge.model.placement import Placement
from yolo_edge.runtime.preprocess import padded
from yolo_edge.train.assignment import Targets, sparing_unsure
from yolo_edge.train.augment import Example, recolour
from yolo_edge.train.cache import ShrunkImages
from yolo_edge.train.detection import DetectionTask
from yolo_edge.train.hardware import Hardware
from yolo_edge.train.optimisers import muon_and_adamw
from yolo_edge.train.recipes import Modern
from yolo_edge.train.settings import Settings
from yolo_edge.train.trainable import Trainable

RATE, ADAM_RATE = 0.0015, 0.0005
# At the full rate, each step takes the weights this share of the way back to where they started.
PULL = 0.005
MOSAIC_SHARE, UNCHANGED_SHARE = 0.25, 0.3
PASTED = 3
HUE_TURNS = 0.1
# A box that scores less is not unlearnt. Many such are objects that the teacher missed.
FAINT = 0.1
# A box that the teacher scored lower is taught with a lower score. A dummy in a shop window would
# otherwise become the surest person of all, since it is in every frame.
CERTAIN = 0.8
# A class that the footage lacks is not unlearnt below this logit, which is a score of 0.05. It
# would otherwise fall for as long as the run lasts.
_LEAST_CLASS_LOGIT = -3.0
# Each epoch ends with a checkpoint, which takes too long to write after every few steps.
_LEAST_EPOCH_IMAGES = 1000


class StudentTask(DetectionTask):
    """`start` is the student before its training.

    A start that is not `experienced` lacks some of the footage's classes. It has to change more
    than it has to remember, so it learns at the rates of `train`.
    """

    def __init__(
        self,
        settings: Settings,
        lessons: Lessons,
        start: Model,
        images: ShrunkImages,
        hardware: Hardware,
        *,
        experienced: bool,
    ) -> None:
        super().__init__(settings, lessons.dataset, start.description, images, hardware)
        spec = start.description.input
        self._experienced = experienced
        if experienced:
            # Rare classes are not weighted up, since here they are mostly the teacher's mistakes.
            self._recipe = Modern(balance_power=0)
            self._start = self._placed(start).eval()
            self._photograph = read_image(SAMPLE_PHOTOGRAPH)
        cameras, class_ids, scores = _with_numbered_boxes(lessons)
        self._class_ids, self._scores = map(hardware.upload, (class_ids, scores))
        self._augmenter = replace(self._augmenter, samples=list(chain(*cameras)))
        self._cutouts = [cutout for own in cameras for cutout in cut_out(own, images, spec)]
        self.training_images = max(self.training_images, _LEAST_EPOCH_IMAGES)
        self._taught = hardware.upload(torch.tensor([*lessons.boxes("train").values()]) > 0)

    def last_for(self, steps: int) -> None:
        """Makes the run this many steps long, rounded up to whole epochs of equal length."""
        batch = self._settings.batch or 1
        self.epochs = math.ceil(steps * batch / self.training_images)
        self.training_images = math.ceil(steps / self.epochs) * batch

    def network(self, model: Model) -> Trainable:
        # Batch norm stays as it is. With the statistics of one scene, it would fail on any other.
        return self._placed(model).eval() if self._experienced else super().network(model)

    def optimisers(self, network: Trainable) -> list[Optimizer]:
        if not self._experienced:
            return super().optimisers(network)
        optimisers = muon_and_adamw(network, RATE, ADAM_RATE, self._hardware.dtype)
        pairs = zip(network.parameters(), self._start.parameters(), strict=True)
        origins: dict[Tensor, Tensor] = {own: origin.detach() for own, origin in pairs}
        for optimiser in optimisers:
            _tether(optimiser, origins)
        return optimisers

    def losses(
        self, network: nn.Module, draws: Sequence[tuple[int, Generator]], progress: float
    ) -> dict[str, Tensor]:
        if not self._experienced:
            return super().losses(network, draws, progress)
        examples = self._examples(draws, progress)
        elsewhere = random_views(self._photograph, self._description.input, draws[0][1])
        images = self._as_input([*(example.image for example in examples), elsewhere])
        with torch.no_grad():
            remembered = self._logits(self._start, images[-1:])
        logits = self._logits(network, images)
        terms = self._loss_terms(logits[:-1], self._targets(examples))
        return terms | {"rehearsal": departure(self._grid, logits[-1:], remembered)}

    def _example(self, index: int, random: Generator, progress: float) -> Example:
        index = int(random.integers(len(self._augmenter.samples)))  # An epoch is no pass over them.
        kind = random.random()
        if kind < UNCHANGED_SHARE:
            return self._unchanged(self._augmenter.samples[index])
        mosaic = kind > 1 - MOSAIC_SHARE
        example = self._augmenter.example(index, random, mosaic=mosaic)
        for _ in range(PASTED if self._cutouts else 0):
            example = paste(example, self._cutouts[random.integers(len(self._cutouts))], random)
        if mosaic:
            example = example._replace(image=recolour(example.image, random, HUE_TURNS))
        return example

    def _figures(self, scores: Scores) -> dict[str, float]:
        agreement = agreement_in(scores)
        return {"AP": agreement.ap, "AP50": agreement.ap50}

    def _unchanged(self, sample: Sample) -> Example:
        """The frame just as the runtime gives it to the network."""
        spec = self._description.input
        place = Placement.fit(sample.width, sample.height, spec)
        boxes = place.to_content(sample.boxes) + np.array((place.left, place.top) * 2, np.float32)
        image = padded(self._images(sample), place, spec)
        return Example(image, boxes, sample.class_ids, sample.ignored)

    def _loss_terms(self, logits: Tensor, targets: Targets) -> dict[str, Tensor]:
        grid, numbers = self._grid, targets.class_ids
        targets = targets._replace(class_ids=self._class_ids[numbers])
        chosen = self._recipe.assign(grid, targets, logits.detach())
        certainty = (self._scores[numbers] / CERTAIN).clamp(max=1)
        chosen = replace(chosen, weight=chosen.weight * certainty[:, None])
        chosen = sparing_unsure(chosen, grid.decode(logits.detach(), slice(None)), targets)
        others, classes = logits.tensor_split([grid.first_class], -1)
        if self._experienced:
            presence = others[..., -1] if grid.objectness else classes.amax(-1)
            chosen = replace(chosen, ignored=chosen.ignored | (presence.sigmoid() < FAINT))
        classes = classes.where((classes > _LEAST_CLASS_LOGIT) | self._taught, classes.detach())
        return self._recipe.losses(grid, chosen, torch.cat((others, classes), -1))


def _with_numbered_boxes(lessons: Lessons) -> tuple[list[list[Sample]], Tensor, Tensor]:
    """Each camera's samples with a number for each box in the place of its class.

    Augmentation keeps a box's number. The two tensors then give its class and its score.
    """
    cameras: list[list[Sample]] = []
    class_ids: list[int] = []
    scores: list[float] = []
    for shots in lessons.cameras:
        cameras.append([])
        for shot in shots:
            numbers = np.arange(len(scores), len(scores) + len(shot.scores), dtype=np.int32)
            cameras[-1].append(replace(shot.sample, class_ids=numbers))
            class_ids += shot.sample.class_ids.tolist()
            scores += shot.scores.tolist()
    return cameras, torch.tensor(class_ids), torch.tensor(scores)


def _tether(optimiser: Optimizer, origins: dict[Tensor, Tensor]) -> None:
    """Makes each step end with a pull towards the `origins`, which fades as the rate does.

    It is weight decay with the starting weights in the place of zero. The weights then settle at
    a distance from their start that does not grow with the length of the run.
    """
    (group,) = optimiser.param_groups
    full_rate, weights = group["lr"], group["params"]
    targets = [origins[weight] for weight in weights]

    @torch.no_grad()
    def pull(*_: object) -> None:
        torch._foreach_lerp_(weights, targets, PULL * group["lr"] / full_rate)

    optimiser.register_step_post_hook(pull)
