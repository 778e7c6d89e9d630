"""Which backend runs a model on this machine."""

import ctypes
import logging
import os
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, TypeAlias, get_args

from yolo_edge.errors import YoloEdgeError
from yolo_edge.tensorrt_api import find_tensorrt

log = logging.getLogger(__name__)

BackendName: TypeAlias = Literal["tensorrt", "torch", "cpu"]

_DRIVER_LIBRARY = "libcuda.so.1"
_ROOT = Path("/")
# The kernel driver's files: on a desktop, on JetPack 6 and on older Jetson kernels.
_DEVICE_FILES = ("dev/nvidia[0-9]*", "dev/nvgpu", "dev/nvhost-gpu")
_WAY_OUT = "Or pass --backend cpu to run without the GPU."


def choose_backend(requested: Literal["auto"] | BackendName) -> BackendName:
    """The backend to run. A GPU whose software is missing is an error, never a slow CPU run."""
    if requested not in (known := ("auto", *get_args(BackendName))):
        raise YoloEdgeError(f"The backend must be one of {', '.join(known)}, not {requested!r}.")
    if requested == "cpu":
        return "cpu"
    if fault := _driver_fault():
        _explain_missing_gpu(requested, fault)
        return "cpu"
    chosen: BackendName = "torch" if requested == "torch" else "tensorrt"
    missing = (_missing_bindings(), _missing_torch() if chosen == "torch" else _missing_tensorrt())
    if any(missing):
        raise YoloEdgeError(
            f"This machine has an NVIDIA GPU, but {' Also, '.join(filter(None, missing))} "
            + _WAY_OUT
        )
    return chosen


def _driver_fault() -> str | None:
    """Why CUDA offers no GPU, if it does not. This works without pycuda, which may be missing."""
    try:
        driver = ctypes.CDLL(_DRIVER_LIBRARY)
    except OSError:
        return f"the driver's {_DRIVER_LIBRARY} was not found"
    status = driver.cuInit(0)
    return f"the driver's cuInit gave error {status}" if status else None


def _explain_missing_gpu(requested: str, fault: str) -> None:
    hidden_on_purpose = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if not hidden_on_purpose and any(any(_ROOT.glob(name)) for name in _DEVICE_FILES):
        raise YoloEdgeError(
            f"This machine has an NVIDIA GPU, but CUDA does not start: {fault}. On a Jetson, join "
            "the groups video and render. In a container, use --runtime nvidia. After a driver "
            f"update, reboot. {_WAY_OUT}"
        )
    if requested != "auto":
        raise YoloEdgeError(f"--backend {requested} needs an NVIDIA GPU, but {fault}. {_WAY_OUT}")
    # Only a warning, because a container also sees the cards that it was not given.
    if not hidden_on_purpose and _has_nvidia_card():
        log.warning(
            "Running on the CPU although there is an NVIDIA card: %s. Install NVIDIA's driver, "
            "or give the container the GPU. --backend cpu silences this.",
            fault,
        )


def _has_nvidia_card() -> bool:
    return any(
        (card / "vendor").read_text().strip() == "0x10de"
        and (card / "class").read_text().startswith("0x03")
        for card in _ROOT.glob("sys/bus/pci/devices/*")
    )


def _missing_bindings() -> str | None:
    if find_spec("pycuda") and find_spec("cuda") and find_spec("cuda.bindings"):
        return None
    return (
        "pycuda or cuda-bindings is not installed. In yolo-edge's folder, run "
        "`PATH=/usr/local/cuda/bin:$PATH pip install '.[gpu]'`, and add 'cuda-bindings<13' to "
        "that command where CUDA is 12, as on JetPack 6."
    )


def _missing_tensorrt() -> str | None:
    if find_tensorrt():
        return None
    return (
        "TensorRT is not installed. On a Jetson, run `sudo apt install nvidia-jetpack` and make "
        "the virtual environment with --system-site-packages. Elsewhere, run `pip install "
        "tensorrt`. With a CUDA build of PyTorch, --backend torch needs no TensorRT."
    )


def _missing_torch() -> str | None:
    if not find_spec("torch"):
        return "PyTorch is not installed. Install a CUDA build of it."
    import torch

    if torch.cuda.is_available():
        return None
    return f"PyTorch {torch.__version__} cannot use it. Install a build for this CUDA version."
