"""Layer sensitivity: how much the predictions change when one convolution alone runs in INT8."""

from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from yolo_edge.calibration.inference import anchor_rows, object_logits, raw_heads
from yolo_edge.calibration.network import FloatNetwork
from yolo_edge.calibration.pictures import Picture
from yolo_edge.calibration.qdq import Calibrated
from yolo_edge.datasets.dataset import spread
from yolo_edge.model.activations import sigmoid
from yolo_edge.model.codings import CODINGS
from yolo_edge.model.description import Description
from yolo_edge.model.queries import same_queries
from yolo_edge.runtime.decode import class_scores
from yolo_edge.support.arrays import Floats, Indices

# Every layer costs a pass over the images, so a large network gets fewer of them.
_MULTIPLY_ADDS_PER_PASS = 10e9
_IMAGES_PER_PASS = (3, 32)
_ANCHORS_PER_IMAGE = 200


class _Reference(NamedTuple):
    """The anchors most likely to hold an object in a picture, and the float model's rows there."""

    picture: Picture
    anchors: Indices
    rows: Floats


def measure_sensitivity(
    calibrated: Calibrated, description: Description, pictures: list[Picture]
) -> dict[str, float]:
    """Each eligible convolution's sensitivity, as its share of the sum over all of them."""
    references = _references(calibrated.placer.network, description, pictures)
    chosen = [reference.picture for reference in references]
    errors = {}
    for name in tqdm(calibrated.rounded, "Testing each layer", disable=None, leave=False):
        results = raw_heads(calibrated.to_proto([name]), description, chosen)
        errors[name] = 0.0
        for heads, reference in zip(results, references, strict=True):
            rows = anchor_rows(heads, description)
            same = (
                same_queries(reference.rows, rows) if description.has_queries else reference.anchors
            )
            noisy = rows[same]
            errors[name] += _divergence(reference.rows, noisy, description)
    total = sum(errors.values()) or 1
    return {name: error / total for name, error in errors.items()}


def _references(
    network: FloatNetwork, description: Description, pictures: list[Picture]
) -> list[_Reference]:
    """Runs twice as many pictures as a pass can afford, and keeps those with the most objects."""
    multiply_adds = sum(conv.multiply_adds for conv in network.convs.values())
    count = int(np.clip(_MULTIPLY_ADDS_PER_PASS / multiply_adds, *_IMAGES_PER_PASS))
    pool = spread(pictures, 2 * count)
    references = []
    for picture, heads in zip(pool, raw_heads(network.to_proto(), description, pool), strict=True):
        rows = anchor_rows(heads, description)
        likeliest = np.argsort(-object_logits(rows, description))[:_ANCHORS_PER_IMAGE]
        references.append(_Reference(picture, likeliest, rows[likeliest]))

    def expected_objects(reference: _Reference) -> float:
        return float(sigmoid(object_logits(reference.rows, description)).sum())

    return sorted(references, key=expected_objects, reverse=True)[:count]


def _divergence(exact: Floats, noisy: Floats, description: Description) -> float:
    """The symmetric Kullback-Leibler divergence of two sets of rows, with boxes as Gaussians.

    A box counts only as far as its anchor is likely to hold an object.
    """
    first = description.first_class
    logit_change = noisy - exact
    object_chance = sigmoid(object_logits(exact, description))
    before = class_scores(exact[:, first:], description)
    after = class_scores(noisy[:, first:], description)
    classes = ((after - before) * logit_change[:, first:]).sum(1)

    coding = CODINGS[description.box_coding]
    box_errors = coding.errors(exact, noisy, description.distance_bins)
    boxes = np.square(box_errors) @ np.array(coding.error_weights, np.float32)
    if not description.objectness:
        return float(classes.sum() + object_chance @ boxes)
    objects = (sigmoid(noisy[:, first - 1]) - object_chance) @ logit_change[:, first - 1]
    return float(objects + object_chance @ (classes + boxes))
