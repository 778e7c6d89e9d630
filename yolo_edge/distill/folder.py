"""The folder of one distillation, which a stopped one can go on in."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from yolo_edge.distill.report import REPORT_FILE
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.files import new_run_folder, read_text, require_local, write_atomically
from yolo_edge.train.records import LAST_FILE
from yolo_edge.train.runs import claimed

log = logging.getLogger(__name__)

# It marks the folder as ours, and holds the digests of a `Request`, one a line.
_REQUEST_FILE = ".distill-1"


class Request(NamedTuple):
    """In any words, what the frames depend on, and what the training also depends on."""

    footage: str
    training: str


@dataclass(frozen=True)
class Folder:
    path: Path

    @property
    def frames(self) -> Path:
        return self.path / "frames"

    @property
    def training(self) -> Path:
        return self.path / "training"

    @property
    def last_checkpoint(self) -> Path:
        return self.training / LAST_FILE

    @property
    def training_on_all(self) -> Path:
        return self.training / "all-frames"


def require_usable(output: Path) -> None:
    """Refuses any folder but a new one, an empty one, or that of a stopped distillation."""
    require_local(output)
    if output.is_file():
        raise YoloEdgeError(f"{output} is a file. Name a folder for the results.")
    if (output / REPORT_FILE).exists():
        raise YoloEdgeError(f"{output} holds a finished student. Use another -o.")
    if any(output.glob("[!.]*")) and not (output / _REQUEST_FILE).exists():
        raise YoloEdgeError(f"{output} holds other files. Name a new or an empty folder with -o.")


@contextmanager
def opened(output: Path | None, request: Request) -> Iterator[Folder]:
    """Keeps other processes out. Work goes on only for the `request` that began it."""
    folder = Folder(output or new_run_folder("distill"))
    marker = folder.path / _REQUEST_FILE
    digests = Request(*(hashlib.sha256(part.encode()).hexdigest() for part in request))
    with claimed(folder.path, fresh=False):
        earlier = read_text(marker).split() if marker.exists() else digests
        other_footage = any(folder.frames.glob("*/*.jpg")) and digests.footage not in earlier
        other_training = folder.last_checkpoint.exists() and digests.training not in earlier
        if other_footage or other_training:
            raise YoloEdgeError(
                f"{folder.path} was begun with another teacher, other sources or other options. "
                "Repeat that command to finish it, or use another -o."
            )
        write_atomically(marker, "\n".join(digests).encode())
        try:
            yield folder
        except KeyboardInterrupt:
            log.info("Stopped. To go on from here, repeat the command with -o %s.", folder.path)
            raise
