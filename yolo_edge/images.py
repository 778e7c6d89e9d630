"""Finding and reading image files. Training, calibration and running all read through here."""

from pathlib import Path
from typing import cast

import cv2
import numpy as np

from yolo_edge.arrays import Pixels
from yolo_edge.errors import YoloEdgeError

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})


def is_image(path: Path) -> bool:
    """Judged by name. Hidden files, such as macOS's `._x.jpg`, are not images."""
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")


def images_under(folder: Path) -> list[Path]:
    """Every image in `folder` and its subfolders, sorted."""
    return sorted(path for path in folder.rglob("*") if is_image(path) and path.is_file())


def read_image(path: Path) -> Pixels:
    """8-bit BGR, turned upright as its EXIF tag asks."""
    content = np.fromfile(path, np.uint8)
    image = cv2.imdecode(content, cv2.IMREAD_COLOR) if content.size else None
    if image is None:
        raise YoloEdgeError(f"{path} is not an image, or is damaged.")
    return cast(Pixels, image)
