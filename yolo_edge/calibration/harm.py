"""How much each convolution hurts when it alone runs in INT8, and which to move out first."""

from collections.abc import Iterator

import numpy as np
from tqdm import tqdm

from yolo_edge.arrays import Floats
from yolo_edge.calibration.inference import anchor_rows, raw_heads
from yolo_edge.calibration.pictures import Picture
from yolo_edge.calibration.placement import Placer
from yolo_edge.calibration.qdq import Calibrated
from yolo_edge.datasets.dataset import spread
from yolo_edge.description import Description
from yolo_edge.runtime.decode import class_scores, sigmoid

# Every layer costs a pass over the images, so a large network gets fewer of them.
_MULTIPLY_ADDS_PER_PASS = 10e9
_IMAGES_PER_PASS = (3, 32)
_ANCHORS_PER_IMAGE = 200
# One over twice the variance of a detector's own errors in tx, ty, tw and th, roughly.
_BOX_WEIGHTS = np.array((2, 2, 20, 20), np.float32)
# A change of precision is a pass over a tensor. It is charged as this share of the multiply-adds.
_CHANGE_COST = 0.004


def measure_harm(
    calibrated: Calibrated, description: Description, pictures: list[Picture]
) -> dict[str, float]:
    """Each eligible convolution's share of the disturbance to the likeliest anchors' outputs."""
    network = calibrated.placer.network
    cost = sum(conv.multiply_adds for conv in network.convs.values())
    count = int(np.clip(_MULTIPLY_ADDS_PER_PASS / cost, *_IMAGES_PER_PASS))
    # Of twice as many as needed, those with the most objects tell the most.
    pool = spread(pictures, 2 * count)
    references = []
    for picture, heads in zip(pool, raw_heads(network.to_proto(), description, pool), strict=True):
        rows = anchor_rows(heads, description)
        likeliest = np.argsort(-rows[:, 4])[:_ANCHORS_PER_IMAGE]
        references.append((picture, likeliest, rows[likeliest]))
    references.sort(key=lambda reference: -sigmoid(reference[2][:, 4]).sum())
    del references[count:]

    harm = {}
    for name in tqdm(calibrated.rounded, "Testing each layer", disable=None, leave=False):
        results = raw_heads(calibrated.to_proto([name]), description, (r[0] for r in references))
        harm[name] = sum(
            _disturbance(rows, anchor_rows(heads, description)[likeliest], description)
            for heads, (_, likeliest, rows) in zip(results, references, strict=True)
        )
    total = sum(harm.values()) or 1
    return {name: value / total for name, value in harm.items()}


def _disturbance(exact: Floats, noisy: Floats, description: Description) -> float:
    """The symmetric divergence between two sets of predictions, with boxes taken as Gaussian."""
    shift = noisy - exact
    present = sigmoid(exact[:, 4])
    classes = class_scores(noisy[:, 5:], description) - class_scores(exact[:, 5:], description)
    if_present = (classes * shift[:, 5:]).sum(1) + np.square(shift[:, :4]) @ _BOX_WEIGHTS
    return float((sigmoid(noisy[:, 4]) - present) @ shift[:, 4] + present @ if_present)


def retreat(placer: Placer, harm: dict[str, float]) -> Iterator[list[str]]:
    """Ever smaller sets of INT8 convolutions. Each drops the one with most harm per multiply-add.

    New changes of precision count as multiply-adds, so FP16 layers tend to stay together.
    """
    int8 = list(harm)
    while int8:
        yield list(int8)
        changes = placer.layout(int8).precision_changes
        worth = {}
        for name in int8:
            added = placer.layout(set(int8) - {name}).precision_changes - changes
            cost = placer.network.multiply_add_share([name]) + _CHANGE_COST * added
            worth[name] = harm[name] / max(cost, _CHANGE_COST / 4)
        int8.remove(max(worth, key=worth.__getitem__))
