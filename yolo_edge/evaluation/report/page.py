"""Filling in the page, and saving it without replacing any other file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from yolo_edge.datasets import Sample
from yolo_edge.detections import Detections
from yolo_edge.evaluation.diagnosis import Diagnosis, diagnose
from yolo_edge.evaluation.mistakes import ERRORS, Judgement
from yolo_edge.evaluation.report import charts
from yolo_edge.evaluation.report.gallery import Gallery
from yolo_edge.evaluation.scores import Comparison
from yolo_edge.support.files import unused_name
from yolo_edge.support.own_files import is_own, write_own
from yolo_edge.support.pages import render


class Predictions(NamedTuple):
    """What one model found in each sample. `name` is the model's, and `class_names` its own."""

    name: str
    class_names: Sequence[str]
    found: Sequence[Detections]


def write_report(
    folder: Path,
    models: Sequence[Predictions],
    samples: Sequence[Sample],
    dataset_names: Sequence[str],
    title: str,
) -> Path:
    """Scores the detections, writes the page into `folder`, and returns its path."""
    diagnoses = {}
    for model in models:
        comparison = Comparison(model.found, samples, model.class_names, dataset_names)
        diagnoses[model.name] = diagnose(comparison, comparison.scores())
    return write_page(folder, diagnoses, dataset_names, title)


def write_page(
    folder: Path,
    models: Mapping[str, Diagnosis],
    dataset_names: Sequence[str],
    title: str,
    min_precision: float | None = None,
    caveat: str = "",
) -> Path:
    """The page is evaluation.html, or evaluation-2.html and so on if that is another's file."""
    diagnoses = list(models.values())
    page = render(
        __package__,
        "page.html",
        title=title,
        caveat=caveat,
        models=models,
        min_precision=min_precision,
        classes=charts.weakest_first(diagnoses),
        gallery=Gallery.of(diagnoses, dataset_names),
        charts=charts,
        errors=ERRORS,
        Judgement=Judgement,
    )
    stem = unused_name("evaluation", lambda stem: _is_taken(folder / f"{stem}.html"))
    path = folder / f"{stem}.html"
    # A name from a Windows archive may not be valid text.
    write_own(path, page.encode(errors="replace"))
    return path


def _is_taken(path: Path) -> bool:
    return path.is_symlink() or (path.exists() and not is_own(path))
