"""Checks, before anything is written, that each output has a place where it destroys nothing."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from yolo_edge.sources import Reader
from yolo_edge.streams.outputs.locks import holding
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.files import require_local
from yolo_edge.support.own_files import holds_data, is_own, require_replaceable

# A model's files are found by the detector, so they are known here only by their kind.
_MODEL_SUFFIXES = {".cfg", ".engine", ".names", ".onnx", ".safetensors", ".weights"}
# How our frames, events, counts and videos begin. That is no proof, so such a file is only renamed.
_RECORDING = re.compile(
    rb'\{("max_disk": "[^"]*", )?"source": "[^\n]*", "frame": \d+, '
    rb'|\{"id": "[0-9a-f]{32}", "event": |start,end,source,name,class,direction,count,'
    rb"|....ftyp.*mvex.*x264",
    re.DOTALL,
)
_HEAD_BYTES = 8192


@dataclass(frozen=True)
class ClaimedFile:
    """A file that an output may write, and what was there at the start.

    `repeatable` output comes from files alone, so a later run may replace it. `found` is the
    `version` of the earlier file, which is deleted if `replaces`, and otherwise renamed,
    unless the output `continues` it.
    """

    path: Path
    repeatable: bool
    found: tuple[int, int] | None = None
    replaces: bool = False
    continues: bool = False


class Claims:
    """Keeps a run's outputs from its inputs, from each other and from everyone else's files."""

    def __init__(self, inputs: Iterable[Path]) -> None:
        self._inputs = {_identity(path) for path in inputs if path.is_file()}
        self._outputs: set[Path] = set()
        self._has_standard_output = False

    def is_input(self, path: Path) -> bool:
        return path.is_file() and (
            _identity(path) in self._inputs or path.suffix in _MODEL_SUFFIXES
        )

    def claim(self, path: Path, repeatable: bool) -> ClaimedFile:
        """For a file that is written under this very name."""
        if self.is_input(path):
            raise YoloEdgeError(
                f"{path} is an input, and would be overwritten. Choose another name."
            )
        self.claim_series(path, repeatable)
        if path.is_dir():
            raise YoloEdgeError(f"Cannot write {path}: it is a folder.")
        if path.exists():
            _require_writable(path, path)
        with holding(path):
            if not holds_data(path):
                return ClaimedFile(path, repeatable)
            # A service must start unattended, so a live run moves aside whatever it finds.
            if repeatable and not _RECORDING.match(head(path)):
                require_replaceable(path)
            return ClaimedFile(
                path, repeatable, version(path), replaces=repeatable and is_own(path)
            )

    def reserve(self, path: Path) -> None:
        """Keeps the run's other outputs from this name."""
        require_local(path)
        if path.resolve() in self._outputs:
            raise YoloEdgeError(f"Two outputs would both write {path}. Choose another name.")
        self._outputs.add(path.resolve())

    def claim_standard_output(self) -> None:
        if self._has_standard_output:
            raise YoloEdgeError("Two outputs would both write standard output. Give one a file.")
        self._has_standard_output = True

    def claim_series(self, path: Path, repeatable: bool) -> ClaimedFile:
        """For new files beside `path`, whose names add a date to its name."""
        self.reserve(path)
        # A device, a pipe or an empty file is written where it is. All else needs its folder.
        if holds_data(path) or not path.exists():
            folder = next(place for place in path.resolve().parents if place.exists())
            if not folder.is_dir():
                raise YoloEdgeError(f"Cannot write {path}: {folder} is not a folder.")
            _require_writable(path, folder)
        return ClaimedFile(path, repeatable)


def is_repeatable(reader: Reader) -> bool:
    """Whether a source's frames can be read again."""
    return not reader.live and bool(reader.files or reader.pipeline_files)


def version(path: Path) -> tuple[int, int] | None:
    """Changes whenever the file does. None if it holds no data."""
    if not holds_data(path):
        return None
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _require_writable(path: Path, place: Path) -> None:
    if not os.access(place, os.W_OK):
        raise YoloEdgeError(f"Cannot write {path}: {place} is not writable.")


def _identity(path: Path) -> tuple[int, int]:
    """The same through links and other spellings."""
    status = path.stat()
    return status.st_dev, status.st_ino
