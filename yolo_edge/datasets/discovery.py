"""From one path to a data set, whatever its format."""

import codecs
import logging
import os
from collections.abc import Callable
from itertools import groupby
from pathlib import Path

from yolo_edge.datasets.coco import is_coco, read_coco
from yolo_edge.datasets.cvat import is_cvat, read_cvat
from yolo_edge.datasets.data_yaml import is_data_yaml
from yolo_edge.datasets.dataset import Dataset, NoDatasetError
from yolo_edge.datasets.labelme import is_labelme, read_labelme
from yolo_edge.datasets.locating import stem_key
from yolo_edge.datasets.manifests import is_names_file, read_bare, read_darknet_data, read_data_yaml
from yolo_edge.datasets.model_labels import RECORD, with_model_labels
from yolo_edge.datasets.problems import report
from yolo_edge.datasets.text import json_ends
from yolo_edge.datasets.voc import is_voc, read_voc
from yolo_edge.images.files import IMAGE_SUFFIXES
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.files import walk

log = logging.getLogger(__name__)

_YAML = (".yaml", ".yml")
# Keys of Label Studio's JSON, in its full and its short form.
_LABEL_STUDIO_KEYS = (b'"from_name"', b'"rectanglelabels"', b'"polygonlabels"', b'"file_upload"')
_EXPECTED = (
    "Expected a data.yaml, a Darknet .data file, a COCO JSON file, CVAT's XML, or a folder with "
    "one of those, with Pascal VOC XML or LabelMe JSON files, or with images and YOLO text files."
)


def load_dataset(path: str | os.PathLike[str]) -> Dataset:
    """Reads a set for use: repairs are logged, and a label with no clear meaning is an error."""
    dataset = read_dataset(path)
    report(dataset.problems, Path(path))
    if dataset.model_labelled:
        log.info("%s has %d model-labelled images.", path, len(dataset.model_labelled))
    return dataset


def read_dataset(path: str | os.PathLike[str]) -> Dataset:
    """Reads a set and only records its problems. The files are never changed."""
    # Not resolved: a link named `images` must stay beside its `labels`.
    return with_model_labels(_read(Path(os.path.abspath(path))))  # noqa: PTH100


def _read(path: Path) -> Dataset:
    if path.is_dir():
        return _read_folder(path)
    suffix = path.suffix.lower()
    if suffix in (".zip", ".tar", ".gz", ".tgz"):
        raise YoloEdgeError(f"{path} is an archive. Unpack it, and pass the folder.")
    if not os.path.exists(path):  # noqa: PTH110
        raise YoloEdgeError(f"{path} does not exist.")
    if suffix in _YAML:
        return read_data_yaml(path)
    if suffix == ".data":
        return read_darknet_data(path)
    if suffix == ".json":
        _refuse_label_studio([path])
        return read_labelme(path, [path]) if is_labelme(path) else read_coco(path, [path])
    if suffix == ".txt":
        return read_bare(path)
    if suffix == ".xml" and is_cvat(path):
        return read_cvat(path, [path])
    raise NoDatasetError(f"{path} is not a data set. {_EXPECTED}")


def _read_folder(root: Path) -> Dataset:
    files: dict[str, list[Path]] = {}
    for file in walk(root):
        if file.name != RECORD:
            files.setdefault(file.suffix.lower(), []).append(file)

    def near_top(*suffixes: str) -> list[Path]:
        found = (file for suffix in suffixes for file in files.get(suffix, ()))
        return [file for file in found if len(file.parts) - len(root.parts) <= 3]

    manifests = [*filter(is_data_yaml, near_top(*_YAML)), *near_top(".data")]
    if len(own := [file for file in manifests if file.parent == root]) == 1:
        return _read(own[0])
    coco = [file for file in near_top(".json") if is_coco(file) and not _is_label_studio(file)]
    voc = _with_their_neighbours(files.get(".xml", []), is_voc)
    voc_folders = {file.parent for file in voc}
    voc_roots = sorted({f.parent for f in voc_folders if (f.parent / "ImageSets").is_dir()})
    choices = [*manifests, *coco[:1], *(voc_roots or [file.parent for file in voc[:1]])]
    if len(choices) > 1:
        listed = ", ".join(map(str, choices))
        raise YoloEdgeError(f"{root} holds more than one set of labels. Name one: {listed}")
    if manifests:
        return _read(manifests[0])
    if coco:
        return read_coco(root, coco)
    if voc:
        return read_voc(voc_roots[0] if voc_roots else root, voc)
    # People convert a labelling tool's own files to YOLO text and keep them, so they come last.
    texts = files.get(".txt", [])
    stems = {stem_key(file.stem) for suffix in IMAGE_SUFFIXES for file in files.get(suffix, ())}
    if any(stem_key(file.stem) in stems for file in texts):
        return read_bare(root)
    if cvat := list(filter(is_cvat, near_top(".xml"))):
        return read_cvat(root, cvat)
    if labelme := _with_their_neighbours(files.get(".json", []), is_labelme):
        return read_labelme(root, labelme)
    _refuse_label_studio(near_top(".json"))
    if any(is_names_file(file) or file.parent.name.lower() == "labels" for file in texts):
        return read_bare(root)  # A set whose labels fit no image.
    raise NoDatasetError(f"No labels were found in {root}. {_EXPECTED}")


def _with_their_neighbours(files: list[Path], is_wanted: Callable[[Path], bool]) -> list[Path]:
    """A damaged file among good ones is to be reported, not passed over."""
    by_folder = groupby(files, lambda file: file.parent)
    folders = {folder for folder, own in by_folder if any(map(is_wanted, own))}
    return [file for file in files if file.parent in folders]


def _refuse_label_studio(files: list[Path]) -> None:
    if file := next(filter(_is_label_studio, files), None):
        raise YoloEdgeError(
            f"{file} is Label Studio's own JSON, which is not read. In Label Studio, choose "
            'Export and then "YOLO with Images" or "COCO with Images".'
        )


def _is_label_studio(file: Path) -> bool:
    ends = json_ends(file)
    is_list = ends.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"[")
    return is_list and any(key in ends for key in _LABEL_STUDIO_KEYS)
