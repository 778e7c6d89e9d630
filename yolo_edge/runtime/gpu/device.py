"""The CUDA context, and the stream and memory that one backend owns."""

import ctypes
import logging
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import pycuda.driver as cuda
from cuda import bindings
from numpy.typing import DTypeLike, NDArray

from yolo_edge.support.errors import GpuError, YoloEdgeError

log = logging.getLogger(__name__)

# CU_STREAM_NON_BLOCKING: other code's work on the default stream cannot then break a capture.
_NON_BLOCKING = 1


class Current:
    """Makes the context current in the calling thread, and turns pycuda's errors into ours."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def __enter__(self) -> None:
        try:
            self._context.push()
        except cuda.Error as error:
            raise _explain(error) from error

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        cuda.Context.pop()
        if isinstance(error, cuda.Error):
            raise _explain(error) from error


class Gpu:
    """Everything that it hands out lives until `close`. Use it inside `with gpu.current`."""

    def __init__(self) -> None:
        device, context = _primary_context()
        self.architecture = "sm_{}{}".format(*device.compute_capability())
        self.current = Current(context)
        self._cleanup = ExitStack()
        self._pinned: dict[int, Any] = {}
        with self.current:
            self.stream = cuda.Stream(_NON_BLOCKING)
        self.stream_handle: int = self.stream.handle

    def on_close(self, release: Callable[[], object]) -> None:
        """`release` runs with the context current, before whatever was registered earlier."""
        self._cleanup.callback(release)

    def allocate(self, size: int) -> int:
        """The address of `size` zeroed bytes of device memory."""
        size = max(size, 1)
        memory = cuda.mem_alloc(size)
        self.on_close(memory.free)
        cuda.memset_d8_async(memory, 0, size, self.stream)
        return int(memory)

    def upload(self, content: bytes) -> int:
        address = self.allocate(len(content))
        if content:
            cuda.memcpy_htod_async(address, content, self.stream)
            self.stream.synchronize()
        return address

    def pin(self, shape: tuple[int, ...], dtype: DTypeLike) -> tuple[NDArray[Any], int]:
        """A zeroed host array that kernels use in place, and its address on the device."""
        array = cuda.pagelocked_zeros(
            shape, np.dtype(dtype), mem_flags=cuda.host_alloc_flags.DEVICEMAP
        )
        address = array.base.get_device_pointer()
        self._pinned[address] = array.base
        return array, address

    def unpin(self, address: int) -> None:
        """Frees what `pin` gave. No view of the array may be touched afterwards."""
        self._pinned.pop(address).free()

    def seconds_of(self, steps: Iterable[Callable[[], None]]) -> list[float]:
        """Puts each step's work on the stream, and gives its time by CUDA events."""
        steps = list(steps)
        marks = [cuda.Event() for _ in range(len(steps) + 1)]
        marks[0].record(self.stream)
        for enqueue, mark in zip(steps, marks[1:], strict=True):
            enqueue()
            mark.record(self.stream)
        marks[-1].synchronize()
        return [end.time_since(start) / 1000 for start, end in pairwise(marks)]

    def close(self) -> None:
        # pycuda frees an object only where its context is current, so the collector gets none.
        with self.current:
            try:
                self.stream.synchronize()
            except cuda.Error as error:
                log.debug("Closing a GPU that has failed: %s", error)
            self._cleanup.close()
            for address in list(self._pinned):
                self.unpin(address)
            del self.stream


@cache
def _primary_context() -> tuple[Any, Any]:
    """The device, and the context that TensorRT and PyTorch use too, for the process's life."""
    try:
        cuda.init()
        _check_versions(cuda.get_driver_version() // 1000)
        device = cuda.Device(0)
        context = device.retain_primary_context()
    except cuda.Error as error:
        raise _explain(error) from error
    # pycuda's destructor would call cuCtxDetach at exit, while others may still use the context.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(context))
    return device, context


def _check_versions(driver_major: int) -> None:
    if int(bindings.__version__.split(".")[0]) > driver_major:
        raise YoloEdgeError(
            f"cuda-bindings {bindings.__version__} is too new for this CUDA {driver_major} driver. "
            f"Run `pip install 'cuda-bindings=={driver_major}.*'`."
        )


def _explain(error: Exception) -> GpuError:
    if isinstance(error, cuda.MemoryError):
        return GpuError(
            f"The GPU is out of memory ({error}). Close other programs that use it, or use a "
            "smaller batch or model."
        )
    return GpuError(f"The GPU failed: {error}.")
