"""The images to calibrate on: a bounded sample of whatever the user names."""

import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import cast

import cv2
import numpy as np
from tqdm import tqdm

from yolo_edge.datasets import Dataset, NoDatasetError, load_dataset
from yolo_edge.datasets.dataset import spread
from yolo_edge.datasets.locating import as_posix
from yolo_edge.datasets.split_names import split_in
from yolo_edge.datasets.text import lines_of
from yolo_edge.images.files import images_under, read_image
from yolo_edge.images.frames import Frame
from yolo_edge.images.warping import unwarped
from yolo_edge.model.description import InputSpec
from yolo_edge.model.placement import Placement
from yolo_edge.runtime.preprocess import preprocess_content
from yolo_edge.sources import Capture, Reader, Source, spread_frames
from yolo_edge.sources.files import is_still
from yolo_edge.support.arrays import Floats, Pixels
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.files import printable
from yolo_edge.support.limits import MAX_LIST_BYTES
from yolo_edge.support.secrets import redact
from yolo_edge.support.values import Size

log = logging.getLogger(__name__)

MOST_PICTURES = 256
CAMERA_SECONDS = 30.0
_MOST_RECORDINGS = 4
_DATASET_FILES = (".data", ".json", ".yaml", ".yml")
# Two pictures are alike if no cell of their thumbnails differs by more than this many levels.
_THUMBNAIL = (32, 32)
_ALIKE = 12


@dataclass(frozen=True, eq=False)
class Picture:
    """A frame already shrunk to the part of the network's input that it fills.

    It `is_footage` if it stands for more than a moment: it is from a video or a camera, or other
    images were dropped as its near-duplicates.
    """

    name: str
    content: Pixels
    place: Placement
    spec: InputSpec
    is_footage: bool = False

    @classmethod
    def of(cls, name: str, frame: Frame, spec: InputSpec) -> "Picture":
        place = Placement.fit(frame.width, frame.height, spec)
        return cls(name, place.content_of(frame), place, spec)

    @classmethod
    def of_footage(cls, name: str, frame: Frame, spec: InputSpec) -> "Picture":
        return replace(cls.of(name, frame, spec), is_footage=True)

    @classmethod
    def read(cls, path: Path, spec: InputSpec) -> "Picture":
        return cls.of(printable(path.name), Frame((read_image(path),)), spec)

    @property
    def source_size(self) -> Size:
        return self.place.source_width, self.place.source_height

    def within(self, spec: InputSpec) -> "Picture":
        """The same picture in an input with less padding round it."""
        if spec == self.spec:
            return self
        inner = Placement.fit(self.place.width, self.place.height, spec)
        return replace(self, spec=spec, place=replace(self.place, left=inner.left, top=inner.top))

    def in_its_own_shape(self) -> Frame:
        """A frame that shows all that the content does, with any stretch or warp undone."""
        place, (width, height) = self.place, self.source_size
        if place.mesh:
            size = place.mesh.lossless_size((place.width, place.height), width / height)
            size = min(size, self.source_size)
            return Frame((unwarped(self.content, size, place.mesh),))
        if self.spec.resize != "stretch":
            return Frame((self.content,))
        gain = min(max(place.width / width, place.height / height), 1)
        size = round(width * gain), round(height * gain)
        return Frame((cast(Pixels, cv2.resize(self.content, size)),))

    def tensor(self) -> Floats:
        tensor = np.empty((3, self.spec.height, self.spec.width), np.float32)
        preprocess_content(self.content, self.place, self.spec, tensor)
        return tensor


def gather(
    source: str | Sequence[Path],
    spec: InputSpec,
    enough: Callable[[list[Picture]], bool] = lambda _: True,
) -> list[Picture]:
    """Distinct pictures from image files, or from a data set, a list or any source of `run`.

    A camera is recorded again, a few times at most, until its pictures are `enough`.
    """
    if not isinstance(source, str):
        return _distinct(_from_files(source, spec))
    if (images := _named_images(source)) is not None:
        kept = _distinct(_from_files(images, spec))
    elif (reader := Reader(Source(source))).files:
        kept = _distinct(_from_media(reader.files, spec))
    else:
        kept = _from_stream(reader, spec, enough)
    if not kept:
        raise YoloEdgeError(f"The calibration source {redact(source)} holds no images.")
    return kept


def _distinct(pictures: Iterable[Picture]) -> list[Picture]:
    kept: list[Picture] = []
    thumbnails = np.empty((0, *_THUMBNAIL, 3), np.int16)
    seen = 0
    for picture in tqdm(pictures, "Reading images", disable=None, leave=False, unit="image"):
        seen += 1
        small = cv2.resize(picture.content, _THUMBNAIL, interpolation=cv2.INTER_AREA)[None]
        twins = np.flatnonzero(np.abs(thumbnails - small).max((1, 2, 3)) <= _ALIKE)
        if len(twins):
            kept[twins[0]] = replace(kept[twins[0]], is_footage=True)
        else:
            kept.append(picture)
            thumbnails = np.concatenate((thumbnails, small))
    if seen > len(kept):
        log.info("Dropped %d of %d images as near-duplicates.", seen - len(kept), seen)
    return kept


def _named_images(source: str) -> list[Path] | None:
    """A list's images, or only the training images of a data set, as the rest are for scoring.

    None for anything else, which is then a source as `run` takes it.
    """
    # Not Path's own methods, which raise where a pipeline is too long for a file's name.
    path = Path(os.path.expanduser(source))  # noqa: PTH111
    if not source or not os.path.exists(path):  # noqa: PTH110
        return None
    if not path.is_dir():
        if path.suffix.lower() in (".txt", ".list"):
            return _listed_images(path)
        is_dataset = path.suffix.lower() in _DATASET_FILES
        return _training_images(load_dataset(path)) if is_dataset else None
    images = images_under(path)
    # A folder of loose images has splits only if a file in it lists them.
    lists_splits = any(map(_may_list_splits, path.iterdir()))
    if lists_splits or any(image.parent != path for image in images):
        with suppress(NoDatasetError):  # Just pictures. A broken data set is an error.
            dataset = load_dataset(path)
            # The folder of one split, such as valid/, is taken whole: the user chose it.
            if dataset.splits.keys() not in ({"val"}, {"test"}):
                return _training_images(dataset)
    return images or None


def _may_list_splits(file: Path) -> bool:
    if file.suffix.lower() in (".json", ".txt"):
        return split_in(file.stem) == "train"
    return file.suffix.lower() in _DATASET_FILES


def _training_images(dataset: Dataset) -> list[Path]:
    return [sample.image for sample in dataset.split("train")]


def _listed_images(listing: Path) -> list[Path]:
    images = []
    for place, line in spread(list(lines_of(listing, MAX_LIST_BYTES)), MOST_PICTURES):
        name = as_posix(line)
        if not (found := [path for path in (listing.parent / name, Path(name)) if path.is_file()]):
            raise YoloEdgeError(f"{place}: there is no image {line!r:.200}.")
        images.append(found[0])
    return images


def _from_files(paths: Sequence[Path], spec: InputSpec) -> Iterator[Picture]:
    for path in spread(paths, MOST_PICTURES):
        try:
            yield Picture.read(path, spec)
        except YoloEdgeError as error:
            log.warning("%s It is left out of the calibration.", error)


def _from_media(files: list[Path], spec: InputSpec) -> Iterator[Picture]:
    """Each video gets an equal share of the pictures, and the images together get one too."""
    images = list(filter(is_still, files))
    videos = spread([path for path in files if not is_still(path)], MOST_PICTURES - 1)
    share = MOST_PICTURES // (len(videos) + bool(images))
    yield from _from_files(spread(images, share), spec)
    for path in videos:
        try:
            for number, frame in enumerate(spread_frames(path, share), 1):
                yield Picture.of_footage(f"{printable(path.name)}, sample {number}", frame, spec)
        except YoloEdgeError as error:
            if len(files) == 1:
                raise
            log.warning("%s It is left out of the calibration.", error)


def _from_stream(
    reader: Reader, spec: InputSpec, enough: Callable[[list[Picture]], bool]
) -> list[Picture]:
    """Pictures from a URL or a pipeline. Its first frame tells whether it is live or recorded."""
    kept: list[Picture] = []
    for recording in range(_MOST_RECORDINGS):
        if recording:
            log.info("So far there is too little to check INT8 on.")
        with closing(reader.captures()) as captures:
            first = next(captures)
            if first.position is not None:
                return _distinct(_from_recording(chain([first], captures), spec))
            recorded = _from_camera(chain([first], captures), spec)
            kept = spread(_distinct(chain(kept, recorded)), MOST_PICTURES)
        if recording == _MOST_RECORDINGS - 1 or enough(kept):
            break
    return kept


def _from_recording(captures: Iterable[Capture], spec: InputSpec) -> list[Picture]:
    """Evenly spread over an unknown length: whenever there are too many, every second one goes."""
    pictures: list[Picture] = []
    step = 1
    for index, capture in enumerate(captures):
        if index % step == 0:
            pictures.append(
                Picture.of_footage(f"recording at {capture.position:.1f} s", capture.frame, spec)
            )
        if len(pictures) == 2 * MOST_PICTURES:
            pictures, step = pictures[::2], 2 * step
    return spread(pictures, MOST_PICTURES)


def _from_camera(captures: Iterable[Capture], spec: InputSpec) -> Iterator[Picture]:
    log.info("Recording for %.0f s. Show the camera what to find.", CAMERA_SECONDS)
    start, taken = time.monotonic(), 0
    for capture in captures:
        seconds = time.monotonic() - start
        if seconds >= CAMERA_SECONDS:
            return
        if taken <= seconds / CAMERA_SECONDS * MOST_PICTURES:
            taken += 1
            yield Picture.of_footage(f"camera at {seconds:.1f} s", capture.frame, spec)
