"""CVAT's own XML, "for images" and "for video": one file for a task or a project."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from yolo_edge.datasets.builder import Builder, Label
from yolo_edge.datasets.dataset import Dataset
from yolo_edge.datasets.guessing import Wanted, find_images
from yolo_edge.datasets.locating import IMAGE_FOLDERS
from yolo_edge.datasets.problems import Place
from yolo_edge.datasets.shapes import Box, as_number, bounding_box
from yolo_edge.datasets.split_names import split_in
from yolo_edge.datasets.text import is_true
from yolo_edge.datasets.xml_files import XML_ERRORS, parse_xml, place_of, xml_start
from yolo_edge.images.files import is_image
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.limits import MAX_CVAT_BYTES

_SHAPES = ("box", "polygon", "ellipse", "mask")
_LABELS_WITH_NO_BOX = ("tag", "points", "polyline", "skeleton", "cuboid")
_FRAME = re.compile(r"frame_(\d{1,9})")


class _Image(NamedTuple):
    """`shapes` holds each shape with its label's name, which a track gives to all of its own."""

    wanted: Wanted
    size: tuple[float, float]
    shapes: list[tuple[str, Element]]


def is_cvat(file: Path) -> bool:
    return bool(re.search(rb"<annotations[\s>]", xml_start(file)))


def read_cvat(path: Path, files: Sequence[Path]) -> Dataset:
    builder = Builder(path)
    class_ids: dict[str, int] = {}
    images: list[_Image] = []
    for file in files:
        try:
            tree = parse_xml(file, MAX_CVAT_BYTES)
        except XML_ERRORS as error:
            raise YoloEdgeError(f"{file} is not valid XML: {error}.") from error
        for name in _declared_names(tree):
            class_ids.setdefault(name, len(class_ids))
        hints = (file.stem, *reversed(builder.inside(file).parent.parts))
        own = [*_stills(tree, file, hints), *_frames(tree, file, hints)]
        if not own:
            raise YoloEdgeError(f"{file} is CVAT's XML, but holds no <image> and no <track>.")
        images += own
    found = find_images(builder, [image.wanted for image in images])
    for (wanted, size, shapes), image in zip(images, found, strict=True):
        if image and (header := builder.open(image)):
            labels = list(_labels(builder, wanted.place.file, shapes, class_ids))
            builder.add(wanted.split, header, builder.fit(labels, size, header, wanted.place))
    return builder.finish("CVAT", list(class_ids))


def _declared_names(tree: Element) -> Iterator[str]:
    for label in tree.iterfind("meta/*/labels/label"):
        name = label.findtext("name", "").strip()
        # A skeleton's points are labels too, with a parent.
        has_boxes = label.findtext("type") not in _LABELS_WITH_NO_BOX and not label.findtext(
            "parent"
        )
        if name and has_boxes:
            yield name


def _bases(file: Path, subset: str) -> tuple[Path, ...]:
    """A project's export has a folder of images for each subset."""
    folders = [*(file.parent / name for name in IMAGE_FOLDERS), file.parent]
    return tuple(dict.fromkeys([*(folder / subset for folder in folders), *folders]))


def _stills(tree: Element, file: Path, hints: Sequence[str]) -> Iterator[_Image]:
    bases: dict[str, tuple[Path, ...]] = {}
    task_subset = tree.findtext("meta/*/subset", "")
    for image in tree.iterfind("image"):
        subset = image.get("subset", task_subset)
        if subset not in bases:
            bases[subset] = _bases(file, subset)
        split = split_in(subset, *hints)
        wanted = Wanted(place_of(image, file), image.get("name", ""), bases[subset], split)
        size = as_number(image.get("width")), as_number(image.get("height"))
        yield _Image(wanted, size, [(shape.get("label", ""), shape) for shape in image])


def _frames(tree: Element, file: Path, hints: Sequence[str]) -> Iterator[_Image]:
    """A video's frames are files named frame_000000 and so on. Those in no track are empty."""
    if not (tracks := tree.findall("track")):
        return
    subset = tree.findtext("meta/*/subset", "")
    bases = _bases(file, subset)
    saved = {
        int(match[1]): image
        for base in reversed(bases)
        for image in filter(is_image, base.glob("frame_*"))
        if (match := _FRAME.fullmatch(image.stem))
    }
    if not saved or len({track.get("task_id") for track in tracks}) > 1:
        raise YoloEdgeError(
            f"{file} is CVAT's format for video, and the frames of one task are not beside it. "
            'Export as "CVAT for images", with "Save images" on.'
        )
    shapes = defaultdict(list)
    for track in tracks:
        for shape in track:
            if not is_true(shape.get("outside")) and shape.get("frame", "").isdecimal():
                shapes[int(shape.attrib["frame"][:20])].append((track.get("label", ""), shape))
    width, height = (
        as_number(tree.findtext(f"meta//original_size/{s}")) for s in ("width", "height")
    )
    for frame in sorted(saved.keys() | shapes.keys()):
        written = saved[frame].name if frame in saved else f"frame_{frame:06}.png"
        wanted = Wanted(Place(file, f"frame {frame}"), written, bases, split_in(subset, *hints))
        yield _Image(wanted, (width, height), shapes[frame])


def _labels(
    builder: Builder, file: Path, shapes: list[tuple[str, Element]], class_ids: dict[str, int]
) -> Iterator[Label]:
    for name, shape in shapes:
        place = place_of(shape, file)
        if shape.tag == "tag":  # It is for the whole image.
            continue
        if shape.tag not in _SHAPES:
            builder.note(place, "skipped", "the shape has no area to put a box round", shape.tag)
        elif not name.strip():
            builder.note(place, "skipped", "the object has no name")
        else:
            if shape.tag == "polygon":
                builder.note(place, "repaired", "a polygon became its bounding box")
            box = builder.unrotated(
                place, _box(shape), shape.get("rotation"), shape.tag == "ellipse"
            )
            marks = {mark.get("name"): is_true(mark.text) for mark in shape.iterfind("attribute")}
            class_id = class_ids.setdefault(name.strip(), len(class_ids))
            crowd = marks.get("iscrowd", marks.get("is_crowd", False))
            yield Label(place, class_id, box, crowd, marks.get("difficult", False))


def _box(shape: Element) -> Box:
    def numbers(*names: str) -> list[float]:
        return [as_number(shape.get(name)) for name in names]

    if shape.tag == "polygon":
        points = list(map(as_number, re.split("[,;]", shape.get("points", ""))))
        return bounding_box(points[::2], points[1::2])
    if shape.tag == "ellipse":
        x, y, across, down = numbers("cx", "cy", "rx", "ry")
        return x - across, y - down, x + across, y + down
    if shape.tag == "mask":
        x, y, width, height = numbers("left", "top", "width", "height")
        return x, y, x + width, y + height
    x1, y1, x2, y2 = numbers("xtl", "ytl", "xbr", "ybr")
    return x1, y1, x2, y2
