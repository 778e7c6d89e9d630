"""Seeded random-weight models, for tests that need a network but no training."""

import numpy as np

from yolo_edge.darknet.cfg import parse_cfg
from yolo_edge.darknet.layers import Yolo
from yolo_edge.darknet.model import DarknetModel, describe
from yolo_edge.darknet.weights import Weights, tensor_shapes


def random_model(cfg, size=None, seed=0):
    """Gains are near one, so that activations neither vanish nor explode in a deep network."""
    graph = parse_cfg(cfg, size=size)
    random = np.random.default_rng(seed)
    tensors = {}
    for name, shape in tensor_shapes(graph).items():
        values = random.random(shape, np.float32) * 2 - 1
        if name.endswith("kernel"):
            tensors[name] = values * np.float32(np.sqrt(3 / np.prod(shape[1:])))
        else:
            tensors[name] = values / 4 + name.endswith(("scale", "variance"))
    last = graph.layers[-1]
    classes = last.classes if isinstance(last, Yolo) else last.shape.channels
    return DarknetModel(cfg, Weights(tensors), describe(graph, tuple(map(str, range(classes)))))
