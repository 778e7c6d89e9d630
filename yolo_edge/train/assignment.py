"""Which anchors learn which boxes.

Every tensor's shape follows from the number of boxes, which the host knows. So masks stand in
for selection, and nothing here waits on the GPU.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from yolo_edge.train.coding import AnchorGrid, iou, size_iou, sizes

POSITIVE_IOU = 0.7
CLASSIC_IGNORE_IOU = 0.5
UNSURE_IOU = 0.5
MOST_POSITIVES = 9
IOU_POWER = 6.0
SCORE_POWER = 0.5


class Targets(NamedTuple):
    """The boxes of a whole batch, and the crowds and difficult objects, which teach nothing."""

    boxes: Tensor
    class_ids: Tensor
    image: Tensor
    regions: Tensor
    region_image: Tensor


@dataclass(frozen=True)
class Assignment:
    """`anchor` and `weight` are (boxes, candidates), and a positive has a weight over 0.

    `ignored` is (batch, anchors), and marks those that are not negatives even if not positive.
    """

    targets: Targets
    anchor: Tensor
    weight: Tensor
    ignored: Tensor

    def spread(self, values: Tensor) -> Tensor:
        """The largest of the candidates' `values` at each anchor, as (batch, anchors)."""
        return _largest(values, _slots(self.targets, self.anchor, self.ignored), self.ignored)

    def gather(self, flat: Tensor) -> Tensor:
        """The candidates' rows of `flat`, which is (batch, anchors, values)."""
        slots = _slots(self.targets, self.anchor, self.ignored)
        return flat.flatten(0, 1).index_select(0, slots.flatten()).view(*slots.shape, flat.shape[2])


def assign_classic(grid: AnchorGrid, targets: Targets, logits: Tensor) -> Assignment:
    """One positive a box. A prediction that already overlaps a box well is no negative."""
    anchor, _ = grid.candidates(targets.boxes)
    fit = size_iou(sizes(targets.boxes)[:, None], grid.size[anchor])
    best = anchor.gather(1, fit.argmax(1, keepdim=True))
    predicted = grid.decode(logits, slice(None))
    close = iou(predicted[targets.image], targets.boxes[:, None]) > CLASSIC_IGNORE_IOU
    ignored = _in_regions(grid, targets, len(logits)) | _any(close, targets.image, len(logits))
    return Assignment(targets, best, torch.ones_like(best, dtype=torch.float32), ignored)


def assign_multi_anchor(
    grid: AnchorGrid, targets: Targets, batch: int, negative_iou: float, *, positional: bool
) -> Assignment:
    """The best candidate and all over POSITIVE_IOU, with each anchor serving one box."""
    anchor, _ = grid.candidates(targets.boxes)
    boxes = targets.boxes[:, None]
    fit = (
        iou(boxes, grid.boxes[anchor]) if positional else size_iou(sizes(boxes), grid.size[anchor])
    )
    ignored = _in_regions(grid, targets, batch)
    slots, rank = _slots(targets, anchor, ignored), _rank(targets)
    place = torch.arange(anchor.shape[1], device=anchor.device)
    positive = torch.zeros_like(fit, dtype=torch.bool)
    # A box that wins nothing in a round has lost a candidate, so this many rounds always suffice.
    for attempt in range(anchor.shape[1]):
        free = _largest(positive.float(), slots, ignored).flatten()[slots] == 0
        claims = place == fit.where(free, -1).argmax(1, keepdim=True)
        if attempt == 0:
            claims |= fit >= POSITIVE_IOU
        claims &= free & ~positive.any(1, keepdim=True)
        positive |= _winners(claims, fit, rank, slots, ignored)
    ignored |= _largest((fit >= negative_iou).float(), slots, ignored) > 0
    return Assignment(targets, anchor, positive.float(), ignored)


def assign_aligned(grid: AnchorGrid, targets: Targets, logits: Tensor) -> Assignment:
    """The nearby anchors whose present predictions are best, by IoU and score together.

    A box's best positive weighs as much as its IoU, and the others less.
    """
    anchor, on_grid = grid.candidates(targets.boxes, reach=1)
    boxes, centre = targets.boxes[:, None], grid.centre[anchor]
    offset = grid.offset(boxes, anchor)
    # The centre's own cell always counts, so that a box smaller than a cell has candidates.
    allowed = on_grid & (_inside(centre, boxes) | ((offset >= 0) & (offset <= 1)).all(-1))
    image = targets.image[:, None]
    own = logits[image, anchor, : grid.first_class]
    overlap = iou(grid.decode(own, anchor), boxes).clamp(min=1e-3)
    score = logits[image, anchor, grid.first_class + targets.class_ids[:, None]].sigmoid()
    if grid.objectness:
        score = score * own[..., -1].sigmoid()
    score = score.clamp(min=1e-9)
    merit = overlap**IOU_POWER * score**SCORE_POWER * allowed
    merit, chosen = merit.topk(min(MOST_POSITIVES, merit.shape[1]))
    anchor, overlap = anchor.gather(1, chosen), overlap.gather(1, chosen)

    ignored = _in_regions(grid, targets, len(logits))
    rank = torch.arange(len(anchor), dtype=torch.float32, device=anchor.device)
    positive = _winners(merit > 0, overlap, rank, _slots(targets, anchor, ignored), ignored)
    merit, overlap = merit * positive, overlap * positive
    share = merit / merit.amax(1, keepdim=True).clamp(min=1e-30)
    return Assignment(targets, anchor, share * overlap.amax(1, keepdim=True), ignored)


def sparing_unsure(assignment: Assignment, predicted: Tensor, targets: Targets) -> Assignment:
    """Ignores the anchors whose `predicted` box is one of the targets' regions, and no others.

    This suits regions that are single objects. One may lie over another object, whose surplus
    boxes must still be unlearnt.
    """
    close = iou(predicted[targets.region_image], targets.regions[:, None]) > UNSURE_IOU
    return replace(assignment, ignored=_any(close, targets.region_image, len(predicted)))


def label_rows(grid: AnchorGrid, assignment: Assignment, classes: int) -> Tensor:
    """(batch, anchors, 5 + classes): tx, ty, tw, th, a one-hot class, and 1, 0 or -1 (ignored).

    An anchor must serve at most one box.
    """
    targets, anchor, positive = assignment.targets, assignment.anchor, assignment.weight[..., None]
    labels = one_hot(targets.class_ids, classes)[:, None].expand(-1, anchor.shape[1], -1)
    own = torch.cat((grid.encode(targets.boxes[:, None], anchor), labels, positive), -1) * positive
    rows = own.new_zeros((assignment.ignored.numel(), 5 + classes))
    rows.index_add_(0, _slots(targets, anchor, assignment.ignored).flatten(), own.flatten(0, 1))
    rows[:, -1] -= (assignment.ignored.flatten() & (rows[:, -1] == 0)).float()
    return rows.view(*assignment.ignored.shape, -1)


def one_hot(class_ids: Tensor, classes: int) -> Tensor:
    return (class_ids[:, None] == torch.arange(classes, device=class_ids.device)).float()


def _slots(targets: Targets, anchor: Tensor, layout: Tensor) -> Tensor:
    """Indices into a flattened (batch, anchors) tensor such as `layout`."""
    return targets.image[:, None] * layout.shape[1] + anchor


def _largest(values: Tensor, slots: Tensor, layout: Tensor) -> Tensor:
    largest = values.new_zeros(layout.numel())
    return largest.scatter_reduce_(0, slots.flatten(), values.flatten(), "amax").view_as(layout)


def _winners(claims: Tensor, fit: Tensor, rank: Tensor, slots: Tensor, layout: Tensor) -> Tensor:
    """Of the claims on each anchor, the one with the best fit, and of equals the highest rank."""
    for merit in (fit, rank[:, None].expand_as(fit)):
        claims = claims & (merit == _largest(merit * claims, slots, layout).flatten()[slots])
    return claims


def _rank(targets: Targets) -> Tensor:
    """Each box's place when sorted by its own values, to settle ties whatever order they came.

    It is a float, since Apple's GPUs cannot take the largest of scattered 64-bit integers.
    """
    order = targets.class_ids.argsort(stable=True)
    for side in targets.boxes.unbind(1):
        order = order[side[order].argsort(stable=True)]
    return order.argsort().float()


def _inside(points: Tensor, boxes: Tensor) -> Tensor:
    return ((points > boxes[..., :2]) & (points < boxes[..., 2:])).all(-1)


def _any(marks: Tensor, image: Tensor, batch: int) -> Tensor:
    """(boxes, anchors) to (batch, anchors)."""
    counts = torch.zeros((batch, marks.shape[1]), device=marks.device)
    return counts.index_add_(0, image, marks.float()) > 0


def _in_regions(grid: AnchorGrid, targets: Targets, batch: int) -> Tensor:
    """The anchors inside a crowd or a difficult object, and those of the cells at its centre."""
    covered = _inside(grid.centre, targets.regions[:, None])
    covered.scatter_(1, grid.candidates(targets.regions)[0], True)
    return _any(covered, targets.region_image, batch)
