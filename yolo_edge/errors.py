"""The errors that a user can act on."""


class YoloEdgeError(Exception):
    """A problem with a known cause. The command line prints its message, with no traceback."""


class GpuError(YoloEdgeError):
    """The GPU failed while running, and this process can no longer rely on it."""


class EngineLoadError(YoloEdgeError):
    """An engine file is damaged or was built elsewhere. Building it again may help."""


class NoDlaError(YoloEdgeError):
    """The model asks for a DLA core that this machine, or its TensorRT, lacks."""
