"""The store, and a service's counting through restarts, on made-up times."""

import sqlite3
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from tests.rigs.counting import DOOR, lines_of
from tests.streams.doubles import result
from yolo_edge.analytics import Event, Tally
from yolo_edge.detections import Detections
from yolo_edge.streams.counting import backlog
from yolo_edge.streams.counting.counters import Counting, Watched
from yolo_edge.streams.counting.options import CountingOptions
from yolo_edge.streams.counting.places import default_store
from yolo_edge.streams.counting.store import Store, StoreError
from yolo_edge.streams.outputs.claims import Claims
from yolo_edge.streams.outputs.courier import Courier
from yolo_edge.streams.outputs.events import EventLines
from yolo_edge.support.errors import YoloEdgeError

IN = Tally("door", "thing", "in")


def event(time=0.0, source="gate"):
    place = {"name": "door", "direction": "in", "source": source, "box": (1.0, 2.0, 3.0, 4.0)}
    return Event(
        event="cross", time=time, position=None, track=1, class_id=0, label="thing", **place
    )


@pytest.fixture
def opened(tmp_path, keep):
    def open_store(*outputs, **options):
        store = keep(closing(Store(tmp_path / "events.sqlite", **options)))
        for output in outputs:
            store.subscribe(output, "count_rows" if output == "counts" else "events")
        store.open()
        return store

    return open_store


def test_each_output_goes_on_where_it_was_and_a_new_one_starts_at_the_end(opened):
    store, events = opened("slow"), [event(second) for second in range(5)]
    store.add(events)
    store.confirm("slow", 2)
    store.close()
    store = opened("slow", "new")
    waiting, deleted = store.undelivered("slow", 100)
    assert [entry.line for entry in waiting] == [each.to_json() for each in events[2:]]
    assert (deleted, store.waiting("slow"), store.waiting("new")) == (0, 3, 0)
    assert store.recent(2) == store.recent(2, "gate") == [events[4], events[3]]
    assert store.counts_over_time("gate", 1, 10, 3) == {1: {IN: 3}, 4: {IN: 1}}


def test_the_limit_deletes_the_oldest_events_and_keeps_totals(opened, tmp_path):
    store = opened("away", limit=200_000)
    for _ in range(30):
        store.add([event() for _ in range(100)])
    waiting, deleted = store.undelivered("away", 3000)
    assert deleted > 2000 and len(waiting) == 3000 - deleted > 300
    assert store.totals("gate") == {IN: 3000}
    store.close()
    assert (tmp_path / "events.sqlite").stat().st_size <= 200_000


@pytest.mark.parametrize("outputs", [("counts",), ("counts", "away")])
def test_a_full_store_loses_no_row_of_a_table_that_keeps_up(opened, outputs):
    store = opened(*outputs, limit=100_000)
    for _ in range(30):
        store.add([event() for _ in range(20)], ["in", "out"])
        rows, deleted = store.undelivered("counts", 100)
        assert ([row.line for row in rows], deleted) == (["in", "out"], 0)
        store.confirm("counts", rows[-1].number)
    assert len(store.recent(600)) < 400


def test_rows_that_wait_outlast_delivered_events_but_keep_to_the_limit(opened):
    store = opened("counts", "webhook", limit=100_000)
    store.add([event() for _ in range(150)])
    store.confirm("webhook", 150)
    store.add([], ["x" * 100] * 400)
    assert store.undelivered("counts", 1)[1] == 0 and len(store.recent(150)) < 150
    store.add([], ["x" * 100] * 1000)
    assert store.undelivered("counts", 1)[1] > 400


def test_someone_else_s_file_or_a_newer_or_busy_store_is_refused(opened, tmp_path):
    with closing(sqlite3.connect(tmp_path / "mine.sqlite")) as database:
        database.execute("CREATE TABLE mine (thing)")
    with pytest.raises(YoloEdgeError, match="no store of events"):
        Store(tmp_path / "mine.sqlite")
    store = opened()
    with pytest.raises(YoloEdgeError, match="Another run"):
        opened()
    store.close()
    with closing(sqlite3.connect(store.path)) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(YoloEdgeError, match="format version 2"):
        opened()


def test_a_damaged_store_is_kept_and_a_new_one_begun(opened, tmp_path):
    store = opened()
    store.add([event()])
    store.close()
    damaged = store.path.read_bytes()[:4096] + b"x" * 8192
    store.path.write_bytes(damaged)
    assert opened().totals("gate") == {}
    assert [path.read_bytes() for path in tmp_path.glob("events-*.sqlite")] == [damaged]


def test_a_default_store_that_has_lost_its_header_is_damaged_and_not_foreign(tmp_path, monkeypatch):
    monkeypatch.setenv("YOLO_EDGE_STATE", str(tmp_path))
    path = default_store(None, ["gate"])
    path.write_bytes(bytes(8192))  # as a memory card leaves it
    with closing(Store(path)) as store:
        store.open()
        store.add([event()])
    assert [kept.read_bytes() for kept in tmp_path.glob(f"{path.stem}-*")] == [bytes(8192)]


def walk(store, start):
    """A service in which one thing crosses the door, in the two seconds from `start`."""
    counting = Counting([Watched("camera", CountingOptions(line=DOOR), True)], store, every=60)
    counting.begin(["thing"])
    for step in range(20):
        box = np.float32([[10 + 12 * step, 50, 50 + 12 * step, 150]])
        found = Detections(box, np.float32([0.9]), np.int32([0]))
        counting.see(replace(result(step, start + step / 10), detections=found))
    return counting


def test_totals_and_an_open_interval_outlast_a_kill(opened):
    for start in (10, 30, 130):
        store = opened("counts")
        counting = walk(store, start)
        rows = [entry.line.split(",") for entry in store.undelivered("counts", 100)[0]]
        store.close()
    assert counting.counts()["camera"].totals == {IN: 3}
    inwards = [(row[-2], float(row[-1])) for row in rows if row[-3] == "in"]
    assert inwards == [("2", pytest.approx(57, abs=2)), ("0", 60)]  # with the seconds of outage


def test_events_wait_in_memory_while_the_disk_is_full(opened):
    store = opened()

    def refuse(*_):
        raise StoreError("The disk is full.")

    store.add = refuse
    counting = walk(store, 0)
    assert (counting.status().waiting, counting.status().problem) == (1, "The disk is full.")
    del store.add
    counting.finish()
    assert (store.totals("camera"), counting.status().problem) == ({IN: 1}, None)


def test_a_long_time_with_a_full_disk_drops_the_oldest_events_but_no_count(opened, monkeypatch):
    monkeypatch.setattr(backlog, "_MOST", 500)
    store, waiting = opened(), backlog.Backlog()
    store._connection.execute("PRAGMA max_page_count = 1")  # SQLite now finds its disk full.
    for time in range(800):
        waiting.add([event(time)], [])
    with pytest.raises(StoreError, match="full"):
        waiting.move_to(store, {})
    assert (waiting.waiting, waiting.lost, store.totals("gate")) == (500, 300, {})

    store._connection.execute("PRAGMA max_page_count = 10000")
    for _ in range(2):
        waiting.move_to(store, {})
    assert [each.time for each in store.recent(1000)] == list(range(799, 299, -1))
    assert (waiting.waiting, waiting.stored, store.totals("gate")) == (0, 500, {IN: 800})


def service():
    return SimpleNamespace(claims=Claims([]), is_repeatable=False)


def deliver(store, path):
    lines = EventLines(path, service())
    with closing(lines):
        Courier(lines, store).send_all()


def test_a_service_adds_to_its_file_and_repeats_no_line(opened, tmp_path):
    store, events, path = opened("events"), [event(), event(), event()], tmp_path / "a.jsonl"
    store.add(events)
    path.write_text(f"{events[0].to_json()}\n{events[1].to_json()}")  # as a kill left it
    deliver(store, path)
    assert [line["id"] for line in lines_of(path)] == [each.id for each in events]


def test_a_service_moves_another_file_aside(opened, tmp_path):
    (tmp_path / "a.jsonl").write_text("notes")
    deliver(opened("events"), tmp_path / "a.jsonl")
    assert [path.read_text() for path in sorted(tmp_path.glob("a*"))] == ["notes", ""]


def test_a_service_s_file_may_be_taken_away(opened, tmp_path):
    store, path = opened("events"), tmp_path / "a.jsonl"
    with closing(EventLines(path, service())) as lines:
        courier = Courier(lines, store)
        for taken in ("first", "second"):
            store.add([added := event()])
            courier.send_all()
            assert [line["id"] for line in lines_of(path.rename(tmp_path / taken))] == [added.id]
