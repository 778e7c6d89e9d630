"""Running frames through a backend in tiles, which are views of their memory."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice

from yolo_edge.detections import Detections, Thresholds
from yolo_edge.detections.tiles import merge_tiles, tile_windows
from yolo_edge.images.frames import Frame
from yolo_edge.model.description import Warp
from yolo_edge.runtime.backend import Backend, Pending
from yolo_edge.support.values import Size


class Tiling:
    """Some frames, each with its tile size. A frame whose size is None is run whole."""

    def __init__(
        self,
        frames: Sequence[Frame],
        tiles: Sequence[Size | None],
        thresholds: Thresholds,
        warp: Warp | None,
    ) -> None:
        sizes = [(frame.width, frame.height) for frame in frames]
        is_whole_view = warp.suits if warp else None
        self._windows = [
            tile_windows(size, tile or size, is_whole_view)
            for size, tile in zip(sizes, tiles, strict=True)
        ]
        self._views = [
            frame.cropped(*window)
            for frame, windows in zip(frames, self._windows, strict=True)
            for window in windows
        ]
        self._thresholds = thresholds

    def start(self, backend: Backend, conf: float | None) -> Pending:
        """As `Backend.start`, with one result for each frame."""
        started = [backend.start(batch, conf) for batch in self._batches(backend)]
        return lambda: self._merge([pending() for pending in started], conf)

    def stage_seconds(self, backend: Backend) -> dict[str, float]:
        seconds: Counter[str] = Counter()
        for batch in self._batches(backend):
            seconds.update(backend.stage_seconds(batch))
        found = [backend.detect(batch) for batch in self._batches(backend)]
        began = time.perf_counter()
        self._merge(found, None)
        return {**seconds, "merge": time.perf_counter() - began}

    def _batches(self, backend: Backend) -> list[list[Frame]]:
        size = backend.max_batch
        return [self._views[start : start + size] for start in range(0, len(self._views), size)]

    def _merge(self, batches: list[list[Detections]], conf: float | None) -> list[Detections]:
        thresholds = self._thresholds if conf is None else replace(self._thresholds, conf=conf)
        parts = chain.from_iterable(batches)
        return [
            merge_tiles(list(islice(parts, len(windows))), windows, thresholds)
            for windows in self._windows
        ]
