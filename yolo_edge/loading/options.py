"""What a user may say about a model and how it runs: the options of `Detector`."""

# ruff: noqa: RUF009  # `option` makes a field, not a default.

from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from yolo_edge.loading.foreign.families import DETR_FAMILIES, FAMILIES
from yolo_edge.model.description import Resize
from yolo_edge.runtime.backends import AUTO, backend_names
from yolo_edge.support import kinds
from yolo_edge.support.options import Options, option
from yolo_edge.support.thresholds import ThresholdOptions, TileOptions
from yolo_edge.support.values import Size


@dataclass(frozen=True, kw_only=True)
class ModelOptions(Options):
    """What a model's own files do not say, or what is to be changed of it."""

    cfg: Path | None = option(kinds.EXISTING_FILE, "Darknet's cfg, if not beside the weights.")
    names: Path | None = option(kinds.EXISTING_FILE, "Class names, one a line.")
    resize: Resize | None = option(
        kinds.choice(get_args(Resize)),
        "How frames are fitted to the input.",
        otherwise="as the model says",
    )
    size: Size | None = option(kinds.SIZE, "The network's input size in pixels.")
    family: str | None = option(
        kinds.choice([*FAMILIES, *DETR_FAMILIES]),
        "How to read another tool's ONNX file, if its graph does not tell.",
    )


@dataclass(frozen=True, kw_only=True)
class DetectorOptions(TileOptions, ThresholdOptions, ModelOptions):
    backend: str = option(
        kinds.choice(backend_names()),
        "auto is TensorRT where there is a GPU, else the CPU.",
        default=AUTO,
    )
    batch: int | None = option(
        kinds.whole(),
        "Most frames or tiles that a GPU takes at once.",
        otherwise="one a source, up to 8, or a frame's tiles",
    )
