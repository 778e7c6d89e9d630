"""What a model records of its training data, so that it is never scored on its training images.

A fingerprint is the marks of a few training images, a "/", and the marks of the validation images.
Marks are made from names, so they still tell a set after it has moved, grown or been converted.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from yolo_edge.datasets.origins import name_before_upload

_HELD_OUT_SHARE = 0.2
_MOST_HELD_OUT = 5000
_TRAINING_MARKS = 16


def fingerprint(training: Sequence[Path], validation: Sequence[Path]) -> str:
    shared = _repeated(image.stem for image in {*training, *validation})
    recorded = sorted(validation, key=lambda image: _mark(image.stem))[:_MOST_HELD_OUT]
    held_out = {_mark(image.stem) for image in recorded if image.stem not in shared}
    # Each has an exact mark too, since images of the same name may join the set later.
    held_out |= {_exact_mark(image.stem, image) for image in recorded}
    learnt = sorted({_mark(image.stem) for image in training})[-_TRAINING_MARKS:]
    return " ".join([*learnt, "/", *sorted(held_out)])


def was_trained_on(trained_on: str, images: Sequence[Path]) -> bool:
    """Whether the model with this fingerprint learnt from any of these images."""
    return bool(_names_at_training(trained_on, images))


def held_out_from(trained_on: str, images: Sequence[Path]) -> set[Path]:
    """Those of a set's images that the model with this fingerprint was validated on."""
    names = _names_at_training(trained_on, images)
    _, recorded, text = trained_on.partition("/")
    if not recorded:  # Models of version 0.2.0 were validated on a share chosen by name alone.
        return set(split_by_name(list(names), names.__getitem__)[1])
    marks, shared = set(text.split()), _repeated(names.values())
    return {
        image
        for image, name in names.items()
        if (name not in shared and _mark(name) in marks) or _exact_mark(name, image) in marks
    }


def split_by_name(
    images: Sequence[Path], name_of: Callable[[Path], str] = lambda image: image.stem
) -> tuple[list[Path], list[Path]]:
    """Ordered by a hash of the name, so adding an image moves at most one other across."""
    if len(images) < 2:
        return list(images), list(images)
    shuffled = sorted(images, key=lambda image: digest(name_of(image)))
    count = held_out_count(len(images))
    return shuffled[count:], shuffled[:count]


def held_out_count(images: int) -> int:
    return min(max(1, round(images * _HELD_OUT_SHARE)), _MOST_HELD_OUT)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()


def _names_at_training(trained_on: str, images: Sequence[Path]) -> dict[Path, str]:
    """The images' names as that model knew them. Empty if it learnt from none of them."""
    marks = set(trained_on.partition("/")[0].split())
    if not marks:
        return {}
    for earlier_name in (str, name_before_upload):
        names = {image: earlier_name(image.stem) for image in images}
        if not marks.isdisjoint(map(_mark, names.values())):
            return names
    return {}


def _mark(name: str) -> str:
    return digest(name)[:12]


def _exact_mark(name: str, image: Path) -> str:
    """Tells apart images of one name, such as the first frame in each clip's folder."""
    return _mark(f"{name}/{image.stat().st_size}")


def _repeated(names: Iterable[str]) -> set[str]:
    return {name for name, count in Counter(names).items() if count > 1}
