"""NVRTC, CUDA's run-time compiler, in a version whose code the driver takes.

cuda-bindings would load the newest that is installed, such as the one that comes with PyTorch,
and a driver cannot load the cubins of a later major version. So the library is called directly.
"""

import ctypes
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

from yolo_edge.support.errors import GpuError, YoloEdgeError

Version: TypeAlias = tuple[int, int]

_OLDEST_MAJOR = 12
_WINDOWS = sys.platform == "win32"
_LIBRARY = "nvrtc64_{}0_0.dll" if _WINDOWS else "libnvrtc.so.{}"
_BUILTINS = "nvrtc-builtins64_*.dll" if _WINDOWS else "libnvrtc-builtins.so.*"


class Nvrtc:
    def __init__(self, library: str) -> None:
        self._path, self._library = Path(library), ctypes.CDLL(library)
        major, minor = ctypes.c_int(), ctypes.c_int()
        self._call("nvrtcVersion", ctypes.byref(major), ctypes.byref(minor))
        self.version: Version = major.value, minor.value

    def __str__(self) -> str:
        return "NVRTC {}.{}".format(*self.version)

    def knows(self, architecture: str) -> bool:
        """Whether it compiles for a GPU such as "sm_87"."""
        count = ctypes.c_int()
        self._call("nvrtcGetNumSupportedArchs", ctypes.byref(count))
        numbers = (ctypes.c_int * count.value)()
        self._call("nvrtcGetSupportedArchs", numbers)
        return architecture in (f"sm_{number}" for number in numbers)

    def compile(
        self, main: str, sources: dict[str, bytes], architecture: str, options: Sequence[str]
    ) -> bytes:
        """The cubin of the source named `main`, which may include the others by their names."""
        self._load_builtins()
        program = ctypes.c_void_p()
        names = _c_strings([name.encode() for name in sources])
        headers = len(sources), _c_strings(list(sources.values())), names
        self._call(
            "nvrtcCreateProgram", ctypes.byref(program), sources[main], main.encode(), *headers
        )
        try:
            flags = [flag.encode() for flag in (*options, f"--gpu-architecture={architecture}")]
            if self._library.nvrtcCompileProgram(program, len(flags), _c_strings(flags)):
                report = self._read(program, "nvrtcGetProgramLog").decode(errors="replace")
                raise GpuError(
                    f"{self} could not compile the kernels for {architecture}. If it is older "
                    "than the GPU, upgrade CUDA. It says: " + report.strip("\0\n")
                )
            return self._read(program, "nvrtcGetCUBIN")
        finally:
            self._library.nvrtcDestroyProgram(ctypes.byref(program))

    def _load_builtins(self) -> None:
        """NVRTC asks for this library by name alone, which does not find it in a wheel's folder."""
        if self._path.is_absolute():
            for builtins in self._path.parent.glob(_BUILTINS):
                ctypes.CDLL(str(builtins))

    def _read(self, program: ctypes.c_void_p, function: str) -> bytes:
        size = ctypes.c_size_t()
        self._call(f"{function}Size", program, ctypes.byref(size))
        content = ctypes.create_string_buffer(size.value)
        self._call(function, program, content)
        return content.raw

    def _call(self, function: str, *arguments: object) -> None:
        if status := self._library[function](*arguments):
            raise GpuError(f"NVRTC's {function} gave error {status}.")


@cache
def find_nvrtc(driver: Version, architecture: str) -> Nvrtc:
    """The newest NVRTC for this GPU that is no newer than the driver's CUDA.

    Failing that, it is a later one of the driver's major version, whose cubins load too.
    """
    found = []
    for major in range(_OLDEST_MAJOR, driver[0] + 1):
        for library in _places(_LIBRARY.format(major)):
            with suppress(OSError):
                found.append(Nvrtc(library))
    if not found:
        raise YoloEdgeError(
            f"NVRTC, which compiles the kernels, was not found for this CUDA {driver[0]} driver. "
            "On a Jetson, run `sudo apt install nvidia-jetpack`. Elsewhere, run "
            f"`pip install 'cuda-bindings[all]=={driver[0]}.*'`."
        )
    return max(found, key=lambda one: (one.knows(architecture), one.version <= driver, one.version))


def _places(library: str) -> Iterator[str]:
    """The system's search path, a CUDA toolkit, a conda environment, and NVIDIA's wheels."""
    yield library
    toolkits = (*map(os.environ.get, ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")), "/usr/local/cuda")
    roots = [Path(toolkit) for toolkit in toolkits if toolkit]
    roots += [wheel for entry in sys.path if entry for wheel in Path(entry).glob("nvidia/cu*")]
    for root in roots:
        for pattern in ("lib*", "bin", "bin/x*64"):
            yield from (str(path.absolute()) for path in root.glob(f"{pattern}/{library}"))


def _c_strings(strings: list[bytes]) -> Any:
    return (ctypes.c_char_p * len(strings))(*strings)
