"""Nodes that turn the input which another runtime prepares into the one that the model wants.

Colour order and scale are constants. Where a picture lies in a letterbox depends on its shape, so
the graph finds that out from the padding, which has one exact colour.
"""

from typing import NamedTuple

import numpy as np
import onnx

from yolo_edge.export.handover.decoding import Boxes
from yolo_edge.export.handover.nodes import Tensor, joined
from yolo_edge.export.handover.warping import unwarped, warped
from yolo_edge.model.description import InputSpec
from yolo_edge.support.arrays import Floats

_ROWS, _COLUMNS = 2, 3


class Span(NamedTuple):
    """Where the picture lies along one axis of the given input, in pixels."""

    start: Tensor
    length: Tensor


class Adapter:
    """`given` is what the other runtime makes of a frame, and `wanted` is the model's own input.

    They have one size, unless the model wants its frames stretched or warped. Moving the picture
    within the input takes a batch of one. A warp takes the given input whole, with any padding.
    """

    def __init__(self, given: InputSpec, wanted: InputSpec) -> None:
        self._given, self._wanted = given, wanted
        padded = given.resize == "letterbox" and not wanted.warp
        self._stretches = padded and wanted.resize == "stretch"
        self._shifts = padded and not self._stretches and given.align != wanted.align
        self._repaints = padded and not self._stretches and given.pad != wanted.pad
        self._spans: dict[int, Span] = {}

    def adapted(self, image: Tensor) -> Tensor:
        """The model's input."""
        given, wanted = self._given, self._wanted
        if self._stretches or self._shifts or self._repaints:
            off_colour = (image - given.pad * given.scale).apply("Abs")
            self._spans = {axis: self._span(off_colour, axis) for axis in (_ROWS, _COLUMNS)}
        if self._repaints:
            inside = self._inside(_ROWS) * self._inside(_COLUMNS)
            image = image + (inside - 1) * ((given.pad - wanted.pad) * given.scale)
        for axis in (_ROWS, _COLUMNS):
            if self._stretches:
                image = self._stretched(image, axis)
            elif self._shifts:
                image = self._shifted(image, axis)
        if wanted.warp:
            image = warped(image, wanted.warp, given, wanted)
        if given.color != wanted.color:
            image = joined([image.channels(channel, channel + 1) for channel in (2, 1, 0)])
        return image if given.scale == wanted.scale else image * (wanted.scale / given.scale)

    def placed(self, boxes: Boxes) -> Boxes:
        """Boxes in the pixels of the model's input, moved to those of the given one."""
        if warp := self._wanted.warp:
            return unwarped(boxes, warp, self._given, self._wanted)
        if not (self._stretches or self._shifts):
            return boxes
        across, down = self._spans[_COLUMNS], self._spans[_ROWS]
        start = joined([across.start, down.start]).reshaped(1, 2, 1)
        if self._shifts:
            return Boxes(boxes.centre + start, boxes.size)
        own = np.array((self._wanted.width, self._wanted.height), np.float32).reshape(1, 2, 1)
        gain = joined([across.length, down.length]).reshaped(1, 2, 1) * (1 / own)
        return Boxes(boxes.centre * gain + start, boxes.size * gain)

    def _span(self, off_colour: Tensor, axis: int) -> Span:
        side, places = _side(self._given, axis), _places(self._given, axis)
        # 1 for a row or column that is a grey level or more off the padding's colour, else 0.
        largest = off_colour.largest(_ROWS + _COLUMNS - axis).largest(1)
        used = (largest * (4 / self._given.scale) - 2).clipped(0, 1)
        end = (used * (places + 1)).largest(axis)
        if self._given.align == "top-left":
            return Span(end * 0, end)
        before = (used * (side - places)).largest(axis) * -1 + side
        after = end * -1 + side
        # A centred picture has margins within one pixel of each other. The rest of a wider one is
        # part of the picture that happens to have the padding's colour.
        start = before.apply("Min", after).clipped(0, side // 2 - 1)
        return Span(start, (start + after.apply("Min", start + 1)) * -1 + side)

    def _inside(self, axis: int) -> Tensor:
        """1 for each row or column of the picture, and 0 for the padding."""
        start, length = self._spans[axis]
        offsets = start * -1 + _places(self._given, axis)
        return (offsets + 1).clipped(0, 1) * (length - offsets).clipped(0, 1)

    def _shifted(self, image: Tensor, axis: int) -> Tensor:
        """From the centre to the top left. The last line, which is padding, fills the end."""
        sources = self._spans[axis].start + _places(self._given, axis)
        return _lines(image, sources.clipped(0, _side(self._given, axis) - 1), axis)

    def _stretched(self, image: Tensor, axis: int) -> Tensor:
        """Interpolates linearly between the two nearest lines."""
        start, length = self._spans[axis]
        shares = (_places(self._wanted, axis) + np.float32(0.5)) / _side(self._wanted, axis)
        last = length - 1
        sources = (length * shares - 0.5).apply("Relu").apply("Min", last)
        lower = sources.apply("Floor")
        near = _lines(image, lower + start, axis)
        far = _lines(image, (lower + 1).apply("Min", last) + start, axis)
        return near + (far - near) * (sources - lower)


def _side(spec: InputSpec, axis: int) -> int:
    return spec.height if axis == _ROWS else spec.width


def _places(spec: InputSpec, axis: int) -> Floats:
    """0, 1, 2 and so on, along that axis of an input."""
    places = np.arange(_side(spec, axis), dtype=np.float32)
    return places.reshape((1, 1, -1, 1) if axis == _ROWS else (1, 1, 1, -1))


def _lines(image: Tensor, numbers: Tensor, axis: int) -> Tensor:
    indices = numbers.reshaped(-1).apply("Cast", to=onnx.TensorProto.INT32)
    return image.apply("Gather", indices, axis=axis)
