"""The three ways to train a detector: how anchors are assigned, and what the losses are."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from yolo_edge.train.assignment import (
    Assignment,
    Targets,
    assign_aligned,
    assign_classic,
    assign_multi_anchor,
    label_rows,
    one_hot,
)
from yolo_edge.train.coding import AnchorGrid, distance_iou, sizes
from yolo_edge.train.settings import Settings

CLASSIC_POSITIVE_WEIGHT = 5.0
BOX_GAIN = 10.0
BINS_GAIN = 1.5
BALANCE_POWER = 0.5


class Recipe(ABC):
    """`logits` are (batch, anchors, an anchor's channels), in the grid's flat order."""

    centre_gain: ClassVar[float]
    class_activation: ClassVar[Literal["sigmoid", "softmax"]] = "sigmoid"
    # The published recipes cluster three anchors a head, and know no mosaic.
    published: ClassVar[bool] = True

    @abstractmethod
    def assign(self, grid: AnchorGrid, targets: Targets, logits: Tensor) -> Assignment: ...

    @abstractmethod
    def losses(self, grid: AnchorGrid, chosen: Assignment, logits: Tensor) -> dict[str, Tensor]:
        """The named terms whose sum is to be minimised."""


class Classic(Recipe):
    centre_gain = 1.0
    class_activation = "softmax"

    def assign(self, grid: AnchorGrid, targets: Targets, logits: Tensor) -> Assignment:
        return assign_classic(grid, targets, logits)

    def losses(self, grid: AnchorGrid, chosen: Assignment, logits: Tensor) -> dict[str, Tensor]:
        boxes, anchor, own = chosen.targets.boxes, chosen.anchor[:, 0], chosen.gather(logits)[:, 0]
        centre_error = own[:, :2].sigmoid() - grid.offset(boxes, anchor)
        size_error = own[:, 2:4] - grid.encode(boxes, anchor)[:, 2:]
        small_box_gain = 2 - sizes(boxes).prod(1, keepdim=True) / grid.input_area
        positive = chosen.spread(chosen.weight)
        weight = torch.where(positive > 0, CLASSIC_POSITIVE_WEIGHT, (~chosen.ignored).float())
        terms = {
            "box": small_box_gain * (centre_error.square() + size_error.square()),
            "objectness": weight * (logits[..., 4].sigmoid() - positive).square(),
            "class": -own[:, 5:].log_softmax(1).gather(1, chosen.targets.class_ids[:, None]),
        }
        return {name: term.sum() / len(logits) for name, term in terms.items()}


@dataclass(frozen=True)
class MultiAnchor(Recipe):
    negative_iou: float
    positional_iou: bool
    centre_gain = 2.0

    def assign(self, grid: AnchorGrid, targets: Targets, logits: Tensor) -> Assignment:
        return assign_multi_anchor(
            grid, targets, len(logits), self.negative_iou, positional=self.positional_iou
        )

    def losses(self, grid: AnchorGrid, chosen: Assignment, logits: Tensor) -> dict[str, Tensor]:
        rows = label_rows(grid, chosen, logits.shape[2] - 5)
        confidence = rows[..., -1]
        own, wanted, positive = chosen.gather(logits), chosen.gather(rows), chosen.weight[..., None]
        terms = {
            "box": positive * (own[..., :4] - wanted[..., :4]).square(),
            "objectness": (confidence >= 0) * _bce(logits[..., 4], confidence.clamp(min=0)),
            "class": positive * _bce(own[..., 5:], wanted[..., 4:-1]),
        }
        return {name: term.sum() / len(logits) for name, term in terms.items()}


@dataclass(frozen=True)
class Modern(Recipe):
    """Scores learn how good the anchor's box is, so they rank boxes by their IoU.

    The objectness learns that where a head has one, and else the score of the box's class.
    """

    balance_power: float = BALANCE_POWER
    # Wide enough for the eight cells round a centre to reach it with unsaturated logits.
    centre_gain = 4.0
    published = False

    def assign(self, grid: AnchorGrid, targets: Targets, logits: Tensor) -> Assignment:
        return assign_aligned(grid, targets, logits)

    def losses(self, grid: AnchorGrid, chosen: Assignment, logits: Tensor) -> dict[str, Tensor]:
        own, targets = chosen.gather(logits), chosen.targets
        labels = one_hot(targets.class_ids, logits.shape[2] - grid.first_class)
        # AP is a mean over classes, so a rare class's boxes count for more.
        rarity = (labels * labels.sum(0)).sum(1, keepdim=True) ** -self.balance_power
        weight = chosen.weight * rarity / rarity.mean()
        quality = chosen.spread(chosen.weight)
        overlap = distance_iou(grid.decode(own, chosen.anchor), targets.boxes[:, None])
        counted = (quality > 0) | ~chosen.ignored
        terms = {"box": BOX_GAIN * weight * (1 - overlap)}
        if grid.bins > 1:
            distances = grid.side_distances(targets.boxes[:, None], chosen.anchor)
            terms["bins"] = BINS_GAIN * weight * _bin_loss(grid.side_bins(own), distances)
        classes = own[..., grid.first_class :]
        if grid.objectness:
            terms["objectness"] = counted * _bce(logits[..., grid.first_class - 1], quality)
            terms["class"] = weight * _bce(classes, labels[:, None].expand_as(classes)).sum(-1)
        else:
            # Cross-entropy is softplus(logit) - target * logit, and only positives have a target.
            as_background = softplus(logits[..., grid.first_class :]).sum(-1)
            own_class = (classes * labels[:, None]).sum(-1)
            terms["class"] = (counted * as_background).sum() - (chosen.weight * own_class).sum()
        total = chosen.weight.sum().clamp(min=len(logits))
        return {name: term.sum() / total for name, term in terms.items()}


def recipe_for(settings: Settings) -> Recipe:
    if settings.recipe == "multi-anchor":
        return MultiAnchor(settings.negative_iou, settings.positional_iou)
    return Classic() if settings.recipe == "classic" else Modern()


def _bce(logits: Tensor, wanted: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logits, wanted, reduction="none")


def _bin_loss(logits: Tensor, distances: Tensor) -> Tensor:
    """Distribution focal loss: cross-entropy towards the two bins round each side's distance.

    `logits` are (..., 4, bins) and `distances` (..., 4). The result is the mean over the sides.
    """
    bins = torch.arange(logits.shape[-1], device=logits.device)
    apart = distances.clamp(0, len(bins) - 1)[..., None] - bins
    wanted = (1 - apart.abs()).clamp(min=0)
    return -(wanted * logits.log_softmax(-1)).sum(-1).mean(-1)
