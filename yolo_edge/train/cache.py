"""Images decoded and shrunk once, and kept on disk so that memory does not grow with the set."""

import shutil
import tempfile
import threading
from pathlib import Path

import numpy as np

from yolo_edge.datasets import Sample
from yolo_edge.images.files import read_image
from yolo_edge.images.frames import Frame
from yolo_edge.model.description import InputSpec
from yolo_edge.model.placement import Placement
from yolo_edge.support.arrays import Pixels
from yolo_edge.support.cache import cache_folder

_MOST_BYTES = 8 << 30


class ShrunkImages:
    """Any thread may call it. Once the file is full, further images are decoded each time."""

    def __init__(self, spec: InputSpec) -> None:
        folder = cache_folder("training")
        self._spec = spec
        # A file with no name is gone with the process, even after kill -9.
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._room = min(_MOST_BYTES, shutil.disk_usage(folder).free // 4)
        self._used = 0
        self._offsets: dict[Path, int] = {}
        self._turn = threading.Lock()

    def __call__(self, sample: Sample) -> Pixels:
        """The pixels that the runtime would give the network, without the padding."""
        place = Placement.fit(sample.width, sample.height, self._spec)
        if (offset := self._offsets.get(sample.image)) is not None:
            image = np.empty((place.height, place.width, 3), np.uint8)
            with self._turn:
                self._file.seek(offset)
                self._file.readinto(image.data)
            return image
        image = place.content_of(Frame.from_image(read_image(sample.image)))
        with self._turn:
            if self._used + image.nbytes <= self._room:
                self._file.seek(self._used)
                self._file.write(image.data)
                self._offsets[sample.image] = self._used
                self._used += image.nbytes
        return image

    def __enter__(self) -> "ShrunkImages":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()
