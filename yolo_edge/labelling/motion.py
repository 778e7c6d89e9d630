"""Moving a neighbouring frame's boxes to where their objects are in the frame to label."""

import cv2
import numpy as np

from yolo_edge.detections import Detections
from yolo_edge.support.arrays import Pixels
from yolo_edge.support.values import Size

# Motion is measured on pictures of this (width, height), whatever their own shape.
_SIZE = (384, 256)
# A box moves as a grid of points in its middle does, since its corners show the background.
_GRID = np.stack(np.meshgrid(*[np.linspace(0.3, 0.7, 5)] * 2), -1).reshape(-1, 2)


def small_grey(pixels: Pixels) -> Pixels:
    grey = cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)
    return np.asarray(cv2.resize(grey, _SIZE, interpolation=cv2.INTER_AREA), np.uint8)


def carried(
    found: Detections, size: Size, grey: Pixels, to_size: Size, to_grey: Pixels
) -> Detections:
    """Boxes from a picture of `size`, in the pixels of another. Each grey is its `small_grey`."""
    if not len(found):
        return found
    optical_flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    optical_flow.setFinestScale(1)
    flow = optical_flow.calc(grey, to_grey, None)  # type: ignore[call-overload]
    corners = found.xyxy.reshape(-1, 2, 2) * np.divide(_SIZE, size)
    points = corners[:, :1] + _GRID * (corners[:, 1:] - corners[:, :1])
    x, y = points.astype(int).clip(0, np.subtract(_SIZE, 1)).transpose(2, 0, 1)
    moved = corners + np.median(flow[y, x], axis=1, keepdims=True)
    boxes = (moved * np.divide(to_size, _SIZE)).reshape(-1, 4).astype(np.float32)
    return Detections(boxes, found.confidence, found.class_id)
