"""Which of a collection's frames have labels, in whatever format a tool has saved them."""

import re
from pathlib import Path

from yolo_edge.datasets.origins import name_before_upload
from yolo_edge.images.files import is_image
from yolo_edge.streams.collecting.records import RECORDS
from yolo_edge.support.files import read_bytes, walk
from yolo_edge.support.limits import MAX_JSON_BYTES

# Formats that keep many images' labels in one file.
_LISTS = (".json", ".jsonl", ".xml", ".csv", ".txt")
_IMAGE_NAME = re.compile(r"(?<![\w.-])[\w.-]+\.jpg")
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})")


def labelled_images(folder: Path, images: set[str]) -> set[str]:
    """Those of the file names that have a namesake in `folder`, or that a file there mentions."""
    found: set[str] = set()
    for file in walk(folder):
        if is_image(file) or file.name == RECORDS:
            continue
        namesake = f"{file.stem.removesuffix('.jpg')}.jpg"
        found.add(namesake)
        if namesake not in images and file.suffix.lower() in _LISTS and file.is_file():
            found.update(_mentioned(file))
    return images & {*found, *map(name_before_upload, found)}


def _mentioned(file: Path) -> list[str]:
    # Without its NULs, UTF-16 reads as UTF-8.
    text = read_bytes(file, MAX_JSON_BYTES).replace(b"\0", b"").decode(errors="replace")
    return _IMAGE_NAME.findall(_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), text))
