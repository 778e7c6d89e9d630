"""The whole of `yolo-edge export`: from a model to a checked export folder."""

import os
from typing import Any

from yolo_edge.export.result import ExportResult

__all__ = ["ExportResult", "export"]


def export(model: str | os.PathLike[str] | None = None, **options: Any) -> ExportResult:
    """Writes model.onnx and its report, and builds the engine where TensorRT is installed.

    `model` is a training or export folder, a model's file or a published model's name. Left out,
    it is the newest checkpoint under ./runs. The options are those of `yolo-edge export`, such as
    `int8=True, calib="frames", max_drop=2, output="gate"`. A mistake raises `YoloEdgeError`.
    """
    # Late imports keep numpy and ONNX out of `yolo-edge --help`.
    from yolo_edge.export.options import ExportOptions
    from yolo_edge.export.pipeline import export_model
    from yolo_edge.support.kinds import check_path

    path = None if model is None else check_path("model", model)
    return export_model(path, ExportOptions.from_keywords(options))
