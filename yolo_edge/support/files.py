"""Where results go, reading users' text files, and writing so that a crash loses nothing."""

import logging
import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BytesIO, TextIOWrapper
from itertools import chain, count, filterfalse
from pathlib import Path
from uuid import uuid4

from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.limits import MAX_SETTINGS_BYTES, require_within

log = logging.getLogger(__name__)

RUNS = Path("runs")
# What macOS's zip and Synology's thumbnailer leave among images.
_STRAY_FOLDERS = ("__MACOSX", "@eaDir")
# What is often saved under a model's name, by a mark in its first bytes.
_IMPOSTORS = {
    b"version https": " It is a Git LFS pointer: run `git lfs pull`.",
    b"PK\x03\x04": " It is a zip archive or a PyTorch file: unpack it, or export it to ONNX.",
    b"<": " It looks like a web page: download it again.",
}
# Path() turns "rtsp://host" into "rtsp:/host". A Windows drive has a single letter.
_URL = re.compile(r"(?:^|[/\\])(?P<scheme>[a-z][a-z0-9+]+):[/\\]|^gst:", re.IGNORECASE)
# As in user:password@host, or scp's user@host:folder.
_LOGIN = re.compile(r"[^/\\]:[^/\\]+@|^[\w.-]+@[\w.-]+:")


def require_local(place: Path | str) -> None:
    """Refuses to write to a URL, whose host and password would become the names of folders."""
    text = str(place)
    if (url := _URL.search(text)) or _LOGIN.search(text):
        kind = f"{url['scheme']}://" if url and url["scheme"] else "an address"
        raise YoloEdgeError(f"Cannot write to {kind}: give the path of a local file or folder.")
    if variable := re.search(r"\$\{\w+\}", text):
        raise YoloEdgeError(f"{variable[0]} is not filled in for an output's path. Write it out.")


def unused_name(name: str, is_taken: Callable[[str], bool]) -> str:
    """NAME, or NAME-2 and so on where that is taken."""
    return next(filterfalse(is_taken, chain([name], (f"{name}-{number}" for number in count(2)))))


def unused_run_folder(name: str) -> Path:
    """Under ./runs. The folder is not made."""
    return RUNS / unused_name(name, lambda name: (RUNS / name).exists())


def new_run_folder(name: str) -> Path:
    """Makes an empty folder under ./runs. Two processes never get the same one."""
    RUNS.mkdir(exist_ok=True)

    def is_taken(name: str) -> bool:
        try:
            (RUNS / name).mkdir()
        except FileExistsError:
            return True
        return False

    return RUNS / unused_name(name, is_taken)


def impostor_hint(start: bytes) -> str:
    """A sentence to add to an error, if a file's first bytes show what it really is."""
    return next((hint for mark, hint in _IMPOSTORS.items() if mark in start[:20]), "")


def printable(name: object) -> str:
    """A file's name as valid text. One unzipped from a Windows archive may not be UTF-8."""
    return os.fsencode(str(name)).decode(errors="replace")


def walk(folder: Path) -> Iterator[Path]:
    """Every file that is not hidden, in sorted order. Links to folders are followed once."""

    def warn(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            log.warning("The folder %s is skipped: %s.", error.filename, error.strerror)

    seen = set()
    for parent, folders, files in os.walk(folder, onerror=warn, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(n for n in folders if not n.startswith(".") and n not in _STRAY_FOLDERS)
        base = Path(parent)
        yield from (base / name for name in sorted(files) if not name.startswith("."))


def read_bytes(path: Path, limit: int) -> bytes:
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode):
            require_within(path, status.st_size, "bytes", limit)
            return file.read()
        # A pipe or a device states no size, and may never end.
        content = file.read(MAX_SETTINGS_BYTES + 1)
    require_within(path, len(content), "bytes or more", MAX_SETTINGS_BYTES)
    return content


def read_text(path: Path, limit: int = MAX_SETTINGS_BYTES) -> str:
    """`limit` is in bytes. Every kind of line ending becomes a newline."""
    content = read_bytes(path, limit)
    # UTF-16 with no byte-order mark would pass for UTF-8, with a NUL after each letter.
    if b"\0" not in content:
        with suppress(UnicodeDecodeError):
            return TextIOWrapper(BytesIO(content), "utf-8-sig").read()
    raise YoloEdgeError(f"{path} is not UTF-8 text. Save it as UTF-8.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path, which becomes `path` in one step if the block ends without error."""
    # Only the name's end is used, so that the longest name still leaves room for the rest.
    scratch = path.with_name(f".{path.name[-50:]}.{uuid4().hex}.tmp")
    try:
        yield scratch
        with scratch.open("r+b") as written:  # Windows syncs only a handle that can write.
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_together(folder: Path, contents: dict[str, bytes]) -> None:
    """Writes all the files, by their names, before any of them takes its place."""
    with ExitStack() as stack:
        for name, content in contents.items():
            stack.enter_context(replacing(folder / name)).write_bytes(content)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)
