"""Our kernels around a TensorRT engine, which is built if need be."""

from pathlib import Path
from typing import TYPE_CHECKING

from yolo_edge.runtime.backends import BackendKind

if TYPE_CHECKING:
    from yolo_edge.detections import Thresholds
    from yolo_edge.model.onnx_model import OnnxModel
    from yolo_edge.runtime.backend import Backend


def _open(model: "OnnxModel", thresholds: "Thresholds", folder: Path | None) -> "Backend":
    from yolo_edge.engines.engine import load_engine
    from yolo_edge.runtime.gpu import open_tensorrt
    from yolo_edge.runtime.gpu.verification import verify_once
    from yolo_edge.runtime.gpu.warped import open_for_frames

    def open_at_its_size(sized: "OnnxModel") -> "Backend":
        def load(engine: Path) -> "Backend":
            verify_once(sized, engine)
            return open_tensorrt(sized, engine, thresholds)

        return load_engine(sized, folder, load)

    return open_for_frames(model, open_at_its_size)


def _missing() -> str | None:
    from yolo_edge.hardware.tensorrt_api import find_tensorrt

    if find_tensorrt():
        return None
    return (
        "TensorRT is not installed. On a Jetson, run `sudo apt install nvidia-jetpack` and make "
        "the virtual environment with --system-site-packages. Elsewhere, run `pip install "
        "tensorrt`. With a CUDA build of PyTorch, --backend torch needs no TensorRT."
    )


BACKEND = BackendKind(
    "tensorrt", "TensorRT", is_gpu=True, open=_open, missing=_missing, is_default=True
)
