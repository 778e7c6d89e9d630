"""Reading the weights that a run starts from, and moving them into another network."""

import logging
import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from yolo_edge.darknet.architectures import ARCHITECTURES, DEFAULT_ARCHITECTURE, architecture_cfg
from yolo_edge.darknet.cfg import parse_cfg
from yolo_edge.darknet.grey import in_colour
from yolo_edge.darknet.layers import Convolution, Graph, Layer, Yolo
from yolo_edge.darknet.model import DarknetModel, describe
from yolo_edge.darknet.sections import read_sections
from yolo_edge.darknet.weights import (
    NEW_HEADER,
    Weights,
    read_header,
    read_weights,
    tensor_shapes,
    weight_bytes,
)
from yolo_edge.loading.checkpoint import Checkpoint, Model
from yolo_edge.loading.darknet_files import find_cfg, load_darknet
from yolo_edge.loading.models import load_model, note_effect_on_warp
from yolo_edge.loading.options import ModelOptions
from yolo_edge.loading.published import recognise
from yolo_edge.model.onnx_model import OnnxModel
from yolo_edge.model.resizing import resized
from yolo_edge.support.arrays import Floats
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.train.adapting import backbone_length, heads_of, with_classes, with_size
from yolo_edge.train.graph_start import same_classes
from yolo_edge.train.settings import Settings

log = logging.getLogger(__name__)

# The loader reads the first, and says how to convert the rest. Darknet backbones have any suffix.
_READ_BY_LOADER = (".onnx", ".pt", ".pth", ".ckpt", ".engine", ".tflite", ".torchscript")


def chosen_architecture(settings: Settings) -> tuple[str, str, DarknetModel | None]:
    """A detector's cfg and its name, and the model that --weights gives, which must have a cfg."""
    source = read_source(Path(settings.weights), settings.arch) if settings.weights else None
    if isinstance(source, OnnxModel):
        raise YoloEdgeError(
            f"{settings.weights} is an ONNX graph, whose anchors cannot be changed."
        )
    return (*architecture_for(settings, source), source)


def architecture_for(settings: Settings, source: DarknetModel | None) -> tuple[str, str]:
    """The cfg of the detector to train, and its name."""
    if source and source.description.heads and not settings.arch:
        spec = source.description.input
        return with_size(source.cfg, source.origin, spec.width, spec.height), source.origin
    origin = settings.arch or (_detector_for(source) if source else DEFAULT_ARCHITECTURE)
    cfg, _ = in_colour(architecture_cfg(origin), origin)
    if not any(section.kind == "yolo" for section in read_sections(cfg, origin)):
        raise YoloEdgeError(f"{origin} has no [yolo] layer. `yolo-edge pretrain` trains those.")
    return cfg, origin


def read_source(path: Path, arch: str | None, size: tuple[int, int] | None = None) -> Model:
    """A checkpoint, an ONNX file, or Darknet weights, which may stop after the backbone.

    An ONNX graph comes at `size`, if that is given.
    Darknet weights go by the cfg beside them, else by the architecture that their name starts
    with, else by `arch`.
    """
    suffix = path.suffix.lower()
    if suffix == ".safetensors":
        model = Checkpoint.load(path).model
        note_effect_on_warp(model.description.input, path, ModelOptions(size=size))
        return resized(model, size) if size and isinstance(model, OnnxModel) else model
    if suffix == ".cfg":
        raise YoloEdgeError(f"{path} holds no weights. A cfg goes to --arch.")
    if suffix in _READ_BY_LOADER:
        return load_model(path, ModelOptions(size=size)).onnx
    if recognise(path):
        return load_darknet(path)
    read_header(path)  # A file that is no weights file is named before its missing cfg.
    name = path.stem if path.suffix == ".weights" else path.name.partition(".conv.")[0]
    try:
        origin = str(find_cfg(path.with_name(f"{name}.weights")))
    except YoloEdgeError:
        if (chosen := name if name in ARCHITECTURES else arch) is None:
            raise YoloEdgeError(
                f"There is no {name}.cfg beside {path}. Name its architecture or cfg with --arch."
            ) from None
        origin = chosen
    cfg, grey = in_colour(architecture_cfg(origin), origin)
    cfg = with_classes(cfg, origin, _classes_in(path, cfg, origin, grey))
    graph = parse_cfg(cfg, origin)
    weights = read_weights(path, graph, partial=True, grey=grey)
    names: tuple[str, ...] = ()
    if heads_of(graph) and origin not in ARCHITECTURES and _is_whole(weights, Path(origin)):
        names = load_darknet(path, Path(origin)).description.names
    return DarknetModel(cfg, weights, describe(graph, names), origin)


def _is_whole(weights: Weights, cfg: Path) -> bool:
    shapes = {name: tensor.shape for name, tensor in weights.tensors.items()}
    text, _ = in_colour(architecture_cfg(str(cfg)), str(cfg))
    return shapes == tensor_shapes(parse_cfg(text, str(cfg)))


def _classes_in(path: Path, cfg: str, origin: str, grey: bool) -> int:
    """The class count that makes the cfg as long as the file. Any count suits a backbone."""
    graphs = [parse_cfg(with_classes(cfg, origin, count), origin) for count in (1, 2)]
    # A grey network's file has one of the three colours of the first kernel, at 4 bytes a weight.
    lacking = 4 * math.prod(tensor_shapes(graphs[0])["0.kernel"]) * 2 // 3 if grey else 0
    one, two = (weight_bytes(graph) - lacking for graph in graphs)
    # The older header is 4 bytes shorter.
    more, rest = divmod(path.stat().st_size - len(NEW_HEADER) + 4 - one, max(two - one, 1))
    return 1 + more if more >= 0 and rest in (0, 4) and two > one else 1


def _detector_for(source: DarknetModel) -> str:
    """The built-in detector that has the most of a classifier's backbone."""
    graphs = {name: parse_cfg(architecture_cfg(name)) for name in ARCHITECTURES}
    shared = {n: _shared_layers(source.graph, g) for n, g in graphs.items() if heads_of(g)}
    best = max(shared, key=shared.__getitem__)
    if shared[best] < backbone_length(source.graph, source.origin):
        raise YoloEdgeError(
            f"No built-in detector has the backbone of {source.origin}. Name a cfg with --arch."
        )
    return best


def transfer(source: DarknetModel, target: DarknetModel) -> DarknetModel:
    """`target` with the weights of the layers that both start with.

    A head with the same anchors keeps its box and objectness filters, and those of the classes
    that have the same name.
    """
    given, tensors = source.weights.tensors, dict(target.weights.tensors)
    shared = _shared_layers(source.graph, target.graph)
    old_heads, new_heads = heads_of(source.graph), heads_of(target.graph)
    if not old_heads:
        shared = min(shared, backbone_length(source.graph, source.origin))
    taken = set()
    for name in tensors.keys() & given.keys():
        index = int(name.partition(".")[0])
        old, new = old_heads.get(index + 1), new_heads.get(index + 1)
        if index >= shared:
            continue
        if old and new and np.array_equal(np.round(old.anchors), np.round(new.anchors)):
            tensors[name] = _head(name, source, old, target, new)
        elif not old and not new and given[name].shape == tensors[name].shape:
            tensors[name] = given[name]
        else:
            continue
        taken.add(index)
    offered = sum(name.endswith("kernel") for name in given)
    if 2 * len(taken) < min(offered, sum(name.endswith("kernel") for name in tensors)):
        raise YoloEdgeError(
            f"Weights for {source.origin} do not fit {target.origin}: the networks differ from "
            f"layer {shared} on. Leave out --arch, or name the one that they were trained as."
        )
    log.info("Starting from %d of the %d convolutions in the weights.", len(taken), offered)
    return replace(target, weights=Weights(tensors))


def _head(name: str, source: DarknetModel, old: Yolo, target: DarknetModel, new: Yolo) -> Floats:
    before, fresh = source.weights.tensors[name], target.weights.tensors[name]
    before = before.reshape(len(old.anchors), 5 + old.classes, -1)
    after = fresh.reshape(len(new.anchors), 5 + new.classes, -1).copy()
    after[:, :5] = before[:, :5]
    # Near a cell's middle the centre moves by gain * logit / 4, so this keeps it in place.
    after[:, :2] *= old.centre_gain / new.centre_gain
    known = same_classes(target.description.names, source.description.names)
    after[:, 5 + np.flatnonzero(known >= 0)] = before[:, 5 + known[known >= 0]]
    return after.reshape(fresh.shape)


def _shared_layers(a: Graph, b: Graph) -> int:
    """How many leading layers are alike, whatever the input size and the heads' filters."""

    def essence(graph: Graph, index: int) -> object:
        layer: Layer = graph.layers[index]
        if not isinstance(layer, Convolution):
            return type(layer), layer.inputs
        head = (0, "") if index + 1 in graph.outputs else (layer.shape.channels, layer.activation)
        return head, layer.in_channels, layer.size, layer.stride, layer.groups, layer.batch_norm

    both = min(len(a.layers), len(b.layers))
    return next((i for i in range(both) if essence(a, i) != essence(b, i)), both)
