"""COCO's JSON: one file a split."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import msgspec

from yolo_edge.datasets.builder import Builder, Label
from yolo_edge.datasets.dataset import Dataset
from yolo_edge.datasets.guessing import Wanted, find_images
from yolo_edge.datasets.locating import IMAGE_FOLDERS
from yolo_edge.datasets.problems import Place
from yolo_edge.datasets.split_names import split_in
from yolo_edge.datasets.text import is_true
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.files import read_bytes, read_text
from yolo_edge.support.limits import MAX_JSON_BYTES

Id = int | float | str


class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str
    width: float | None = None
    height: float | None = None


class _Attributes(msgspec.Struct, gc=False):
    """What CVAT adds."""

    rotation: object = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    id: Id | None = None
    bbox: tuple[float | None, ...] | None = None
    iscrowd: bool | float | str | None = None
    attributes: _Attributes | list[object] | str | None = None


class _Category(msgspec.Struct):
    id: Id
    name: str | int
    supercategory: str | int | None = None

    @property
    def label(self) -> str:
        return str(self.name).strip()


class _File(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation] = []


def is_coco(file: Path) -> bool:
    """Tells annotations from other JSON, such as a run's settings or COCO's captions."""
    if file.name.startswith(("captions_", "person_keypoints_", "stuff_", "panoptic_")):
        return False
    content = read_bytes(file, MAX_JSON_BYTES).replace(b"\0", b"")  # UTF-16 gets its own error
    return b'"images"' in content and b'"annotations"' in content


def read_coco(path: Path, files: Sequence[Path]) -> Dataset:
    builder = Builder(path)
    parsed = {file: _parse(file) for file in files}
    names = _class_names(list(parsed.values()))
    images: list[tuple[Wanted, _Image, list[Label]]] = []
    for file, content in parsed.items():
        split = split_in(file.stem, file.parent.name if files[1:] else "")
        labels, bases = _labels(builder, file, content, names), _bases(file, split)
        for image in content.images:
            wanted = Wanted(Place(file, f"image {image.id}"), image.file_name, bases, split)
            images.append((wanted, image, labels[_key(image.id)]))
    found = find_images(builder, [wanted for wanted, _, _ in images])
    for (wanted, image, own), image_file in zip(images, found, strict=True):
        if image_file and (header := builder.open(image_file)):
            stated = (image.width or None, image.height or None)
            builder.add(wanted.split, header, builder.fit(own, stated, header, wanted.place))
    return builder.finish("COCO", names)


def _parse(file: Path) -> _File:
    try:
        return msgspec.json.decode(read_text(file, MAX_JSON_BYTES), type=_File, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise YoloEdgeError(f"{file} is not valid COCO JSON: {error}.") from error


def _key(identifier: Id) -> str:
    """7, 7.0 and "7" are the same id."""
    return str(identifier).removesuffix(".0")


def _class_names(files: list[_File]) -> list[str]:
    """In the order of their ids, without the unused parent category that Roboflow adds."""
    ids: dict[str, str] = {}
    for content in files:
        used = {_key(annotation.category_id) for annotation in content.annotations}
        parents = {c.supercategory for c in content.categories if c.supercategory != c.name}
        for category in content.categories:
            if _key(category.id) in used or category.name not in parents:
                ids.setdefault(category.label, _key(category.id).zfill(20))
    # Over all the files at once, as one split may lack a category.
    return sorted(ids, key=ids.__getitem__)


def _bases(file: Path, split: str) -> tuple[Path, ...]:
    """Where a file's images may be: near it first, and in its split's own folder first."""
    own = (file.stem.removeprefix("instances_"), split, split.replace("val", "valid"))
    bases = []
    for parent in (file.parent, file.parent.parent):
        folders = [parent, *(parent / name for name in IMAGE_FOLDERS)]
        bases += [*(folder / name for name in own for folder in folders), *folders]
    return tuple(base for base in dict.fromkeys(bases) if base.is_dir())


def _classes(builder: Builder, file: Path, content: _File, names: list[str]) -> dict[str, int]:
    """For each category's id, its place in `names`."""
    class_of = {name: index for index, name in enumerate(names)}
    classes: dict[str, int] = {}
    ids: dict[str, str] = {}
    for category in (c for c in content.categories if c.label in class_of):
        key, name = _key(category.id), category.label
        place = Place(file, f"category {category.id}")
        if classes.setdefault(key, class_of[name]) != class_of[name]:
            builder.note(place, "error", "two categories share this id")
        # Roboflow's parent may have the name of one of its children.
        elif name != category.supercategory and ids.setdefault(name, key) != key:
            builder.note(place, "repaired", "categories of one name became one", name)
    return classes


def _labels(
    builder: Builder, file: Path, content: _File, names: list[str]
) -> dict[str, list[Label]]:
    classes = _classes(builder, file, content, names)
    images: set[str] = set()
    for image in content.images:
        if _key(image.id) in images:
            builder.note(Place(file, f"image {image.id}"), "error", "two images share this id")
        images.add(_key(image.id))
    labels: dict[str, list[Label]] = defaultdict(list)
    for number, entry in enumerate(content.annotations, 1):
        place = Place(file, f"annotation {number if entry.id is None else entry.id}")
        sides = [side for side in entry.bbox or () if side is not None]
        if (class_id := classes.get(_key(entry.category_id))) is None:
            builder.note(place, "error", "category_id is not in categories", entry.category_id)
        elif _key(entry.image_id) not in images:
            builder.note(place, "skipped", "image_id is not in images", entry.image_id)
        elif len(sides) != 4:
            builder.note(place, "skipped", "bbox is not four numbers", entry.bbox)
        else:
            x, y, width, height = sides
            rotation = getattr(entry.attributes, "rotation", None)
            box = builder.unrotated(place, (x, y, x + width, y + height), rotation)
            labels[_key(entry.image_id)].append(Label(place, class_id, box, is_true(entry.iscrowd)))
    return labels
