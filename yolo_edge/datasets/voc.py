"""Pascal VOC: an XML file an image, and optional lists of names in ImageSets/Main."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from xml.etree.ElementTree import Element

from yolo_edge.datasets.builder import Builder, Label
from yolo_edge.datasets.dataset import Dataset, with_sorted_names
from yolo_edge.datasets.guessing import in_another_split
from yolo_edge.datasets.locating import StemIndex, as_posix, image_index
from yolo_edge.datasets.problems import Place
from yolo_edge.datasets.shapes import as_number
from yolo_edge.datasets.split_names import UNSPLIT, split_in
from yolo_edge.datasets.text import is_true, lines_of
from yolo_edge.datasets.xml_files import XML_ERRORS, parse_xml, place_of, xml_start
from yolo_edge.images.files import is_image
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.files import walk
from yolo_edge.support.limits import MAX_LABEL_BYTES, MAX_LIST_BYTES


def is_voc(file: Path) -> bool:
    start = xml_start(file)
    return b"<annotation>" in start or b"<annotation " in start


def read_voc(root: Path, files: Sequence[Path]) -> Dataset:
    builder, images, xml_files = Builder(root), image_index(root), StemIndex(files)
    listed = list(_listed(root))
    splits_of: dict[Path, list[str]] = defaultdict(list)
    unmatched = []
    for split, place, entry in listed:
        if file := xml_files.closest(entry.name, entry.parts):
            splits_of[file].append(split)
        else:
            unmatched.append((split, place, entry))

    class_ids: dict[str, int] = {}
    labelled = set()
    for file in files:
        if (tree := _parse(builder, file)) is None:
            continue
        if (image := _image_of(builder, file, tree, images, xml_files)) is None:
            continue
        labelled.add(image)
        splits = splits_of[file] if listed else [split_in(*builder.inside(file).parent.parts)]
        if not splits:
            builder.note(Place(file), "skipped", "no list in ImageSets/Main names the image")
        elif header := builder.open(image):
            width, height = _numbers(tree.find("size"), "width", "height")
            labels = list(_labels(builder, file, tree, class_ids))
            labels = builder.fit(labels, (width, height), header, Place(file))
            for split in dict.fromkeys(splits):
                builder.add(split, header, labels)
    for split, place, entry in unmatched:
        if xml_files.named(entry.name):
            kind = "several XML files have this name, so add the folder"
            builder.note(place, "error", kind, entry)
        elif image := images.closest(entry.name, entry.parts):
            builder.add_unlabelled(split, image)
        else:
            builder.note_missing(place, str(entry), entry.name)
    if not listed:
        builder.note_unlabelled(labelled, "the image has no XML file")
    return with_sorted_names(builder.finish("Pascal VOC", list(class_ids)))


def _listed(root: Path) -> Iterator[tuple[str, Place, PurePosixPath]]:
    """The lines of the lists: each one's split, its place, and its name without a suffix."""
    lists = {
        file.stem.lower(): file
        for file in walk(root / "ImageSets" / "Main")
        if file.suffix.lower() == ".txt" and "_" not in file.stem  # not the lists by class
    }
    entries = {
        name: {_entry(line): place for place, line in lines_of(file, MAX_LIST_BYTES)}
        for name, file in lists.items()
        if name == "trainval" or split_in(name) != UNSPLIT
    }
    trainval = entries.pop("trainval", {})
    if "train" not in entries:
        held_out = {
            entry for name, own in entries.items() if split_in(name) == "val" for entry in own
        }
        entries["train"] = {entry: trainval[entry] for entry in trainval if entry not in held_out}
    for name, own in entries.items():
        yield from ((split_in(name), place, entry) for entry, place in own.items())


def _entry(line: str) -> PurePosixPath:
    entry = as_posix(line)
    return entry.with_suffix("") if is_image(Path(entry)) else entry


def _parse(builder: Builder, file: Path) -> Element | None:
    try:
        return parse_xml(file, MAX_LABEL_BYTES)
    except XML_ERRORS as error:
        builder.note(Place(file), "skipped", "the XML is damaged", error)
    except YoloEdgeError as error:
        builder.note_unreadable(file, error)
    return None


def _image_of(
    builder: Builder, file: Path, tree: Element, images: StemIndex, xml_files: StemIndex
) -> Path | None:
    # The file's own name comes first: renaming a pair of files leaves <filename> stale.
    stated = as_posix(tree.findtext("filename") or "")
    hints = (*file.parts, stated.name)
    image = images.closest(file.stem, hints)
    if image is None and not images.named(file.stem) and not xml_files.named(stated.stem):
        image = images.closest(stated.stem, hints)
    if image is None and len(images.named(file.stem)) > 1:
        builder.note(Place(file), "skipped", "several images have this file's name")
        return None
    # Where its own image is gone, a namesake in another folder must not get its labels.
    if (
        image is None
        or xml_files.closest(image.stem, image.parts) not in (file, None)
        or in_another_split(builder.inside(image), builder.inside(file))
    ):
        builder.note_missing(Place(file), str(stated), file.stem)
        return None
    if stated.name and image.stem not in (stated.stem, stated.name):
        builder.note(Place(file), "repaired", "<filename> names another image", stated)
    return image


def _numbers(parent: Element | None, *tags: str) -> list[float]:
    return [as_number(None if parent is None else parent.findtext(tag)) for tag in tags]


def _labels(
    builder: Builder, file: Path, tree: Element, class_ids: dict[str, int]
) -> Iterator[Label]:
    for entry in tree.findall("object"):
        place = place_of(entry, file)
        if not (name := " ".join(entry.findtext("name", "").split())):
            builder.note(place, "skipped", "the object has no name")
            continue
        x1, y1, x2, y2 = _numbers(entry.find("bndbox"), "xmin", "ymin", "xmax", "ymax")
        # CVAT adds this.
        rotation = entry.findtext("attributes/attribute[name='rotation']/value")
        box = builder.unrotated(place, (x1, y1, x2, y2), rotation)
        class_id = class_ids.setdefault(name, len(class_ids))
        yield Label(place, class_id, box, difficult=is_true(entry.findtext("difficult")))
