"""Engines as a cache: found by what they were built from, and built where absent."""

import logging
import os
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path

from filelock import FileLock, Timeout

from yolo_edge.errors import YoloEdgeError
from yolo_edge.export.build_process import build_in_child
from yolo_edge.export.dla import fallback_nodes
from yolo_edge.export.target import Target, find_target
from yolo_edge.files import cache_folder, write_atomically
from yolo_edge.onnx_model import OnnxModel
from yolo_edge.tensorrt_api import find_tensorrt, is_rtx

log = logging.getLogger(__name__)

# Part of every key. Raise it when a change to the builder makes older engines unfit.
_REVISION = 1


def can_build() -> bool:
    """Whether a TensorRT is installed and can build here. Only TensorRT-RTX needs no GPU."""
    trt = find_tensorrt()
    return trt is not None and (is_rtx(trt) or find_target(trt).gpu is not None)


def ensure_engine(model: OnnxModel, folder: Path | None, *, rebuild: bool = False) -> Path:
    """The engine for this model on this machine, built if there is none or `rebuild` is set.

    It is kept in `folder`, or in the user's cache where that is None or cannot be written.
    """
    trt = find_tensorrt()
    if trt is None or not can_build():
        lacking = "an NVIDIA GPU" if trt else "TensorRT"
        raise YoloEdgeError(f"Building an engine needs {lacking}, which was not found here.")
    target = find_target(trt)
    key = sha256(model.to_bytes())
    key.update(f"{target.digest} {_REVISION}".encode())
    name = f"{model.build.precision}-{key.hexdigest()[:16]}.engine"
    if not rebuild and (found := _find(name, folder)):
        return found
    cached = cache_folder("engines") / name
    path = folder / name if folder and os.access(folder, os.W_OK) else cached
    with _sole_builder(cached.with_suffix(".lock")):
        if rebuild or not (path.is_file() or cached.is_file()):
            write_atomically(path, _build(model, target))
        elif not path.is_file():
            write_atomically(path, cached.read_bytes())
    return path


def _find(name: str, folder: Path | None) -> Path | None:
    places = [folder / name] if folder else []
    if not (folder and os.access(folder, os.W_OK)):
        # The cache comes first, as it may hold the repair of a read-only folder's engine.
        with suppress(OSError):  # In a read-only container there is no cache.
            places.insert(0, cache_folder("engines") / name)
    return next(filter(Path.is_file, places), None)


@contextmanager
def _sole_builder(path: Path) -> Iterator[None]:
    lock = FileLock(path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        log.info("Waiting for another process that is building the same engine.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _build(model: OnnxModel, target: Target) -> bytes:
    if model.build.dla_core is not None:
        by_reason = defaultdict(list)
        for node, reason in fallback_nodes(model).items():
            by_reason[reason].append(node)
        for reason, nodes in by_reason.items():
            log.warning("On the GPU instead of DLA, because %s: %s", reason, ", ".join(nodes))
    log.info(
        "Building the %s engine with %s. This is done once, and can take minutes.",
        model.build.precision.upper(),
        target.tensorrt,
    )
    start = time.monotonic()
    plan = build_in_child(model, target)
    log.info("Built the engine in %.0f s.", time.monotonic() - start)
    return plan
