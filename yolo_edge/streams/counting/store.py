"""The SQLite file that holds events, totals, and how far each output has got.

It has two queues of text lines, numbered in order: events, and the rows of --counts. An output
reads what comes after its cursor, and moves the cursor once that has arrived.
"""

import json
import logging
import math
import sqlite3
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from filelock import FileLock, Timeout

from yolo_edge.analytics import Event, Tally
from yolo_edge.streams.counting.places import has_default_name
from yolo_edge.streams.outputs.dated import rename_by_date
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.own_files import holds_data

log = logging.getLogger(__name__)

Queue: TypeAlias = Literal["events", "count_rows"]

VERSION = 1
_SQLITE = b"SQLite format 3\0"
# SQLite's header keeps this number at this offset, to say whose file it is.
_APPLICATION, _APPLICATION_AT = b"yedg", 68
_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN;
CREATE TABLE events (
    number INTEGER PRIMARY KEY AUTOINCREMENT, line TEXT,
    source TEXT, name TEXT, label TEXT, direction TEXT, moment REAL
);
CREATE INDEX events_by_moment ON events (source, moment);
CREATE TABLE count_rows (number INTEGER PRIMARY KEY AUTOINCREMENT, line TEXT);
CREATE TABLE totals (
    source TEXT, name TEXT, label TEXT, direction TEXT, count INTEGER,
    PRIMARY KEY (source, name, label, direction)
);
CREATE TABLE cursors (output TEXT PRIMARY KEY, number INTEGER);
CREATE TABLE open_intervals (source TEXT PRIMARY KEY, state TEXT);
PRAGMA application_id = {int.from_bytes(_APPLICATION, "big")};
PRAGMA user_version = {VERSION};
COMMIT;
"""
# SQLite's journal is kept near this many pages of 4 kB, which come on top of the limit.
_JOURNAL_PAGES = 250


class Entry(NamedTuple):
    number: int
    line: str


class StoreError(YoloEdgeError):
    """The store cannot be read or written."""


class Store:
    """Any thread may use it. Without a `path`, it is temporary.

    It writes nothing, and holds nothing, until it is opened. Over `limit` bytes, the oldest
    entries go, but totals stay.
    """

    def __init__(self, path: Path | None = None, limit: float = math.inf) -> None:
        self.path = path
        self.name = str(path or "The temporary store")
        self._limit = limit
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._resources = ExitStack()
        self._outputs: dict[str, Queue] = {}
        self._news: list[threading.Event] = []
        # Kept in memory too, so that a status never waits for the disk.
        self._cursors: dict[str, int] = {}
        self._newest: dict[str, int] = {}
        if path and path.exists() and (not path.is_file() or _is_foreign(path)):
            raise YoloEdgeError(f"{path} exists, and is no store of events. Choose another name.")

    @property
    def is_open(self) -> bool:
        return self._connection is not None

    def subscribe(self, output: str, queue: Queue) -> threading.Event:
        """Before `open`. An output that the store has not met gets only what is added later.

        The result is set whenever there may be something new.
        """
        self._outputs[output] = queue
        self._news.append(threading.Event())
        return self._news[-1]

    def open(self) -> None:
        """May be called again."""
        with self._lock, self._explained(), ExitStack() as resources:
            if self._connection:
                return
            if self.path:
                resources.enter_context(_reserved(self.path))
                _set_aside_if_damaged(self.path)
            connection = sqlite3.connect(self.path or "", check_same_thread=False)
            resources.enter_context(closing(connection))
            self._prepare(connection)
            self._connection, self._resources = connection, resources.pop_all()
            self._announce()

    def close(self) -> None:
        with self._lock:
            self._connection = None
            self._resources.close()

    def add(
        self,
        events: Sequence[Event],
        rows: Sequence[str] = (),
        intervals: Mapping[str, Any] = {},
        dropped: Mapping[tuple[str, Tally], int] = {},
    ) -> None:
        """All of it or none is on the disk when this returns. Only live events add to totals.

        `intervals` has, by source, the state of the counts that are not in `rows` yet.
        `dropped` has, by source and tally, how many more events only add to the totals.
        """
        counts = Counter((event.source, event.tally) for event in events if event.position is None)
        counts.update(dropped)
        with self._transaction() as database:
            for event in events:
                moment = event.time if event.position is None else event.position
                database.execute(
                    "INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?)",
                    (event.to_json(), _storable(event.source), *event.tally, moment),
                )
            database.executemany(
                "INSERT INTO totals VALUES (?, ?, ?, ?, ?) "
                "ON CONFLICT (source, name, label, direction) "
                "DO UPDATE SET count = count + excluded.count",
                [(_storable(source), *tally, count) for (source, tally), count in counts.items()],
            )
            database.executemany(
                "INSERT INTO count_rows VALUES (NULL, ?)", [(_storable(row),) for row in rows]
            )
            database.executemany(
                "REPLACE INTO open_intervals VALUES (?, ?)",
                [(_storable(source), json.dumps(state)) for source, state in intervals.items()],
            )
            self._keep_to_limit(database)
        self._announce()

    def totals(self, source: str) -> dict[Tally, int]:
        query = "SELECT name, label, direction, count FROM totals WHERE source = ?"
        return {Tally(*tally): count for *tally, count in self._select(query, _storable(source))}

    def open_interval(self, source: str) -> Any:
        """What `add` was last given for the source in `intervals`, or None."""
        found = self._select("SELECT state FROM open_intervals WHERE source = ?", _storable(source))
        return json.loads(found[0][0]) if found else None

    def recent(self, limit: int = 50, source: str | None = None) -> list[Event]:
        """The newest first."""
        if source is None:
            found = self._browse("SELECT line FROM events ORDER BY number DESC LIMIT ?", limit)
        else:
            query = "SELECT line FROM events WHERE source = ? ORDER BY moment DESC LIMIT ?"
            found = self._browse(query, _storable(source), limit)
        return [parse_event(line) for (line,) in found]

    def has_event(self, event_id: str) -> bool:
        """It searches from the newest, so a recent event is found at once."""
        query = "SELECT 1 FROM events WHERE instr(line, ?) ORDER BY number DESC LIMIT 1"
        return bool(self._browse(query, f'"id": {json.dumps(event_id)}'))

    def counts_over_time(
        self, source: str, since: float, until: float, every: float
    ) -> dict[float, dict[Tally, int]]:
        """Counts by the start of their interval, in order, with empty intervals left out.

        The first interval starts at `since`. It is a Unix time, or a position for a file.
        """
        query = (
            "SELECT CAST((moment - ?) / ? AS INTEGER), name, label, direction, count(*) "
            "FROM events WHERE source = ? AND moment >= ? AND moment < ? "
            "GROUP BY 1, 2, 3, 4 ORDER BY 1"
        )
        counts: defaultdict[float, dict[Tally, int]] = defaultdict(dict)
        found = self._browse(query, since, every, _storable(source), since, until)
        for index, *tally, count in found:
            counts[since + index * every][Tally(*tally)] = count
        return dict(counts)

    def undelivered(self, output: str, most: int) -> tuple[list[Entry], int]:
        """The oldest entries after the output's cursor, and how many before them were deleted."""
        query = (
            f"SELECT number, line FROM {self._outputs[output]} WHERE number > ? ORDER BY 1 LIMIT ?"
        )
        cursor = self._cursors[output]
        entries = [Entry(*found) for found in self._select(query, cursor, most)]
        return entries, (entries[0].number - cursor - 1 if entries else 0)

    def waiting(self, output: str) -> int:
        """How many entries come after the output's cursor."""
        return max(0, self._newest.get(self._outputs[output], 0) - self._cursors.get(output, 0))

    def confirm(self, output: str, number: int) -> None:
        """Every entry up to this one has arrived."""
        self._cursors[output] = number
        with self._transaction() as database:
            database.execute("REPLACE INTO cursors VALUES (?, ?)", (output, number))
            if self._outputs[output] == "count_rows":  # They have no other reader.
                database.execute("DELETE FROM count_rows WHERE number <= ?", (number,))

    def _announce(self) -> None:
        with suppress(StoreError):  # The caller would take it that nothing was added.
            self._newest = dict(self._select("SELECT name, seq FROM sqlite_sequence"))
        for news in self._news:
            news.set()

    def _prepare(self, connection: sqlite3.Connection) -> None:
        version = _pragma(connection, "user_version")
        if version > VERSION:
            raise YoloEdgeError(
                f"{self.name} has format version {version}, and this yolo-edge reads up to "
                f"{VERSION}. Upgrade yolo-edge."
            )
        if not version:
            connection.executescript(_SCHEMA)
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute(f"PRAGMA wal_autocheckpoint = {_JOURNAL_PAGES}")
        connection.execute(f"PRAGMA journal_size_limit = {_JOURNAL_PAGES * 4096}")
        connection.execute("PRAGMA synchronous = FULL")  # Boards lose power.
        with connection:
            for output, queue in self._outputs.items():
                newest = f"SELECT ?, coalesce(max(number), 0) FROM {queue}"
                connection.execute(f"INSERT OR IGNORE INTO cursors {newest}", (output,))
        self._cursors = dict(connection.execute("SELECT output, number FROM cursors"))

    def _keep_to_limit(self, database: sqlite3.Connection) -> None:
        """Deletes the oldest entries until it fits, a fiftieth of a queue at a time.

        Events that every output has taken go first, and then the entries of the longer queue.
        The newest entry of each stays.
        """
        while _used_bytes(database) > self._limit:
            spans = {queue: _numbers(database, queue)[:-1] for queue in get_args(Queue)}
            events = spans["events"]
            readers = [output for output, queue in self._outputs.items() if queue == "events"]
            taken = min((self._cursors[output] for output in readers), default=events.stop)
            if delivered := range(events.start, min(events.stop, taken + 1)):
                queue, spare = "events", delivered
            else:
                queue, spare = max(spans.items(), key=lambda item: len(item[1]))
            if not spare:
                return
            oldest = spare[: len(spans[queue]) // 50 + 1]
            database.execute(f"DELETE FROM {queue} WHERE number < ?", (oldest.stop,))

    def _select(self, query: str, *parameters: object) -> list[Any]:
        with self._lock, self._explained():
            return (
                self._connection.execute(query, parameters).fetchall() if self._connection else []
            )

    def _browse(self, query: str, *parameters: object) -> list[Any]:
        """Reads through a connection of its own, so that `add` does not wait for a long query."""
        if self.path is None or not self.is_open:
            return self._select(query, *parameters)
        read_only = f"{self.path.resolve().as_uri()}?mode=ro"
        with self._explained(), closing(sqlite3.connect(read_only, uri=True)) as database:
            return database.execute(query, parameters).fetchall()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._explained():
            if self._connection is None:
                raise StoreError(f"{self.name} is closed.")
            with self._connection:
                yield self._connection

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise StoreError(
                f"Cannot keep events in {self.name}: {getattr(error, 'strerror', error)}. "
                "--store names another place."
            ) from None


def parse_event(line: str) -> Event:
    fields = json.loads(line)
    return Event(**fields | {"box": tuple(fields["box"])})


def _storable(text: str) -> str:
    """SQLite takes only valid text, which a file's name need not be."""
    return text.encode(errors="backslashreplace").decode()


def _pragma(database: sqlite3.Connection, name: str) -> int:
    return int(database.execute(f"PRAGMA {name}").fetchone()[0])


def _numbers(database: sqlite3.Connection, queue: Queue) -> range:
    """Those of a queue's entries."""
    # Asked for apart, each end is found without reading the rest.
    ends = ", ".join(f"(SELECT {end}(number) FROM {queue})" for end in ("min", "max"))
    first, last = database.execute(f"SELECT {ends}").fetchone()
    return range(first, last + 1) if first else range(0)


def _used_bytes(database: sqlite3.Connection) -> int:
    pages = _pragma(database, "page_count") - _pragma(database, "freelist_count")
    return pages * _pragma(database, "page_size")


def _is_foreign(path: Path) -> bool:
    """SQLite is not asked, since it may write to a file as it opens it."""
    with path.open("rb") as file:
        header = file.read(_APPLICATION_AT + len(_APPLICATION))
    if has_default_name(path) and not header.startswith(_SQLITE):
        return False  # Damage has reached its header.
    # A store whose first start was cut short has one page, and nothing on it.
    is_blank = header.startswith(_SQLITE) and path.stat().st_size <= 4096
    return bool(header) and not is_blank and header[_APPLICATION_AT:] != _APPLICATION


@contextmanager
def _reserved(path: Path) -> Iterator[None]:
    """Two runs would each send the other's events. Other programs may still read the store."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(f"{path.resolve()}-lock", blocking=False, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        raise YoloEdgeError(
            f"Another run keeps its events in {path}. Stop it, or give this run its own --store."
        ) from None
    try:
        yield
    finally:
        lock.release()


def _set_aside_if_damaged(path: Path) -> None:
    """A service must start unattended, also after its memory card has failed once."""
    if not holds_data(path):
        return
    try:
        with closing(sqlite3.connect(path)) as database:
            if database.execute("PRAGMA quick_check(1)").fetchone()[0] == "ok":
                return
    except sqlite3.OperationalError:
        raise  # It is busy or unreadable, not damaged.
    except sqlite3.DatabaseError:
        pass
    kept = rename_by_date(path)
    log.warning("%s is damaged, and is kept as %s. Totals start again from 0.", path, kept.name)
