"""Finds the activations that FP16 cannot hold."""

import numpy as np

from yolo_edge.calibration.network import FloatNetwork
from yolo_edge.calibration.pictures import Picture
from yolo_edge.datasets.dataset import spread
from yolo_edge.images.frames import Frame
from yolo_edge.model import graph
from yolo_edge.model.description import InputSpec
from yolo_edge.model.fragile import FP16_LIMIT
from yolo_edge.support.errors import YoloEdgeError

_MOST_PICTURES = 16


def overflowing_nodes(network: FloatNetwork, pictures: list[Picture]) -> tuple[str, ...]:
    """The nodes that write or read a value over the limit, and so have to stay in FP32."""
    inputs = (picture.tensor() for picture in spread(pictures, _MOST_PICTURES))
    too_large = set()
    # RT-DETR rules positions out with infinite constants, so what follows from those is no fault.
    source = network.skeleton.graph
    endless = [name for name, value in graph.constants(source).items() if np.isinf(value).any()]
    masked = {name for node in graph.nodes_after(source, endless) for name in node.output}
    for values in network.observe(sorted(network.floats), inputs):
        for tensor, value in values.items():
            peak = max(value.max(initial=0), -value.min(initial=0))
            if np.isnan(peak) or (np.isinf(peak) and tensor not in masked):
                raise YoloEdgeError(
                    f"{tensor} is NaN or infinite even in FP32: the model is broken."
                )
            if peak > FP16_LIMIT:
                too_large.add(tensor)
    return tuple(
        node.name for node in network.nodes if too_large.intersection((*node.input, *node.output))
    )


def extreme_pictures(spec: InputSpec) -> list[Picture]:
    """Extremes of brightness, colour and contrast, for a check with no real images at hand."""
    random = np.random.default_rng(0)
    images = [np.full((spec.height, spec.width, 3), level, np.uint8) for level in (0, 255)]
    for side in (2, 8, 32):
        cells = random.integers(
            0, 2, (spec.height // side + 1, spec.width // side + 1, 3), np.uint8
        )
        images.append((cells * 255).repeat(side, 0).repeat(side, 1)[: spec.height, : spec.width])
    return [Picture.of("test card", Frame((image,)), spec) for image in images]
