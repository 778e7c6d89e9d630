"""Matching a model's classes to a data set's."""

import re
from collections.abc import Sequence

import numpy as np

from yolo_edge.arrays import Indices

# Darknet's and VOC's spellings, and COCO's.
_SYNONYMS = {
    "aeroplane": "airplane",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
}


def match_classes(names: Sequence[str], known: Sequence[str]) -> Indices:
    """For each of `names`, its index in `known`, or -1.

    Case, spaces, hyphens and underscores do not count. Where one side has only numbers for
    names and the other does not, classes match by position.
    """
    if list(names) == list(known) or numbered(names) != numbered(known):
        positions = np.arange(len(names))
        return np.where(positions < len(known), positions, -1)
    exact = {name: index for index, name in enumerate(known)}
    loose = {_plain(name): exact[name] for name in sorted(exact.keys() - set(names))}
    return np.array([exact.get(name, loose.get(_plain(name), -1)) for name in names], np.intp)


def numbered(names: Sequence[str]) -> bool:
    return all(name == str(index) for index, name in enumerate(names))


def _plain(name: str) -> str:
    squeezed = re.sub(r"[\s_/-]", "", name.casefold())
    return _SYNONYMS.get(squeezed, squeezed)
