"""What a model records of its training data, so that it is never scored on its training images.

A fingerprint is the marks of a few training images, a "/", and the marks of the validation images.
Marks are made from names, so they still tell a set after it has moved, grown or been converted.
"""

import hashlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

_HELD_OUT_SHARE = 0.2
_MOST_HELD_OUT = 5000
_TRAINING_MARKS = 16


def fingerprint(training: Sequence[Path], validation: Sequence[Path]) -> str:
    shared = _shared_stems([*training, *validation])
    marks = (_exact_mark(image) if image.stem in shared else _mark(image) for image in validation)
    held_out = sorted(marks)[:_MOST_HELD_OUT]
    return " ".join([*sorted(set(map(_mark, training)))[-_TRAINING_MARKS:], "/", *held_out])


def was_trained_on(trained_on: str, images: Sequence[Path]) -> bool:
    """Whether the model with this fingerprint learnt from any of these images."""
    marks = set(trained_on.partition("/")[0].split())
    return bool(marks) and not marks.isdisjoint(map(_mark, images))


def held_out_from(trained_on: str, images: Sequence[Path]) -> set[Path]:
    """Those of a set's images that the model with this fingerprint was validated on."""
    _, recorded, text = trained_on.partition("/")
    if not recorded:  # Models of version 0.2.0 were validated on a share chosen by name alone.
        return set(split_by_name(images)[1])
    marks, shared = set(text.split()), _shared_stems(images)
    return {
        image
        for image in images
        if (image.stem not in shared and _mark(image) in marks) or _exact_mark(image) in marks
    }


def split_by_name(images: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """Ordered by a hash of the name, so adding an image moves at most one other across."""
    if len(images) < 2:
        return list(images), list(images)
    shuffled = sorted(images, key=lambda image: digest(image.stem))
    count = held_out_count(len(images))
    return shuffled[count:], shuffled[:count]


def held_out_count(images: int) -> int:
    return min(max(1, round(images * _HELD_OUT_SHARE)), _MOST_HELD_OUT)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()


def _mark(image: Path) -> str:
    return digest(image.stem)[:12]


def _exact_mark(image: Path) -> str:
    """Tells apart images of one name, such as the first frame in each clip's folder."""
    return digest(f"{image.stem}/{image.stat().st_size}")[:12]


def _shared_stems(images: Sequence[Path]) -> set[str]:
    counts = Counter(image.stem for image in set(images))
    return {stem for stem, count in counts.items() if count > 1}
