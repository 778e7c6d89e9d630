"""The memory of a GStreamer buffer as an array, with no copy.

The Python bindings copy all of a mapped buffer while they hold the GIL, so this calls the library.
"""

import ctypes
import sys
from functools import cache, partial
from typing import Any

from yolo_edge.images.loans import Lease
from yolo_edge.support.arrays import Pixels
from yolo_edge.support.errors import YoloEdgeError

_LIBRARIES = {"darwin": "libgstreamer-1.0.0.dylib", "win32": "gstreamer-1.0-0.dll"}
_MAP_READ = 1


class _MapInfo(ctypes.Structure):
    """GstMapInfo, whose layout is fixed for all of GStreamer 1."""

    _fields_ = (
        ("memory", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("data", ctypes.c_void_p),
        ("size", ctypes.c_size_t),
        ("maxsize", ctypes.c_size_t),
        ("reserved", ctypes.c_void_p * 8),
    )


@cache
def _library() -> ctypes.PyDLL:
    # These calls are too short to be worth letting go of the GIL.
    return ctypes.PyDLL(_LIBRARIES.get(sys.platform, "libgstreamer-1.0.so.0"))


def mapped(buffer: Any) -> Pixels:
    """The buffer's bytes, read-only. It goes back to its pool once no view of them is left."""
    address = ctypes.c_void_p(hash(buffer))  # PyGObject hashes a structure by its address.
    info = _MapInfo()
    if not _library().gst_buffer_map(address, ctypes.byref(info), _MAP_READ):
        raise YoloEdgeError("A frame could not be read from the pipeline's memory.")
    lease = Lease(None, partial(_unmap, _library(), buffer, address, ctypes.byref(info)))
    return lease.view_at(info.data or ctypes.addressof(info), (info.size,))


def _unmap(library: ctypes.PyDLL, _buffer: Any, address: ctypes.c_void_p, info: Any) -> None:
    """Taking `_buffer` keeps it alive until now."""
    library.gst_buffer_unmap(address, info)
