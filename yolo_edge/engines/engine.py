"""Engines as a cache: found by what they were built from, and built where absent."""

import logging
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from yolo_edge.engines.build_process import Built, build_in_child
from yolo_edge.engines.dla import fallback_nodes
from yolo_edge.engines.fallback import unimplemented_nodes, with_their_like, without_int8
from yolo_edge.engines.record import BuildNotes, discard, is_intact, notes_on, store, targets_built
from yolo_edge.engines.target import Target, find_target
from yolo_edge.hardware.tensorrt_api import find_tensorrt, is_rtx
from yolo_edge.model.onnx_model import OnnxModel
from yolo_edge.model.resizing import for_engine
from yolo_edge.support.cache import cache_folder, cache_root
from yolo_edge.support.errors import EngineLoadError, YoloEdgeError, some

log = logging.getLogger(__name__)

# Part of every key. Raise it when a change to the builder makes older engines unfit.
_REVISION = 2
_ENGINES = "engines"
# A failed build names one layer. After this many, all layers like the failing one leave INT8.
_SINGLE_FALLBACKS = 2

Loaded = TypeVar("Loaded")


def can_build() -> bool:
    """Whether a TensorRT is installed and can build here. Only TensorRT-RTX needs no GPU."""
    trt = find_tensorrt()
    return trt is not None and (is_rtx(trt) or find_target(trt).gpu is not None)


def ensure_engine(model: OnnxModel, folder: Path | None) -> Path:
    """The engine for this model on this machine, built if there is none or it is damaged.

    It is kept in `folder`, or in the user's cache where that is None or cannot be written.
    """
    return _Slot(model, folder).ensure()


def load_engine(model: OnnxModel, folder: Path | None, load: Callable[[Path], Loaded]) -> Loaded:
    """Gives `load` that engine. If it raises EngineLoadError, the engine is built again, once."""
    slot = _Slot(model, folder)
    path = slot.ensure()
    refused = _identity(path)
    try:
        return load(path)
    except EngineLoadError as error:
        reason = str(error)
    return load(slot.replace(refused, reason))


def discard_engine(engine: Path) -> None:
    """Deletes an engine where that is allowed, and its copy in the cache, which would come back."""
    for copy in (engine, cache_root() / _ENGINES / engine.name):
        with suppress(OSError):
            discard(copy)


class _Slot:
    """Where the engine of one model for this machine lies, or will."""

    def __init__(self, model: OnnxModel, folder: Path | None) -> None:
        trt = find_tensorrt()
        if trt is None or not can_build():
            lacking = "an NVIDIA GPU" if trt else "TensorRT"
            raise YoloEdgeError(f"Building an engine needs {lacking}, which was not found here.")
        model = for_engine(model)
        self._model, self._target = model, find_target(trt)
        key = sha256(model.to_bytes())
        self._model_sha256 = key.hexdigest()
        key.update(f"{self._target.digest} {_REVISION}".encode())
        self._name = f"{model.build.precision}-{key.hexdigest()[:16]}.engine"
        # The first is the one to write to. The cache may hold the repair of a read-only folder.
        self._folders = [folder] if folder else []
        if not (folder and os.access(folder, os.W_OK)):
            self._folders.insert(0, cache_root() / _ENGINES)

    def ensure(self) -> Path:
        if (found := self._find()) and is_intact(found):
            return found
        cached = cache_folder(_ENGINES) / self._name
        with _sole_builder(cached):
            if (found := self._find()) and is_intact(found):
                return found
            if cached.is_file() and is_intact(cached):
                if found:
                    log.warning("%s is damaged. Taking its copy from the cache.", found)
                return self._store(cached.read_bytes(), notes_on(cached))
            reason = f"{found} is damaged: its checksum is wrong." if found else self._elsewhere()
            return self._store(*_build(self._model, self._target, reason))

    def replace(self, refused: tuple[int, int], reason: str) -> Path:
        with _sole_builder(cache_folder(_ENGINES) / self._name):
            found = self._find()
            if found and _identity(found) != refused and is_intact(found):
                return found  # Another process has replaced it meanwhile.
            return self._store(*_build(self._model, self._target, reason))

    def _find(self) -> Path | None:
        # Not Path.is_file, which raises where a service's user may not enter the cache.
        return next(filter(os.path.isfile, (place / self._name for place in self._folders)), None)

    def _store(self, plan: bytes, notes: BuildNotes) -> Path:
        path = self._folders[0] / self._name
        store(path, plan, notes, self._model_sha256, str(self._target))
        return path

    def _elsewhere(self) -> str:
        built_for = targets_built(self._model_sha256, self._folders)
        if str(self._target) in built_for:
            return "This model's engine is gone, or is from another version of yolo-edge."
        return f"This model's engine is for {' or '.join(sorted(built_for))}." if built_for else ""


def _identity(path: Path) -> tuple[int, int]:
    """Changes when the file is replaced, even by the same bytes."""
    status = path.stat()
    return status.st_ino, status.st_mtime_ns


@contextmanager
def _sole_builder(cached: Path) -> Iterator[None]:
    lock = FileLock(cached.with_suffix(".lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        log.info("Waiting for another process that is building the same engine.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _build(model: OnnxModel, target: Target, why: str) -> tuple[bytes, BuildNotes]:
    if model.build.dla_core is not None:
        by_reason = defaultdict(list)
        for node, reason in fallback_nodes(model).items():
            by_reason[reason].append(node)
        for reason, nodes in by_reason.items():
            log.warning("On the GPU instead of DLA, because %s: %s", reason, ", ".join(nodes))
    log.log(
        logging.WARNING if why else logging.INFO,
        "%sBuilding the %s engine with %s. This is done once, and can take minutes.",
        f"{why} " if why else "",
        model.build.precision.upper(),
        target if target.gpu else target.tensorrt,
    )
    start = time.monotonic()
    built, fp16_fallback = _build_with_fallback(model, target)
    log.info("Built the engine in %.0f s.", time.monotonic() - start)
    return built.plan, BuildNotes(tuple(fp16_fallback), built.layers)


def _build_with_fallback(model: OnnxModel, target: Target) -> tuple[Built, list[str]]:
    """The engine, and the INT8 nodes that had to be built in FP16. Each attempt has fewer."""
    fp16_fallback: list[str] = []
    failures = 0
    while True:
        try:
            return build_in_child(model, target), fp16_fallback
        except YoloEdgeError as error:
            nodes = unimplemented_nodes(model.proto.graph, str(error))
            if not nodes:
                raise
        failures += 1
        blamed = some(nodes)
        if failures > _SINGLE_FALLBACKS:
            nodes = with_their_like(model.proto.graph, nodes)
        log.warning(
            "TensorRT has no INT8 implementation for %s. Building again with %s in FP16.",
            blamed,
            some(nodes),
        )
        fp16_fallback += nodes
        model = without_int8(model, nodes)
