"""The teacher's labels as a student gets them: its classes, and a later stretch held out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from yolo_edge.datasets import Dataset, Sample
from yolo_edge.support.arrays import Floats
from yolo_edge.support.errors import YoloEdgeError

HELD_OUT_SHARE = 0.15
# Frames this near the held-out ones look too much like them to be learnt from.
GAP_SECONDS = 0.5
_LEAST_FRAMES = 10


@dataclass(frozen=True)
class Shot:
    """A frame with the teacher's boxes and their scores. `moment` orders a source's, in seconds."""

    sample: Sample
    scores: Floats
    source: str
    moment: float

    @property
    def has_objects(self) -> bool:
        return not self.sample.ignored.all()


@dataclass(frozen=True)
class Lessons:
    """`dataset` has the splits train and val. `shots` are all frames, also those of neither."""

    dataset: Dataset
    shots: list[Shot]

    @property
    def cameras(self) -> list[list[Shot]]:
        """The frames of train, by source and size."""
        training = {sample.image for sample in self.dataset.split("train")}
        cameras: dict[tuple[str, int, int], list[Shot]] = {}
        for shot in self.shots:
            if (sample := shot.sample).image in training:
                cameras.setdefault((shot.source, sample.width, sample.height), []).append(shot)
        return list(cameras.values())

    def with_all_frames(self) -> "Lessons":
        """Every frame is in train, so those of val are held out no longer."""
        splits = self.dataset.splits | {"train": [shot.sample for shot in self.shots]}
        return replace(self, dataset=replace(self.dataset, splits=splits))

    def boxes(self, split: str) -> dict[str, int]:
        """The number of sure boxes of each class."""
        names, samples = self.dataset.names, self.dataset.split(split)
        class_ids = np.concatenate([sample.class_ids[~sample.ignored] for sample in samples])
        return dict(zip(names, np.bincount(class_ids, minlength=len(names)).tolist(), strict=True))


def lessons_from(labelled: Dataset, shots: Sequence[Shot], names: tuple[str, ...]) -> Lessons:
    """`shots` have the classes of `labelled`, and the result has `names`."""
    new_ids = {old: names.index(name) for old, name in enumerate(labelled.names) if name in names}
    shots = sorted((_renumbered(shot, new_ids) for shot in shots), key=lambda shot: shot.moment)
    _require_objects(shots, labelled)
    training: list[Sample] = []
    held_out: list[Sample] = []
    for source in dict.fromkeys(shot.source for shot in shots):
        earlier, later = _split_by_time([shot for shot in shots if shot.source == source])
        training += [shot.sample for shot in earlier]
        held_out += [shot.sample for shot in later]
    if any(all(sample.ignored.all() for sample in part) for part in (training, held_out)):
        raise YoloEdgeError(
            "The footage shows its objects too briefly to learn from one stretch of time and be "
            "checked on another. Give it a longer video, or a camera more --minutes."
        )
    dataset = replace(labelled, names=names, splits={"train": training, "val": held_out})
    return Lessons(dataset, shots)


def _split_by_time(ordered: Sequence[Shot]) -> tuple[list[Shot], list[Shot]]:
    """One source's earlier and later frames.

    The share is of the frames with objects, since a video may end on an empty scene.
    """
    counted = [shot for shot in ordered if shot.has_objects] or ordered
    cut = counted[int((1 - HELD_OUT_SHARE) * len(counted))].moment
    earlier = [shot for shot in ordered if shot.moment < cut - GAP_SECONDS]
    return earlier, [shot for shot in ordered if shot.moment >= cut]


def _renumbered(shot: Shot, new_ids: Mapping[int, int]) -> Shot:
    sample = shot.sample
    class_ids = np.array([new_ids.get(old, -1) for old in sample.class_ids.tolist()], np.int32)
    kept = class_ids >= 0
    sample = replace(
        sample,
        boxes=sample.boxes[kept],
        class_ids=class_ids[kept],
        crowd=sample.crowd[kept],
        difficult=sample.difficult[kept],
    )
    return replace(shot, sample=sample, scores=shot.scores[kept])


def _require_objects(shots: Sequence[Shot], labelled: Dataset) -> None:
    if len(shots) < _LEAST_FRAMES:
        raise YoloEdgeError(
            f"The footage has too few frames that differ from each other: {len(shots)}, where "
            f"{_LEAST_FRAMES} are the least. Give it a longer video, or a time when more happens."
        )
    if (count := sum(shot.has_objects for shot in shots)) < _LEAST_FRAMES:
        found = f"objects in only {count} of" if count else "nothing in"
        raise YoloEdgeError(
            f"The teacher finds {found} the {len(shots)} frames, so there is too little to learn. "
            f"They are in {labelled.path}. Check --classes and --rotate, or choose a time when "
            "more happens."
        )
