"""Where a YOLO text set's splits and classes come from: data.yaml, Darknet's .data, or folders."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from yolo_edge.datasets.builder import Builder
from yolo_edge.datasets.classes import numbers_as_names
from yolo_edge.datasets.data_yaml import parse_data_yaml
from yolo_edge.datasets.dataset import Dataset
from yolo_edge.datasets.guessing import DOUBTFUL, GUESSED, is_from_elsewhere
from yolo_edge.datasets.locating import Found, as_posix, locate
from yolo_edge.datasets.problems import Place
from yolo_edge.datasets.split_names import SPLIT_WORDS, UNSPLIT, split_in
from yolo_edge.datasets.text import lines_of
from yolo_edge.datasets.yolo import read_yolo
from yolo_edge.images.files import is_image, is_unread_image
from yolo_edge.model.names import name_lines, read_names
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.files import walk
from yolo_edge.support.limits import MAX_SETTINGS_BYTES

_NAMES_FILES = ("classes.txt", "classes.txt.txt")  # Explorer hides the suffix that is there.


class _Entry(NamedTuple):
    """One of a split's folders, lists or images."""

    split: str
    written: str
    found: Found


def is_names_file(file: Path) -> bool:
    return file.suffix.lower() in (".names", ".labels") or file.name.lower() in _NAMES_FILES


def read_data_yaml(file: Path) -> Dataset:
    manifest, builder = parse_data_yaml(file), Builder(file)
    root = as_posix(manifest.path)
    # A relative `path` starts from the file's folder, or from the folder of data sets round it.
    located = locate(manifest.path, [file.parent, file.parent.parent])
    bases = list(dict.fromkeys([located.path if located else file.parent, file.parent]))

    def find(written: str) -> Found | None:
        found = _source(written, bases[:1])
        if root.parts and (found is None or found.guessed or located is None or located.guessed):
            return _source_without_root(written, root, bases)
        return found

    entries = []
    for key, paths in manifest.entries.items():
        if key in SPLIT_WORDS and not paths:
            raise YoloEdgeError(f"{file}: `{key}` must be a path, or a list of paths.")
        if key in SPLIT_WORDS:
            entries += [(SPLIT_WORDS[key], written, find(written)) for written in paths]
        elif paths and (found := find(paths[0])) and _may_hold_images(found.path, bases):
            kind = "a key names images, but is not train, val or test"
            builder.note(Place(file), "skipped", kind, key)
    sources = _sources(builder, entries, bases[0])
    return read_yolo(builder, sources, manifest.names, manifest.has_keypoints)


def read_darknet_data(file: Path) -> Dataset:
    pairs = (
        line.partition("#")[0].partition("=") for _, line in lines_of(file, MAX_SETTINGS_BYTES)
    )
    # As in Darknet, the first of two equal keys counts.
    values = {
        key.strip().lower(): value.strip().strip('"') for key, _, value in reversed(list(pairs))
    }
    builder, bases = Builder(file), [file.parent, file.parent.parent]
    count = values.get("classes", "")
    classes = int(count[:20]) if count.isdecimal() else None
    names: Sequence[str] | Path = ()
    if written := values.get("names"):
        if (found := locate(written, bases)) is None:
            raise YoloEdgeError(f"{file} says names = {written}, which is not found.")
        if found.guessed:
            builder.note_guess(Place(file, "names"), GUESSED, written, found.path)
        listed = read_names(found.path, classes)
        if count and classes != len(listed):
            raise YoloEdgeError(
                f"{file} says classes = {count}, but {found.path} lists {len(listed)}."
            )
        names = listed if count else found.path
    elif classes:
        names = numbers_as_names(file, classes)
    entries = [
        (split, values[key], _source(values[key], bases))
        for key, split in SPLIT_WORDS.items()
        if values.get(key)
    ]
    return read_yolo(builder, _sources(builder, entries, file.parent), names)


def read_bare(path: Path) -> Dataset:
    """A list of images, or a folder with no manifest, whose subfolders may name splits."""
    files = list(walk(path if path.is_dir() else path.parent))
    sources: dict[str, list[Path]] = {}
    if path.is_dir():
        for file in files:
            if is_image(file) or is_unread_image(file):
                sources.setdefault(split_in(*file.parts[len(path.parts) : -1]), []).append(file)
    else:
        sources[UNSPLIT] = [path]
    names = {name_lines(file): file for file in files if is_names_file(file)}
    if len(names) > 1:
        listed = " and ".join(map(str, names.values()))
        raise YoloEdgeError(f"{listed} list different classes. Choose with a data.yaml.")
    own = next((file for lines, file in names.items() if lines), None)
    return read_yolo(Builder(path), sources, own or _names_of_whole_set(path))


def _names_of_whole_set(split: Path) -> list[str]:
    """For one split's folder, such as Roboflow's `test`: those in the data.yaml beside it."""
    file = split.parent / "data.yaml"
    if split.name.lower() in SPLIT_WORDS and file.is_file():
        return parse_data_yaml(file).names
    return []


def _sources(
    builder: Builder, wanted: list[tuple[str, str, Found | None]], start: Path
) -> dict[str, list[Path]]:
    """From each entry's split, its written path and what was found for it."""
    file = builder.path
    if not wanted:
        raise YoloEdgeError(f"{file} names no images. Add a line for `train`.")
    entries = [_Entry(split, written, found) for split, written, found in wanted if found]
    missing = [f"{split}: {written}" for split, written, found in wanted if not found]
    if not entries:
        raise YoloEdgeError(
            f"{file}: a split's images are not found ({missing[0]:.200}). Paths start from {start}."
        )
    for entry in dict.fromkeys(missing):
        builder.note(Place(file), "skipped", "a split's images are not found", entry)

    spellings = defaultdict(set)
    for _, written, found in entries:
        spellings[found.path].add(as_posix(written))
    # A set that has moved lost the same folders from all its paths. Its first split says which.
    order = list(SPLIT_WORDS.values())
    entries.sort(key=lambda entry: order.index(entry.split))
    origins = [entry.found.dropped for entry in entries if is_from_elsewhere(entry.found)]
    stayed = any(not entry.found.guessed for entry in entries)

    sources: dict[str, list[Path]] = {}
    for split, written, found in dict.fromkeys(entries):
        elsewhere = is_from_elsewhere(found) and (stayed or found.dropped != origins[0])
        place = Place(file, split)
        if elsewhere or (found.guessed and len(spellings[found.path]) > 1):
            builder.note_guess(place, DOUBTFUL, written, found.path, "error")
            continue
        if found.guessed:
            builder.note_guess(place, GUESSED, written, found.path)
        elif _has_twin_inside(written, found, start):
            kind = "a path leads out of the set, which has that folder too: to use it, drop the ../"
            builder.note_guess(place, kind, written, found.path)
        sources.setdefault(split, []).append(found.path)
    return sources


def _source(written: str, bases: Sequence[Path]) -> Found | None:
    """A folder is never taken for another split's: valid/images must not become images."""
    path = as_posix(written)
    if not path.parts:
        return Found(bases[0])
    found = locate(written, bases)
    if found and found.guessed and found.dropped[-1].lower() in SPLIT_WORDS:
        return found if found.path.parts[-found.kept - 1] == found.dropped[-1] else None
    return found


def _may_hold_images(path: Path, bases: Sequence[Path]) -> bool:
    return path not in bases and (path.is_dir() or path.suffix.lower() == ".txt")


def _has_twin_inside(written: str, found: Found, start: Path) -> bool:
    """Roboflow writes ../train/images for the folder that is beside its data.yaml."""
    parts = as_posix(written).parts
    twin = start.joinpath(*parts[1:])
    return len(parts) > 1 and parts[0] == ".." and twin != found.path and twin.exists()


def _source_without_root(written: str, root: PurePosixPath, bases: Sequence[Path]) -> Found | None:
    """For an entry that is not under the data.yaml's `path`, or where that itself is not found."""
    found = _source(written, bases)
    if found is None or (as_posix(written).is_absolute() and not found.guessed):
        return found
    whole = root / as_posix(written)
    return found._replace(guessed=True, dropped=whole.parts[: len(whole.parts) - found.kept])
