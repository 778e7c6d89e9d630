"""Anchor sizes by k-means, and whether they would serve better than a model's own."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from yolo_edge.darknet.layers import Graph
from yolo_edge.datasets import Sample
from yolo_edge.detections.boxes import iou
from yolo_edge.loading.checkpoint import Model
from yolo_edge.model.description import InputSpec, Warp
from yolo_edge.model.placement import Placement
from yolo_edge.support.arrays import Floats
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.values import Size
from yolo_edge.train.adapting import heads_of
from yolo_edge.train.inputs import kept_warp

_MOST_BOXES = 50_000
# Means do not minimise 1 - IoU, so the iteration can cycle.
_MOST_ROUNDS = 300
_WORTHWHILE_GAIN = 0.1
# Each head is built for twice the size of the one before. Closer anchors misuse the outer heads.
_LEAST_SPREAD = 2.5


def require_objects(samples: Sequence[Sample]) -> None:
    if all(sample.ignored.all() for sample in samples):
        raise YoloEdgeError("The training images have no labelled object.")


def box_sizes(samples: Sequence[Sample], size: Size, warp: Warp | None) -> Floats:
    """The (width, height) of each box that is trained on, in the pixels of an input of `size`."""
    require_objects(samples)
    spec, parts = InputSpec(*size, "letterbox", warp=warp), []
    for sample in samples:
        place = Placement.fit(sample.width, sample.height, spec)
        boxes = place.to_content(sample.boxes[~sample.ignored])
        parts.append(boxes[:, 2:] - boxes[:, :2])
    return np.concatenate(parts)


def fits(sizes: Floats, anchors: Floats) -> Floats:
    """(sizes, anchors): the IoU of boxes that share a corner."""
    corner = ((0, 0), (2, 0))
    return iou(np.pad(sizes, corner)[:, None], np.pad(anchors, corner))


def cluster(sizes: Floats, count: int) -> Floats:
    """K-means with the distance 1 - IoU, until nothing moves. Smallest area first."""
    random = np.random.default_rng(0)
    sizes = random.permutation(sizes)[:_MOST_BOXES]
    anchors = sizes[:1]
    while len(anchors) < count:  # k-means++
        odds = (1 - fits(sizes, anchors).max(1).astype(np.float64)) ** 2 + 1e-12
        anchors = np.vstack((anchors, sizes[random.choice(len(sizes), p=odds / odds.sum())]))
    for _ in range(_MOST_ROUNDS):
        nearest = fits(sizes, anchors).argmax(1)
        before = anchors.copy()
        for index in np.unique(nearest):
            anchors[index] = sizes[nearest == index].mean(0, np.float64)
        if np.array_equal(anchors, before):
            break
    return anchors[np.argsort(anchors.prod(1), kind="stable")]


@dataclass(frozen=True)
class Fit:
    """How well anchors suit boxes: the mean of each box's best IoU, and the share over 0.5."""

    anchors: Floats
    mean_iou: float
    covered: float

    @classmethod
    def of(cls, sizes: Floats, anchors: Floats) -> "Fit":
        best = fits(sizes, anchors).max(1)
        return cls(anchors, float(best.mean()), float((best > 0.5).mean()))

    def __str__(self) -> str:
        listed = ", ".join(f"{width:.0f},{height:.0f}" for width, height in self.anchors)
        return f"mean IoU {self.mean_iou:.2f}, {self.covered:4.0%} over 0.5, anchors={listed}"


def comparison(
    samples: Sequence[Sample], graph: Graph, count: int | None, start: Model | None = None
) -> str:
    size = graph.input.width, graph.input.height
    sizes = box_sizes(samples, size, kept_warp(start, size))
    own = np.array([size for head in heads_of(graph).values() for size in head.anchors], np.float32)
    present, clustered = Fit.of(sizes, own), Fit.of(sizes, cluster(sizes, count or len(own)))
    return (
        f"{len(sizes)} training boxes at {graph.input.width}x{graph.input.height}\n"
        f"present:   {present}\nclustered: {clustered}\n{advice(present, clustered)}"
    )


def advice(present: Fit, clustered: Fit) -> str:
    small, large = np.quantile(np.sqrt(clustered.anchors.prod(1)), (1 / 6, 5 / 6), method="nearest")
    if len(clustered.anchors) > 1 and (spread := large / small) < _LEAST_SPREAD:
        return (
            f"Keep the present anchors. The boxes are alike (large clusters are only {spread:.1f} "
            "times small ones), so clustering would hand them to heads of the wrong stride."
        )
    if clustered.mean_iou - present.mean_iou < _WORTHWHILE_GAIN:
        return "Keep the present anchors. They fit about as well as the clustered ones."
    return "Changing would help: the clustered anchors fit clearly better. Use --anchors cluster."
