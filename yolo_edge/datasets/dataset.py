"""A labelled set of images, whichever format it came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from yolo_edge.datasets import fingerprints
from yolo_edge.datasets.holding_out import automatic_split
from yolo_edge.datasets.problems import Problem
from yolo_edge.datasets.split_names import SPLIT_WORDS, UNSPLIT
from yolo_edge.support.arrays import Floats
from yolo_edge.support.errors import YoloEdgeError, some

Item = TypeVar("Item")


class NoDatasetError(YoloEdgeError):
    """The path holds no labels at all. A data set that is broken raises other errors."""


@dataclass(frozen=True, eq=False, slots=True)
class Sample:
    """Boxes are (x1, y1, x2, y2) in the pixels of the upright image, which is width x height.

    A crowd is a region of many objects. Finding a crowd or a difficult object is neither
    rewarded nor punished.
    """

    image: Path
    width: int
    height: int
    boxes: Floats
    class_ids: NDArray[np.int32]
    crowd: NDArray[np.bool_]
    difficult: NDArray[np.bool_]

    @property
    def ignored(self) -> NDArray[np.bool_]:
        return self.crowd | self.difficult


@dataclass(frozen=True)
class Dataset:
    """`splits` are the set's own. One with none has the single split "all".

    `trained_on` has the fingerprints of the models in hand that learnt from this set.
    `model_labelled` has the images whose labels a model wrote and nobody has changed, each with
    that model's name.
    """

    path: Path
    format: str
    names: tuple[str, ...]
    splits: dict[str, list[Sample]]
    problems: list[Problem]
    trained_on: tuple[str, ...] = ()
    model_labelled: Mapping[Path, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """Its folder's name, and its file's if it was given as one."""
        return self.path.name if self.path.is_dir() else "/".join(self.path.parts[-2:])

    def split(self, name: str) -> list[Sample]:
        """One of the set's splits, or "all". Without a val split, a share of train is it."""
        name = name if name in self.splits else SPLIT_WORDS.get(name, name)
        if name == UNSPLIT:
            return list({s.image: s for part in self.splits.values() for s in part}.values())
        if name in ("train", "val") and self._pool:
            return self._training() if name == "train" else self._validation()
        if name not in self.splits:
            raise YoloEdgeError(
                f"{self.path} has no split {name!r}. It has: {', '.join(self.splits)}."
            )
        return self.splits[name]

    def model_labelled_note(self, samples: Sequence[Sample]) -> str:
        """A sentence on how many of the samples have a model's labels. Empty if none has."""
        models = [self.model_labelled[s.image] for s in samples if s.image in self.model_labelled]
        if not models:
            return ""
        return (
            f"{len(models)} of {len(samples)} images are model-labelled, by "
            f"{some(sorted(set(models)))}. Scores on them show agreement with that model, not "
            "accuracy."
        )

    def for_models(self, *trained_on: str) -> "Dataset":
        """The set with an automatic val split that none of these models was trained on.

        Each argument is a model's `fingerprint`.
        """
        images = [sample.image for sample in self._pool]
        own = tuple(text for text in trained_on if fingerprints.was_trained_on(text, images))
        return replace(self, trained_on=own) if own else self

    def scoring_split(self) -> str:
        """The split to score models on. Call `for_models` first."""
        for name in ("val", "test"):
            if name in self.splits:
                return name
        return "val" if self.trained_on else UNSPLIT

    def fingerprint(self) -> str:
        """What a model that is trained on this set records of it."""
        training, validation = ([s.image for s in self.split(name)] for name in ("train", "val"))
        return fingerprints.fingerprint(training, validation)

    @property
    def _pool(self) -> list[Sample]:
        """The images to split automatically. There are none if the set has a val split."""
        if "val" in self.splits:
            return []
        return self.splits.get("train") or self.splits.get(UNSPLIT, [])

    @cached_property
    def _automatic(self) -> tuple[list[Sample], list[Sample]]:
        pool = self._pool
        classes = [set(sample.class_ids.tolist()) for sample in pool]
        training, validation = automatic_split([sample.image for sample in pool], classes)
        return [pool[at] for at in training], [pool[at] for at in validation]

    @cached_property
    def unseen(self) -> set[Path]:
        """The images that all the models of `trained_on` were validated on."""
        images = [sample.image for sample in self._pool]
        held_out = (fingerprints.held_out_from(text, images) for text in self.trained_on)
        return set(images).intersection(*held_out)

    def _validation(self) -> list[Sample]:
        if not self.trained_on:
            return self._automatic[1]
        if not self.unseen:
            raise YoloEdgeError(
                f"No image of {self.path} is known to have been held out from the training of "
                f"{'all these models' if self.trained_on[1:] else 'this model'}. Give the set a "
                "val split of new images, or pass --split all if none of them was trained on."
            )
        return _shuffled([sample for sample in self._pool if sample.image in self.unseen])

    def _training(self) -> list[Sample]:
        training, validation = self._automatic
        if not self.trained_on or self.unseen == {sample.image for sample in validation}:
            return training
        return _shuffled([sample for sample in self._pool if sample.image not in self.unseen])


def _shuffled(samples: list[Sample]) -> list[Sample]:
    """In the automatic split's order."""
    return sorted(samples, key=lambda sample: fingerprints.digest(sample.image.stem))


def with_sorted_names(dataset: Dataset) -> Dataset:
    """For a format that gives classes no order, which must not depend on the first file read."""
    new_ids = np.argsort(np.argsort(dataset.names))
    for samples in dataset.splits.values():
        for sample in samples:
            sample.class_ids[:] = new_ids[sample.class_ids]
    return replace(dataset, names=tuple(sorted(dataset.names)))


def spread(items: Sequence[Item], most: int) -> list[Item]:
    """All of `items`, or `most` of them at even steps."""
    count = min(most, len(items))
    return [items[number * len(items) // count] for number in range(count)]
