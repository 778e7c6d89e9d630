"""The frames that are timed."""

from collections.abc import Iterable, Sequence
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


def load_frames(source: Path | Sequence[Path] | None, size: tuple[int, int]) -> Pixels:
    """BGR frames of (width, height), evenly spread over a video or images.

    With no source, they pan across the photographs that come with the package.
    """
    if not (frames := [frame.to_bgr(size) for frame in _read(source)]):
        raise YoloEdgeError(
            f"{source} holds no images. Pass a video, an image or a folder of them."
        )
    return np.stack(frames)


def _read(source: Path | Sequence[Path] | None) -> Iterable[Frame]:
    if source is None:
        sample = read_image(SAMPLE_PHOTOGRAPH)
        return (Frame((sample[:, step : step - MOST_FRAMES],)) for step in range(MOST_FRAMES))
    if isinstance(source, Path):
        if not source.is_dir() and not is_image(source):
            return spread_frames(source, MOST_FRAMES)
        source = images_under(source) if source.is_dir() else [source]
    return (Frame((read_image(path),)) for path in spread(source, MOST_FRAMES))
