"""From what a user types as MODEL to a model in memory."""

import logging
from dataclasses import dataclass
from pathlib import Path

from yolo_edge.checkpoint import BEST_FILE, Checkpoint
from yolo_edge.darknet.model import DarknetModel, load_darknet
from yolo_edge.darknet.published import DEFAULT_MODEL, PUBLISHED, fetch
from yolo_edge.description import Resize
from yolo_edge.errors import YoloEdgeError
from yolo_edge.export.writer import write_onnx
from yolo_edge.files import RUNS
from yolo_edge.onnx_model import MODEL_FILE, OnnxModel

log = logging.getLogger(__name__)

_KINDS = "a .weights file, a checkpoint, an exported .onnx file, or a training or export folder"


@dataclass(frozen=True)
class Overrides:
    """What the user says about a model, beyond its own files."""

    cfg: Path | None = None
    names: Path | None = None
    resize: Resize | None = None
    size: tuple[int, int] | None = None


@dataclass(frozen=True)
class LoadedModel:
    """`source` is None for an exported model. `images` are those that a checkpoint names."""

    path: Path
    onnx: OnnxModel
    source: DarknetModel | None = None
    images: tuple[Path, ...] = ()


def find_model(model: Path | None, kinds: tuple[str, ...] = (MODEL_FILE, BEST_FILE)) -> Path:
    """The file that MODEL stands for. With none, the newest of `kinds` under ./runs.

    Where any model will do and there is none, it is the default published one.
    """
    if model is None:
        results = [path for kind in kinds for path in RUNS.glob(f"*/{kind}")]
        if not results and MODEL_FILE in kinds:
            log.info("There is no model under ./%s, so using %s", RUNS, DEFAULT_MODEL)
            return fetch(DEFAULT_MODEL)
        if not results:
            raise YoloEdgeError(f"./{RUNS} holds no {' or '.join(kinds)}. Name a model: {_KINDS}.")
        newest = max(results, key=lambda path: path.stat().st_mtime_ns)
        log.info("Using the newest model, %s", newest)
        return newest
    if model.is_dir():
        for kind in (*kinds, MODEL_FILE):
            if (model / kind).is_file():
                return model / kind
        raise YoloEdgeError(f"The folder {model} holds neither {MODEL_FILE} nor {BEST_FILE}.")
    if model.exists():
        return model
    if str(model) in PUBLISHED:
        return fetch(str(model))
    raise YoloEdgeError(
        f"The model {model} does not exist. These can be given by name: {', '.join(PUBLISHED)}."
    )


def load_model(path: Path, overrides: Overrides) -> LoadedModel:
    suffix = path.suffix.lower()
    if suffix in (".onnx", ".safetensors") and (overrides.cfg or overrides.names):
        raise YoloEdgeError(f"{path} describes itself. --cfg and --names are for .weights files.")
    if suffix == ".onnx":
        return _load_exported(path, overrides)
    if suffix == ".safetensors":
        checkpoint = Checkpoint.load(path)
    elif suffix == ".weights":
        checkpoint = Checkpoint(load_darknet(path, overrides.cfg, overrides.names))
    else:
        raise YoloEdgeError(f"{path} is not a model that yolo-edge reads. Pass {_KINDS}.")
    source = checkpoint.model.with_input(overrides.size, overrides.resize)
    if not source.description.heads:
        raise YoloEdgeError(
            f"{source.origin} has no [yolo] layer, so it is no detector. "
            "A classifier can start `yolo-edge train --weights`."
        )
    return LoadedModel(path, write_onnx(source), source, checkpoint.images)


def _load_exported(path: Path, overrides: Overrides) -> LoadedModel:
    model = OnnxModel.load(path)
    spec = model.description.input
    if overrides.size not in (None, (spec.width, spec.height)) or overrides.resize not in (
        None,
        spec.resize,
    ):
        raise YoloEdgeError(
            f"{path} was exported for {spec.width}x{spec.height} with {spec.resize}. "
            "To change that, export again from the weights or the checkpoint."
        )
    return LoadedModel(path, model)
