"""A trained model on disk: one safetensors file, which loads without PyTorch and runs no code."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import unquote_to_bytes

import msgspec
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from yolo_edge.darknet.model import DarknetModel
from yolo_edge.darknet.weights import Weights, require_finite, tensor_shapes
from yolo_edge.model.description import BuildOptions, Description
from yolo_edge.model.graph import constants
from yolo_edge.model.onnx_model import OnnxModel, parse_proto
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.files import printable, write_atomically
from yolo_edge.support.limits import MAX_WEIGHT_BYTES, require_within
from yolo_edge.support.stored import decode, encode

BEST_FILE = "best.safetensors"
_METADATA_KEY = "yolo_edge.checkpoint"
_STATE_PREFIX = "state/"
_GRAPH_TENSOR = "onnx"

# A network of our own or Darknet's, or another tool's graph that was trained further.
Model: TypeAlias = DarknetModel | OnnxModel
# Each tensor's type and shape, which are known before it is loaded.
_Stated: TypeAlias = dict[str, tuple[str, tuple[int, ...]]]
_Reader: TypeAlias = Callable[[str], NDArray[Any]]


class _Metadata(msgspec.Struct):
    """From version 2 `cfg` may be null. The model is then an ONNX file's bytes, in one tensor.

    From version 3 the description may have a warp, which an earlier release would overlook.
    """

    cfg: str | None
    description: Description
    images: list[str]
    state: str
    version: int = 3


@dataclass(frozen=True)
class Checkpoint:
    """`images` are training images to calibrate on. The state is what training needs to resume."""

    model: Model
    images: tuple[Path, ...] = ()
    state_text: str = ""
    state_tensors: dict[str, NDArray[Any]] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        images = [_as_text(image.absolute()) for image in self.images]
        if isinstance(self.model, DarknetModel):
            cfg, weights = self.model.cfg, self.model.weights.tensors
        else:
            content = self.model.proto.SerializeToString(deterministic=True)
            cfg, weights = None, {_GRAPH_TENSOR: np.frombuffer(content, np.uint8)}
        metadata = _Metadata(cfg, self.model.description, images, self.state_text)
        state = {_STATE_PREFIX + name: value for name, value in self.state_tensors.items()}
        # safetensors writes an array's memory as it lies, whatever its strides.
        tensors = {name: np.asarray(value, order="C") for name, value in (weights | state).items()}
        write_atomically(path, safetensors.numpy.save(tensors, {_METADATA_KEY: encode(metadata)}))

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        try:
            with safetensors.safe_open(path, "numpy") as file:
                if (text := (file.metadata() or {}).get(_METADATA_KEY)) is None:
                    raise YoloEdgeError(f"{path} is not a checkpoint that yolo-edge wrote.")
                metadata = decode(text, _Metadata, path)
                names = file.offset_keys()
                own = {n: file.get_slice(n) for n in names if not n.startswith(_STATE_PREFIX)}
                stated = {name: (s.get_dtype(), tuple(s.get_shape())) for name, s in own.items()}
                read = _read_graph if metadata.cfg is None else _read_darknet
                model = read(metadata, stated, file.get_tensor, path)
                state = {
                    name.removeprefix(_STATE_PREFIX): file.get_tensor(name)
                    for name in names
                    if name not in own
                }
        except (safetensors.SafetensorError, TypeError) as error:  # or a type that NumPy lacks
            raise YoloEdgeError(f"{path} is not a checkpoint, or is damaged: {error}.") from error
        return cls(model, tuple(map(_as_path, metadata.images)), metadata.state, state)


def _as_text(path: Path) -> str:
    """JSON cannot hold a name that is not UTF-8, but a URL can."""
    return str(path) if printable(path) == str(path) else path.as_uri()


def _as_path(text: str) -> Path:
    if text.startswith("file://"):
        return Path(os.fsdecode(unquote_to_bytes(text.removeprefix("file://"))))
    return Path(text)


def _read_darknet(metadata: _Metadata, stated: _Stated, read: _Reader, path: Path) -> DarknetModel:
    model = DarknetModel(metadata.cfg or "", Weights({}), metadata.description, str(path))
    if stated != {name: ("F32", shape) for name, shape in tensor_shapes(model.graph).items()}:
        raise YoloEdgeError(f"{path} is damaged: its weights do not fit its own cfg.")
    if len(model.description.names) != model.graph.classes:
        raise YoloEdgeError(f"{path} is damaged: its class names do not fit its own cfg.")
    tensors = {name: read(name) for name in stated}
    require_finite(tensors, path)
    return replace(model, weights=Weights(tensors))


def _read_graph(metadata: _Metadata, stated: _Stated, read: _Reader, path: Path) -> OnnxModel:
    kind, shape = stated.get(_GRAPH_TENSOR, ("", ()))
    if kind != "U8":
        raise YoloEdgeError(f"{path} is damaged: it holds neither a cfg nor a graph.")
    require_within(path, math.prod(shape), "bytes of weights", MAX_WEIGHT_BYTES)
    proto = parse_proto(read(_GRAPH_TENSOR).tobytes(), path)
    model = OnnxModel(proto, metadata.description, BuildOptions())
    model.check(path)
    try:
        weights = constants(proto.graph)
    except ValueError as error:
        raise YoloEdgeError(f"{path} is damaged: its weights do not fit its graph.") from error
    require_finite(weights, path)
    return model
