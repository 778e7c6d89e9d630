"""The automatic split: which images validate a model, where a set does not say.

Copies of one image stay on one side, and so do the frames of a clip. A clip that is most of the set
gives up its last stretch of time instead, and so do clips that each hold most of a class.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, groupby
from pathlib import Path

import numpy as np

from yolo_edge.datasets.fingerprints import digest, held_out_count
from yolo_edge.datasets.likeness import Likeness

# A group with more than this share of the images cannot be held out whole.
_LARGEST_WHOLE_SHARE = 0.35
# The frames before a held-out stretch are left out: this many, within these shares of their clip.
_GAP_FRAMES = 5
_LEAST_GAP_SHARE, _MOST_GAP_SHARE = 0.02, 0.1
_STRETCHES = 5


def automatic_split(
    images: Sequence[Path], classes: Sequence[Collection[int]]
) -> tuple[list[int], list[int]]:
    """The indices of the training and the validation images. A few frames may be in neither.

    `classes` has the classes that each image shows.
    """
    if len(images) < 2:
        return [*range(len(images))], [*range(len(images))]
    likeness, spare = Likeness(images), _SpareImages(classes)
    share = held_out_count(len(images)) / len(images)
    held_out: list[int] = []
    left_out: set[int] = set()

    def hold_out_stretch_of(clip: list[int]) -> None:
        stretch, unused = _stretch_of(clip, share, likeness, spare)
        held_out.extend(stretch)
        left_out.update(unused)

    whole = []
    for group in _groups(likeness):
        if len(group) > max(1, _LARGEST_WHOLE_SHARE * len(images)) and _is_long(group, likeness):
            hold_out_stretch_of(group)
        else:
            whole.append(group)
    # In the order of a hash, so that the choice changes little as the set grows.
    digests = [digest(image.stem) for image in images]
    whole.sort(key=lambda group: min(digests[at] for at in group))
    taken = set(_whole_groups(whole, round(share * sum(map(len, whole))), spare))
    held_out.extend(taken)
    if len(held_out) < held_out_count(len(images)) / 2:  # As where each clip shows another class.
        for group in whole:
            if taken.isdisjoint(group) and _is_long(group, likeness):
                hold_out_stretch_of(group)
    shuffled = sorted(range(len(images)), key=digests.__getitem__)
    if not held_out:  # Every image is a copy of one or two others.
        held_out = whole[0] if len(whole) > 1 else shuffled[:1]
    validation = set(held_out)
    training = [at for at in shuffled if at not in validation and at not in left_out]
    return training, [at for at in shuffled if at in validation]


class _SpareImages:
    """Sees to it that no group takes more than half of a class's images away from training."""

    def __init__(self, classes: Sequence[Collection[int]]) -> None:
        self._classes = classes
        counts = Counter(chain.from_iterable(classes))
        self._spare = Counter({class_id: count // 2 for class_id, count in counts.items()})

    def shortfall(self, group: Iterable[int]) -> int:
        """How many images the classes would have too few, with the group held out."""
        return sum(max(0, n - self._spare[class_id]) for class_id, n in self._in(group).items())

    def take(self, group: Iterable[int]) -> None:
        self._spare.subtract(self._in(group))

    def _in(self, group: Iterable[int]) -> Counter[int]:
        return Counter(class_id for at in group for class_id in self._classes[at])


def _groups(likeness: Likeness) -> list[list[int]]:
    """The images that belong together, each group in the order of time."""
    leader = list(range(len(likeness.images)))

    def find(at: int) -> int:
        while leader[at] != at:
            leader[at] = leader[leader[at]]
            at = leader[at]
        return at

    links = likeness.augmented_copies(), likeness.near_duplicates(), likeness.consecutive_frames()
    for first, second in chain(*links):
        leader[find(first)] = find(second)
    groups = defaultdict(list)
    for at in likeness.in_time:
        groups[find(at)].append(at)
    return list(groups.values())


def _is_long(group: list[int], likeness: Likeness) -> bool:
    return len({likeness.origins[at] for at in group}) >= _STRETCHES


def _whole_groups(groups: list[list[int]], wanted: int, spare: _SpareImages) -> list[int]:
    """Takes each group in turn that brings the count nearer to the `wanted` one."""
    taken: list[int] = []
    for group in groups:
        nearer = len(taken) + len(group) / 2 < wanted
        if nearer and (len(group) == 1 or not spare.shortfall(group)):
            spare.take(group)
            taken += group
    return taken


def _stretch_of(
    clip: list[int], share: float, likeness: Likeness, spare: _SpareImages
) -> tuple[list[int], set[int]]:
    """A stretch of a clip to hold out, and the images that then belong to neither side."""
    # A frame's augmented copies count as one frame.
    frames = [list(copies) for _, copies in groupby(clip, likeness.origins.__getitem__)]
    length = max(1, round(share * len(frames)))
    gap = int(np.clip(_GAP_FRAMES, _LEAST_GAP_SHARE * len(frames), _MOST_GAP_SHARE * len(frames)))

    def images(start: int, margin: int) -> list[int]:
        return list(chain.from_iterable(frames[max(start - margin, 0) : start + length + margin]))

    # The latest stretch is best, unless it holds most of a class.
    starts = np.linspace(len(frames) - length, 0, 2 * _STRETCHES - 1).astype(int).tolist()
    start = min(starts, key=lambda start: spare.shortfall(images(start, gap)))
    stretch, with_gaps = images(start, 0), images(start, gap)
    spare.take(stretch)
    training = np.setdiff1d(clip, with_gaps)
    seen = likeness.copies_among(np.array(stretch), training)
    # Where nothing moves, every frame is a near-duplicate, and time is all that can part them.
    unseen = [at for at in stretch if at not in seen]
    held_out = unseen if 2 * len(unseen) >= len(stretch) else stretch
    return held_out, set(with_gaps).difference(held_out)
