"""A generated street scene, and the ways in which a camera's picture changes."""

import cv2
import numpy as np

from yolo_edge.calibration.pictures import Picture
from yolo_edge.calibration.variety import calibrated_looks
from yolo_edge.images.frames import Frame
from yolo_edge.model.description import InputSpec

SPEC = InputSpec(160, 160, "letterbox")


def street(moment=0):
    """A fixed background, along which something moves."""
    cells = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
    image = cv2.resize(cells, (160, 120))
    left = 3 * moment % 140
    image[70:95, left : left + 20] = (30, 20, 10)
    return image


def dark(image):
    return image // 4


def washed_out(image):
    return image // 3 + 150


def infrared(image):
    return cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)


def noisy(image):
    grain = np.random.default_rng(1).normal(0, 10, (*image.shape[:2], 1))
    return (image + grain).clip(0, 255).astype(np.uint8)


def as_footage(images):
    return [Picture.of_footage("frame", Frame((image,)), SPEC) for image in images]


def daylight():
    return calibrated_looks(as_footage(map(street, range(0, 40, 4))))
