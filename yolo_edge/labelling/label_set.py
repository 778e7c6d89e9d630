"""The folder that `data label` writes. It replaces only labels that are as a model left them."""

import csv
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from io import StringIO
from pathlib import Path

from msgspec import structs

from yolo_edge.datasets.model_labels import RECORD, ImageLabels, ModelLabels
from yolo_edge.images.files import encode_image, is_image, read_header, read_image
from yolo_edge.labelling.coco_files import CocoFiles
from yolo_edge.labelling.label_files import LabelFiles
from yolo_edge.labelling.yolo_files import YoloFiles
from yolo_edge.streams.collecting.naming import plain_name
from yolo_edge.streams.collecting.records import IMAGES
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.files import printable, require_local, unused_name, walk, write_atomically

REVIEW = "review.csv"
_FORMATS: dict[str, type[YoloFiles | CocoFiles]] = {"yolo": YoloFiles, "coco": CocoFiles}
_LABEL_SUFFIXES = (".txt", ".json", ".xml", ".yaml", ".yml", ".data")
# What every labelling tool shows. Label Studio's converter knows no other suffix.
_COMMON_SUFFIXES = (".jpg", ".jpeg", ".png")
_COLUMNS = ("image", "doubt", "boxes", "unsure", "model")


@dataclass(frozen=True)
class SetImage:
    """A `file` to label, and its `name` in the set. With `as_it_is`, its bytes can be copied."""

    file: Path
    name: str
    original: tuple[str, int]
    width: int
    height: int
    as_it_is: bool


class LabelSet:
    """Making one checks the folder, and writes nothing."""

    def __init__(self, folder: Path, format: str | None) -> None:
        require_local(folder)
        if folder.exists() and not folder.is_dir():
            raise YoloEdgeError(f"{folder} is a file. Name a folder for the labelled images.")
        self.folder, self._images = folder, folder / IMAGES
        earlier = ModelLabels.of(folder)
        self.format = format or (earlier.format if earlier else "yolo")
        if earlier and (earlier.format != self.format or earlier.format not in _FORMATS):
            raise YoloEdgeError(
                f"{folder} holds {earlier.format} labels. Name another folder for {self.format}."
            )
        self._record = earlier or ModelLabels(format=self.format)
        self._files = self._read_files()
        if not earlier:
            self._require_no_other_labels()
        self._settle_record()
        self._names = {labels.original: name for name, labels in self._record.labelled.items()}
        present = (file.name for file in self._images.glob("*") if is_image(file))
        self._stems = {_stem(name) for name in (*present, *self._record.labelled)}

    @property
    def classes(self) -> list[str]:
        return self._files.names

    @property
    def labelled(self) -> set[str]:
        """The images that a model has labelled at some time."""
        return set(self._record.labelled)

    def entry_for(self, file: Path, root: Path) -> SetImage:
        """An image that already lies in the set stays. Others get a name from their path."""
        header = read_header(file)
        original = (printable(file.name), zlib.crc32(file.read_bytes()))
        # Tools disagree on whether an EXIF tag turns the labels too.
        as_it_is = header.orientation == 1 and file.suffix.lower() in _COMMON_SUFFIXES
        if file.parent.resolve() == self._images.resolve() and original[0] == file.name:
            name = file.name
            if earlier := self._record.labelled.get(name):
                is_a_copy = earlier.original[0] != name
                original = earlier.original if is_a_copy else original
        elif not (name := self._names.get(original, "")):
            name = self._names[original] = self._new_name(file, root, as_it_is)
        return SetImage(file, name, original, header.width, header.height, as_it_is)

    def is_corrected(self, name: str) -> bool:
        """Whether a person has made, changed or deleted the image's labels, or deleted it."""
        labels, image = self._record.labelled.get(name), self._images / name
        # Some tools save beside the image, wherever they read the labels from.
        if any(image.with_suffix(suffix).exists() for suffix in _LABEL_SUFFIXES):
            return True
        if labels is None:
            return self._files.digest(name) is not None
        return self._files.digest(name) != labels.written or not image.exists()

    def is_current(self, entry: SetImage, recipe: str) -> bool:
        labels = self._record.labelled.get(entry.name)
        return labels is not None and (labels.recipe, labels.original) == (recipe, entry.original)

    def uncorrected(self) -> dict[str, ImageLabels]:
        """The images whose labels are still a model's, the least sure first."""
        ranked = sorted(self._record.labelled.items(), key=lambda each: (-each[1].doubt, each[0]))
        return {name: own for name, own in ranked if own.written and not self.is_corrected(name)}

    def save(self, made: Mapping[SetImage, ImageLabels], classes: Sequence[str]) -> int:
        """Saves the images and their labels, and says how many. Corrections since the start win."""
        self._files = self._read_files()
        self._settle_record()
        self._files.add_classes(classes)
        self._images.mkdir(parents=True, exist_ok=True)
        record = self._record
        for entry, labels in made.items():
            if not self.is_corrected(entry.name) and entry.file.exists():
                self._copy_in(entry)
                written = self._files.put(entry.name, labels)
                record.unfinished[entry.name] = structs.replace(labels, written=written)
        saved = len(record.unfinished)
        record.save(self.folder)
        doubts = {name: each.doubt for name, each in (record.labelled | record.unfinished).items()}
        present = (file.name for file in self._images.iterdir() if is_image(file))
        valid = (name for name in present if printable(name) == name)
        self._files.save(sorted(valid, key=lambda name: (-doubts.get(name, -1), name)))
        self._files = self._read_files()
        self._settle_record()
        record.save(self.folder)
        self._write_review()
        return saved

    def _read_files(self) -> LabelFiles:
        return _FORMATS[self.format](self.folder)

    def _settle_record(self) -> None:
        """Takes in those of the unfinished labels that did reach the disk."""
        record = self._record
        for name, labels in record.unfinished.items():
            if self._files.digest(name) == labels.written:
                record.labelled[name] = labels
        record.unfinished = {}
        if not self._files.exist:
            for name, labels in record.labelled.items():
                record.labelled[name] = structs.replace(labels, written=None, recipe="")

    def _require_no_other_labels(self) -> None:
        for file in walk(self.folder):
            if file.suffix.lower() in _LABEL_SUFFIXES and not self._files.is_own(file):
                raise YoloEdgeError(
                    f"{self.folder} holds {file.relative_to(self.folder)}, which may be someone's "
                    f"labels, and no {RECORD}. Name a new folder."
                )

    def _new_name(self, file: Path, root: Path, as_it_is: bool) -> str:
        folders = [part for part in file.relative_to(root).parts[:-1] if part != IMAGES]
        stem = plain_name("_".join([*folders, file.stem]))
        is_jpeg = file.suffix.lower() in (".jpg", ".jpeg")
        suffix = file.suffix.lower() if as_it_is or is_jpeg else ".png"
        namesake = self._images / f"{stem}{suffix}"
        if not (namesake.is_file() and namesake.read_bytes() == file.read_bytes()):
            stem = unused_name(stem, lambda stem: stem.casefold() in self._stems)
        self._stems.add(stem.casefold())
        return f"{stem}{suffix}"

    def _copy_in(self, entry: SetImage) -> None:
        target = self._images / entry.name
        if target.exists():
            return
        if entry.as_it_is:
            write_atomically(target, entry.file.read_bytes())
        else:
            write_atomically(target, encode_image(read_image(entry.file), target.suffix))

    def _write_review(self) -> None:
        """A list that someone has added columns to is theirs, and stays."""
        path, heading = self.folder / REVIEW, ",".join(_COLUMNS).encode()
        if path.exists() and path.read_bytes().splitlines()[:1] != [heading]:
            return
        rows = csv.writer(text := StringIO())
        rows.writerow(_COLUMNS)
        for name, labels in self.uncorrected().items():
            # Neither text can start as a spreadsheet's formula does.
            counts = (len(labels.boxes), len(labels.unsure))
            rows.writerow((f"{IMAGES}/{name}", labels.doubt, *counts, plain_name(labels.model)))
        write_atomically(path, text.getvalue().encode())


def _stem(name: str) -> str:
    return Path(name).stem.casefold()
