"""Training a backbone as a classifier, on a tree with a folder of images for each class."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.optim import Optimizer

from yolo_edge.darknet.architectures import architecture_cfg
from yolo_edge.darknet.model import DarknetModel
from yolo_edge.datasets.damage import find_damage
from yolo_edge.datasets.fingerprints import split_by_name
from yolo_edge.datasets.holding_out import automatic_split
from yolo_edge.datasets.split_names import split_in
from yolo_edge.images.files import images_among, is_image, read_image
from yolo_edge.loading.checkpoint import BEST_FILE, Model
from yolo_edge.model.description import InputSpec
from yolo_edge.support.arrays import Pixels
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.files import printable, walk
from yolo_edge.train.adapting import as_classifier
from yolo_edge.train.augment import recolour
from yolo_edge.train.hardware import Hardware
from yolo_edge.train.loop import Validation
from yolo_edge.train.network import TrainableDarknet
from yolo_edge.train.settings import RunState, Settings
from yolo_edge.train.starting import untrained
from yolo_edge.train.trainable import Trainable

log = logging.getLogger(__name__)

EPOCHS = 160
SIZE = (224, 224)
RATE, FINE_RATE = 0.1, 0.001
_DECAY_POWER = 4
_WARM_UP = 0.005  # of the first stage
_WARM_UP_STEPS = 40
_MOST_DEGREES = 7
_HUE_TURNS = 0.1
_LEAST_CROP = 0.5  # of the image's shorter side
_VALIDATION_CROP = 0.875

Labelled = tuple[Path, int]


@dataclass(frozen=True)
class ImageTree:
    """train/CLASS/* and val/CLASS/*, or CLASS/* with a fixed share held out."""

    names: tuple[str, ...]
    train: list[Labelled]
    val: list[Labelled]

    @classmethod
    def read(cls, root: Path, by_name: bool = False) -> "ImageTree":
        """`by_name` holds out the images that a run with a state before version 3 did."""
        if not root.is_dir():
            raise YoloEdgeError(f"{root} is not a folder with a subfolder for each class.")
        folders = {p.name: p for p in sorted(root.iterdir()) if p.is_dir()}
        splits = {split_in(name): p for name, p in folders.items() if name.isalpha()}
        # ImageNet-style sets can have a class named train, but that one has no subfolders.
        split = "train" in splits and _classes_in(splits["train"])
        train = split or _classes_in(root)
        val = _classes_in(splits["val"]) if split and "val" in splits else {}
        if len(train) < 2:
            raise YoloEdgeError(
                f"{root} needs a subfolder of images for each of 2 or more classes."
            )
        if unknown := sorted(val.keys() - train.keys()):
            raise YoloEdgeError(f"{splits['val'] / unknown[0]} is a class that train lacks.")
        if split and not val and "val" in splits and any(map(is_image, walk(splits["val"]))):
            raise YoloEdgeError(f"{splits['val']} needs its images in a subfolder for each class.")
        if not val:
            for name, images in train.items():
                train[name], val[name] = split_by_name(images) if by_name else _split(images)
        ids = {name: index for index, name in enumerate(train)}
        return cls(
            tuple(map(printable, ids)), _readable(train, ids, root), _readable(val, ids, root)
        )


def _split(images: list[Path]) -> tuple[list[Path], list[Path]]:
    training, validation = automatic_split(images, [()] * len(images))
    return [images[at] for at in training], [images[at] for at in validation]


def _readable(classes: dict[str, list[Path]], ids: dict[str, int], root: Path) -> list[Labelled]:
    labelled = [(image, ids[name]) for name, images in classes.items() for image in images]
    damage = find_damage(image for image, _ in labelled)
    for problem in damage.values():
        log.warning("Skipped %s", problem)
    if len(damage) == len(labelled):
        raise YoloEdgeError(f"Every training or every validation image in {root} is damaged.")
    return [entry for entry in labelled if entry[0] not in damage]


def _classes_in(folder: Path) -> dict[str, list[Path]]:
    classes: dict[str, list[Path]] = {}
    for image in images_among(walk(folder)):
        if image.parent != folder:
            classes.setdefault(image.relative_to(folder).parts[0], []).append(image)
    return classes


def starting_classifier(settings: Settings, names: tuple[str, ...]) -> DarknetModel:
    arch = settings.arch or "darknet53"
    cfg = as_classifier(architecture_cfg(arch), arch, len(names), settings.size or SIZE)
    return untrained(cfg, arch, names, settings.seed)


def random_crop(image: Pixels, size: tuple[int, int], random: Generator) -> Pixels:
    """Cropped, turned, perhaps mirrored, and recoloured."""
    extent, wanted = np.array(image.shape[1::-1]), np.array(size)
    zoom = (wanted / extent).max() / random.uniform(_LEAST_CROP, 1)
    centre = extent / 2 + random.uniform(-0.5, 0.5, 2) * (extent - wanted / zoom)
    matrix = cv2.getRotationMatrix2D(centre.tolist(), random.uniform(-1, 1) * _MOST_DEGREES, zoom)
    matrix[:, 2] += wanted / 2 - centre
    crop = cv2.warpAffine(image, matrix, size, borderMode=cv2.BORDER_REFLECT)
    crop = cv2.flip(crop, 1) if random.random() < 0.5 else crop
    return recolour(cast(Pixels, crop), random, _HUE_TURNS)


def ten_crops(image: Pixels, size: tuple[int, int]) -> Pixels:
    """The four corners and the centre, and then their mirror images."""
    width, height = size
    zoom = max(width / image.shape[1], height / image.shape[0]) / _VALIDATION_CROP
    whole = cv2.resize(image, None, fx=zoom, fy=zoom)
    right, bottom = whole.shape[1] - width, whole.shape[0] - height
    corners = ((0, 0), (right, 0), (0, bottom), (right, bottom), (right // 2, bottom // 2))
    crops = np.stack([whole[y : y + height, x : x + width] for x, y in corners])
    return cast(Pixels, np.concatenate((crops, crops[:, :, ::-1])))


class ClassificationTask:
    """Two stages in one schedule. The second has twice the size and a hundredth of the rate."""

    def __init__(
        self, settings: Settings, tree: ImageTree, spec: InputSpec, hardware: Hardware
    ) -> None:
        self._settings, self._tree, self._spec, self._hardware = settings, tree, spec, hardware
        self.training_images, self.validation_images = len(tree.train), 10 * len(tree.val)
        self.epochs = (settings.epochs or EPOCHS) + settings.fine_epochs
        self._first_stage = (settings.epochs or EPOCHS) / self.epochs

    def network(self, model: Model) -> Trainable:
        assert isinstance(model, DarknetModel)
        return self._hardware.place(TrainableDarknet(model))

    def optimisers(self, network: Trainable) -> list[Optimizer]:
        rate = self._settings.learning_rate or RATE
        return [torch.optim.SGD(network.parameters(), rate, momentum=0.9, weight_decay=0.0005)]

    def size(self, progress: float) -> tuple[int, int]:
        zoom = 2 if self._is_fine(progress) else 1
        return self._spec.width * zoom, self._spec.height * zoom

    def rate_share(self, step: int, progress: float) -> float:
        if self._is_fine(progress):
            return FINE_RATE / RATE
        through = progress / self._first_stage
        # By the clock, starting up alone can use the warm-up's whole share.
        warm = (step + 1) / _WARM_UP_STEPS if self._settings.minutes else 0.01 + through / _WARM_UP
        return min(1, warm) * (1 - through) ** _DECAY_POWER

    def losses(
        self, network: nn.Module, draws: Sequence[tuple[int, Generator]], progress: float
    ) -> dict[str, Tensor]:
        hardware, train, size = self._hardware, self._tree.train, self.size(progress)
        crops = hardware.loaders.map(
            lambda draw: random_crop(read_image(train[draw[0]][0]), size, draw[1]), draws
        )
        images = hardware.as_input(np.stack(list(crops)), self._spec)
        labels = hardware.upload(torch.tensor([train[index][1] for index, _ in draws]))
        with hardware.autocast():
            (logits,) = network(images)
        return {"class": nn.functional.cross_entropy(logits.float(), labels)}

    def validate(self, network: Trainable, progress: float, folder: Path) -> Validation:
        # At the very end of the first stage, its size is still the one that was learned.
        size, ranks = self.size(np.nextafter(progress, 0)), []
        for image, label in self._tree.val:
            crops = self._hardware.as_input(ten_crops(read_image(image), size), self._spec)
            shares = network(crops)[0].mean(0)
            ranks.append(int((shares >= shares[label]).sum()))
        return Validation({f"top-{k}": float(np.mean(np.array(ranks) <= k)) for k in (1, 5)})

    def conclude(self, best: Model, state: RunState, folder: Path) -> None:
        log.info(
            "The best model has %.1f%% top-1 accuracy: %s", 100 * state.best, folder / BEST_FILE
        )
        labels = [label for _, label in self._tree.val]
        if state.best <= np.bincount(labels).max() / len(labels):
            log.warning(
                "That is no better than always naming the largest class. Train for longer, or "
                "with a lower --lr."
            )

    def _is_fine(self, progress: float) -> bool:
        return progress >= self._first_stage and self._settings.fine_epochs > 0
