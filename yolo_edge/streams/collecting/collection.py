"""A folder of collected frames, which keeps itself within a number of frames and a disk cap.

It deletes only what it saved itself, and never a frame that has labels, that was changed since,
or that someone saved as a mistake.
"""

import threading
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import cv2
from filelock import FileLock, Timeout

from yolo_edge.datasets.likeness import COPY_LARGEST_DIFFERENCE
from yolo_edge.images.frames import Frame
from yolo_edge.streams.collecting import naming, records, worth
from yolo_edge.streams.collecting.glimpses import Glimpse, Thumbnails
from yolo_edge.streams.collecting.labelled import labelled_images
from yolo_edge.streams.collecting.records import IMAGES, CollectedFrame, neighbour_files
from yolo_edge.streams.result import Result
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.files import require_local, unused_name, write_atomically

_QUALITY = 92
# Only a model sees a neighbour, and at its own input size.
_NEIGHBOUR_SIDE = 960
_LONGEST_JPEG_SIDE = 65500
# Deleting takes a look through the whole folder, so this share of the frames goes at one time.
_BATCH = 0.02


class FullError(YoloEdgeError):
    """The cap leaves no room for a frame."""


@dataclass(frozen=True)
class Rules:
    """`frames` is the most that one run adds, and `max_disk` the most bytes of all runs together.

    With `is_default_cap`, a collection that is already larger keeps its size. `blurred` has the
    classes that each source hides.
    """

    frames: int | None = None
    max_disk: int | None = None
    is_default_cap: bool = False
    least_change: float = COPY_LARGEST_DIFFERENCE
    max_side: int | None = None
    neighbours: bool = True
    blurred: Mapping[str, Sequence[str | int]] = field(default_factory=dict)


class Collection:
    """Making one writes nothing. Once it is open, any thread may add to it."""

    def __init__(self, folder: Path, rules: Rules) -> None:
        require_local(folder)
        if folder.exists() and not folder.is_dir():
            raise YoloEdgeError(f"{folder} is a file. Name a folder for the collection.")
        self.folder, self._rules = folder, rules
        # The images of this run, and how many frames of earlier runs the cap has deleted.
        self.added: set[str] = set()
        self.displaced = 0
        self._frames: dict[str, CollectedFrame] = {}
        self._series: dict[str, str] = {}
        self._gaps: dict[str, float] = {}
        self._thumbnails = Thumbnails(rules.least_change)
        self._bytes, self._max_disk = 0, rules.max_disk
        self._turn = threading.RLock()
        self._lock: FileLock | None = None

    @property
    def frames(self) -> list[CollectedFrame]:
        """In the order of source and time."""
        with self._turn:
            sources = worth.by_source(self._frames.values())
        return [frame for own in sources.values() for frame in own]

    def open(self) -> None:
        """Takes the folder from other processes, and goes on from the frames that it holds."""
        with self._turn:
            if self._lock:
                return
            (self.folder / IMAGES).mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.folder / ".collection.lock", timeout=0, thread_local=False)
            try:
                lock.acquire()
                self._load()
            except Timeout:
                raise YoloEdgeError(
                    f"Another process is collecting into {self.folder}. Name another folder, or "
                    "stop that process."
                ) from None
            except BaseException:
                lock.release()
                raise
            self._lock = lock

    def close(self) -> None:
        with self._turn:
            if self._lock:
                try:
                    self._keep_to_count(slack=0)
                finally:
                    self._lock.release()
                    self._lock = None

    def is_new(self, glimpse: Glimpse) -> bool:
        with self._turn:
            return not glimpse.is_blank and not self._thumbnails.has_twin_of(glimpse)

    def usual_gap(self, result: Result) -> float:
        """The seconds between its source's frames, or 0 while there is room for more."""
        return self._gaps.get(naming.source_of(result), 0.0)

    def add(self, glimpse: Glimpse) -> CollectedFrame:
        pictures = self._encoded(glimpse)
        with self._turn:
            frame = self._record(glimpse, pictures)
            self._make_room(_cost(frame))
            # The record comes first, so that a crash leaves no file that nothing would delete.
            records.append_record(self.folder, frame)
            image = self._path(frame.image)
            try:
                for path, picture in zip((image, *neighbour_files(image)), pictures, strict=True):
                    if picture:
                        path.parent.mkdir(exist_ok=True)
                        write_atomically(path, picture)
            except OSError:
                self._delete_files(frame)
                records.write_records(self.folder, self._frames.values())
                raise
            self._take_in(frame)
            self.added.add(frame.image)
            self._keep_to_count(slack=int(_BATCH * len(self._frames)))
            return frame

    def _load(self) -> None:
        frames = records.read_records(self.folder)
        self._frames = {frame.image: frame for frame in frames}
        self._series = {frame.source: frame.series for frame in frames}
        self._forget_missing()
        self._rebuild()
        if self._rules.is_default_cap:
            self._max_disk = max(self._max_disk or 0, self._bytes)
        if self._max_disk is not None and self._bytes > self._max_disk:
            self._free(self._bytes - self._max_disk, or_nothing=False)

    def _encoded(self, glimpse: Glimpse) -> list[bytes]:
        """The frame and its two neighbours as JPEG. One that is not kept is empty."""
        side = min(self._rules.max_side or _LONGEST_JPEG_SIDE, _LONGEST_JPEG_SIDE)
        pictures = [_jpeg(glimpse.result.frame, side)]
        for neighbour in (glimpse.before, glimpse.after):
            if neighbour and self._rules.neighbours:
                pictures.append(_jpeg(neighbour.frame, min(side, _NEIGHBOUR_SIDE)))
            else:
                pictures.append(b"")
        return pictures

    def _record(self, glimpse: Glimpse, pictures: list[bytes]) -> CollectedFrame:
        result, source = glimpse.result, naming.source_of(glimpse.result)
        if source not in self._series:
            taken = {series.casefold() for series in self._series.values()}
            name = unused_name(naming.series_of(result), lambda name: name.casefold() in taken)
            self._series[source] = name
        width, height = _fitted(result.frame, self._rules.max_side or _LONGEST_JPEG_SIDE)
        return CollectedFrame(
            image=naming.frame_name(result, self._series[source], self._is_taken),
            source=source,
            series=self._series[source],
            time=round(result.time, 3),
            position=None if result.live else round(result.position, 3),
            reason=glimpse.reason,
            doubt=glimpse.doubt,
            width=width,
            height=height,
            blurred=tuple(map(str, self._rules.blurred.get(result.source, ()))),
            size=sum(map(len, pictures)),
            checksum=zlib.crc32(pictures[0]),
            thumbnail=glimpse.thumbnail.tobytes(),
        )

    def _is_taken(self, image: str) -> bool:
        """Also by labels that have outlived their image, since they would not fit the new one."""
        labels = (self.folder / "labels" / image).with_suffix(".txt")
        return image in self._frames or self._path(image).exists() or labels.exists()

    def _make_room(self, needed: int) -> None:
        if self._max_disk is None or self._bytes + needed <= self._max_disk:
            return
        if needed > self._max_disk:
            raise FullError(f"The disk cap of {self.folder} is too small for one frame. Raise it.")
        if self._forget_missing():
            self._rebuild()
        if (excess := self._bytes + needed - self._max_disk) > 0:
            self._free(excess, or_nothing=True)

    def _free(self, excess: int, or_nothing: bool) -> None:
        """Deletes frames that take `excess` bytes. With `or_nothing`, fewer will not do."""
        batch = int(_BATCH * len(self._frames))

        def is_enough(chosen: int, size: int) -> bool:
            return size >= excess and chosen >= batch

        chosen = self._choose(set(self._frames), is_enough)
        if or_nothing and sum(map(_cost, chosen)) < excess:
            raise FullError(
                f"{self.folder} has reached its disk cap, and frames that are labelled or were "
                "saved as mistakes are never deleted. Raise the cap, or move them away."
            )
        self._delete(chosen)

    def _keep_to_count(self, slack: int) -> None:
        excess = len(self.added) - (self._rules.frames or len(self.added))
        if excess > slack:
            self._delete(self._choose(self.added, lambda chosen, _: chosen >= excess))

    def _choose(
        self, among: set[str], is_enough: Callable[[int, int], bool]
    ) -> list[CollectedFrame]:
        """The least useful that may be deleted, until their number and bytes are enough."""
        spare = among - labelled_images(self.folder, set(self._frames))
        spare -= {image for image in spare if self._frames[image].reason == "mistake"}
        chosen, size = [], 0
        for frame in worth.least_useful(self._frames.values(), spare):
            if not self._was_changed(frame):
                chosen.append(frame)
                size += _cost(frame)
                if is_enough(len(chosen), size):
                    break
        return chosen

    def _was_changed(self, frame: CollectedFrame) -> bool:
        path = self._path(frame.image)
        return path.exists() and zlib.crc32(path.read_bytes()) != frame.checksum

    def _delete(self, frames: list[CollectedFrame]) -> None:
        try:
            for frame in frames:
                self._delete_files(frame)
                self.displaced += frame.image not in self.added
                self._forget(frame)
        finally:
            self._rebuild()
        sources = worth.by_source(self._frames.values())
        self._gaps = {source: worth.usual_gap(own) for source, own in sources.items()}

    def _forget_missing(self) -> bool:
        """Whether someone has deleted images. Their neighbours show the same, and go too."""
        missing = [frame for frame in self._frames.values() if not self._path(frame.image).exists()]
        for frame in missing:
            self._delete_files(frame)
            self._forget(frame)
        return bool(missing)

    def _delete_files(self, frame: CollectedFrame) -> None:
        image = self._path(frame.image)
        for path in (image, *neighbour_files(image)):
            path.unlink(missing_ok=True)

    def _forget(self, frame: CollectedFrame) -> None:
        del self._frames[frame.image]
        self.added.discard(frame.image)

    def _rebuild(self) -> None:
        """Brings the size, the thumbnails and the records in line with the frames that are left."""
        self._bytes = 0
        self._thumbnails.clear()
        for frame in list(self._frames.values()):
            self._take_in(frame)
        records.write_records(self.folder, self._frames.values())

    def _take_in(self, frame: CollectedFrame) -> None:
        self._frames[frame.image] = frame
        self._bytes += _cost(frame)
        self._thumbnails.add(frame.thumbnail)

    def _path(self, image: str) -> Path:
        return self.folder / IMAGES / image


def _cost(frame: CollectedFrame) -> int:
    return frame.size + len(frame.line())


def _fitted(frame: Frame, side: int) -> tuple[int, int]:
    scale = min(1, side / max(frame.width, frame.height))
    return max(1, round(frame.width * scale)), max(1, round(frame.height * scale))


def _jpeg(frame: Frame, side: int) -> bytes:
    pixels = frame.to_bgr(_fitted(frame, side))
    return cv2.imencode(".jpg", pixels, (cv2.IMWRITE_JPEG_QUALITY, _QUALITY))[1].tobytes()
