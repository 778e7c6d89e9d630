"""YOLO detectors from labelled images to live cameras on NVIDIA Jetson."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from yolo_edge.detections import Detections
    from yolo_edge.detector import Detector
    from yolo_edge.errors import YoloEdgeError

__all__ = ["Detections", "Detector", "YoloEdgeError"]

_HOMES = {"Detections": "detections", "Detector": "detector", "YoloEdgeError": "errors"}


def __getattr__(name: str) -> Any:
    # Late imports keep numpy and ONNX out of `yolo-edge --help`.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
