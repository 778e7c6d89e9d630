"""Output files that hold only whole records, and never take the place of something needed."""

import logging
import os
import time
from io import FileIO
from pathlib import Path

from yolo_edge.streams.outputs.claims import ClaimedFile, version
from yolo_edge.streams.outputs.dated import new_dated_file, rename_by_date
from yolo_edge.streams.outputs.disk_cap import Share
from yolo_edge.streams.outputs.locks import TakenError, holding, lock
from yolo_edge.streams.outputs.outlet import OutputGoneError
from yolo_edge.support.own_files import note_own

log = logging.getLogger(__name__)


def write_whole(file: FileIO, record: bytes | bytearray) -> None:
    """Writes all of `record` or, where the disk fills, none of it."""
    written = 0
    try:
        while written < len(record):
            written += os.write(file.fileno(), record[written:] if written else record)
    except OSError:
        if written and file.seekable():
            file.truncate(file.seek(-written, os.SEEK_CUR))
        raise


def require_unchanged(place: ClaimedFile) -> None:
    """Raises if someone else has written the file since this run claimed it."""
    if version(place.path) not in (None, place.found):
        raise TakenError(place.path)


class OutputFile:
    """A new file, which no other process can take until it is closed.

    With `started`, a Unix time, it is one of a series and has that date in its name. With `again`,
    this run has written the place before, and that file is kept.
    """

    def __init__(
        self,
        place: ClaimedFile,
        share: Share | None,
        started: float | None = None,
        again: bool = False,
    ) -> None:
        self.size = 0
        self.share = share
        self._place = place
        place.path.parent.mkdir(parents=True, exist_ok=True)
        if started is None:
            try:
                if not place.continues:
                    self._clear(again)
                self._open(place.path)
                return
            except (TakenError, PermissionError) as error:
                # Windows reports a file that someone has open as not permitted.
                if place.repeatable:
                    raise OutputGoneError(str(error)) from None
        # A camera's frames will not come again, so they go to another name if theirs is taken.
        self._open(new_dated_file(place.path, started or time.time()))
        if started is None:
            log.warning("%s is in use, so this run writes %s.", place.path, self.path)

    @property
    def is_full(self) -> bool:
        """Whether it is time for the next file, so that the cap can delete this one."""
        return self.share is not None and self.size >= self.share.cap.file_limit

    @property
    def is_empty(self) -> bool:
        """Also true after logrotate has emptied it."""
        return os.fstat(self._file.fileno()).st_size == 0

    @property
    def is_moved(self) -> bool:
        """Whether its name now leads to another file, or to none."""
        own = os.fstat(self._file.fileno())
        return not (self.path.exists() and os.path.samestat(own, self.path.stat()))

    def write(self, record: bytes | bytearray, live: bool) -> None:
        if self.share:
            self.share.cap.make_room(self.path, len(record), keep=not live)
        self.size += len(record)  # also if the write fails, since the cap has counted it
        write_whole(self._file, record)

    def sync(self) -> None:
        """Returns once what was written would outlast a power cut."""
        if self.path.is_file():
            os.fsync(self._file.fileno())

    def close(self, discard: bool = False) -> None:
        """May be called again. A file that is `discard`ed holds nothing of use, and is deleted."""
        if self._file.closed:
            return
        is_regular = self.path.is_file()
        try:
            with self._file:
                self.sync()
        finally:
            if discard and is_regular:
                self.path.unlink()
            if self.path != self._place.path and self.share:
                self.share.cap.add_closed(self.path)
        if self.path == self._place.path and self._place.repeatable and is_regular:
            note_own(self.path)

    def _open(self, path: Path) -> None:
        self.path = path
        # Appending, so that logrotate may empty the file without leaving a hole of zeros in it.
        self._file = FileIO(path, "a")
        try:
            if path.is_file():
                lock(self._file, path)
                if not self.is_empty and not self._place.continues:
                    raise TakenError(path)
        except BaseException:
            self._file.close()
            raise

    def _clear(self, again: bool) -> None:
        """Deletes or renames the earlier file. Emptying it would reach its hard links too."""
        place, renamed = self._place, None
        with holding(place.path):
            if version(place.path):
                if place.repeatable and not again:
                    require_unchanged(place)
                if place.replaces and not again:
                    place.path.resolve().unlink()
                else:
                    renamed = rename_by_date(place.path.resolve())
        if renamed and self.share and self.share.covers(renamed):
            self.share.cap.add_closed(renamed, written_as=place.path)
            return
        if self.share:
            self.share.cap.forget(place.path)
        if renamed:
            log.info("The earlier %s is kept as %s.", place.path, renamed.name)
