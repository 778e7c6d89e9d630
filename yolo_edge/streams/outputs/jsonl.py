"""--jsonl: one JSON object per frame, to a file or to standard output."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path

from yolo_edge.streams.outputs.claims import ClaimedFile
from yolo_edge.streams.outputs.disk_cap import Share
from yolo_edge.streams.outputs.files import OutputFile, write_whole
from yolo_edge.streams.outputs.outlet import OutputGoneError, Sink
from yolo_edge.streams.outputs.setup import Setup
from yolo_edge.streams.result import Result
from yolo_edge.support.processes import reserve_stdout


def sinks(setup: Setup) -> list[Sink]:
    path = Path(setup.config.jsonl or "-")
    if is_standard_output(path):
        setup.claims.claim_standard_output()
        return [StandardOutput()]
    place = setup.claims.claim(path, setup.is_repeatable)
    takes_space = path.is_file() or not path.exists()
    share = None
    if setup.cap and setup.is_live and takes_space:
        share = setup.cap.share([path.name], [path], writers=1)
    return [JsonLines(place, share)]


def is_standard_output(path: Path) -> bool:
    """Also /dev/stdout where the shell has sent it to a file, which is then not ours to clear."""
    with suppress(OSError):
        return path == Path("-") or (path.is_file() and os.path.samestat(path.stat(), os.fstat(1)))
    return False


class StandardOutput(Sink):
    name = "Standard output"

    def __init__(self) -> None:
        self._file = FileIO(reserve_stdout(), "w")

    def write(self, result: Result) -> None:
        with ending_with_its_reader():
            write_whole(self._file, f"{result.to_json()}\n".encode())

    def close(self) -> None:
        self._file.close()


class JsonLines(Sink):
    """The file opens at the first result, so a run that fails to start leaves it alone.

    Under a cap, a full file is renamed by its date and a new one takes its name.
    """

    def __init__(self, place: ClaimedFile, share: Share | None = None) -> None:
        self.name = str(place.path)
        self._place = place
        self._share = share
        self._file: OutputFile | None = None

    def write(self, result: Result) -> None:
        if self._file and self._file.is_full:
            self.close()
        self._file = self._file or OutputFile(self._place, self._share)
        line = result.to_json()
        if self._share and self._file.is_empty:
            line = f'{{"max_disk": "{self._share.mark}", {line.removeprefix("{")}'
        with ending_with_its_reader():
            self._file.write(f"{line}\n".encode(), result.live)

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()


@contextmanager
def ending_with_its_reader() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.EPIPE, errno.EINVAL):  # The second is Windows' word for it.
            raise OutputGoneError("Its reader has closed the pipe.") from None
        raise
