"""The file beside an engine that says what it was built from. The engine stays a plain plan."""

from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import msgspec
from msgspec import structs

from yolo_edge.engines.layers import EngineLayer
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.files import write_atomically
from yolo_edge.support.stored import decode, encode

_SUFFIX = ".engine.json"


class BuildNotes(msgspec.Struct, frozen=True):
    """What is known of an engine without loading it.

    `fp16_fallback` are the model's INT8 nodes that were built in FP16. `layers` are those that the
    build's log listed, as only TensorRT-RTX's does. `verified` says that the engine has run, and
    gave its model's results.
    """

    fp16_fallback: tuple[str, ...] = ()
    layers: tuple[EngineLayer, ...] = ()
    verified: bool = False


class _Record(msgspec.Struct, frozen=True):
    engine_sha256: str
    model_sha256: str
    target: str
    notes: BuildNotes = BuildNotes()
    version: int = 2


def store(engine: Path, plan: bytes, notes: BuildNotes, model_sha256: str, target: str) -> None:
    # The record comes first: an engine with none is taken to be undamaged.
    _write(engine, _Record(sha256(plan).hexdigest(), model_sha256, target, notes))
    write_atomically(engine, plan)


def notes_on(engine: Path) -> BuildNotes:
    record = _read(engine.with_suffix(_SUFFIX))
    return record.notes if record else BuildNotes()


def mark_verified(engine: Path) -> None:
    """An engine with no record, or in a read-only folder, is simply verified at every load."""
    if record := _read(engine.with_suffix(_SUFFIX)):
        notes = structs.replace(record.notes, verified=True)
        with suppress(OSError):
            _write(engine, _Record(record.engine_sha256, record.model_sha256, record.target, notes))


def discard(engine: Path) -> None:
    engine.unlink(missing_ok=True)
    engine.with_suffix(_SUFFIX).unlink(missing_ok=True)


def is_intact(engine: Path) -> bool:
    """TensorRT may crash on a damaged plan, or run it. With no record, only loading can tell."""
    record = _read(engine.with_suffix(_SUFFIX))
    return record is None or record.engine_sha256 == sha256(engine.read_bytes()).hexdigest()


def targets_built(model_sha256: str, folders: Iterable[Path]) -> set[str]:
    """What the model's engines in these folders were built for."""
    records = (_read(path) for folder in folders for path in folder.glob(f"*{_SUFFIX}"))
    return {record.target for record in records if record and record.model_sha256 == model_sha256}


def _write(engine: Path, record: _Record) -> None:
    write_atomically(engine.with_suffix(_SUFFIX), encode(record).encode())


def _read(path: Path) -> _Record | None:
    try:
        return decode(path.read_text(errors="replace"), _Record, path)
    except (OSError, YoloEdgeError):
        return None
