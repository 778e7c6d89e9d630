"""How a picture looks as a whole, whatever it shows: its light, its colour and its noise."""

from typing import NamedTuple

import cv2
import numpy as np

from yolo_edge.support.arrays import Pixels

_SAMPLED_SIDE = 96
_DARKEST_SHARE = 0.02
# Immerkær's kernel, which cancels smooth shading and straight edges, and so leaves the noise.
_NOISE_KERNEL = np.outer((1, -2, 1), (1, -2, 1)).astype(np.float32)
# Texture answers it too, so only the smoothest quarter of the pixels count. Under noise of one
# level, a quarter of the kernel's answers are smaller than this.
_QUARTILE_OF_UNIT_NOISE = 6 * 0.3186


class Look(NamedTuple):
    """All are in levels of 0 to 255.

    `brightness` is the mean grey and `contrast` its standard deviation. `colour` is the mean gap
    between a pixel's highest and lowest channel. `noise` estimates the grain's standard deviation.
    `haze` is the grey of the darkest parts, which fog or glare lifts.
    """

    brightness: float
    contrast: float
    colour: float
    noise: float
    haze: float

    @classmethod
    def of(cls, image: Pixels) -> "Look":
        """`image` is BGR. Noise shrinks with a picture, so compare looks at one scale only."""
        step = max(1, max(image.shape) // _SAMPLED_SIDE)
        sampled = np.s_[::step, ::step]
        grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
        mean, deviation = cv2.meanStdDev(grey[sampled])
        colour = np.ptp(cv2.split(image[sampled]), axis=0).mean()
        grain = np.abs(cv2.filter2D(grey, cv2.CV_16S, _NOISE_KERNEL)[sampled])
        noise = np.quantile(grain, 0.25) / _QUARTILE_OF_UNIT_NOISE
        haze = np.quantile(grey[sampled], _DARKEST_SHARE)
        return cls(mean.item(), deviation.item(), float(colour), float(noise), float(haze))
