"""The GPU benchmarks' results as Markdown."""

from collections.abc import Iterable
from typing import TypeAlias

from yolo_edge.bench.table import markdown

Row: TypeAlias = dict[str, object]


def figure(value: float | None, digits: int = 2) -> str:
    return "-" if value is None else f"{value:.{digits}f}"


def print_table(title: str, rows: Iterable[Row]) -> None:
    listed = list(rows)
    table = markdown([list(listed[0]), *(list(map(str, row.values())) for row in listed)])
    print(f"\n{title}:\n\n{table}", flush=True)
