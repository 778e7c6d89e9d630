"""Finding the held-out images that a model has as good as seen, which flatter its scores."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from yolo_edge.datasets.dataset import Sample
from yolo_edge.datasets.likeness import Likeness

_NEAR_FRAMES = 5
_NEAR_DUPLICATE = "a near-duplicate of"
_AUGMENTED = "an augmented copy of"
_NEIGHBOUR = f"within {_NEAR_FRAMES} frames of"


@dataclass(frozen=True)
class Leak:
    """`image`, of the held-out `split`, stands in this `relation` to the training image `twin`."""

    split: str
    image: Path
    relation: str
    twin: Path


def find_leaks(splits: Mapping[str, Sequence[Sample]]) -> list[Leak]:
    """At most one leak for each image of val and test."""
    if "train" not in splits or len(splits) < 2:
        return []
    split_of = [name for name, part in splits.items() for _ in part]
    images = [sample.image for part in splits.values() for sample in part]
    likeness = Likeness(images)
    trains = np.array(split_of) == "train"
    twins = {
        _NEAR_DUPLICATE: likeness.copies_among(np.flatnonzero(~trains), np.flatnonzero(trains)),
        _AUGMENTED: _nearest(list(likeness.augmented_copies()), split_of, len(images)),
        _NEIGHBOUR: _nearest(list(likeness.consecutive_frames()), split_of, _NEAR_FRAMES),
    }
    leaks: dict[int, Leak] = {}
    for relation, found in twins.items():
        for at, twin in found.items():
            leaks.setdefault(at, Leak(split_of[at], images[at], relation, images[twin]))
    return [leaks[at] for at in sorted(leaks)]


def leak_counts(leaks: Sequence[Leak], splits: Mapping[str, Sequence[Sample]]) -> Iterator[str]:
    """A sentence for each split that leaks."""
    by_split = defaultdict(list)
    for leak in leaks:
        by_split[leak.split].append(leak)
    for split, own in by_split.items():
        yield (
            f"{len(own)} of the {len(splits[split])} images in {split} leak from train, which "
            "flatters the scores: they are copies or neighbouring frames of training images."
        )


def _nearest(links: list[tuple[int, int]], split_of: list[str], reach: int) -> dict[int, int]:
    """For each held-out image, a training image at most `reach` links along its chain."""
    found = {}
    for steps in (links, [(second, first) for first, second in reversed(links)]):
        seen: dict[int, tuple[int, int]] = {}  # The last training image, and how far back it is.
        for start, end in steps:
            if split_of[start] == "train":
                seen[start] = start, 0
            twin, distance = seen.get(start, (0, reach))
            if split_of[end] != "train" and distance < reach:
                seen[end] = twin, distance + 1
                found[end] = twin
    return found
