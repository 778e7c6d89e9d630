"""LabelMe's JSON, which AnyLabeling writes too: a file an image."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from yolo_edge.datasets.builder import Builder, Label
from yolo_edge.datasets.dataset import Dataset, with_sorted_names
from yolo_edge.datasets.guessing import Wanted, find_images
from yolo_edge.datasets.locating import as_posix
from yolo_edge.datasets.problems import Place
from yolo_edge.datasets.shapes import NO_BOX, Box, bounding_box
from yolo_edge.datasets.split_names import split_in
from yolo_edge.datasets.text import is_true, json_ends
from yolo_edge.images.files import is_image
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.files import read_text, walk
from yolo_edge.support.limits import MAX_IMAGE_BYTES

_WITH_NO_AREA = ("point", "points", "line", "linestrip")
# LabelMe's own names for regions that hold no object.
_NO_CLASS = ("__ignore__", "_background_")


class _Shape(msgspec.Struct, gc=False):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None  # The first versions drew only polygons.
    group_id: int | str | None = None
    difficult: object = None


class _File(msgspec.Struct, rename="camel", gc=False):
    shapes: list[_Shape]
    image_path: str | None = None
    image_width: float | None = None
    image_height: float | None = None


def is_labelme(file: Path) -> bool:
    ends = json_ends(file)
    return b'"shapes"' in ends and (b'"points"' in ends or b'"image' in ends)


def read_labelme(path: Path, files: Sequence[Path]) -> Dataset:
    builder = Builder(path)
    class_ids: dict[str, int] = {}
    images = {image.with_suffix(""): image for image in filter(is_image, walk(builder.root))}
    parsed: list[tuple[Wanted, tuple[float | None, float | None], list[Label]]] = []
    for file in files:
        if content := _parse(builder, file):
            written = content.image_path or f"{file.stem}.jpg"
            # The file's own name comes first: renaming a pair of files leaves imagePath stale.
            if (own := images.get(file.with_suffix(""))) and own.stem != as_posix(written).stem:
                builder.note(Place(file), "repaired", "imagePath names another image", written)
                written = own.name
            split = split_in(*builder.inside(file).parent.parts)
            wanted = Wanted(Place(file), written, (file.parent,), split)
            size = content.image_width, content.image_height
            parsed.append((wanted, size, list(_labels(builder, file, content.shapes, class_ids))))
    found = find_images(builder, [wanted for wanted, _, _ in parsed])
    for (wanted, size, labels), image in zip(parsed, found, strict=True):
        if image and (header := builder.open(image)):
            builder.add(wanted.split, header, builder.fit(labels, size, header, wanted.place))
    if path.is_dir():
        builder.note_unlabelled(set(filter(None, found)), "the image has no JSON file")
    return with_sorted_names(builder.finish("LabelMe", list(class_ids)))


def _parse(builder: Builder, file: Path) -> _File | None:
    try:
        # The file may hold its whole image.
        return msgspec.json.decode(read_text(file, MAX_IMAGE_BYTES), type=_File, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        builder.note(Place(file), "skipped", "the JSON is damaged, or is not LabelMe's", error)
    except YoloEdgeError as error:
        builder.note_unreadable(file, error)
    return None


def _labels(
    builder: Builder, file: Path, shapes: list[_Shape], class_ids: dict[str, int]
) -> Iterator[Label]:
    objects = defaultdict(list)
    for number, shape in enumerate(shapes, 1):
        place, name = Place(file, f"shape {number}"), " ".join(str(shape.label).split())
        if shape.shape_type in _WITH_NO_AREA:
            builder.note(place, "skipped", "the shape has no area to put a box round", name)
        elif name in _NO_CLASS:
            builder.note(place, "skipped", "the shape marks a region, not an object", name)
        elif not name:
            builder.note(place, "skipped", "the object has no name")
        else:
            polygon = shape.shape_type in ("polygon", None)
            if polygon:
                builder.note(place, "repaired", "a polygon became its bounding box")
            class_id = class_ids.setdefault(name, len(class_ids))
            # Polygons of one group are the visible parts of one object.
            key = (class_id, shape.group_id) if polygon and shape.group_id is not None else number
            label = Label(place, class_id, _box(shape), difficult=is_true(shape.difficult))
            objects[key].append(label)
    for parts in objects.values():
        corners = [side for part in parts for side in part.box]
        yield parts[0]._replace(box=bounding_box(corners[::2], corners[1::2]))


def _box(shape: _Shape) -> Box:
    if shape.shape_type != "circle":
        return bounding_box([x for x, _ in shape.points], [y for _, y in shape.points])
    if len(shape.points) != 2:
        return NO_BOX
    (x, y), radius = shape.points[0], math.dist(*shape.points)
    return x - radius, y - radius, x + radius, y + radius
