"""Writing YOLO labels.

Label Studio's converter reads classes.txt and flat folders `images` and `labels`. CVAT refuses that
layout, since it wants a folder for each split, so it gets the same labels as cvat.zip.
"""

from collections.abc import Sequence
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import yaml

from yolo_edge.datasets.data_yaml import parse_data_yaml
from yolo_edge.datasets.model_labels import ImageLabels, agreed_names
from yolo_edge.labelling.label_files import LabelFiles, digest_of
from yolo_edge.model.names import name_lines
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.files import read_bytes, read_text, replacing, write_atomically
from yolo_edge.support.limits import MAX_LABEL_BYTES

_HEADING = "# Model-labelled by yolo-edge. model-labels.json tells which labels are the model's.\n"
_ZIP_MARK = b"yolo-edge"


class YoloFiles(LabelFiles):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._yaml, self._classes = folder / "data.yaml", folder / "classes.txt"
        self._in_yaml = parse_data_yaml(self._yaml).names if self._yaml.exists() else []
        self._in_text = list(name_lines(self._classes)) if self._classes.exists() else []
        self.names = agreed_names(self._in_yaml, self._in_text, folder)
        if not self.names and any((folder / "labels").glob("*.txt")):
            raise YoloEdgeError(
                f"{folder} has labels, but nothing says what their class numbers mean. List the "
                "classes in classes.txt there, one a line."
            )
        self._unsaved: dict[str, bytes] = {}

    @property
    def exist(self) -> bool:
        return (self.folder / "labels").is_dir()

    def is_own(self, file: Path) -> bool:
        is_label = file.parent == self.folder / "labels" and file.suffix == ".txt"
        return is_label or file == self._classes

    def digest(self, image: str) -> str | None:
        content = self._content(image)
        return None if content is None else digest_of(content)

    def put(self, image: str, labels: ImageLabels) -> str:
        rows = []
        for name, x1, y1, x2, y2, _ in labels.boxes:
            x, width = (x1 + x2) / 2 / labels.width, (x2 - x1) / labels.width
            y, height = (y1 + y2) / 2 / labels.height, (y2 - y1) / labels.height
            rows.append(f"{self.names.index(name)} {x:.6f} {y:.6f} {width:.6f} {height:.6f}\n")
        self._unsaved[image] = "".join(rows).encode()
        return digest_of(self._unsaved[image])

    def save(self, order: Sequence[str]) -> None:
        if self.names != self._in_yaml:
            write_atomically(self._yaml, self._extended_yaml().encode())
        if self.names != self._in_text:
            write_atomically(self._classes, "".join(f"{name}\n" for name in self.names).encode())
        (self.folder / "labels").mkdir(exist_ok=True)
        for image, content in self._unsaved.items():
            write_atomically(self._file(image), content)
        self._write_for_cvat(order)

    def _file(self, image: str) -> Path:
        return (self.folder / "labels" / image).with_suffix(".txt")

    def _content(self, image: str) -> bytes | None:
        file = self._file(image)
        return read_bytes(file, MAX_LABEL_BYTES) if file.exists() else None

    def _extended_yaml(self) -> str:
        """With whatever else someone has added to it, such as a val split."""
        entries = {"train": "images"}
        if self._yaml.exists():
            entries = yaml.load(read_text(self._yaml), yaml.BaseLoader)
        others = {key: entries[key] for key in entries if key.lower() not in ("names", "nc")}
        return _HEADING + self._as_yaml(others)

    def _as_yaml(self, entries: dict[str, str]) -> str:
        named = {**entries, "names": dict(enumerate(self.names))}
        return yaml.safe_dump(named, allow_unicode=True, sort_keys=False)

    def _write_for_cvat(self, images: Sequence[str]) -> None:
        """Labels only, as for a task that has the images. It replaces no archive but our own."""
        path = self.folder / "cvat.zip"
        if path.exists() and not read_bytes(path, path.stat().st_size).endswith(_ZIP_MARK):
            return
        with replacing(path) as scratch, ZipFile(scratch, "w", ZIP_DEFLATED) as archive:
            archive.comment = _ZIP_MARK
            archive.writestr("data.yaml", self._as_yaml({"path": ".", "train": "train.txt"}))
            archive.writestr("train.txt", "".join(f"images/train/{image}\n" for image in images))
            for image in images:
                name = f"labels/train/{self._file(image).name}"
                archive.writestr(name, self._content(image) or b"")
