"""What a data set holds, as text for a terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from yolo_edge.datasets.dataset import Dataset, Sample
from yolo_edge.datasets.leaks import find_leaks, leak_counts
from yolo_edge.support.arrays import Indices

_PERCENTILES = (0, 5, 50, 95, 100)
_FEW_BOXES = 10


def summary(dataset: Dataset) -> Iterator[str]:
    """Counts, class balance and box sizes, then every leak and problem."""
    splits = dataset.splits
    yield f"{dataset.path}: {dataset.format}, {len(dataset.names)} classes\n"
    width = max(map(len, ("empty images", *dataset.names)))

    def row(label: str, cells: Sequence[object]) -> str:
        return f"{label:<{width}}" + "".join(f"{cell:>9}" for cell in cells)

    yield row("", list(splits))
    yield row("images", [len(part) for part in splits.values()])
    yield row("empty images", [sum(not len(s.boxes) for s in part) for part in splits.values()])
    yield row("boxes", [sum(len(s.boxes) for s in part) for part in splits.values()])
    yield row("difficult", [sum(s.difficult.sum() for s in part) for part in splits.values()])
    yield row("crowds", [sum(s.crowd.sum() for s in part) for part in splits.values()])

    counts = np.array([_class_counts(part, len(dataset.names)) for part in splits.values()])
    yield "\n" + row("class", [*splits, "share"])
    for name, own in zip(dataset.names, counts.T, strict=True):
        yield row(name, [*own, f"{own.sum() / max(counts.sum(), 1):.1%}"])

    if counts.any():
        boxes = np.concatenate([sample.boxes for sample in dataset.split("all")])
        yield "\n" + row("box pixels", ["least", "5%", "median", "95%", "most"])
        for label, sides in zip(("width", "height"), (boxes[:, 2:] - boxes[:, :2]).T, strict=True):
            yield row(label, [f"{side:.0f}" for side in np.percentile(sides, _PERCENTILES)])

    yield ""
    if note := dataset.model_labelled_note(dataset.split("all")):
        yield note
    if rare := [name for name, n in zip(dataset.names, counts[0], strict=True) if n < _FEW_BOXES]:
        yield f"Under {_FEW_BOXES} boxes in {next(iter(splits))}: {', '.join(rare)}."
    for a, b in combinations(splits, 2):  # Reading has already parted train from the others.
        if both := {s.image for s in splits[a]} & {s.image for s in splits[b]}:
            yield f"{len(both)} images are in both {a} and {b}, which flatters the scores."
    leaks = find_leaks(splits)
    for leak in leaks:
        yield f"leak: {leak.image} is {leak.relation} {leak.twin}"
    yield from leak_counts(leaks, splits)
    for problem in dataset.problems:
        yield f"{problem.outcome}: {problem}"
    outcomes = Counter(problem.outcome for problem in dataset.problems)
    yield (
        f"{outcomes['repaired']} repaired, {outcomes['skipped']} skipped, "
        f"{outcomes['error']} errors. No file was changed."
    )


def _class_counts(samples: Sequence[Sample], classes: int) -> Indices:
    class_ids = [np.empty(0, np.int32), *(sample.class_ids for sample in samples)]
    return np.bincount(np.concatenate(class_ids), minlength=classes)
