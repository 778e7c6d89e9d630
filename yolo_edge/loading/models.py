"""From what a user types as MODEL to a model in memory."""

import hashlib
import logging
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from yolo_edge.darknet.model import DarknetModel
from yolo_edge.darknet.onnx_writer import write_onnx
from yolo_edge.loading.checkpoint import BEST_FILE, Checkpoint
from yolo_edge.loading.darknet_files import load_darknet
from yolo_edge.loading.foreign.reading import read_foreign
from yolo_edge.loading.options import ModelOptions
from yolo_edge.loading.published import DEFAULT_MODEL, PUBLISHED, fetch
from yolo_edge.model.description import InputSpec
from yolo_edge.model.onnx_model import MODEL_FILE, OnnxModel, parse_proto
from yolo_edge.model.resizing import resized
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.files import RUNS, read_bytes
from yolo_edge.support.limits import MAX_WEIGHT_BYTES

log = logging.getLogger(__name__)

_KINDS = "a .weights file, a checkpoint, an .onnx file, or a training or export folder"
_FROM_PYTORCH = (
    "Loading it could run code, so export it to ONNX with the tool that trained it, such as "
    "`yolo export model=best.pt format=onnx`."
)
_CONVERSIONS = {
    ".pt": _FROM_PYTORCH,
    ".pth": _FROM_PYTORCH,
    ".cfg": "A cfg holds no weights. Pass the .weights file that belongs to it.",
    ".engine": "An engine does not say what its outputs mean. Pass the ONNX file instead.",
}


@dataclass(frozen=True)
class LoadedModel:
    """`onnx` is the model to run, with the user's options applied.

    `source` is the Darknet model that it was written from, if any. `images` are the training images
    that a checkpoint names. `as_exported` is the content of an export, before any option.
    """

    path: Path
    onnx: OnnxModel
    source: DarknetModel | None = None
    images: tuple[Path, ...] = ()
    as_exported: OnnxModel | None = None

    @property
    def is_export(self) -> bool:
        return self.as_exported is not None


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


def load_model(path: Path, options: ModelOptions) -> LoadedModel:
    """The model in a file, at the size and with the names that the options give."""
    suffix = path.suffix.lower()
    if suffix == ".onnx":
        return _load_onnx(path, options)
    if suffix == ".safetensors":
        _refuse(path, "describes itself", options, "cfg", "names", "family")
        checkpoint = Checkpoint.load(path)
    elif suffix == ".weights":
        _refuse(path, "is described by its cfg", options, "family")
        checkpoint = Checkpoint(load_darknet(path, options.cfg, options.names))
    else:
        hint = _CONVERSIONS.get(suffix, f"Pass {_KINDS}.")
        raise YoloEdgeError(f"{path} is not a model that yolo-edge reads. {hint}")
    note_effect_on_warp(checkpoint.model.description.input, path, options)
    if isinstance(checkpoint.model, OnnxModel):
        model = _with_input(checkpoint.model, path, options)
        return LoadedModel(path, model, images=checkpoint.images)
    source = checkpoint.model.with_input(options.size, options.resize)
    if not source.description.heads:
        raise YoloEdgeError(
            f"{source.origin} has no [yolo] layer, so it is no detector. "
            "A classifier can start `yolo-edge train --weights`."
        )
    model = _with_input(write_onnx(source), path, options)
    return LoadedModel(path, model, source, checkpoint.images)


def _refuse(path: Path, reason: str, options: ModelOptions, *names: str) -> None:
    if given := [f"--{name}" for name in names if getattr(options, name)]:
        raise YoloEdgeError(f"{path} {reason}. Leave out {' and '.join(given)}.")


def note_effect_on_warp(spec: InputSpec, path: Path, options: ModelOptions) -> None:
    if not spec.warp:
        return
    if options.size and not spec.at(*options.size).warp:
        log.warning(
            "%s was trained with a warp that only fits %dx%d, so at this --size it has none, and "
            "may find less. Leave out --size, or distill again with it.",
            *(path, spec.width, spec.height),
        )
    elif options.resize not in (None, spec.resize):
        log.info("%s warps the frames of its camera's shape. --resize is for all others.", path)


def _load_onnx(path: Path, options: ModelOptions) -> LoadedModel:
    content = read_bytes(path, MAX_WEIGHT_BYTES)
    proto = parse_proto(content, path)
    if exported := OnnxModel.described_by(proto, path):
        _refuse(path, "describes itself", options, "cfg", "names", "family")
        resize = exported.description.input.resize
        if options.resize not in (None, resize):
            raise YoloEdgeError(
                f"{path} was exported with {resize}. To change that, export again from the "
                "weights or the checkpoint."
            )
        exported.check(path)
        note_effect_on_warp(exported.description.input, path, options)
        return LoadedModel(path, _with_input(exported, path, options), as_exported=exported)
    _refuse(path, "is no Darknet model", options, "cfg")
    digest = hashlib.sha256(content).hexdigest()
    del content
    model = read_foreign(proto, path, digest, options.family, options.size, options.names)
    return LoadedModel(path, _with_input(model, path, options))


def _with_input(model: OnnxModel, path: Path, options: ModelOptions) -> OnnxModel:
    """Applies --size and --resize. A size that the user chose is never fitted to the frames."""
    if options.size:
        try:
            model = resized(model, options.size)
            model.check("It")
        except YoloEdgeError as error:
            raise YoloEdgeError(f"{path}: {error}") from error
        model = replace(model, build=structs.replace(model.build, frame_size=None))
    spec = model.description.input
    spec = structs.replace(
        spec, resize=options.resize or spec.resize, fixed=spec.fixed or bool(options.size)
    )
    return replace(model, description=structs.replace(model.description, input=spec))
