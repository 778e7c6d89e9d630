"""The kernels' source to a cubin, through NVRTC and a cache."""

from hashlib import sha256
from importlib.resources import files

from yolo_edge.hardware.cuda_driver import cuda_version
from yolo_edge.hardware.nvrtc import find_nvrtc
from yolo_edge.support.cache import recall_checked, remember_checked

# NVRTC takes a generic lambda for host code unless the device is the default.
_OPTIONS = ("--std=c++17", "--fmad=false", "--generate-line-info", "-default-device")
_MAIN = "all.cu"
_MOST_CACHED = 16


def cubin_for(architecture: str) -> bytes:
    """The kernels for a GPU such as "sm_87", under this driver. They serve every model."""
    sources = {
        source.name: source.read_bytes()
        for source in files("yolo_edge.runtime.gpu").joinpath("kernels").iterdir()
        if source.name.endswith((".cu", ".cuh"))
    }
    nvrtc = find_nvrtc(cuda_version(), architecture)
    made_from = sorted(sources.items()), _OPTIONS, architecture, nvrtc.version
    key = sha256(repr(made_from).encode()).hexdigest()
    # The driver is not told a cubin's length, so a damaged one could crash it. Hence the checksum.
    cubin = recall_checked("kernels", key)
    if cubin is None:
        cubin = nvrtc.compile(_MAIN, sources, architecture, _OPTIONS)
        remember_checked("kernels", key, cubin, _MOST_CACHED)
    return cubin
