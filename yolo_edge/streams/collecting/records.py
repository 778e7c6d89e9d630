"""collection.jsonl, which has a line for each collected frame, and where a frame's files are."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal, TypeAlias

import msgspec

from yolo_edge.datasets.likeness import THUMBNAIL_SIDE
from yolo_edge.support import stored
from yolo_edge.support.files import read_text, write_atomically
from yolo_edge.support.limits import MAX_LIST_BYTES

RECORDS, IMAGES = "collection.jsonl", "images"
# Hidden, so that no tool takes them for images to label.
NEIGHBOURS = ".neighbours"

Reason: TypeAlias = Literal["new", "unsure", "flicker", "mistake"]
_CELLS = THUMBNAIL_SIDE**2


class CollectedFrame(msgspec.Struct, frozen=True, kw_only=True):
    """`image` is a file's name in the folder `images`. It starts with its source's `series`.

    `time` is Unix time at capture, and `position` is seconds into a file, or None for a live
    source. `doubt` grows from 0 to 1 with the model's unsure boxes. `blurred` names the classes
    that are hidden. `checksum` is the image's CRC-32, and `size` counts its neighbours' bytes too.
    """

    version: int = 1
    image: Annotated[str, msgspec.Meta(pattern=r"^\w[\w.-]*\.jpg$")]
    source: str
    series: Annotated[str, msgspec.Meta(pattern=r"^\w[\w.-]*$")]
    time: float
    position: float | None
    reason: Reason
    doubt: Annotated[float, msgspec.Meta(ge=0, le=1)]
    width: int
    height: int
    blurred: tuple[str, ...] = ()
    size: Annotated[int, msgspec.Meta(ge=0)]
    checksum: int
    thumbnail: Annotated[bytes, msgspec.Meta(min_length=_CELLS, max_length=_CELLS)]

    @property
    def moment(self) -> float:
        """Seconds that put a source's frames in order."""
        return self.time if self.position is None else self.position

    def line(self) -> bytes:
        return msgspec.json.encode(self) + b"\n"


def neighbour_files(image: Path) -> tuple[Path, Path]:
    """Where the frames just before and after a collected image are, if they were kept."""
    folder = image.parent.parent / NEIGHBOURS
    return folder / f"{image.stem}.before.jpg", folder / f"{image.stem}.after.jpg"


def read_records(folder: Path) -> list[CollectedFrame]:
    """Also those whose image has gone. A folder that is no collection has none."""
    if not (path := folder / RECORDS).exists():
        return []
    *lines, last = read_text(path, MAX_LIST_BYTES).split("\n")
    # A power cut may leave half a line, and an editor may drop the last line's ending.
    if last.rstrip().endswith('"}') or not '{"version":'.startswith(last[:11]):
        lines.append(last)
    frames = (
        stored.decode(line, CollectedFrame, f"{path}, line {number},")
        for number, line in enumerate(lines, 1)
        if line.strip()
    )
    return list({frame.image: frame for frame in frames}.values())


def append_record(folder: Path, frame: CollectedFrame) -> None:
    with (folder / RECORDS).open("ab", buffering=0) as file:
        end, line = file.tell(), frame.line()
        if file.write(line) < len(line):
            file.truncate(end)
            raise OSError(f"The disk of {folder} is full")
        os.fsync(file.fileno())


def write_records(folder: Path, frames: Iterable[CollectedFrame]) -> None:
    write_atomically(folder / RECORDS, b"".join(frame.line() for frame in frames))
