"""A picture in the pixel layout that its source delivered."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias, cast

import cv2
import numpy as np

from yolo_edge.images.loans import LentPlanes, Planes
from yolo_edge.images.warping import Mesh, warped
from yolo_edge.support.arrays import Floats, Pixels
from yolo_edge.support.errors import YoloEdgeError

Layout: TypeAlias = Literal["bgr", "bgrx", "nv12", "i420"]
Matrix: TypeAlias = Literal["bt601", "bt709"]
# Each plane's channels. The planes after the first have half its width and height.
PLANE_CHANNELS: dict[Layout, tuple[int, ...]] = {
    "bgr": (3,),
    "bgrx": (4,),
    "nv12": (1, 2),
    "i420": (1, 1, 1),
}
_RED_AND_BLUE_SHARES = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722)}
_ROTATIONS = {1: cv2.ROTATE_90_CLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_COUNTERCLOCKWISE}


def turned_size(size: tuple[int, int], turns: int) -> tuple[int, int]:
    """A (width, height) after that many quarter turns, either way."""
    return (size[1], size[0]) if turns % 2 else size


def plane_shapes(layout: Layout, width: int, height: int) -> list[tuple[int, ...]]:
    """The shape of each plane of a frame. A plane with one channel has two dimensions."""
    shapes: list[tuple[int, ...]] = []
    for channels in PLANE_CHANNELS[layout]:
        size = ((height + 1) // 2, (width + 1) // 2) if shapes else (height, width)
        shapes.append(size if channels == 1 else (*size, channels))
    return shapes


@dataclass(frozen=True, eq=False)
class Frame:
    """Planes of uint8, which may be views with padded rows.

    bgr: (h, w, 3). bgrx: (h, w, 4). nv12: (h, w) and (h/2, w/2, 2). i420: (h, w) and twice
    (h/2, w/2). Halves round up. `matrix` and `full_range` apply to the YUV layouts.

    `turns` says that the planes are views, turned clockwise by that many quarters from how they
    lie in memory. They are quickest to read as `unturned()`.

    A frame owns its memory, which may be a decoder's buffer, and stays valid for as long as it is
    kept. A buffer that a camera needs back is copied out when `planes` are first taken, so code
    that only reads them and lets go uses `in_place()`.
    """

    planes: Sequence[Pixels]
    layout: Layout = "bgr"
    matrix: Matrix = "bt601"
    full_range: bool = False
    turns: int = 0

    @classmethod
    def from_image(cls, image: Pixels) -> "Frame":
        """Wraps a BGR, BGRA or grey image, as OpenCV holds them."""
        if not isinstance(image, np.ndarray):
            raise YoloEdgeError(f"Expected an image as a numpy array, but got {image!r:.80}.")
        known_shape = image.ndim >= 2 and image.shape[2:] in ((), (1,), (3,), (4,))
        if image.dtype != np.uint8 or not known_shape or image.size == 0:
            raise YoloEdgeError(
                "Expected a uint8 image shaped (height, width, 3), "
                f"but got {image.dtype} shaped {image.shape}."
            )
        if image.shape[2:] in ((), (1,)):
            image = cast(Pixels, cv2.cvtColor(image, cv2.COLOR_GRAY2BGR))
        return cls((image,), "bgr" if image.shape[2] == 3 else "bgrx")

    @property
    def width(self) -> int:
        return int(self._planes_in_place()[0].shape[1])

    @property
    def height(self) -> int:
        return int(self._planes_in_place()[0].shape[0])

    def in_place(self) -> "Frame":
        """The frame where it lies now, with no copy. Holding on to it may hold up its camera."""
        planes = self._planes_in_place()
        return self if planes is self.planes else self.with_planes(planes)

    def with_planes(self, planes: Sequence[Pixels]) -> "Frame":
        """A frame of the same layout and colours. It is much quicker than `replace`."""
        return Frame(planes, self.layout, self.matrix, self.full_range, self.turns)

    def _planes_in_place(self) -> Sequence[Pixels]:
        return self.planes.in_place() if type(self.planes) is LentPlanes else self.planes

    def _viewed(self, view: Callable[[Planes], Planes]) -> Sequence[Pixels]:
        planes = self.planes
        return planes.viewed(view) if type(planes) is LentPlanes else view(tuple(planes))

    def turned(self, turns: int) -> "Frame":
        """The picture turned clockwise by that many quarters. It shares this frame's memory."""
        if not turns % 4:
            return self
        planes = self._viewed(lambda stored: tuple(np.rot90(plane, -turns) for plane in stored))
        return replace(self, planes=planes, turns=(self.turns + turns) % 4)

    def unturned(self) -> "Frame":
        return self.turned(-self.turns)

    def cropped(self, left: int, top: int, right: int, bottom: int) -> "Frame":
        """A part that shares this frame's memory. For YUV, `left` and `top` must be even."""
        whole = np.s_[top:bottom, left:right]
        half = np.s_[top // 2 : (bottom + 1) // 2, left // 2 : (right + 1) // 2]
        planes = self._viewed(lambda full: (full[0][whole], *(plane[half] for plane in full[1:])))
        return self.with_planes(planes)

    def yuv_to_bgr(self) -> Floats:
        """The 3 x 4 matrix that takes (Y, U, V, 1) to (B, G, R), all on 0..255."""
        red, blue = _RED_AND_BLUE_SHARES[self.matrix]
        green = 1 - red - blue
        from_u, from_v = 2 * (1 - blue), 2 * (1 - red)
        mix = np.array(
            [[1, from_u, 0], [1, -from_u * blue / green, -from_v * red / green], [1, 0, from_v]]
        )
        if not self.full_range:
            mix *= (255 / 219, 255 / 224, 255 / 224)
        black = (0 if self.full_range else 16, 128, 128)
        return np.column_stack([mix, -mix @ black]).astype(np.float32)

    def to_bgr(self, size: tuple[int, int] | None = None, mesh: Mesh | None = None) -> Pixels:
        """A new BGR image, resized to (width, height), and unevenly if there is a `mesh`."""
        size = size or (self.width, self.height)
        if self.turns:
            stored_mesh = mesh and mesh.unturned(self.turns)
            unturned = self.unturned().to_bgr(turned_size(size, self.turns), stored_mesh)
            return cast(Pixels, cv2.rotate(unturned, _ROTATIONS[self.turns]))
        # The planes shrink first, so that there are fewer colours to convert. Those after the
        # first hold only colour, which changes too slowly for a warp to need to blend it.
        planes = [
            warped(plane, size, mesh, nearest=index > 0) if mesh else _resized(plane, size)
            for index, plane in enumerate(self._planes_in_place())
        ]
        if self.layout == "bgr":
            return planes[0]
        if self.layout == "bgrx":
            return cast(Pixels, cv2.cvtColor(planes[0], cv2.COLOR_BGRA2BGR))
        return cast(Pixels, cv2.transform(cv2.merge(planes), self.yuv_to_bgr()))


def _resized(plane: Pixels, size: tuple[int, int]) -> Pixels:
    """Bilinear. At an odd whole factor, as from 1080p to 640 x 360, that is just picking pixels."""
    sides = zip((plane.shape[1], plane.shape[0]), size, strict=True)
    picks = all(old % new == 0 and old // new % 2 == 1 for old, new in sides)
    method = cv2.INTER_NEAREST_EXACT if picks else cv2.INTER_LINEAR
    return cast(Pixels, cv2.resize(plane, size, interpolation=method))
