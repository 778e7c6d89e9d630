"""A frame to the network's input, on the CPU."""

import numpy as np

from yolo_edge.arrays import Floats
from yolo_edge.boxes import Placement
from yolo_edge.description import InputSpec
from yolo_edge.frames import Frame


def preprocess(frame: Frame, spec: InputSpec, out: Floats) -> Placement:
    """Resizes, pads, orders the colours and scales into `out`, shaped (3, height, width)."""
    place = Placement.fit(frame.width, frame.height, spec)
    scale = np.float32(spec.scale)
    if (place.width, place.height) != (spec.width, spec.height):
        out.fill(np.float32(spec.pad) * scale)
    planes = frame.to_bgr((place.width, place.height)).transpose(2, 0, 1)
    content = out[:, place.top : place.top + place.height, place.left : place.left + place.width]
    np.multiply(planes[::-1] if spec.color == "rgb" else planes, scale, out=content)
    return place
