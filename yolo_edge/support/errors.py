"""The errors that a user can act on, and a way to list things in a message."""

from collections.abc import Sequence
from pathlib import Path

from yolo_edge.support.masking import mask


class YoloEdgeError(Exception):
    """A problem with a known cause. The command line prints its message, with no traceback."""

    def __str__(self) -> str:
        return mask(super().__str__())


class ImageError(YoloEdgeError):
    """An image cannot be read. `fault` is the same text for every image with that fault."""

    def __init__(self, path: Path, fault: str, detail: str = "") -> None:
        super().__init__(path, fault, detail)
        self.path, self.fault, self.detail = path, fault, detail

    def __str__(self) -> str:
        detail = f" ({self.detail})" if self.detail else ""
        return mask(f"{self.path} {self.fault}{detail}.")


class GpuError(YoloEdgeError):
    """The GPU failed while running, and this process can no longer rely on it."""


class EngineLoadError(YoloEdgeError):
    """An engine file is damaged or was built elsewhere. Building it again may help."""


class NoDlaError(YoloEdgeError):
    """The model asks for a DLA core that this machine, or its TensorRT, lacks."""


def some(names: Sequence[str]) -> str:
    """The first few, and how many more there are."""
    more = f" and {len(names) - 8} more" if names[8:] else ""
    return ", ".join(names[:8]) + more or "none"


def listed(words: Sequence[str], conjunction: str = "and") -> str:
    """One or more words as a sentence lists them: "a, b and c"."""
    *others, last = words
    return f"{', '.join(others)} {conjunction} {last}" if others else last
