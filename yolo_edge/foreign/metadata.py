"""What Ultralytics' exporters write into a file's metadata, as `str()` of Python objects."""

import ast
from dataclasses import dataclass
from typing import Any

import msgspec
import onnx

from yolo_edge.errors import YoloEdgeError

_LONGEST_VALUE = 1_000_000


@dataclass(frozen=True)
class Metadata:
    """v5 writes only `names`. `size` is (width, height)."""

    names: tuple[str, ...] | None
    size: tuple[int, int] | None
    task: str | None

    @classmethod
    def read(cls, proto: onnx.ModelProto) -> "Metadata":
        entries = {entry.key: entry.value for entry in proto.metadata_props}
        names = _literal(entries, "names", dict[int, str | int] | list[str | int])
        if isinstance(names, dict):
            if sorted(names) != list(range(len(names))):
                raise YoloEdgeError("The class ids in its metadata's names have gaps.")
            names = [names[index] for index in range(len(names))]
        size = _literal(entries, "imgsz", tuple[int, int] | int)
        return cls(
            tuple(map(str, names)) if names else None,
            (size, size) if isinstance(size, int) else size and size[::-1],
            entries.get("task"),
        )


def _literal(entries: dict[str, str], key: str, kind: Any) -> Any:
    if key not in entries:
        return None
    if len(entries[key]) > _LONGEST_VALUE:
        raise YoloEdgeError(f"Its metadata's {key} is over {_LONGEST_VALUE:,} characters long.")
    try:
        return msgspec.convert(ast.literal_eval(entries[key]), kind, str_keys=True)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        raise YoloEdgeError(
            f"Its metadata's {key} cannot be read: {entries[key]!r:.80}."
        ) from error
