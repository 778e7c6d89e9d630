"""Keeps recognised graphs in the cache, since recognising one takes most of a second."""

import hashlib
from contextlib import suppress
from functools import cache
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from yolo_edge.model.onnx_model import OnnxModel
from yolo_edge.support.cache import recall_checked, remember_checked
from yolo_edge.support.errors import YoloEdgeError

# Each is a copy of a model's weights, so only the most recently used ones stay.
_MOST_GRAPHS = 12


def key(*inputs: object) -> str:
    """A cache entry's name: a hash of `inputs`, and of the code that recognises graphs."""
    return hashlib.sha256(repr((_code_digest(), inputs)).encode()).hexdigest()


def load(name: str) -> OnnxModel | None:
    """None if the entry is absent or damaged."""
    if (content := recall_checked("graphs", name)) is None:
        return None
    with suppress(DecodeError, YoloEdgeError):
        return OnnxModel.described_by(onnx.load_model_from_string(content), Path(name))
    return None


def store(name: str, model: OnnxModel) -> None:
    remember_checked("graphs", name, model.to_bytes(), _MOST_GRAPHS)


@cache
def _code_digest() -> str:
    """A hash of the source files that read a graph, so that a change to them is a cache miss."""
    package = Path(__file__).parents[2]
    sources = sorted([*package.glob("loading/foreign/**/*.py"), *package.glob("model/*.py")])
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()
