"""Preprocessing with x86's arithmetic on any processor.

On Arm, OpenCV resizes one or four channels with coarser weights, but three channels as on x86.
"""

from unittest.mock import patch

import numpy as np

from yolo_edge.images import frames
from yolo_edge.runtime.preprocess import input_pixels


def _resized(plane, size, as_usual=frames._resized):
    channels = np.atleast_3d(plane)
    if channels.shape[2] not in (1, 4):
        return as_usual(plane, size)
    first_three = np.ascontiguousarray(channels[..., np.arange(3) % channels.shape[2]])
    resized = as_usual(first_three, size)[..., np.arange(channels.shape[2]) % 3]
    return np.ascontiguousarray(resized.reshape(*size[::-1], *plane.shape[2:]))


def as_on_x86():
    return patch.object(frames, "_resized", _resized)


def input_pixels_as_on_x86(frame, spec):
    with as_on_x86():
        return input_pixels(frame, spec)
