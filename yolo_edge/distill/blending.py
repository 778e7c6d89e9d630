"""Taking a student part of the way back to its starting weights.

The last part of the way adds little on its own scene, and costs the most on all others. Wortsman
and others showed this for classifiers, in "Robust fine-tuning of zero-shot models" (2022).
"""

import copy
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from yolo_edge.darknet.model import DarknetModel
from yolo_edge.darknet.weights import Weights
from yolo_edge.distill.agreement import agreement_in
from yolo_edge.evaluation import Scores
from yolo_edge.loading.checkpoint import Model
from yolo_edge.model import graph
from yolo_edge.model.onnx_model import OnnxModel
from yolo_edge.support.arrays import Floats
from yolo_edge.train.graph_start import plain_convolutions, set_weights, weights_of

# Shares of the way from the starting weights to the trained ones.
_NEAR, _FAR = 0.6, 0.8
# The held-out frames follow straight on the learnt ones, so they flatter the longer way.
_MOST_AP_LOST = 0.02


def most_cautious(
    start: Model, trained: Model, scores_of: Callable[[Model], Scores]
) -> tuple[Model, Scores]:
    """The nearer of two blends to `start`, unless it follows the teacher clearly less well."""
    near, far = (blended(start, trained, share) for share in (_NEAR, _FAR))
    near_scores, far_scores = scores_of(near), scores_of(far)
    lost = agreement_in(far_scores).ap - agreement_in(near_scores).ap
    return (near, near_scores) if lost <= _MOST_AP_LOST else (far, far_scores)


def blended(start: Model, trained: Model, share: float) -> Model:
    """The model whose weights lie this share of the way from `start` to `trained`."""

    def between(old: Floats, new: Floats) -> Floats:
        return (old + share * (new - old)).astype(np.float32)

    if isinstance(trained, DarknetModel):
        assert isinstance(start, DarknetModel)
        before, after = start.weights.tensors, trained.weights.tensors
        return replace(trained, weights=Weights({n: between(before[n], after[n]) for n in after}))
    assert isinstance(start, OnnxModel)
    first, last = _convolutions(start), _convolutions(trained)
    proto = copy.deepcopy(trained.proto)
    set_weights(proto, {name: list(map(between, first[name], last[name])) for name in last})
    return replace(trained, proto=proto)


def _convolutions(model: OnnxModel) -> dict[str, tuple[Floats, Floats]]:
    stored, convs = graph.constants(model.proto.graph), plain_convolutions(model.proto.graph)
    return {name: weights_of(conv, stored) for name, conv in convs.items()}
