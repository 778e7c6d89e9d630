"""The files that name a YOLO text set's splits and classes: data.yaml and Darknet's .data."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import yaml

from yolo_edge.datasets.dataset import UNSPLIT, Dataset, split_in
from yolo_edge.datasets.locating import as_posix, locate, walk
from yolo_edge.datasets.problems import Place, Problem
from yolo_edge.datasets.text import lines_of
from yolo_edge.datasets.yolo import read_yolo
from yolo_edge.errors import YoloEdgeError
from yolo_edge.files import read_text
from yolo_edge.images import is_image
from yolo_edge.names import read_names

MAX_YAML_BYTES = 1 << 20


class _Yaml(msgspec.Struct):
    names: list[str] | dict[int, str] | None = None
    nc: int | None = None
    path: str = ""
    train: str | list[str] = ""
    val: str | list[str] = ""
    valid: str | list[str] = ""
    test: str | list[str] = ""
    kpt_shape: object = None


def is_data_yaml(file: Path) -> bool:
    keys = {line.partition(b":")[0].strip() for line in file.read_bytes().splitlines()}
    return b"names" in keys or b"nc" in keys or file.stem == "data"


def read_data_yaml(file: Path) -> Dataset:
    manifest = _parse_yaml(file)
    if manifest.kpt_shape:
        raise YoloEdgeError(
            f"{file} has kpt_shape, so its labels are poses. Export the set for object detection."
        )
    names = manifest.names
    if isinstance(names, dict):
        if sorted(names) != list(range(len(names))):
            raise YoloEdgeError(f"{file}: names must be numbered from 0, with no gaps.")
        names = [names[index] for index in range(len(names))]
    if names and manifest.nc not in (None, len(names)):
        raise YoloEdgeError(f"{file} says nc: {manifest.nc}, but lists {len(names)} names.")
    # Roboflow writes ../train/images for a folder that is beside the file, so that comes first.
    root = locate(manifest.path, [file.parent, file.parent.parent])
    bases = [root, file.parent] if root else [file.parent]
    written = {"train": manifest.train, "val": manifest.val or manifest.valid}
    written["test"] = manifest.test
    entries = {
        split: [value] if isinstance(value, str) else value
        for split, value in written.items()
        if value not in ("", "~", "null")
    }
    return _read_entries(file, entries, bases, names and [name.strip() for name in names])


def read_darknet_data(file: Path) -> Dataset:
    pairs = (line.partition("#")[0].partition("=") for _, line in lines_of(file))
    values = {key.strip(): value.strip() for key, _, value in reversed(list(pairs))}
    bases = [file.parent, file.parent.parent]
    names = None
    if written := values.get("names"):
        if (names_file := locate(written, bases)) is None:
            raise YoloEdgeError(f"{file} says names = {written}, which is not found.")
        names = read_names(names_file)
        if values.get("classes", str(len(names))) != str(len(names)):
            raise YoloEdgeError(
                f"{file} says classes = {values['classes']}, but {names_file} lists {len(names)}."
            )
    entries = {
        split_in(key): [values[key]] for key in ("train", "valid", "test") if values.get(key)
    }
    return _read_entries(file, entries, bases, names)


def read_bare(path: Path) -> Dataset:
    """A list of images, or a folder with no manifest, whose subfolders may name splits."""
    root = path if path.is_dir() else path.parent
    sources: dict[str, list[Path]] = {}
    if path.is_dir():
        for image in filter(is_image, walk(path)):
            sources.setdefault(split_in(*image.parent.relative_to(path).parts), []).append(image)
    else:
        sources[UNSPLIT] = [path]
    names = {
        read_names(file): file
        for file in walk(root)
        if file.name.lower() == "classes.txt" or file.suffix in (".names", ".labels")
    }
    if len(names) > 1:
        listed = " and ".join(map(str, names.values()))
        raise YoloEdgeError(f"{listed} list different classes. Choose with a data.yaml.")
    return read_yolo(path, sources, next(iter(names), None))


def _parse_yaml(file: Path) -> _Yaml:
    if file.stat().st_size > MAX_YAML_BYTES:
        raise YoloEdgeError(f"{file} is over the limit of {MAX_YAML_BYTES:,} bytes for data.yaml.")
    try:
        # This loader builds only text, lists and maps, so a class named `no` or `007` stays so.
        content = yaml.load(read_text(file), yaml.BaseLoader)
        return msgspec.convert(content, _Yaml, strict=False)
    except (yaml.YAMLError, msgspec.ValidationError, RecursionError) as error:
        raise YoloEdgeError(f"{file} is not a valid data.yaml: {error}") from error


def _read_entries(
    file: Path, entries: dict[str, list[str]], bases: list[Path], names: Sequence[str] | None
) -> Dataset:
    if not entries:
        raise YoloEdgeError(f"{file} names no images. Add a line for `train`.")
    if entries.get("val") == entries.get("train"):
        entries.pop("val", None)
    sources: dict[str, list[Path]] = {}
    missing = []
    for split, written_paths in entries.items():
        for written in dict.fromkeys(written_paths):
            if found := _source(written, bases):
                sources.setdefault(split, []).append(found)
            else:
                kind = "a split's images are not found"
                missing.append(Problem(Place(file), "skipped", kind, f"{split}: {written}"))
    if not sources:
        raise YoloEdgeError(f"{missing[0]}. Paths start from {bases[0]}.")
    dataset = read_yolo(file, sources, names)
    dataset.problems.extend(missing)
    return dataset


def _source(written: str, bases: list[Path]) -> Path | None:
    """A folder is never taken for another split's: valid/images must not become images."""
    path = as_posix(written)
    if not path.parts:
        return bases[0]
    found = locate(str(path).removeprefix("../"), bases) or locate(written, bases)
    in_split_folder = path.parent.name.isalpha() and split_in(path.parent.name) != UNSPLIT
    return None if found and in_split_folder and found.parent.name != path.parent.name else found
