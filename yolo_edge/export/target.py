"""The TensorRT and the GPU that an engine is built for, and bound to."""

import ctypes
from dataclasses import dataclass
from hashlib import sha256
from types import ModuleType

_MULTIPROCESSORS, _CAPABILITY_MAJOR, _CAPABILITY_MINOR = 16, 75, 76  # CUdevice_attribute


@dataclass(frozen=True)
class Gpu:
    """Every Orin has the same name and capability, so it takes the rest to tell them apart."""

    name: str
    capability: tuple[int, int]
    multiprocessors: int
    memory_gib: int


@dataclass(frozen=True)
class Target:
    tensorrt: str
    gpu: Gpu | None

    @property
    def digest(self) -> str:
        return sha256(repr(self).encode()).hexdigest()[:12]

    @property
    def workspace_bytes(self) -> int:
        """An eighth of the GPU's memory, which on a Jetson is all the memory there is."""
        return (self.gpu.memory_gib if self.gpu else 8) * 2**30 // 8


def find_target(trt: ModuleType) -> Target:
    return Target(f"{trt.__name__} {trt.__version__}", _find_gpu())


def _find_gpu() -> Gpu | None:
    """CUDA's first device. The driver is asked directly, because a build needs no pycuda."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    device, memory = ctypes.c_int(), ctypes.c_size_t()
    major, minor, multiprocessors = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    name = ctypes.create_string_buffer(256)
    if (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), 0)
        or driver.cuDeviceGetName(name, len(name), device)
        or driver.cuDeviceTotalMem_v2(ctypes.byref(memory), device)
        or driver.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
        or driver.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
        or driver.cuDeviceGetAttribute(ctypes.byref(multiprocessors), _MULTIPROCESSORS, device)
    ):
        return None
    # Rounded up, since the exact figure moves with what the kernel reserves.
    memory_gib = -(-memory.value // 2**30)
    return Gpu(name.value.decode(), (major.value, minor.value), multiprocessors.value, memory_gib)
