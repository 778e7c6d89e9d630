"""The small text files of a data set."""

from collections.abc import Iterator
from pathlib import Path

from yolo_edge.datasets.problems import Place
from yolo_edge.errors import YoloEdgeError


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise YoloEdgeError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def lines_of(path: Path) -> Iterator[tuple[Place, str]]:
    """The lines that are neither blank nor comments, stripped."""
    for number, written in enumerate(read_text(path).split("\n"), 1):
        if (line := written.strip()) and not line.startswith("#"):
            yield Place(path, f"line {number}"), line
