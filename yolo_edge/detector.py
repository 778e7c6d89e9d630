"""The public front: finds the model, picks a backend and detects."""

import logging
import threading
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Literal, TypeAlias, get_args

from msgspec import structs

from yolo_edge.arrays import Pixels
from yolo_edge.description import Resize
from yolo_edge.detections import Detections, Thresholds
from yolo_edge.errors import EngineLoadError, YoloEdgeError
from yolo_edge.frames import Frame
from yolo_edge.models import Overrides, find_model, load_model
from yolo_edge.onnx_model import OnnxModel
from yolo_edge.runtime.backend import Backend
from yolo_edge.runtime.choice import BackendName, choose_backend

log = logging.getLogger(__name__)

AnyPath: TypeAlias = str | PathLike[str]


class Detector:
    """Finds objects in images. Any thread may call it; calls take turns.

        with Detector("runs/export", conf=0.25) as detector:
            found = detector(bgr_image)  # found.xyxy, found.confidence, found.class_id

    `model` is a .weights file, a checkpoint, an exported model, the folder of either, or a
    published model's name. Left out, it is the newest under ./runs, else yolov4-tiny. `classes`
    keeps only those names or ids. `batch` is the most frames that a GPU takes at once; left out,
    it is what the model was exported for.
    """

    def __init__(
        self,
        model: AnyPath | OnnxModel | None = None,
        *,
        conf: float = 0.25,
        iou: float = 0.45,
        max_det: int = 300,
        classes: Sequence[str | int] | str | int | None = None,
        backend: Literal["auto"] | BackendName = "auto",
        batch: int | None = None,
        cfg: AnyPath | None = None,
        names: AnyPath | None = None,
        resize: Resize | None = None,
    ) -> None:
        thresholds = Thresholds(conf, iou, max_det)
        if resize not in (None, *get_args(Resize)):
            raise YoloEdgeError(f"resize must be stretch or letterbox, but is {resize!r}.")
        chosen = choose_backend(backend)
        export_folder = None
        if not isinstance(model, OnnxModel):
            loaded = load_model(
                find_model(_path(model)), Overrides(_path(cfg), _path(names), resize)
            )
            model = loaded.onnx
            export_folder = None if loaded.source else loaded.path.parent
        elif cfg or names or resize:
            raise YoloEdgeError("cfg, names and resize are for a model's files, not an OnnxModel.")
        if batch is not None:
            if batch < 1:
                raise YoloEdgeError(f"batch must be 1 or more, but is {batch}.")
            model = replace(model, build=structs.replace(model.build, max_batch=batch))
        self.description = model.description
        self.names = model.description.names
        if classes is not None:
            wanted = tuple(map(str, [classes] if isinstance(classes, str | int) else classes))
            thresholds = replace(thresholds, class_ids=self.description.class_ids(wanted))
        opened = _open_backend(chosen, model, thresholds, export_folder)
        self.backend = opened.name
        self.max_batch = opened.max_batch
        self._opened: Backend | None = opened
        self._turn = threading.Lock()

    def __call__(self, image: Pixels | Frame) -> Detections:
        """`image` is uint8 BGR, as OpenCV holds it. The boxes are in its pixels."""
        return self.detect([image])[0]

    def detect(self, images: Sequence[Pixels | Frame]) -> list[Detections]:
        """Any number of images of any sizes, run `max_batch` at a time."""
        if getattr(images, "ndim", 4) != 4:
            raise YoloEdgeError("detect() takes a list of images. For one, call detector(image).")
        frames = [item if isinstance(item, Frame) else Frame.from_image(item) for item in images]
        found = []
        with self._turn:
            if self._opened is None:
                raise YoloEdgeError("This Detector is closed.")
            for start in range(0, len(frames), self.max_batch):
                found += self._opened.detect(frames[start : start + self.max_batch])
        return found

    def close(self) -> None:
        with self._turn:
            opened, self._opened = self._opened, None
            if opened is not None:
                opened.close()

    def __enter__(self) -> "Detector":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _path(path: AnyPath | None) -> Path | None:
    return None if path is None else Path(path)


def _open_backend(
    name: str, model: OnnxModel, thresholds: Thresholds, export_folder: Path | None
) -> Backend:
    # Each backend's libraries are slow to import, and the others' may be missing.
    if name == "cpu":
        from yolo_edge.runtime.cpu import CpuBackend

        return CpuBackend(model, thresholds)

    from yolo_edge.export.engine import ensure_engine
    from yolo_edge.runtime.gpu import open_tensorrt, open_torch

    if name == "torch":
        return open_torch(model, thresholds)
    try:
        return open_tensorrt(model, ensure_engine(model, export_folder), thresholds)
    except EngineLoadError as error:
        log.warning("%s Building it again.", error)
        return open_tensorrt(model, ensure_engine(model, export_folder, rebuild=True), thresholds)
