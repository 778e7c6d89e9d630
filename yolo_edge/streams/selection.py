"""What a source needs from the detector, and which of its boxes then count for that source."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from yolo_edge.detections import Detections, Thresholds
from yolo_edge.images.masks import Masks
from yolo_edge.model.description import Description
from yolo_edge.model.names import class_ids
from yolo_edge.runtime.backend import MAX_DEFAULT_BATCH
from yolo_edge.runtime.postprocess import suppress
from yolo_edge.sources.options import SourceOptions
from yolo_edge.streams.blur import BLUR_CONF
from yolo_edge.support.class_conf import ClassConf
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.thresholds import DEFAULT_MAX_DET
from yolo_edge.support.values import Size

_MAX_DET_TO_BLUR = 1000


class DetectorSettings(Protocol):
    @property
    def names(self) -> Sequence[str]: ...
    @property
    def conf(self) -> float: ...
    @property
    def thresholds(self) -> Thresholds: ...
    @property
    def description(self) -> Description: ...


class Selection:
    """One source's options, for one detector.

    `lowest` is the least score that the source needs, and `blurred` the ids of `blur`'s classes.
    """

    def __init__(self, source: SourceOptions, detector: DetectorSettings) -> None:
        names, own = detector.names, ClassConf.of(source.conf)
        thresholds = np.full(len(names), detector.conf if own.default is None else own.default)
        for key, threshold in own.by_class:
            thresholds[list(class_ids(names, [key]))] = threshold
        self._thresholds = thresholds.astype(np.float32)
        self._wanted = np.full(len(names), source.classes is None)
        self._wanted[list(class_ids(names, source.classes or ()))] = True
        self._max_det = source.given().get("max_det", DEFAULT_MAX_DET if source.blur else None)
        self._detector = detector
        self._suppresses = source.agnostic_nms and not detector.thresholds.agnostic_nms
        self.blurred = class_ids(names, source.blur or ())
        self.lowest = float(thresholds.min(initial=1, where=self._wanted))
        if self.blurred:
            self.lowest = min(self.lowest, BLUR_CONF)
            _require_every_box(detector.thresholds, self.blurred)

    def split(
        self, found: Detections, masks: Masks | None, size: Size
    ) -> tuple[Detections, Detections]:
        """The wanted and unmasked boxes: those that score over their threshold, and the rest."""
        # A program may have given the detector fewer names than the model has classes.
        kept = self._wanted.take(found.class_id, mode="clip")
        over = found.confidence > self._thresholds.take(found.class_id, mode="clip")
        if masks:
            kept &= ~masks.hide(found.xyxy, size)
        if not self._suppresses and (kept & over).all():  # the usual case, at a third of the cost
            return found[: self._max_det].copy(), found[:0]
        # Those over their thresholds come first, so that none of the rest can push one out.
        rows = np.concatenate([np.flatnonzero(kept & over), np.flatnonzero(kept & ~over)])
        if self._suppresses:
            agnostic = replace(self._detector.thresholds, agnostic_nms=True)
            boxes, classes = found.xyxy[rows], found.class_id[rows].astype(np.intp)
            rows = rows[suppress(boxes, classes, self._detector.description, agnostic)]
        rows = rows[: self._max_det]
        return found[rows[over[rows]]], found[rows[~over[rows]]]


def shared_detector_options(sources: Sequence[SourceOptions]) -> dict[str, Any]:
    """The options of one `Detector` that gives each of these sources all that it needs."""
    wanted = [source.classes for source in sources]
    blurred = [name for source in sources for name in source.blur or ()]
    listed = dict.fromkeys([name for classes in wanted for name in classes or ()] + blurred)
    # A box that one source has no use for must not suppress one that it wants.
    by_class = any(isinstance(source.conf, ClassConf) for source in sources)
    alike = len(set(wanted)) == 1 and not by_class and not blurred
    # Each source counts its own `max_det` once its masks and classes have taken boxes away.
    most = max(_MAX_DET_TO_BLUR if blurred else DEFAULT_MAX_DET, *(s.max_det for s in sources))
    tile = _if_shared([source.tile for source in sources])
    return {
        "conf": None if by_class else _if_shared([source.conf for source in sources]),
        "classes": None if None in wanted else list(listed),
        "agnostic_nms": alike and all(source.agnostic_nms for source in sources),
        "max_det": most,
        "tile": tile,
        "batch": None if tile else _batch(sources),
    }


def _if_shared(values: Sequence[Any]) -> Any:
    return values[0] if len(set(values)) == 1 else None


def _batch(sources: Sequence[SourceOptions]) -> int | None:
    if any(source.tile for source in sources):
        return MAX_DEFAULT_BATCH
    return min(len(sources), MAX_DEFAULT_BATCH) if len(sources) > 1 else None


def _require_every_box(thresholds: Thresholds, blurred: Sequence[int]) -> None:
    lacks_class = thresholds.class_ids is not None and set(blurred) - set(thresholds.class_ids)
    if lacks_class or thresholds.agnostic_nms or thresholds.max_det < DEFAULT_MAX_DET:
        raise YoloEdgeError(
            "blur needs every box of its classes, but this Detector leaves some out. Give "
            "classes, agnostic_nms and max_det to Streams or to the Source, not to the Detector."
        )
