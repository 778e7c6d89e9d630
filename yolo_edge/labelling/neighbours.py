"""Finding the frames just before and after each image."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from yolo_edge.datasets.likeness import Likeness
from yolo_edge.streams.collecting.picking import FARTHEST_NEIGHBOUR
from yolo_edge.streams.collecting.records import (
    IMAGES,
    CollectedFrame,
    neighbour_files,
    read_records,
)
from yolo_edge.streams.collecting.worth import by_source


def collected_frames(images: Sequence[Path]) -> dict[Path, CollectedFrame]:
    """The records of those images that lie in a collection."""
    folders = {image.parent for image in images if image.parent.name == IMAGES}
    frames = {f / frame.image: frame for f in folders for frame in read_records(f.parent)}
    return {image: frames[image] for image in images if image in frames}


def neighbours_of(
    images: Sequence[Path], frames: Mapping[Path, CollectedFrame], by_name: bool
) -> dict[Path, list[Path]]:
    """A collection knows its frames' times. Other images are taken for a clip only `by_name`."""
    before: dict[Path, Path] = {}
    after: dict[Path, Path] = {}
    paths = {id(frame): image for image, frame in frames.items()}
    pairs = [
        (paths[id(earlier)], paths[id(later)])
        for own in by_source(frames.values()).values()
        for earlier, later in pairwise(own)
        if later.moment - earlier.moment <= FARTHEST_NEIGHBOUR
    ]
    if by_name:
        others = [image for image in images if image not in frames]
        pairs += [(others[a], others[b]) for a, b in Likeness(others).consecutive_frames()]
    for earlier, later in pairs:
        after[earlier], before[later] = later, earlier
    for image in frames:
        for side, kept in zip((before, after), neighbour_files(image), strict=True):
            if kept.is_file():
                side.setdefault(image, kept)
    neighbours = defaultdict(list)
    for side in (before, after):
        for image, neighbour in side.items():
            neighbours[image].append(neighbour)
    return neighbours
