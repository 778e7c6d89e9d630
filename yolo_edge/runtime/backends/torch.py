"""Our kernels around the network in PyTorch, for a GPU without TensorRT."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from yolo_edge.runtime.backends import BackendKind

if TYPE_CHECKING:
    from yolo_edge.detections import Thresholds
    from yolo_edge.model.onnx_model import OnnxModel
    from yolo_edge.runtime.backend import Backend


def _open(model: "OnnxModel", thresholds: "Thresholds", _: Path | None) -> "Backend":
    from yolo_edge.runtime.gpu import open_torch
    from yolo_edge.runtime.gpu.warped import open_for_frames

    return open_for_frames(model, lambda sized: open_torch(sized, thresholds))


def _missing() -> str | None:
    if not find_spec("torch"):
        return "PyTorch is not installed. Install a CUDA build of it."
    import torch

    if torch.cuda.is_available():
        return None
    return f"PyTorch {torch.__version__} cannot use it. Install a build for this CUDA version."


BACKEND = BackendKind("torch", "PyTorch", is_gpu=True, open=_open, missing=_missing)
