"""Launching our kernels."""

from ctypes import Structure, sizeof
from typing import Any

import pycuda.driver as cuda

from yolo_edge.runtime.gpu.compiler import cubin_for
from yolo_edge.runtime.gpu.device import Gpu
from yolo_edge.runtime.gpu.structs import DetectArgs, PreprocessArgs

# Each kernel's one parameter, and the block size that it is written for.
_KERNELS = {
    "preprocess": (PreprocessArgs, 256),
    "preprocess_half": (PreprocessArgs, 256),
    "decode": (DetectArgs, 256),
    "suppress": (DetectArgs, 1024),
}


class Launcher:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._functions: dict[str, Any] = {}
        # The functions keep their module loaded.
        gpu.on_close(self._functions.clear)
        module = cuda.module_from_buffer(cubin_for(gpu.architecture))
        for name, (parameter, _) in _KERNELS.items():
            self._functions[name] = module.get_function(name).prepare([f"{sizeof(parameter)}s"])

    def launch(self, name: str, grid: tuple[int, int], arguments: Structure) -> None:
        block = (_KERNELS[name][1], 1, 1)
        self._functions[name].prepared_async_call(grid, block, self._gpu.stream, bytes(arguments))
