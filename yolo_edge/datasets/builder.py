"""Turns the labels that a reader found into checked samples. All formats get the same repairs."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolo_edge.datasets.dataset import Dataset, Sample
from yolo_edge.datasets.locating import StemIndex, as_posix, image_index
from yolo_edge.datasets.overlap import separate
from yolo_edge.datasets.problems import Outcome, Place, Problem
from yolo_edge.datasets.shapes import Box, as_number, scaled, turned
from yolo_edge.datasets.split_names import UNSPLIT
from yolo_edge.images.files import (
    UNREAD_FORMAT,
    ImageHeader,
    is_image,
    is_unread_image,
    read_header,
)
from yolo_edge.support.errors import ImageError, YoloEdgeError
from yolo_edge.support.files import walk
from yolo_edge.support.limits import MAX_CLASSES, require_within

NO_LABEL_FILE = "an image with no label file counts as empty"
_ROUNDING = 0.01  # pixels
# A box's corners as shares of the image stay under this, even if its centre was taken for one.
_MOST_SHARE = 1.5


class Label(NamedTuple):
    place: Place
    class_id: int
    box: Box
    crowd: bool = False
    difficult: bool = False


@dataclass
class Builder:
    path: Path
    splits: dict[str, dict[Path, Sample]] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    _noted: set[tuple[Path, str]] = field(default_factory=set)

    def note(self, place: Place, outcome: Outcome, kind: str, detail: object = "") -> None:
        self.problems.append(Problem(place, outcome, kind, f"{detail!s:.100}"))

    def note_once(self, place: Place, kind: str) -> None:
        """For a repair to all the rows of a set. The first stands for them."""
        if self._is_first(self.path, kind):
            self.note(place, "repaired", kind)

    def note_guess(
        self, place: Place, kind: str, written: str, found: Path, outcome: Outcome = "repaired"
    ) -> None:
        self.problems.append(Problem(place, outcome, kind, f"{written:.200} -> {found}"))

    def note_first_guess(
        self, place: Place, kind: str, written: str, found: Path, outcome: Outcome = "repaired"
    ) -> None:
        """For a file that names thousands of images. Its first guess of a kind stands for all."""
        if self._is_first(place.file, kind):
            self.note_guess(place, kind, written, found, outcome)

    def _is_first(self, file: Path, kind: str) -> bool:
        first = (file, kind) not in self._noted
        self._noted.add((file, kind))
        return first

    def note_unlabelled(self, labelled: set[Path], kind: str) -> None:
        """Notes as skipped the other images in the folders of the labelled ones."""
        folders = {image.parent for image in labelled}
        for image in filter(is_image, walk(self.root)):
            if image not in labelled and image.parent in folders:
                self.note(Place(image), "skipped", kind)

    def note_unread(self, image: Path) -> None:
        self.problems.append(Problem.of(ImageError(image, UNREAD_FORMAT)))

    def note_unreadable(self, labels: Path, error: YoloEdgeError) -> None:
        cause = str(error).removeprefix(f"{labels} ")
        self.note(Place(labels), "error", "the labels cannot be read", f"it {cause}")

    def note_missing(self, place: Place, written: str, stem: str) -> None:
        """For labels whose image is absent, or is there in a format that is not read."""
        if unread := self._unread.closest(stem, (*place.file.parts, *as_posix(written).parts)):
            self.note_unread(unread)
        else:
            self.note(place, "skipped", "the image is not found", written)

    @cached_property
    def _unread(self) -> StemIndex:
        return image_index(self.root, is_unread_image)

    @cached_property
    def root(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    def inside(self, path: Path) -> Path:
        """The path from the set's folder. That folder's name, and those above, say nothing."""
        depth = len(self.root.parts)
        return Path(*path.parts[depth:]) if path.parts[:depth] == self.root.parts else path

    def unrotated(self, place: Place, box: Box, rotation: object, ellipse: bool = False) -> Box:
        """CVAT stores a rotated box as it was before, with the degrees that it was turned by."""
        if not rotation or not math.isfinite(degrees := as_number(rotation)) or not degrees % 180:
            return box
        self.note(place, "repaired", "a box with a rotation became its bounding box", rotation)
        return turned(box, degrees, ellipse)

    def open(self, image: Path) -> ImageHeader | None:
        """Reads only the header. An image that cannot be read is noted."""
        try:
            return read_header(image)
        except ImageError as error:
            self.problems.append(Problem.of(error))
            return None

    def fit(
        self,
        labels: list[Label],
        written: tuple[float | None, float | None],
        header: ImageHeader,
        place: Place,
    ) -> list[Label]:
        """For labels in pixels. Moves them onto the image, if their file states another size."""
        size = (header.width, header.height)
        if _are_shares(labels):
            kind = "these are shares from 0 to 1, not pixels: multiply them by the image's size"
            self.note(labels[0].place, "error", kind, ", ".join(f"{x:g}" for x in labels[0].box))
            return labels
        if written[0] is None or written[1] is None or written == size:
            return labels
        stated = (written[0], written[1])
        detail = f"{stated[0]:g} x {stated[1]:g}, but the image is {size[0]} x {size[1]}"
        if stated == size[::-1] and header.orientation > 4:
            self.note(place, "repaired", "labels ignore the EXIF rotation, and were turned", detail)
            return [label._replace(box=_upright(label.box, header)) for label in labels]
        if min(stated) > 0 and _overflow(labels, size) and not _overflow(labels, stated):
            self.note(place, "repaired", "labels are for a larger image, and were scaled", detail)
            gains = (size[0] / stated[0], size[1] / stated[1])
            return [label._replace(box=scaled(label.box, *gains)) for label in labels]
        self.note(place, "repaired", "the stated size is wrong, so the image's is used", detail)
        return labels

    def add(self, split: str, header: ImageHeader, labels: Sequence[Label]) -> None:
        kept: dict[tuple[int, Box], Label] = {}
        for label in labels:
            if (box := self._checked_box(label, header)) is None:
                continue
            if kept.setdefault((label.class_id, box), label) is not label:
                self.note(label.place, "repaired", "a repeated label was dropped")
        sample = Sample(
            header.path,
            header.width,
            header.height,
            np.array([box for _, box in kept], np.float32).reshape(-1, 4),
            np.array([label.class_id for label in kept.values()], np.int32),
            np.array([label.crowd for label in kept.values()], bool),
            np.array([label.difficult for label in kept.values()], bool),
        )
        if self.splits.setdefault(split, {}).setdefault(header.path, sample) is not sample:
            self.note(Place(header.path), "error", "the image has two sets of labels in one split")

    def add_unlabelled(self, split: str, image: Path) -> None:
        if header := self.open(image):
            self.note(Place(image), "repaired", NO_LABEL_FILE)
            self.add(split, header, ())

    def finish(self, format_name: str, names: Sequence[str]) -> Dataset:
        if not self.splits:
            gravest = min(self.problems, key=lambda p: p.outcome == "repaired", default=None)
            cause = f" {gravest}." if gravest else ""
            raise YoloEdgeError(f"{self.path} gives no usable image.{cause}")
        require_within(self.path, len(names), "classes", MAX_CLASSES)
        if len(self.splits) > 1 and (loose := self.splits.pop(UNSPLIT, None)):
            placed = {image for part in self.splits.values() for image in part}
            for image in sorted(loose.keys() - placed):
                self.note(Place(image), "repaired", "an image in no split was put in train")
                self.splits.setdefault("train", {})[image] = loose[image]
        self.problems.extend(separate(self.splits))
        order = ("train", "val", "test", UNSPLIT)
        splits = {name: list(self.splits[name].values()) for name in order if name in self.splits}
        return Dataset(self.path, format_name, self._distinct(names), splits, self.problems)

    def _distinct(self, names: Sequence[str]) -> tuple[str, ...]:
        """Each on one printable line, since names go into tables and into a .names file."""
        kept: dict[str, None] = {}
        for index, written in enumerate(names):
            name = " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", written).split())
            while not name or name in kept:
                kind = "a blank or repeated class name got its number"
                self.note(Place(self.path), "repaired", kind, repr(written))
                name = f"{name} {index}".strip()
            kept[name] = None
        return tuple(kept)

    def _checked_box(self, label: Label, header: ImageHeader) -> Box | None:
        x1, y1, x2, y2 = label.box
        if not all(map(math.isfinite, label.box)):
            self.note(label.place, "skipped", "a coordinate is missing or not a number")
            return None
        if x1 > x2 or y1 > y2:
            self.note(label.place, "repaired", "swapped corners were put in order")
            (x1, x2), (y1, y2) = sorted((x1, x2)), sorted((y1, y2))
        box = (max(x1, 0), max(y1, 0), min(x2, header.width), min(y2, header.height))
        if min(box[2] - box[0], box[3] - box[1]) < _ROUNDING:
            flat = min(x2 - x1, y2 - y1) < _ROUNDING
            kind = "the box has no area" if flat else "the box lies outside the image"
            self.note(label.place, "skipped", kind, f"{x1:g}, {y1:g}, {x2:g}, {y2:g}")
            return None
        if math.dist(box, (x1, y1, x2, y2)) > _ROUNDING:
            self.note(label.place, "repaired", "a box past the image's edge was clipped")
        return box


def _are_shares(labels: list[Label]) -> bool:
    """Whether all of an image's boxes lie within its first pixel or so."""
    if not all(-1 < side <= _MOST_SHARE for label in labels for side in label.box):
        return False
    return any(side % 1 for label in labels for side in label.box)


def _overflow(labels: list[Label], size: tuple[float, float]) -> bool:
    return any(box[2] > 1.05 * size[0] or box[3] > 1.05 * size[1] for _, _, box, *_ in labels)


def _upright(box: Box, header: ImageHeader) -> Box:
    """Orientations 5 to 8 are a transposition, and then no, one or both mirrorings."""
    y1, x1, y2, x2 = box
    if header.orientation in (6, 7):
        x1, x2 = header.width - x2, header.width - x1
    if header.orientation in (7, 8):
        y1, y2 = header.height - y2, header.height - y1
    return x1, y1, x2, y2
