"""Keeps what is drawn on the live page, and lays it over the config at each start."""

import logging
import os
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from msgspec import Struct, json

from yolo_edge.model.names import class_ids
from yolo_edge.sources.view import Crop
from yolo_edge.streams.config import RunSource
from yolo_edge.streams.counting.counters import Counting
from yolo_edge.streams.feed import Feed
from yolo_edge.streams.shapes import DrawnShape, Shapes, checked, configured, merged, split
from yolo_edge.support import stored
from yolo_edge.support.errors import YoloEdgeError, some
from yolo_edge.support.files import read_text, write_atomically

log = logging.getLogger(__name__)

SUFFIX = ".regions.json"
_MOST_BYTES = 64 * 2**20


class OutdatedError(YoloEdgeError):
    """The edit began from shapes that have changed since."""


class NotSavedError(YoloEdgeError):
    """The edit is valid, but could not be stored."""


class _Edit(Struct):
    """A source's shapes as they were drawn, and what its config said at that time."""

    drawn: Shapes
    configured: Shapes
    rotate: int = 0
    crop: Crop | None = None


class _EditsFile(Struct, kw_only=True):
    version: int = 1
    sources: dict[str, _Edit]


@dataclass(frozen=True)
class Drawing:
    """The shapes that hold for a source. `notes` say what its config has changed under them."""

    name: str
    source: RunSource
    shapes: Shapes
    notes: Sequence[str] = ()

    @property
    def revision(self) -> str:
        return sha256(ascii((self.name, self.shapes)).encode()).hexdigest()[:16]

    @property
    def is_edited(self) -> bool:
        return set(self.shapes) != set(configured(self.source))

    def kept_classes(self, names: Sequence[str]) -> list[str]:
        """Those of a model's classes that the source's `classes` let through."""
        wanted = self.source.classes
        return list(names) if wanted is None else [names[each] for each in class_ids(names, wanted)]


def restored(path: Path, sources: Iterable[tuple[str, RunSource]]) -> list[Drawing]:
    """For each name and source, the config's shapes with the edits that `path` keeps."""
    edits = _read(path)
    drawings = []
    for name, source in sources:
        try:
            drawing = _restored(name, source, edits.get(name))
        except YoloEdgeError as error:
            raise _blaming(path, error) from error
        if drawing.is_edited:
            log.info("%s has lines, zones or masks from the live page, kept in %s.", name, path)
        for note in drawing.notes:
            log.warning("%s: %s", name, note)
        drawings.append(drawing)
    return drawings


class Edits:
    """Making one applies the stored edits, and writes nothing. Sources go by their number."""

    def __init__(
        self, path: Path, feeds: Sequence[Feed], sources: Sequence[RunSource], counting: Counting
    ) -> None:
        self._path, self._feeds, self._counting = path, feeds, counting
        self._lock = threading.Lock()
        named = [(feed.name, source) for feed, source in zip(feeds, sources, strict=True)]
        self.drawings = restored(path, named) if named else []
        for feed, drawing in zip(feeds, self.drawings, strict=True):
            if drawing.is_edited:
                self._apply(feed, drawing)

    def check(self, names: Sequence[str]) -> None:
        """Raises if a shape from the page counts a class that this model lacks.

        It warns of any shape that counts a class which its source leaves out.
        """
        for drawing in self.drawings:
            given = configured(drawing.source)
            drawn = [shape for shape in drawing.shapes if shape not in given]
            try:
                _require_classes(drawn, drawing.source, names)
            except YoloEdgeError as error:
                raise _blaming(self._path, error) from error
            _warn_of_left_out_classes(drawing, names)

    def change(self, number: int, shapes: Sequence[DrawnShape], revision: str) -> Drawing:
        """Stores and applies all of a source's shapes. If it raises, nothing has changed."""
        with self._lock:
            old = self.drawings[number]
            if revision != old.revision:
                raise OutdatedError("Someone else has changed this picture's shapes meanwhile.")
            new = Drawing(old.name, old.source, checked(shapes, old.source))
            _require_classes(new.shapes, new.source, self._counting.names)
            self._store(new)
            try:
                self._apply(self._feeds[number], new)
            except YoloEdgeError:
                self._store(old)
                raise
            self.drawings[number] = new
            return new

    def _apply(self, feed: Feed, drawing: Drawing) -> None:
        lines, zones, masks = split(drawing.shapes, drawing.source)
        # Setting regions turns tracking on, which a mask alone does not need.
        if (*lines, *zones) != self._counting.regions(feed.name):
            self._counting.set_regions(feed.name, lines, zones)
        if masks != feed.masks:
            feed.masks = masks

    def _store(self, drawing: Drawing) -> None:
        edits = _read(self._path)  # Sources that this run lacks keep theirs.
        edits.pop(drawing.name, None)
        if drawing.is_edited:
            source = drawing.source
            edits[drawing.name] = _Edit(drawing.shapes, configured(source), *_view(source))
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self._path, json.format(json.encode(_EditsFile(sources=edits))))
        except OSError as error:
            raise NotSavedError(
                f"Cannot write {self._path}: {error.strerror}. "
                "Set YOLO_EDGE_STATE to a folder that the service can write."
            ) from error


def _read(path: Path) -> dict[str, _Edit]:
    # Path.exists raises where the state folder cannot be entered, which a run on files allows.
    if not os.path.exists(path):  # noqa: PTH110
        return {}
    try:
        return stored.decode(read_text(path, _MOST_BYTES), _EditsFile, path).sources
    except OSError as error:
        raise YoloEdgeError(f"Cannot read {path}: {error.strerror}.") from error


def _restored(name: str, source: RunSource, edit: _Edit | None) -> Drawing:
    if edit is None:
        return Drawing(name, source, configured(source))
    shapes, overruled = merged(edit.configured, checked(edit.drawn, source), configured(source))
    notes = [
        f"The config changed {shape.title} after it was edited on the page, so the config holds."
        for shape in overruled
    ]
    if (edit.rotate, edit.crop) != _view(source):
        notes.append("The picture's rotation or crop has changed. Check what was drawn on it.")
    return Drawing(name, source, checked(shapes, source), notes)


def _view(source: RunSource) -> tuple[int, Crop | None]:
    return source.rotate or 0, source.crop


def _require_classes(shapes: Sequence[DrawnShape], source: RunSource, names: Sequence[str]) -> None:
    lines, zones, _ = split(shapes, source)
    for region in (*lines, *zones):
        region.class_ids(names)


def _warn_of_left_out_classes(drawing: Drawing, names: Sequence[str]) -> None:
    lines, zones, _ = split(drawing.shapes, drawing.source)
    kept = drawing.kept_classes(names)
    for region in (*lines, *zones):
        counted = [names[each] for each in sorted(region.class_ids(names))]
        if region.classes and (left_out := [name for name in counted if name not in kept]):
            log.warning(
                "%s will count no %s, which `classes` leaves out for %s.",
                *(region.title, some(left_out), drawing.name),
            )


def _blaming(path: Path, error: YoloEdgeError) -> YoloEdgeError:
    return YoloEdgeError(
        f"{error} The live page's edits are kept in {path}. Correct that file, or delete it."
    )
