"""What every backend offers."""

from collections.abc import Sequence
from typing import Protocol

from yolo_edge.detections import Detections
from yolo_edge.frames import Frame


class Backend(Protocol):
    """Frames in, detections out. It may be called from any thread, but by one at a time."""

    name: str
    max_batch: int

    def detect(self, frames: Sequence[Frame]) -> list[Detections]:
        """Takes 1 to `max_batch` frames, of any mix of sizes and layouts."""

    def close(self) -> None: ...
