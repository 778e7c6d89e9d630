"""The frames that are timed."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from yolo_edge.datasets.dataset import spread
from yolo_edge.images.files import SAMPLE_PHOTOGRAPH, images_under, is_image, read_image
from yolo_edge.images.frames import Frame
from yolo_edge.sources import spread_frames
from yolo_edge.support.arrays import Pixels
from yolo_edge.support.errors import YoloEdgeError

# At 1080p these outgrow a processor's cache, as a camera's frames do.
MOST_FRAMES = 16


def open_footage(source: Path | Sequence[Path] | None) -> Iterator[Frame]:
    """Frames evenly spread over a video or images. A source that has none is refused at once.

    With no source, they pan across the photographs that come with the package.
    """
    frames = _read(source)
    if (first := next(frames, None)) is None:
        raise YoloEdgeError(
            f"{source} holds no images. Pass a video, an image or a folder of them."
        )
    return chain([first], frames)


def scaled(frames: Iterable[Frame], size: tuple[int, int]) -> Pixels:
    """BGR frames of (width, height)."""
    return np.stack([frame.to_bgr(size) for frame in frames])


def _read(source: Path | Sequence[Path] | None) -> Iterator[Frame]:
    if source is None:
        sample = read_image(SAMPLE_PHOTOGRAPH)
        return (Frame((sample[:, step : step - MOST_FRAMES],)) for step in range(MOST_FRAMES))
    if isinstance(source, Path):
        if not source.is_dir() and not is_image(source):
            return spread_frames(source, MOST_FRAMES)
        source = images_under(source) if source.is_dir() else [source]
    return (Frame((read_image(path),)) for path in spread(source, MOST_FRAMES))
