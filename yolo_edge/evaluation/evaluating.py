"""The work of `yolo-edge eval`: running models over one split of a data set, and scoring them."""

import logging
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias, overload

from tqdm import tqdm

from yolo_edge.datasets import Dataset, Sample, load_dataset
from yolo_edge.datasets.classes import match_classes
from yolo_edge.datasets.damage import read_usable
from yolo_edge.detections import SCORING_CONF, Detections
from yolo_edge.detector import Detector
from yolo_edge.evaluation.diagnosis import diagnose
from yolo_edge.evaluation.report import write_page
from yolo_edge.evaluation.scores import Comparison, Scores
from yolo_edge.loading.models import find_model
from yolo_edge.support.arrays import Pixels
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.files import require_local, unused_name
from yolo_edge.support.values import number

log = logging.getLogger(__name__)

AnyPath: TypeAlias = str | PathLike[str]
Model: TypeAlias = AnyPath | Detector


@dataclass(frozen=True)
class Evaluation:
    """How one model did. `model` is a short name for it, and `report` is the page, if any.

    `model_labelled` of the scored images have a model's labels, and then `caveat` says so.
    """

    model: str
    split: str
    backend: str
    scores: Scores
    report: Path | None
    model_labelled: int = 0
    caveat: str = ""


@overload
def evaluate(
    model: Model | None = None,
    data: AnyPath | Dataset | None = None,
    *,
    split: str | None = None,
    report: AnyPath | None = None,
    min_precision: float | None = None,
    conf: float = SCORING_CONF,
    **detector_options: Any,
) -> Evaluation: ...


@overload
def evaluate(
    model: list[Any] | tuple[Model, ...], data: AnyPath | Dataset, **options: Any
) -> list[Evaluation]: ...


def evaluate(
    model: Model | list[Model] | tuple[Model, ...] | None = None,
    data: AnyPath | Dataset | None = None,
    *,
    split: str | None = None,
    report: AnyPath | None = None,
    min_precision: float | None = None,
    conf: float = SCORING_CONF,
    **detector_options: Any,
) -> Evaluation | list[Evaluation]:
    """Scores a model on labelled images, as `yolo-edge eval` does.

    `model` is a `Detector`, or whatever `Detector` takes as its model, and then the other keyword
    arguments, such as `size` and `backend`, go to `Detector`. A list of models is scored on the
    same images, and gives a list. `split` is by default one that no model was trained on.
    `report` is a folder for a page that shows what is wrong with the models. With `min_precision`,
    `scores.best_conf` is the threshold with the most recall at that precision, not the best F1.
    """
    models = list(model) if isinstance(model, list | tuple) else [model or find_model(None)]
    if data is None or not models:
        raise YoloEdgeError('Give a model and a data set, as in evaluate("runs/train", "my-set").')
    if detector_options and any(isinstance(given, Detector) for given in models):
        raise YoloEdgeError(f"Give {', '.join(detector_options)} to the Detector itself.")
    if min_precision is not None:
        min_precision = number("min_precision", min_precision, 0, 1)
    if report is not None:
        require_local(report := Path(report).expanduser())
        if report.is_file():
            raise YoloEdgeError(f"{report} is a file. Name a folder for the report.")
    dataset = data if isinstance(data, Dataset) else load_dataset(data)
    with ExitStack() as opened:
        detectors = [
            given
            if isinstance(given, Detector)
            else opened.enter_context(Detector(given, conf=conf, **detector_options))
            for given in models
        ]
        # What can fail does so before the long part.
        for detector in detectors:
            match_classes(detector.names, dataset.names)
        if report is not None:
            report.mkdir(parents=True, exist_ok=True)
        dataset = dataset.for_models(*(d.description.trained_on for d in detectors))
        split = split or dataset.scoring_split()
        comparisons = _compare(detectors, dataset, split, conf)

    names = _short_names(models)
    scores = [comparison.scores(min_precision) for comparison in comparisons]
    for name, own in zip(names, scores, strict=True):
        _warn_of_shortfalls(name, own, min_precision)
    samples = comparisons[0].samples
    model_labelled = sum(sample.image in dataset.model_labelled for sample in samples)
    caveat = dataset.model_labelled_note(samples)
    page = None
    if report is not None:
        diagnoses = dict(zip(names, map(diagnose, comparisons, scores), strict=True))
        title = f"{dataset.name}, split {split}"
        page = write_page(report, diagnoses, dataset.names, title, min_precision, caveat)
        log.info("Wrote %s", page)
    results = [
        Evaluation(name, split, detector.backend, own, page, model_labelled, caveat)
        for name, detector, own in zip(names, detectors, scores, strict=True)
    ]
    return results if isinstance(model, list | tuple) else results[0]


def _compare(
    detectors: Sequence[Detector], dataset: Dataset, split: str, conf: float
) -> list[Comparison]:
    """Each image is decoded once, and the detectors take turns on it."""
    count = len(dataset.split(split))
    backends = " and ".join(dict.fromkeys(detector.backend for detector in detectors))
    log.info("Scoring %d images (split %s) on %s.", count, split, backends)
    samples: list[Sample] = []
    unread = read_usable(dataset, split)
    # Not itertools.tee, which would hold dozens of images that every detector is done with.
    queues: list[deque[Pixels]] = [deque() for _ in detectors]

    def images(own: deque[Pixels]) -> Iterator[Pixels]:
        while own or read_next():
            yield own.popleft()

    def read_next() -> bool:
        if (decoded := next(unread, None)) is None:
            return False
        samples.append(decoded[0])
        for queue in queues:
            queue.append(decoded[1])
        return True

    results = (
        d.detect_each(images(own), conf=conf) for d, own in zip(detectors, queues, strict=True)
    )
    in_step = zip(*results, strict=True)
    found: list[tuple[Detections, ...]] = list(
        tqdm(in_step, "Scoring", count, unit="image", disable=None, leave=False)
    )
    return [
        Comparison(own, samples, detector.names, dataset.names)
        for detector, own in zip(detectors, zip(*found, strict=True), strict=True)
    ]


def _short_names(models: Sequence[Model]) -> list[str]:
    """The ends of their paths, as long as it takes to tell them apart."""
    paths = [("model",) if isinstance(given, Detector) else Path(given).parts for given in models]
    length = 1
    while len({path[-length:] for path in paths}) < len(set(paths)):
        length += 1
    names: list[str] = []
    for path in paths:
        names.append(unused_name(str(Path(*path[-length:])), names.__contains__))
    return names


def _warn_of_shortfalls(name: str, scores: Scores, min_precision: float | None) -> None:
    if unknown := scores.unknown_to_model:
        log.warning("Not scored, because %s lacks these classes: %s.", name, ", ".join(unknown))
    if min_precision is not None and scores.precision < min_precision:
        message = "No threshold gives %s a precision of %g. The highest is %.3f."
        log.warning(message, name, min_precision, scores.precision)
