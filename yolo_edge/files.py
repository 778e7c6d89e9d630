"""Where results go, reading users' text files, and writing so that a crash loses nothing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO, TextIOWrapper
from itertools import count
from pathlib import Path
from uuid import uuid4

from platformdirs import user_cache_path

from yolo_edge.errors import YoloEdgeError
from yolo_edge.limits import require_within

RUNS = Path("runs")


def cache_folder(kind: str) -> Path:
    """The folder for one kind of rebuildable file. YOLO_EDGE_CACHE moves the whole cache."""
    folder = Path(os.environ.get("YOLO_EDGE_CACHE") or user_cache_path("yolo-edge")) / kind
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def unused_run_folder(name: str) -> Path:
    """runs/NAME, or runs/NAME-2 and so on where that is taken. The folder is not made."""
    folders = (RUNS / (name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(folder for folder in folders if not folder.exists())


def read_bytes(path: Path, limit: int) -> bytes:
    """At most `limit` bytes are read, even from a link to a device that never ends."""
    with path.open("rb") as file:
        # read(limit) would set that much memory aside for every small file.
        stated = os.fstat(file.fileno()).st_size
        content = file.read((stated or limit) + 1) if stated <= limit else b""
    require_within(path, max(stated, len(content)), "bytes", limit)
    return content


def read_text(path: Path, limit: int | None = None) -> str:
    """`limit` is in bytes. Every kind of line ending becomes a newline."""
    content = path.read_bytes() if limit is None else read_bytes(path, limit)
    try:
        return TextIOWrapper(BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise YoloEdgeError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path, which becomes `path` in one step if the block ends without error."""
    scratch = path.with_name(f".{path.name}.{uuid4().hex}.tmp")
    try:
        yield scratch
        with scratch.open("rb") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def recall(kind: str, name: str) -> bytes:
    """What `remember` stored, or no bytes."""
    with suppress(OSError):
        return (cache_folder(kind) / name).read_bytes()
    return b""


def remember(kind: str, name: str, content: bytes) -> None:
    """Caches what is quick enough to make again, should the cache be full or read-only."""
    with suppress(OSError):
        write_atomically(cache_folder(kind) / name, content)
