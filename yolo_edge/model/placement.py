"""Where a frame lies in a network's input."""

from dataclasses import dataclass

import numpy as np

from yolo_edge.images.frames import Frame
from yolo_edge.images.warping import Mesh, to_original, to_warped
from yolo_edge.model.description import InputSpec, Warp
from yolo_edge.support.arrays import Floats, Pixels


def mesh_of(warp: Warp) -> Mesh:
    return Mesh(warp.columns, warp.rows)


@dataclass(frozen=True)
class Placement:
    """The rectangle of the network's input that a frame of the source size fills.

    With a `mesh`, the frame fills it unevenly.
    """

    left: int
    top: int
    width: int
    height: int
    source_width: int
    source_height: int
    mesh: Mesh | None = None

    @classmethod
    def fit(cls, source_width: int, source_height: int, spec: InputSpec) -> "Placement":
        width, height = spec.width, spec.height
        if spec.warp and spec.warp.suits(source_width, source_height):
            mesh = mesh_of(spec.warp)
            return cls(0, 0, width, height, source_width, source_height, mesh)
        if spec.resize == "letterbox":
            gain = min(width / source_width, height / source_height)
            width = max(1, round(source_width * gain))
            height = max(1, round(source_height * gain))
        if spec.align == "top-left":
            return cls(0, 0, width, height, source_width, source_height)
        left, top = (spec.width - width) // 2, (spec.height - height) // 2
        return cls(left, top, width, height, source_width, source_height)

    def content_of(self, frame: Frame) -> Pixels:
        """The BGR pixels with which the frame fills the rectangle."""
        return frame.to_bgr((self.width, self.height), self.mesh)

    def to_content(self, boxes: Floats) -> Floats:
        """Source pixels to those of the rectangle, from its own corner."""
        shares = boxes / np.array((self.source_width, self.source_height) * 2, np.float32)
        for axis, edges in enumerate(self.mesh or ()):
            shares[:, axis::2] = to_warped(shares[:, axis::2], edges)
        return np.asarray(shares * np.array((self.width, self.height) * 2, np.float32))

    def to_source(self, boxes: Floats) -> Floats:
        """Input pixels to source pixels, clipped to the frame."""
        return self.from_content(boxes - np.array((self.left, self.top) * 2, np.float32))

    def from_content(self, boxes: Floats) -> Floats:
        """The rectangle's pixels to source pixels, clipped to the frame."""
        limit = np.array((self.source_width, self.source_height) * 2, np.float32)
        extent = np.array((self.width, self.height) * 2, np.float32)
        if self.mesh:
            shares = boxes / extent
            for axis, edges in enumerate(self.mesh):
                shares[:, axis::2] = to_original(shares[:, axis::2], edges)
            return shares * limit
        mapped: Floats = np.minimum(np.maximum(boxes * (limit / extent), 0), limit)
        return mapped
