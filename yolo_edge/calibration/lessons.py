"""What a Q/DQ graph is fine-tuned on: moved pictures, and the float model's heads for them."""

from collections.abc import Callable, Iterable, Iterator
from itertools import tee
from typing import NamedTuple, TypeAlias

import numpy as np

from yolo_edge.calibration.inference import anchor_rows, object_logits, raw_heads
from yolo_edge.calibration.network import FloatNetwork
from yolo_edge.calibration.pictures import Picture
from yolo_edge.calibration.views import View
from yolo_edge.model.activations import sigmoid
from yolo_edge.model.codings import CODINGS
from yolo_edge.model.description import Description
from yolo_edge.model.onnx_model import OnnxModel
from yolo_edge.runtime.decode import class_scores
from yolo_edge.support.arrays import Floats

LESSONS = 450
# A larger network would take many minutes on a CPU.
_MOST_MULTIPLY_ADDS = 1e9
# In these, an error in a box's channel costs about the same wherever the box is.
_CODINGS = ("anchored", "offsets")
_ZOOM = (0.9, 1.2)
_MOST_SHIFT = 8


class Lesson(NamedTuple):
    """An input, the heads that it should give, and the cost of a squared error in each logit."""

    tensor: Floats
    heads: list[Floats]
    costs: list[Floats]


# Takes an INT8 model, lessons and their number, and the group of each step that must stay equal to
# others. Gives the model back with other weights and steps. `train.qdq_tuning` has one.
Tuner: TypeAlias = Callable[[OnnxModel, Iterable[Lesson], int, dict[str, str]], OnnxModel]


def can_be_tuned(model: OnnxModel, network: FloatNetwork) -> bool:
    """DLA derives each filter's step from its largest weight, which tuning would move."""
    return (
        model.build.dla_core is None
        and model.description.box_coding in _CODINGS
        and sum(conv.multiply_adds for conv in network.convs.values()) <= _MOST_MULTIPLY_ADDS
    )


def lessons(exact: OnnxModel, pictures: list[Picture]) -> Iterator[Lesson]:
    """LESSONS of them, made one at a time."""
    for_teacher, for_student = tee(_moved(pictures))
    results = raw_heads(exact.proto, exact.description, for_teacher)
    for picture, heads in zip(for_student, results, strict=True):
        yield Lesson(picture.tensor(), heads, [_costs(head, exact.description) for head in heads])


def _moved(pictures: list[Picture]) -> Iterator[Picture]:
    random = np.random.default_rng(0)
    for number in np.resize(random.permutation(len(pictures)), LESSONS):
        zoom, side = random.uniform(*_ZOOM), random.choice((-1, 1))
        shift = int(random.integers(-_MOST_SHIFT, _MOST_SHIFT + 1))
        yield View(side * zoom, zoom, shift).of(pictures[number])


def _costs(head: Floats, description: Description) -> Floats:
    """Shaped as the head. For small errors, they give the divergence that ranks layers."""
    rows, first = anchor_rows([head], description), description.first_class
    object_chance = sigmoid(object_logits(rows, description))[:, None]
    scores = class_scores(rows[:, first:], description)
    costs = np.empty_like(rows)
    costs[:, :4] = object_chance * CODINGS[description.box_coding].error_weights
    costs[:, first:] = scores * (1 - scores)
    if description.objectness:
        costs[:, 4:first] = object_chance * (1 - object_chance)
        costs[:, first:] *= object_chance
    by_anchor = costs.reshape(-1, head[0].size, description.anchor_channels)
    return np.moveaxis(by_anchor, 2, 1).reshape(head.shape)
