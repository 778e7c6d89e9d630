"""A model's warp as ONNX nodes, for runtimes that can only resize a frame evenly."""

import math

import numpy as np
from msgspec import structs

from yolo_edge.export.handover.decoding import Boxes
from yolo_edge.export.handover.nodes import Tensor
from yolo_edge.images.warping import SUBPIXELS, sample_points
from yolo_edge.model.description import WARP_STRIPS, InputSpec, Warp
from yolo_edge.model.placement import mesh_of

_ROWS, _COLUMNS = 2, 3
_WIDTH_STEP = 32
# Few cameras have more detail than this, however far a warp enlarges a strip.
_LONGEST_SIDE = 3840


def before_warp(spec: InputSpec) -> InputSpec:
    """An ordinary input in the camera's shape, with all the detail that the warp reads."""
    if not (warp := spec.warp):
        return spec
    width, _ = mesh_of(warp).lossless_size((spec.width, spec.height), warp.aspect)
    width = math.ceil(min(width, _LONGEST_SIDE * min(warp.aspect, 1)) / _WIDTH_STEP) * _WIDTH_STEP
    height = round(width / warp.aspect)
    return structs.replace(
        spec, width=width, height=height, resize="letterbox", align="centre", warp=None
    )


def warped(image: Tensor, warp: Warp, given: InputSpec, wanted: InputSpec) -> Tensor:
    """From the given input's size to the wanted one's, reading where images/warping.py does."""
    for axis, edges, side, given_side in (
        (_ROWS, warp.rows, wanted.height, given.height),
        (_COLUMNS, warp.columns, wanted.width, given.width),
    ):
        lower, steps = np.divmod(sample_points(edges, side, given_side), SUBPIXELS)
        near = image.apply("Gather", lower, axis=axis)
        far = image.apply("Gather", np.minimum(lower + 1, given_side - 1), axis=axis)
        shape = (1, 1, -1, 1) if axis == _ROWS else (1, 1, 1, -1)
        image = near + (far - near) * (steps / SUBPIXELS).astype(np.float32).reshape(shape)
    return image


def unwarped(boxes: Boxes, warp: Warp, given: InputSpec, wanted: InputSpec) -> Boxes:
    """From the wanted input's pixels to the given one's, clipped to it."""
    per_pixel = WARP_STRIPS / np.array((wanted.width, wanted.height), np.float32)
    given_widths = np.diff(mesh_of(warp)).T * (given.width, given.height)
    strips = np.arange(WARP_STRIPS, dtype=np.float32).reshape(1, -1, 1, 1)

    def moved(corner: Tensor) -> Tensor:
        """A place is the sum of the parts of all strips that lie before it."""
        in_strips = (corner * per_pixel.reshape(1, 2, 1)).reshaped(0, 1, 2, -1)
        passed = (in_strips - strips).clipped(0, 1)
        parts = passed * given_widths.astype(np.float32).reshape(1, -1, 2, 1)
        return parts.apply("ReduceSum", np.array([1], np.int64), keepdims=0)

    half = boxes.size * 0.5
    first, last = moved(boxes.centre - half), moved(boxes.centre + half)
    return Boxes((first + last) * 0.5, last - first)
