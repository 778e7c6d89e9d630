"""Finding the files that labels name, after a set has been moved, zipped or made on Windows."""

import os
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath

from yolo_edge.images import is_image

IMAGE_FOLDERS = ("images", "JPEGImages")


def walk(folder: Path) -> Iterator[Path]:
    """Every file that is not hidden, in sorted order. Links to folders are followed once."""
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(n for n in folders if not n.startswith(".") and n != "__MACOSX")
        yield from (Path(parent, name) for name in sorted(files) if not name.startswith("."))


def as_posix(written: str) -> PurePosixPath:
    return PurePosixPath(written.strip().strip('"').replace("\\", "/"))


def locate(written: str, bases: Sequence[Path]) -> Path | None:
    """The longest tail of a written path that exists under one of `bases`."""
    parts = as_posix(written).parts
    tails = (base.joinpath(*parts[start:]) for start in range(len(parts)) for base in bases)
    # Unlike Path.exists, this gives False for a name that is too long or holds a NUL.
    return next((Path(os.path.normpath(p)) for p in tails if os.path.exists(p)), None)  # noqa: PTH110


def stem_key(stem: str) -> str:
    """Windows ignores case, and macOS stores accents as separate characters."""
    return unicodedata.normalize("NFC", stem).casefold()


class StemIndex:
    """Files by their names without the suffix."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._unread = files

    @cached_property
    def _files(self) -> dict[str, list[Path]]:
        files: dict[str, list[Path]] = {}
        for file in self._unread:
            files.setdefault(stem_key(file.stem), []).append(file)
        return files

    def closest(self, stem: str, hints: Iterable[str]) -> Path | None:
        """Of the files so named, the one whose path has the most of `hints` among its parts."""
        wanted = set(hints)
        named = self._files.get(stem_key(stem), [])
        ranks = [len(wanted.intersection(file.parts)) for file in named]
        if not ranks or ranks.count(max(ranks)) > 1:
            return None
        return named[ranks.index(max(ranks))]


def image_index(root: Path) -> StemIndex:
    """The images under `root` or, if it holds only labels, in an images folder beside it."""

    def images() -> Iterator[Path]:
        for folder in (root, *(root.parent / name for name in IMAGE_FOLDERS)):
            if found := list(filter(is_image, walk(folder))):
                yield from found
                return

    return StemIndex(images())
