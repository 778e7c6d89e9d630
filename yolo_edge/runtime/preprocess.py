"""A frame to the network's input, on the CPU."""

from typing import cast

import cv2
import numpy as np

from yolo_edge.images.frames import Frame
from yolo_edge.model.description import InputSpec
from yolo_edge.model.placement import Placement
from yolo_edge.support.arrays import Floats, Pixels


def input_pixels(frame: Frame, spec: InputSpec) -> tuple[Pixels, Placement]:
    """The frame resized, padded and in the model's colour order, shaped (height, width, 3)."""
    place = Placement.fit(frame.width, frame.height, spec)
    content = place.content_of(frame)
    return padded(_in_model_colours(content, spec), place, spec), place


def padded(content: Pixels, place: Placement, spec: InputSpec) -> Pixels:
    """The whole input, given the part that a frame fills."""
    below = spec.height - place.top - place.height
    right = spec.width - place.left - place.width
    margins = (place.top, below, place.left, right)
    if not any(margins):
        return content
    value = (spec.pad,) * 3
    return cast(Pixels, cv2.copyMakeBorder(content, *margins, cv2.BORDER_CONSTANT, value=value))


def preprocess(frame: Frame, spec: InputSpec, out: Floats) -> Placement:
    """`input_pixels`, scaled into `out`, which is shaped (3, height, width)."""
    place = Placement.fit(frame.width, frame.height, spec)
    preprocess_content(place.content_of(frame), place, spec, out)
    return place


def preprocess_content(content: Pixels, place: Placement, spec: InputSpec, out: Floats) -> None:
    """As `preprocess`, for a frame that has already been made the `content` of its place."""
    pixels = padded(_in_model_colours(content, spec), place, spec)
    for plane, target in zip(cv2.split(pixels), out, strict=True):
        np.multiply(plane, np.float32(spec.scale), out=target)


def _in_model_colours(bgr: Pixels, spec: InputSpec) -> Pixels:
    return cast(Pixels, cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)) if spec.color == "rgb" else bgr
