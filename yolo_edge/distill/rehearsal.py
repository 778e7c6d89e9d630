"""Keeping what the starting weights know of other scenes.

Each batch gets one picture that is not from the footage, on which the student has to answer as its
start does. Li and Hoiem call this "Learning without forgetting" (2016). Random views of a single
photograph are enough for it, as Asano and Saeed found in "The augmented image prior" (2023).
"""

from typing import cast

import cv2
import numpy as np
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from yolo_edge.model.description import InputSpec
from yolo_edge.support.arrays import Pixels
from yolo_edge.train.augment import recolour
from yolo_edge.train.coding import AnchorGrid, iou

GAIN, BOX_GAIN = 0.02, 3.0
# Powers of two, from the zoom at which the photograph is as long as the input.
_ZOOMS = (-0.3, 2.3)
_USUAL_DEGREES = 20
_HUE_TURNS = 0.15


def random_views(photograph: Pixels, spec: InputSpec, random: Generator) -> Pixels:
    """An input that shows two parts of the photograph side by side."""
    left = int(spec.width * random.uniform(0.3, 0.7))
    whole = max(spec.width, spec.height) / max(photograph.shape)
    views = []
    for size in ((left, spec.height), (spec.width - left, spec.height)):
        centre = random.uniform(0.2, 0.8, 2) * photograph.shape[1::-1]
        angle, zoom = random.normal(0, _USUAL_DEGREES), whole * 2 ** random.uniform(*_ZOOMS)
        matrix = cv2.getRotationMatrix2D(centre.tolist(), angle, zoom)
        matrix[:, 2] = matrix[:, 2] + np.divide(size, 2) - centre
        view = cv2.warpAffine(photograph, matrix, size, borderMode=cv2.BORDER_REFLECT)
        view = cv2.flip(view, 1) if random.random() < 0.5 else view
        views.append(recolour(cast(Pixels, view), random, _HUE_TURNS))
    return np.hstack(views)


def departure(grid: AnchorGrid, logits: Tensor, remembered: Tensor) -> Tensor:
    """The loss for `logits` that differ from the start's. Both are (batch, anchors, channels)."""
    first_score = grid.first_class - grid.objectness
    wanted = remembered[..., first_score:].sigmoid()
    scores = binary_cross_entropy_with_logits(logits[..., first_score:], wanted, reduction="none")
    if grid.objectness:
        presence = wanted[..., 0]
        score_loss = scores[..., 0] + presence * scores[..., 1:].sum(-1)
    else:
        presence, score_loss = wanted.amax(-1), scores.sum(-1)
    overlap = iou(*(grid.decode(each, slice(None)) for each in (logits, remembered)))
    return GAIN * (score_loss + BOX_GAIN * presence * (1 - overlap)).sum() / len(logits)
