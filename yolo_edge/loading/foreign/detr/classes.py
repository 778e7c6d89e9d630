"""Which of a DETR's logits are classes, and their names.

A DETR often has a logit for every id of its data set, used or not. COCO's 80 classes have ids from
1 to 90, so that takes 91. Unused logits are cut out, and the rest are numbered from 0.
"""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from yolo_edge.loading.published import COCO_NAMES
from yolo_edge.model.names import class_names, own_names_file, read_names
from yolo_edge.support.errors import YoloEdgeError

log = logging.getLogger(__name__)

_COCO_LOGITS = 91
_COCO_IDS = sorted(set(range(1, _COCO_LOGITS)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83})
_COCO = dict(zip(_COCO_IDS, COCO_NAMES, strict=True))
_UNUSED = ("n/a", "__background__")


def named_logits(
    logits: int,
    path: Path,
    names_file: Path | None,
    stated: Mapping[int, str] | None,
) -> dict[int, str]:
    """The name of each logit that is a class. `stated` is what the model at `path` says itself."""
    if not (names_file or stated):
        names_file = own_names_file([path])
    if names_file:
        names = _in_order(read_names(names_file, logits), logits, names_file)
    elif stated:
        if not set(stated) <= set(range(logits)):
            raise YoloEdgeError(
                f"{path} comes with names for the classes {min(stated)} to {max(stated)}, but its "
                f"head has {logits}. Give the right ones with --names."
            )
        names = dict(sorted(stated.items()))
    elif logits == _COCO_LOGITS:
        log.warning(
            "%s has 91 logits and no names, so they are read as COCO's ids. For other classes, "
            "pass --names.",
            path,
        )
        names = _COCO
    else:
        names = dict(enumerate(class_names(None, [path], logits)))
    # Some lists name the ten ids that COCO never used, such as "hat".
    if logits == _COCO_LOGITS and _COCO.items() <= names.items():
        return _COCO
    if used := {logit: name for logit, name in names.items() if name.lower() not in _UNUSED}:
        return used
    raise YoloEdgeError(f"All classes of {path} are marked as unused. Name them with --names.")


def _in_order(names: Sequence[str], logits: int, origin: Path) -> dict[int, str]:
    if logits == _COCO_LOGITS and len(names) == len(_COCO_IDS):
        return dict(zip(_COCO_IDS, names, strict=True))
    if len(names) != logits:
        raise YoloEdgeError(
            f"{origin} lists {len(names)} names, but the model has {logits} logits for classes. "
            "List one for each, with N/A for any that is unused: RF-DETR has a spare one, first "
            "or last."
        )
    return dict(enumerate(names))
