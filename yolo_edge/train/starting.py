"""The model that a run starts with."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from msgspec import structs

from yolo_edge.darknet.cfg import parse_cfg
from yolo_edge.darknet.layers import Graph
from yolo_edge.darknet.model import DarknetModel, describe
from yolo_edge.darknet.weights import Weights, tensor_shapes
from yolo_edge.datasets import Dataset
from yolo_edge.loading.checkpoint import Model
from yolo_edge.model.onnx_model import OnnxModel
from yolo_edge.support.arrays import Floats
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.limits import MAX_TRAINING_SIDE
from yolo_edge.train.adapting import Anchors, for_training, heads_of, with_classes
from yolo_edge.train.anchors import box_sizes, cluster, require_objects
from yolo_edge.train.graph_start import adapted
from yolo_edge.train.inputs import kept_warp, suited_to
from yolo_edge.train.recipes import Recipe, recipe_for
from yolo_edge.train.settings import Settings
from yolo_edge.train.transfer import architecture_for, read_source, transfer

_PUBLISHED_ANCHORS_PER_HEAD = 3
_OBJECTS_PER_HEAD = 4
_HEAD_GAIN = 0.1


def source_of(settings: Settings) -> Model | None:
    """The model that --weights names."""
    weights = settings.weights
    return read_source(Path(weights), settings.arch, settings.size) if weights else None


def is_whole_detector(source: Model | None) -> bool:
    if isinstance(source, DarknetModel):
        complete = source.weights.tensors.keys() == tensor_shapes(source.graph).keys()
        return complete and bool(source.description.heads)
    return source is not None


def starting_detector(settings: Settings, dataset: Dataset, source: Model | None = None) -> Model:
    """`source` is `source_of(settings)`, if the caller has already read it."""
    source = source or source_of(settings)
    if source:
        source = suited_to(source, dataset.split("train"), settings.size)
    model: Model
    if isinstance(source, OnnxModel):
        model = _from_graph(settings, dataset, source)
    else:
        model = _from_cfg(settings, dataset, source)
    spec = model.description.input
    warp = kept_warp(source, (spec.width, spec.height))
    description = structs.replace(
        model.description,
        # The size to train at is no reason to pad every frame to it later.
        input=structs.replace(spec, fixed=False, warp=warp),
        trained_on=dataset.fingerprint(),
        licence=source.description.licence if source else model.description.licence,
        conf=None,
    )
    return replace(model, description=description)


def _from_graph(settings: Settings, dataset: Dataset, source: OnnxModel) -> OnnxModel:
    if options := settings.needing_a_cfg:
        raise YoloEdgeError(
            f"{settings.weights} is an ONNX graph, which brings its own network and heads. "
            f"Leave out {' and '.join(options)}."
        )
    _require_trainable_size(source.description.input.width, source.description.input.height)
    require_objects(dataset.split("train"))
    return adapted(source, dataset.names, settings.weights)


def _from_cfg(settings: Settings, dataset: Dataset, source: DarknetModel | None) -> DarknetModel:
    cfg, origin = architecture_for(settings, source)
    cfg = with_classes(cfg, origin, max(len(dataset.names), 1))
    graph = parse_cfg(cfg, origin, settings.size)
    recipe = recipe_for(settings)
    size = graph.input.width, graph.input.height
    sizes = box_sizes(dataset.split("train"), size, kept_warp(source, size))
    cfg = for_training(cfg, graph, _anchors(graph, settings, recipe, sizes), recipe.centre_gain)
    model = untrained(cfg, origin, dataset.names, settings.seed)
    description = structs.replace(model.description, class_activation=recipe.class_activation)
    model = replace(model, description=description)
    return transfer(source, model) if source else model


def untrained(cfg: str, origin: str, names: tuple[str, ...], seed: int) -> DarknetModel:
    """He's initialisation. Heads start out predicting their anchors, and few objects."""
    graph = parse_cfg(cfg, origin)
    _require_trainable_size(graph.input.width, graph.input.height)
    random = np.random.default_rng(seed)
    tensors = {}
    for name, shape in tensor_shapes(graph).items():
        if name.endswith("kernel"):
            gain = _HEAD_GAIN if int(name.partition(".")[0]) + 1 in graph.outputs else 1
            spread = gain * math.sqrt(2 / math.prod(shape[1:]))
            tensors[name] = random.standard_normal(shape, np.float32) * np.float32(spread)
        else:
            tensors[name] = np.full(shape, name.endswith(("scale", "variance")), np.float32)
    for index, head in heads_of(graph).items():
        bias = tensors[f"{index - 1}.bias"].reshape(len(head.anchors), -1)
        anchors = len(head.anchors) * head.shape.height * head.shape.width
        bias[:, 4] = math.log(_OBJECTS_PER_HEAD / anchors)
        bias[:, 5:] = -math.log(head.classes)
    return DarknetModel(cfg, Weights(tensors), describe(graph, names), origin)


def _require_trainable_size(width: int, height: int) -> None:
    if max(width, height) > MAX_TRAINING_SIDE:
        raise YoloEdgeError(f"--size is limited to {MAX_TRAINING_SIDE} pixels a side in training.")


def _anchors(graph: Graph, settings: Settings, recipe: Recipe, sizes: Floats) -> Anchors:
    present = [head.anchors for head in heads_of(graph).values()]
    if (settings.anchors or ("cluster" if recipe.published else "keep")) == "keep":
        return present
    counts = [_PUBLISHED_ANCHORS_PER_HEAD if recipe.published else len(own) for own in present]
    parts = np.split(np.maximum(cluster(sizes, sum(counts)), 1), np.cumsum(counts)[:-1])
    return [[(width, height) for width, height in part.tolist()] for part in parts]
