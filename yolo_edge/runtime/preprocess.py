"""A frame to the network's input, on the CPU."""

import cv2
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
    planes = cv2.split(frame.to_bgr((place.width, place.height)))
    content = out[:, place.top : place.top + place.height, place.left : place.left + place.width]
    for plane, target in zip(planes[::-1] if spec.color == "rgb" else planes, content, strict=True):
        np.multiply(plane, scale, out=target)
    return place
