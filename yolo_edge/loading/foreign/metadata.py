"""A file's metadata. Ultralytics' exporters write `str()` of Python objects there."""

import ast
from typing import Any

import msgspec
import onnx

from yolo_edge.loading.foreign.families import Exporter
from yolo_edge.support.errors import YoloEdgeError

_LONGEST_VALUE = 1_000_000
# The last is the ONNX standard's own.
_LICENCE_KEYS = ("license", "licence", "model_license")


class Metadata:
    """A value is parsed only when asked for, so that an option can replace an unreadable one."""

    def __init__(self, proto: onnx.ModelProto) -> None:
        self._entries = {_text(entry.key): _text(entry.value) for entry in proto.metadata_props}
        self.task = self._entries.get("task")

    @property
    def exporter(self) -> Exporter | None:
        """YOLOv5 writes only names. Later exporters of Ultralytics add the task."""
        if self.task:
            return "ultralytics"
        return "yolov5" if "names" in self._entries else None

    @property
    def licence(self) -> str:
        """As one line of text that is safe to print, or "" if the file states none."""
        stated = (text for key, text in self._entries.items() if key.lower() in _LICENCE_KEYS)
        text = next(stated, "")[:_LONGEST_VALUE]
        return " ".join("".join(c if c.isprintable() else " " for c in text).split())

    def text(self, key: str) -> str | None:
        if (text := self._entries.get(key)) and len(text) > _LONGEST_VALUE:
            raise YoloEdgeError(f"Its metadata's {key} is over {_LONGEST_VALUE:,} characters long.")
        return text

    def names(self) -> tuple[str, ...] | None:
        names = self._literal("names", dict[int, str | int] | list[str | int], "--names")
        if isinstance(names, dict):
            if sorted(names) != list(range(len(names))):
                raise YoloEdgeError("The class ids in its metadata's names have gaps. Use --names.")
            names = [names[index] for index in range(len(names))]
        return tuple(map(str, names)) if names else None

    def size(self) -> tuple[int, int] | None:
        """(width, height)."""
        size = self._literal("imgsz", tuple[int, int] | int, "--size")
        if size is None:
            return None
        height, width = (size, size) if isinstance(size, int) else size
        return width, height

    def _literal(self, key: str, kind: Any, option: str) -> Any:
        if (text := self.text(key)) is None:
            return None
        try:
            return msgspec.convert(ast.literal_eval(text), kind, str_keys=True)
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
            raise YoloEdgeError(
                f"Its metadata's {key} cannot be read: {text!r:.80}. Use {option}."
            ) from error


def _text(value: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value
