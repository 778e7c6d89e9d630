"""The options of `run --collect`, and the defaults that `data collect` shares."""

# ruff: noqa: RUF009  # `option` makes a field, not a default.

from dataclasses import dataclass
from pathlib import Path

from yolo_edge.support import kinds
from yolo_edge.support.options import Options, option

# A service's cap in bytes, where none is given.
DEFAULT_MAX_DISK = 2 * 10**9
# Frames are looked at this often. It is also how far a frame is from its neighbours.
LOOKS_A_SECOND = 10


@dataclass(frozen=True, kw_only=True)
class CollectingOptions(Options):
    collect: Path | None = option(kinds.path("DIR"), "Keep frames that are worth labelling.")
    collect_gap: float = option(
        kinds.duration(), "The least seconds between a source's collected frames.", default=10.0
    )
    collect_max_disk: str | None = option(
        kinds.DISK_SIZE,
        "Keep the collection under this size, by deleting its least useful frames.",
        otherwise="2GB",
    )
