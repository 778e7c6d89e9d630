"""model-labels.json, which says what labels a model wrote into a set, and what it was unsure of.

An image counts as model-labelled for as long as its boxes are the recorded ones.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from yolo_edge.datasets.builder import NO_LABEL_FILE
from yolo_edge.datasets.dataset import Dataset, Sample
from yolo_edge.datasets.origins import name_before_upload
from yolo_edge.datasets.problems import Place, Problem
from yolo_edge.model.names import name_lines
from yolo_edge.support import stored
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.files import read_text, write_atomically
from yolo_edge.support.limits import MAX_JSON_BYTES

RECORD = "model-labels.json"
# A labelling tool may round a box that nobody touched by this many pixels.
_ROUNDING = 0.51
_FileName = Annotated[str, msgspec.Meta(pattern="^[^/]+$")]


class ScoredBox(NamedTuple):
    """In the image's pixels."""

    name: str
    x1: float
    y1: float
    x2: float
    y2: float
    score: float

    @property
    def xyxy(self) -> tuple[float, float, float, float]:
        return self.x1, self.y1, self.x2, self.y2


class ImageLabels(msgspec.Struct, frozen=True):
    """What a model made of one image. `boxes` are its labels, and the `unsure` ones are not.

    `original` is the name and the CRC-32 of the file that the image came from. `recipe` changes
    with the model and the options, and `written` is a digest of the labels as they were saved.
    """

    original: tuple[str, int]
    width: int
    height: int
    model: str
    recipe: str
    doubt: float
    boxes: list[ScoredBox]
    unsure: list[ScoredBox]
    written: str | None = None


class ModelLabels(msgspec.Struct, kw_only=True):
    """Both maps go by a file's name in the folder `images`.

    `unfinished` has the labels that were about to be saved, so that a crash leaves none unknown.
    """

    version: int = 1
    format: str
    labelled: dict[_FileName, ImageLabels] = {}
    unfinished: dict[_FileName, ImageLabels] = {}

    @classmethod
    def of(cls, folder: Path) -> "ModelLabels | None":
        path = folder / RECORD
        return stored.decode(read_text(path, MAX_JSON_BYTES), cls, path) if path.is_file() else None

    def save(self, folder: Path) -> None:
        write_atomically(folder / RECORD, msgspec.json.encode(self))


def with_model_labels(dataset: Dataset) -> Dataset:
    """Marks the images whose labels are a model's, and adds their unsure boxes as difficult.

    An image that has joined such a set and has no labels yet is left out, not taken for empty.
    """
    root = dataset.path if dataset.path.is_dir() else dataset.path.parent
    top = root.parent if root.name == "annotations" else root
    record_in = cache(ModelLabels.of)

    @cache
    def record_for(images: Path) -> ModelLabels | None:
        return record_in(images.parent) or record_in(top)

    if not any(record_for(s.image.parent) for part in dataset.splits.values() for s in part):
        return dataset
    _require_one_order(root, dataset)
    unlabelled = {p.place.file for p in dataset.problems if p.kind == NO_LABEL_FILE}
    models: dict[Path, str] = {}
    waiting: dict[Path, Problem] = {}

    def marked(sample: Sample) -> Sample | None:
        image = sample.image
        if (record := record_for(image.parent)) is None:
            return sample
        is_known = image.name in record.labelled or image.name in record.unfinished
        name = image.name if is_known else name_before_upload(image.name)
        versions = (record.unfinished.get(name), record.labelled.get(name))
        for labels in filter(None, versions):
            if _has_boxes(sample, labels.boxes, dataset.names):
                models[image] = labels.model
                return _with_difficult(sample, labels.unsure, dataset.names)
        if image in unlabelled and not (versions[1] and versions[1].written):
            kind = "an image has come since `data label` ran, and has no labels yet"
            waiting[image] = Problem(Place(image), "skipped", kind)
            return None
        return sample

    splits = {name: list(filter(None, map(marked, part))) for name, part in dataset.splits.items()}
    problems = [problem for problem in dataset.problems if problem.place.file not in waiting]
    problems += waiting.values()
    return replace(dataset, splits=splits, problems=problems, model_labelled=models)


def _require_one_order(root: Path, dataset: Dataset) -> None:
    """Labelling tools renumber the classes, and write the new order only to classes.txt."""
    if dataset.format == "YOLO" and (root / RECORD).is_file() and (root / "classes.txt").is_file():
        agreed_names(dataset.names, name_lines(root / "classes.txt"), root)


def agreed_names(in_yaml: Sequence[str], in_text: Sequence[str], folder: Path) -> list[str]:
    """The longer of the two lists, if the other is its start."""
    if any(one.split() != other.split() for one, other in zip(in_yaml, in_text, strict=False)):
        raise YoloEdgeError(
            f"data.yaml and classes.txt in {folder} list different classes. Make both list those "
            "that the labels go by. After an export from a labelling tool, classes.txt is right."
        )
    return [*in_yaml, *in_text[len(in_yaml) :]]


def _has_boxes(sample: Sample, boxes: Sequence[ScoredBox], names: Sequence[str]) -> bool:
    """In any order. A class that was renamed in the whole set is still the same."""
    if len(boxes) != len(sample.boxes):
        return False
    own_names = np.array([names[class_id] for class_id in sample.class_ids], str)
    for box in boxes:
        same = abs(sample.boxes - box.xyxy).max(1) <= _ROUNDING
        if not same.any() or (box.name not in own_names[same] and box.name in names):
            return False
    return True


def _with_difficult(sample: Sample, boxes: Sequence[ScoredBox], names: Sequence[str]) -> Sample:
    known = [box for box in boxes if box.name in names]
    xyxy = np.array([box.xyxy for box in known], np.float32).reshape(-1, 4)
    class_ids = np.array([names.index(box.name) for box in known], np.int32)
    return replace(
        sample,
        boxes=np.concatenate([sample.boxes, xyxy]),
        class_ids=np.concatenate([sample.class_ids, class_ids]),
        crowd=np.concatenate([sample.crowd, np.zeros(len(known), bool)]),
        difficult=np.concatenate([sample.difficult, np.ones(len(known), bool)]),
    )
