"""Deciding which written paths may be guessed, and saying so.

A path that exists is used as it is written. One that does not may belong to a set that has moved,
or to another set that is not here. Only in the first case may a namesake stand in for it.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path, PurePath
from typing import NamedTuple

from yolo_edge.datasets.builder import Builder
from yolo_edge.datasets.locating import (
    IMAGE_FOLDERS,
    Found,
    as_posix,
    image_index,
    locate,
    stem_key,
)
from yolo_edge.datasets.problems import Place
from yolo_edge.datasets.split_names import UNSPLIT, split_in
from yolo_edge.images.files import UNREAD_FORMAT, is_image, is_unread_image

GUESSED = "a path does not exist as written, and was guessed"
DOUBTFUL = "a path does not exist, and its namesake may be another set's, so correct the path"


class Wanted(NamedTuple):
    """An image that a file names. Its path may start from any of `bases`.

    `split` is the one that it belongs to, where the naming file tells.
    """

    place: Place
    written: str
    bases: tuple[Path, ...]
    split: str = UNSPLIT


def find_images(builder: Builder, wanted: Sequence[Wanted]) -> list[Path | None]:
    """Takes all of a set's images at once. It notes guesses, and the images that are missing."""
    finder = _Finder(builder)
    found = [finder.find(one) for one in wanted]
    claimed = {one.path for one in found if one and not one.guessed}
    guessers = defaultdict(set)
    for one, own in zip(wanted, found, strict=True):
        if own and own.guessed:
            guessers[own.path].add((as_posix(one.written), one.bases))
    # A guess must not land on an image that another path stands for.
    taken = {path for path, by in guessers.items() if path in claimed or len(by) > 1}

    images: list[Path | None] = []
    by_file = defaultdict(list)
    for one, own in zip(wanted, found, strict=True):
        if own and own.guessed and own.path in taken:
            own = None
        if own and claimed and is_from_elsewhere(own):
            builder.note_first_guess(one.place, DOUBTFUL, one.written, own.path, "error")
        elif own and own.guessed:
            builder.note_first_guess(one.place, GUESSED, one.written, own.path)
        images.append(own.path if own else None)
        by_file[one.place.file].append((one, own))
    for file, pairs in by_file.items():
        missing = [one for one, own in pairs if own is None]
        if len(missing) == len(pairs) > 1:
            first = missing[0].written
            cause = f"{first} {UNREAD_FORMAT}" if is_unread_image(Path(first)) else first
            builder.note(Place(file), "skipped", "none of its images is found", cause)
        else:
            for one in missing:
                builder.note_missing(one.place, one.written, as_posix(one.written).stem)
    return images


def is_from_elsewhere(found: Found) -> bool:
    """Whether the guess dropped the name of a folder outside the set, as in ../night/val/images.

    That is natural where a whole set has moved, but not where its other paths are as written.
    """
    if not any(part != ".." for part in found.dropped):
        return False
    first, last = found.dropped[0], found.dropped[-1]
    outside = first in ("..", "~") or first.startswith("/") or first.endswith(":")
    return outside and last not in found.path.parts[-found.kept - 1 :]


def in_another_split(found: PurePath, written: PurePath, split: str = UNSPLIT) -> bool:
    """A missing train/0001.jpg must not be taken for val/0001.jpg.

    `split` counts where the written path itself names none.
    """
    if found.parts[-2:] == written.parts[-2:] and found.parent.name not in IMAGE_FOLDERS:
        return False
    found_in, written_in = (split_in(*reversed(path.parts[-3:-1])) for path in (found, written))
    return len({found_in, split if written_in == UNSPLIT else written_in} - {UNSPLIT}) > 1


class _Finder:
    def __init__(self, builder: Builder) -> None:
        self._inside = builder.inside
        self._index = image_index(builder.root)
        self._image_folder = cache(_image_folder)

    def find(self, wanted: Wanted) -> Found | None:
        written = as_posix(wanted.written)
        for found in self._candidates(wanted):
            if not found.guessed:
                return found
            # Where the written folder is there with other images, this one is simply gone.
            folder = self._image_folder(str(written.parent), wanted.bases)
            if (folder is None or folder in found.path.parents) and not in_another_split(
                self._inside(found.path), written, wanted.split
            ):
                return found
        return None

    def _candidates(self, wanted: Wanted) -> Iterator[Found]:
        if (found := locate(wanted.written, wanted.bases)) and is_image(found.path):
            yield found
        written = as_posix(wanted.written)
        hints = (*written.parts, *(base.name for base in wanted.bases))
        if namesake := self._index.closest(written.stem, hints):
            # Windows and macOS would find it as it is written.
            spelt_alike = (stem_key(str(base / written)) for base in wanted.bases)
            exact = stem_key(str(namesake)) in spelt_alike
            yield Found(namesake, not exact, () if exact else written.parts[:-1], 1)


def _image_folder(written: str, bases: tuple[Path, ...]) -> Path | None:
    found = locate(written, bases)
    holds_images = found and found.path.is_dir() and any(map(is_image, found.path.iterdir()))
    return found.path if found and holds_images else None
