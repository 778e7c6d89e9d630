"""The whole of `yolo-edge distill`: from a camera's footage to a small model that knows it."""

import os
import time
from collections.abc import Iterable
from typing import Any

from yolo_edge.distill.options import DistillOptions
from yolo_edge.distill.report import DistillReport, DistillResult
from yolo_edge.sources.options import AnySource, Source
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.kinds import check_path
from yolo_edge.train.api import require_training_extra

__all__ = ["DistillReport", "DistillResult", "distill"]


def distill(
    teacher: str | os.PathLike[str],
    sources: AnySource | Iterable[AnySource] = (),
    **options: Any,
) -> DistillResult:
    """Teaches a small model to find what `teacher` finds in the sources, and exports it.

    The options are those of `yolo-edge distill`, such as `classes=["person"], minutes=5`. A
    mistake raises `YoloEdgeError`. A student that is no good does not: see `report.faults`.
    """
    started = time.monotonic()
    chosen = DistillOptions.from_keywords(options)
    path = check_path("teacher", teacher)
    if not (listed := Source.each_of(sources)):
        raise YoloEdgeError("Name a source, such as --camera 0 or --source video.mp4.")
    require_training_extra()
    # A late import keeps numpy and PyTorch out of `yolo-edge --help`.
    from yolo_edge.distill.pipeline import distill_model

    return distill_model(path, listed, chosen, started)
