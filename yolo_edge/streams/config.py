"""The options of a run, from Python, the command line or a TOML file.

A new option is one field: here, in `DetectorOptions`, or in `SourceOptions` if each source may
set its own.
"""

# ruff: noqa: RUF009  # `option` makes a field, not a default.

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from yolo_edge.loading.options import DetectorOptions
from yolo_edge.sources.options import Source, SourceOptions
from yolo_edge.streams.collecting.options import CollectingOptions
from yolo_edge.streams.counting.options import CountingOptions, CountOutputs
from yolo_edge.streams.counting.places import default_store
from yolo_edge.streams.counting.trials import options_for
from yolo_edge.streams.outputs.clip_options import ClipOptions
from yolo_edge.support import kinds, values
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.files import read_text
from yolo_edge.support.options import Group, Kind, option
from yolo_edge.support.stored import Versioned, require_known_version

REPLAY_OPTIONS = (
    *CountingOptions.declared(),
    *("classes", "conf", "jsonl"),
    *CountOutputs.declared(),
)


class _Format(msgspec.Struct):
    """The newest version of the config file that this release reads."""

    version: int = 1


def _check_store_size(name: str, value: Any) -> str:
    if kinds.disk_bytes(name, value) < 10**6:
        raise YoloEdgeError(f"{name} must be 1MB or more, but is {value!r}.")
    return str(value)


def _check_save(name: str, value: Any) -> str | None:
    """It stays text, since a Path would lose the slash that marks a folder."""
    return None if value == "" else kinds.check_path_text(name, value)


def _check_address(name: str, value: Any) -> str | int:
    return value if isinstance(value, str) else values.whole(name, value, 0, 65535)


def _model_beside(folder: Path, model: str) -> str:
    """What is not there may be a published model's name."""
    found = kinds.beside(folder, model)
    return found if Path(found).exists() else model


@dataclass(frozen=True, repr=False)
class RunSource(Source, CountingOptions):
    """A `Source` that may also have its own `track`, `line`, `zone`, `dwell` and `anchor`."""


def _check_sources(_: str, value: Any) -> tuple[RunSource, ...]:
    return tuple(RunSource(**source.given()) for source in Source.each_of(value))


@dataclass(frozen=True, kw_only=True, repr=False)
class RunConfig(
    CollectingOptions, ClipOptions, CountOutputs, CountingOptions, SourceOptions, DetectorOptions
):
    """Each of `sources` inherits the `SourceOptions` and `CountingOptions` that it lacks."""

    sources: tuple[RunSource, ...] = option(
        Kind("SOURCES", _check_sources),
        "What to read.",
        default=(),
        typed_as=None,
    )
    model: Path | None = option(
        Kind("MODEL", kinds.check_path, beside=_model_beside), "What to run.", typed_as="argument"
    )
    # A source's `size`, under another name, since here that is the network's.
    camera_size: values.Size | None = field(
        default=None, metadata={"option": Source.declared()["size"]}
    )
    jsonl: Path | None = option(kinds.path("FILE|-"), "Write one JSON object per frame.")
    save: str | None = option(
        Kind("PATH", _check_save, beside=kinds.beside),
        "Draw the boxes into an .mp4, an image or a folder/.",
    )
    segment: float | None = option(kinds.number("SECONDS", 1), "Split saved video.")
    max_disk: str | None = option(
        kinds.DISK_SIZE,
        "Keep recordings and JSON Lines under, say, 20GB, by deleting the oldest.",
    )
    show: bool | None = option(kinds.FLAG, "A window.", otherwise="if no other output")
    serve: str | int | None = option(
        Kind("[HOST:]PORT", _check_address), "Serve a live page, /healthz and /metrics."
    )
    # Not typed, because every user of the machine can read a command line.
    token: str | None = option(kinds.text("TOKEN"), "The live page's password.", typed_as=None)
    mqtt: str | None = option(
        kinds.text("URL"), "Publish to mqtt[s]://[USER:PASSWORD@]HOST[:PORT][/TOPIC]."
    )
    mqtt_frames: bool | None = option(
        kinds.FLAG, "Publish every frame's boxes.", otherwise="if there is no line or zone"
    )
    webhook: str | None = option(kinds.text("URL"), "POST each event to http[s]://HOST/PATH.")
    store: Path | None = option(
        kinds.path("FILE"),
        "Where a live run keeps its events and totals.",
        otherwise="in the user's state folder",
    )
    max_store: str = option(
        Kind("SIZE", _check_store_size), "The store's size limit.", default="200MB"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        shared = self._for_sources()
        sources = tuple(source.inheriting(shared) for source in self.sources)
        object.__setattr__(self, "sources", sources)

    def __repr__(self) -> str:
        return f"RunConfig({self.sources})"  # the token and the URLs are secret

    def changed(self, **changes: Any) -> "RunConfig":
        """A copy in which these options win, also over what a source sets for itself."""
        typed = self.from_keywords(changes)
        forced = typed._for_sources()
        sources = [source.changed(**forced) for source in typed.sources or self.sources]
        kept = options_for(typed.sources, self.given(), typed.given())
        return self.from_keywords(kept | typed.given() | {"sources": sources})

    def detector_options(self) -> dict[str, Any]:
        """For `Detector(config.model, **options)`. Several sources share a batch."""
        from yolo_edge.streams.selection import shared_detector_options  # It brings numpy.

        shared = shared_detector_options(self.sources or [self])
        return self.given(DetectorOptions) | shared | {"batch": self.batch or shared["batch"]}

    def max_disk_bytes(self) -> int | None:
        return None if self.max_disk is None else kinds.disk_bytes("max_disk", self.max_disk)

    def max_store_bytes(self) -> int:
        return kinds.disk_bytes("max_store", self.max_store)

    def _for_sources(self) -> dict[str, Any]:
        size = {"size": self.camera_size} if self.camera_size else {}
        return self.given(SourceOptions) | self.given(CountingOptions) | size


def read_config(path: Path) -> RunConfig:
    """Relative paths in the file start at its folder."""
    try:
        table = msgspec.toml.decode(read_text(path))
        require_known_version(msgspec.convert(table, Versioned), _Format, path)
    except msgspec.DecodeError as error:
        raise YoloEdgeError(f"{path}: {error}.") from None
    table.pop("version", None)
    listed = table.pop("source", [])
    tables = isinstance(listed, list) and all(isinstance(each, dict) for each in listed)
    if not tables or "sources" in table:
        raise YoloEdgeError(f"{path}: write each source as [[source]], with its location below.")
    table["sources"] = [
        _from_table(RunSource, each, path.parent, f"{path}, source {number}")
        for number, each in enumerate(listed, 1)
    ]
    table.setdefault("store", default_store(path, ()))
    return _from_table(RunConfig, table, path.parent, str(path))


def _from_table(group: type[Group], table: dict[str, Any], folder: Path, place: str) -> Group:
    paths = {
        name: declared.kind.beside(folder, table[name])
        for name, declared in group.declared().items()
        if declared.kind.beside and isinstance(table.get(name), str)
    }
    try:
        return group.from_keywords(table | paths)
    except YoloEdgeError as error:
        misplaced = [key for key in table if key in RunConfig.declared().keys() - group.declared()]
        fault = f"{misplaced[0]} belongs above the first [[source]]." if misplaced else error
        raise YoloEdgeError(f"{place}: {fault}") from None
