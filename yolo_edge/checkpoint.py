"""A trained model on disk: one safetensors file, which loads without PyTorch and runs no code."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from yolo_edge.darknet.model import DarknetModel
from yolo_edge.darknet.weights import Weights, tensor_shapes
from yolo_edge.description import Description, decode, encode
from yolo_edge.errors import YoloEdgeError
from yolo_edge.files import write_atomically

BEST_FILE = "best.safetensors"
_METADATA_KEY = "yolo_edge.checkpoint"
_STATE_PREFIX = "state/"


class _Metadata(msgspec.Struct):
    cfg: str
    description: Description
    images: list[str]
    state: str
    version: int = 1


@dataclass(frozen=True)
class Checkpoint:
    """`images` are training images to calibrate on. The state is what training needs to resume."""

    model: DarknetModel
    images: tuple[Path, ...] = ()
    state_text: str = ""
    state_tensors: dict[str, NDArray[Any]] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        images = [str(image.absolute()) for image in self.images]
        metadata = _Metadata(self.model.cfg, self.model.description, images, self.state_text)
        state = {_STATE_PREFIX + name: value for name, value in self.state_tensors.items()}
        # safetensors writes an array's memory as it lies, whatever its strides.
        tensors = {
            name: np.asarray(value, order="C")
            for name, value in (self.model.weights.tensors | state).items()
        }
        write_atomically(path, safetensors.numpy.save(tensors, {_METADATA_KEY: encode(metadata)}))

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        try:
            with safetensors.safe_open(path, "numpy") as file:
                text = (file.metadata() or {}).get(_METADATA_KEY)
                if text is None:
                    raise YoloEdgeError(f"{path} is not a checkpoint that yolo-edge wrote.")
                tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
        except safetensors.SafetensorError as error:
            raise YoloEdgeError(f"{path} is not a checkpoint, or is damaged: {error}.") from error
        metadata = decode(text, _Metadata, path)
        state = {
            name.removeprefix(_STATE_PREFIX): tensors.pop(name)
            for name in list(tensors)
            if name.startswith(_STATE_PREFIX)
        }
        model = DarknetModel(metadata.cfg, Weights(tensors), metadata.description, str(path))
        if {name: value.shape for name, value in tensors.items()} != tensor_shapes(model.graph):
            raise YoloEdgeError(f"{path} is damaged: its weights do not fit its own cfg.")
        return cls(model, tuple(map(Path, metadata.images)), metadata.state, state)
