"""The public front: finds the model, picks a backend and detects."""

import logging
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from msgspec import structs
from PIL import Image

from yolo_edge.detections import Detections, Thresholds
from yolo_edge.detections.tiles import input_sizes, tile_windows
from yolo_edge.images.files import from_pillow, read_image
from yolo_edge.images.frames import Frame
from yolo_edge.loading.models import find_model, load_model
from yolo_edge.loading.options import DetectorOptions, ModelOptions
from yolo_edge.model.description import BuildOptions, Description
from yolo_edge.model.onnx_model import OnnxModel
from yolo_edge.model.resizing import fitted_size
from yolo_edge.runtime.backend import MAX_DEFAULT_BATCH, Backend, Pending, one_ahead
from yolo_edge.runtime.backends import AUTO, default_backend
from yolo_edge.runtime.choice import choose_backend
from yolo_edge.runtime.tiling import Tiling
from yolo_edge.support import kinds
from yolo_edge.support.arrays import Pixels
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.thresholds import TileOptions
from yolo_edge.support.values import Size

log = logging.getLogger(__name__)

AnyPath: TypeAlias = str | PathLike[str]
AnyImage: TypeAlias = Pixels | Frame | Image.Image | AnyPath

# `names` is left out: as an attribute it is the labels, which a program may replace.
_FIXED_OPTIONS = {"model", *DetectorOptions.declared()} - {"conf", "names"}
# Unless told otherwise, a GPU takes a frame's tiles as one batch, up to this many.
_MAX_TILE_BATCH = 32


class Detector:
    """Finds objects in images. Any thread may call it; calls take turns.

        with Detector("runs/export", conf=0.25) as detector:
            found = detector("street.jpg")  # found.xyxy, found.confidence, found.class_id

    `model` is a .weights file, a checkpoint, an ONNX file, a training or export folder, or a
    published model's name. Left out, it is the newest under ./runs, else yolox-tiny.
    `frame_sizes` are the (width, height) of the frames to come, to which a GPU fits its input.

    `options` are those of `DetectorOptions`: conf, iou, max_det, classes, agnostic_nms, tile,
    backend, batch, size, resize, cfg, names and family. Only `conf` can be changed later.
    """

    def __init__(
        self,
        model: AnyPath | OnnxModel | None = None,
        *,
        frame_sizes: Iterable[Size] | None = None,
        **options: Any,
    ) -> None:
        chosen = DetectorOptions.from_keywords(options)
        kind = choose_backend(chosen.backend)
        model, export_folder = _load(model, chosen)
        if kind.is_gpu and (reason := model.why_cpu_only()):
            if chosen.backend != AUTO:
                raise YoloEdgeError(reason)
            log.warning("Running on the CPU. %s", reason)
            kind = default_backend(is_gpu=False)
        thresholds = _thresholds(chosen, model.description)
        build = _build_options(model, chosen, frame_sizes if kind.is_gpu else None)
        self.description, self.build = model.description, build
        self.names, self.calibrated_on = model.description.names, model.calibrated_on
        opened = kind.open(replace(model, build=build), thresholds, export_folder)
        self._conf = self._opened_conf = thresholds.conf
        self._backend, self._precision = opened.name, opened.precision
        self._thresholds, self._tile = thresholds, chosen.tile
        # The tiles of one image fill the backend's batch.
        self._max_batch = 1 if chosen.tile else opened.max_batch
        self._opened: Backend | None = opened
        self._turn = threading.Lock()

    @property
    def conf(self) -> float:
        """The score that a box must exceed. A new value holds for the images started after it."""
        return self._conf

    @conf.setter
    def conf(self, value: float) -> None:
        self._conf = _checked_conf(value)

    @property
    def thresholds(self) -> Thresholds:
        return replace(self._thresholds, conf=self._conf)

    @property
    def backend(self) -> str:
        return self._backend

    @property
    def precision(self) -> str:
        """What really computes the network, such as "INT8". The first frame may change it."""
        opened = self._opened
        return opened.precision if opened else self._precision

    @property
    def max_batch(self) -> int:
        return self._max_batch

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED_OPTIONS:
            raise YoloEdgeError(f"{name} cannot be changed. Make a new Detector({name}=...).")
        super().__setattr__(name, value)

    def __call__(self, image: AnyImage, *, conf: float | None = None) -> Detections:
        """`image` is a path, a Pillow image, or uint8 BGR as OpenCV holds it.

        The boxes are in its pixels. `conf` replaces the detector's for this call only.
        """
        if self._tile:
            return self.start([image], conf=conf)()[0]
        frame, threshold = _frame(image), self._other_conf(conf)
        with self._turn:
            return self._open().detect((frame,), threshold)[0]

    def detect(self, images: Sequence[AnyImage], *, conf: float | None = None) -> list[Detections]:
        """Any number of images of any sizes, run `max_batch` at a time."""
        return list(self.detect_each(images, conf=conf))

    def detect_each(
        self, images: Iterable[AnyImage], *, conf: float | None = None
    ) -> Iterator[Detections]:
        """Like `detect`, but takes the images as it needs them, one batch ahead of its results.

        A GPU works while the next batch is read. For a live camera, call the detector itself.
        An error comes after the results of all the images before it.
        """
        _require_several(images)
        conf = None if conf is None else _checked_conf(conf)
        started = (self.start(batch, conf=conf) for batch in _batches(images, self.max_batch))
        return (found for pending in one_ahead(started) for found in pending())

    def start(
        self,
        images: Sequence[AnyImage],
        *,
        conf: float | None = None,
        tiles: Sequence[Size | None] | None = None,
    ) -> Pending:
        """Starts on 1 to `max_batch` images. Call the result to wait for their detections.

        `tiles` has a tile size for each image, or None where the detector's own `tile` holds.
        """
        frames, threshold = self._batch(images), self._other_conf(conf)
        tiling = self._tiling(frames, tiles)
        with self._turn:
            if tiling:
                return tiling.start(self._open(), threshold)
            return self._open().start(frames, threshold)

    def stage_seconds(self, images: Sequence[AnyImage]) -> dict[str, float]:
        """Runs 1 to `max_batch` images as one batch, and gives each stage's time, in order."""
        frames = self._batch(images)
        tiling = self._tiling(frames, None)
        with self._turn:
            if tiling:
                return tiling.stage_seconds(self._open())
            return self._open().stage_seconds(frames)

    def _tiling(self, frames: list[Frame], tiles: Sequence[Size | None] | None) -> Tiling | None:
        warp = self.description.input.warp
        if tiles is None:
            return Tiling(frames, [self._tile], self._thresholds, warp) if self._tile else None
        if len(tiles) != len(frames):
            raise YoloEdgeError(f"Expected a tile size for each image, but got {len(tiles)}.")
        sizes = [TileOptions(tile=tile).tile or self._tile for tile in tiles]
        return Tiling(frames, sizes, self._thresholds, warp)

    def _other_conf(self, given: float | None) -> float | None:
        """The threshold for a call, or None if it is the one that the backend was opened with."""
        conf = self._conf if given is None else _checked_conf(given)
        return None if conf == self._opened_conf else conf

    def _batch(self, images: Sequence[AnyImage]) -> list[Frame]:
        _require_several(images)
        listed = list(images)
        if not 1 <= len(listed) <= self.max_batch:
            raise YoloEdgeError(f"Expected 1 to {self.max_batch} images, but got {len(listed)}.")
        return [_frame(image) for image in listed]

    def _open(self) -> Backend:
        if self._opened is None:
            raise YoloEdgeError("This Detector is closed.")
        return self._opened

    def close(self) -> None:
        with self._turn:
            opened, self._opened = self._opened, None
            if opened is not None:
                self._precision = opened.precision
                opened.close()

    def __enter__(self) -> "Detector":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _load(model: AnyPath | OnnxModel | None, chosen: ModelOptions) -> tuple[OnnxModel, Path | None]:
    """The model, and its folder if it is an export."""
    if isinstance(model, OnnxModel):
        if overrides := chosen.given(ModelOptions):
            raise YoloEdgeError(f"{' and '.join(overrides)} can only be given for a model's files.")
        return model, None
    path = None if model is None else kinds.check_path("model", model)
    loaded = load_model(find_model(path), chosen)
    return loaded.onnx, loaded.path.parent if loaded.is_export else None


def _build_options(
    model: OnnxModel, chosen: DetectorOptions, frame_sizes: Iterable[Size] | None
) -> BuildOptions:
    """The model's own, with the batch and the input size that the frames or their tiles need."""
    build, batch, warp = model.build, chosen.batch, model.description.input.warp
    listed = () if frame_sizes is None else frame_sizes
    sizes = [kinds.WIDTH_AND_HEIGHT.check("A frame size", size) for size in listed]
    if chosen.tile:
        counts = [len(tile_windows(size, chosen.tile)) for size in sizes]
        batch = batch or min(max(counts, default=MAX_DEFAULT_BATCH), _MAX_TILE_BATCH)
        is_whole_view = warp.suits if warp else None
        sizes = [each for size in sizes for each in input_sizes(size, chosen.tile, is_whole_view)]
    if batch and not model.keeps_box_arithmetic:
        build = structs.replace(build, max_batch=batch)
    if warp:
        # The frames that it suits have the model's own size, so only the others are fitted.
        expected = [build.frame_size] if frame_sizes is None and build.frame_size else sizes
        others = [size for size in expected if not warp.suits(*size)]
        fit = fitted_size(model.description, others) if others else None
        return structs.replace(build, frame_size=fit)
    if frame_sizes is not None:
        build = structs.replace(build, frame_size=fitted_size(model.description, sizes))
    return build


def _thresholds(chosen: DetectorOptions, description: Description) -> Thresholds:
    conf = description.threshold if chosen.conf is None else chosen.conf
    class_ids = None if chosen.classes is None else description.class_ids(chosen.classes)
    return Thresholds(conf, chosen.iou, chosen.max_det, class_ids, chosen.agnostic_nms)


def _checked_conf(value: Any) -> float:
    conf: float = DetectorOptions.declared()["conf"].check("conf", value)
    return conf


def _require_several(images: object) -> None:
    """A path or one array can be iterated too, by its letters or its rows."""
    is_one = isinstance(images, str) or getattr(images, "ndim", 4) in (2, 3)
    if is_one or not isinstance(images, Iterable):
        raise YoloEdgeError("Expected a list of images. For one, call detector(image).")


def _frame(image: AnyImage) -> Frame:
    if isinstance(image, Frame):
        return image
    if isinstance(image, str | PathLike):
        return Frame((read_image(kinds.check_path("image", image)),))
    if isinstance(image, Image.Image):
        return Frame.from_image(from_pillow(image))
    return Frame.from_image(image)


def _batches(images: Iterable[AnyImage], size: int) -> Iterator[list[Frame]]:
    # An iterator may refill one array, as `capture.read(image)` does, while its batch is gathered.
    fleeting = not isinstance(images, list | tuple | np.ndarray)
    batch: list[Frame] = []
    try:
        for frame in map(_frame, images):
            if len(batch) + 1 == size:
                yield [*batch, frame]
                batch = []
            elif fleeting:
                planes = tuple(plane.copy() for plane in frame.in_place().planes)
                batch.append(frame.with_planes(planes))
            else:
                batch.append(frame)
    except Exception:
        if batch:
            yield batch
        raise
    if batch:
        yield batch
