"""One frame's detections, and the forms in which outputs take them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from yolo_edge.analytics import Scene
from yolo_edge.detections import Detections
from yolo_edge.images.canvas import Canvas
from yolo_edge.images.drawing import draw_detections
from yolo_edge.images.frames import Frame
from yolo_edge.model.calibrated_looks import Departure
from yolo_edge.support.arrays import Pixels


@dataclass(frozen=True, eq=False)
class Result:
    """What was found in one frame of the source named `source`.

    `origin` is the path of an image, or of one of several videos, and otherwise the same name.
    `index` counts from 0 in each video or source, dropped frames included, and among a source's
    images. `time` is Unix time at capture. `position` is seconds on a steady clock, which starts
    with a file. With `reused`, the picture was still, and the detections are an earlier frame's.
    Where the source tracks, `scene` has each detection's id and the counts, and `faint` has the
    boxes that scored under `conf` but may keep a track alive. `drift` says how the source's
    pictures have lately differed from those that an INT8 model was calibrated on, if they have.
    """

    source: str
    origin: str
    index: int
    time: float
    position: float
    live: bool
    path: Path | None
    frame: Frame = field(repr=False)
    detections: Detections
    names: Sequence[str] = field(repr=False)
    reused: bool = False
    faint: Detections | None = field(default=None, repr=False)
    scene: Scene | None = field(default=None, repr=False)
    drift: tuple[Departure, ...] = ()

    def to_json(self) -> str:
        detections = self._listed(self.detections)
        if self.scene:
            for detection, track in zip(detections, self.scene.ids, strict=True):
                detection["track"] = track
        return json.dumps(
            {
                "source": self.origin,
                "frame": self.index,
                "time": round(self.time, 3),
                "position": None if self.live else round(self.position, 3),
                **({"reused": True} if self.reused else {}),
                "width": self.frame.width,
                "height": self.frame.height,
                "detections": detections,
                **({"faint": self._listed(self.faint)} if self.faint else {}),
            }
        )

    def _listed(self, detections: Detections) -> list[dict[str, Any]]:
        return [
            {
                "box": [round(edge, 2) for edge in box.tolist()],
                "score": round(score, 4),
                "class_id": class_id,
                "label": self.names[class_id],
            }
            for box, score, class_id in detections
        ]

    def with_faint(self) -> Detections:
        """`detections`, followed by `faint`."""
        shown, faint = self.detections, self.faint
        if not faint:
            return shown
        return Detections(
            np.concatenate((shown.xyxy, faint.xyxy)),
            np.concatenate((shown.confidence, faint.confidence)),
            np.concatenate((shown.class_id, faint.class_id)),
        )

    def without_pixels(self) -> "Result":
        """A copy that can wait in a long queue: its frame has the same size, but no memory."""
        blank = np.broadcast_to(np.uint8(0), (self.frame.height, self.frame.width, 3))
        return replace(self, frame=Frame((blank,)))

    def annotated(self, within: tuple[int, int] | None = None) -> Pixels:
        """A new BGR image with the boxes drawn, shrunk to fit `within` (width, height)."""
        width, height = self.frame.width, self.frame.height
        scale = min(1, within[0] / width, within[1] / height) if within else 1
        image = self.frame.to_bgr((max(1, round(width * scale)), max(1, round(height * scale))))
        self.draw(image, scale)
        return image

    def draw(self, picture: Pixels | Canvas, scale: float = 1) -> None:
        """Draws on a copy of the frame, of `scale` times its size, for every output."""
        if self.scene:
            self.scene.draw(picture)
        else:
            draw_detections(picture, self.detections, self.names, scale)
