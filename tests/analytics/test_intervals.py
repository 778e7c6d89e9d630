from datetime import datetime
from types import SimpleNamespace

import pytest

from tests.analytics.footage import NAMES, SIZE, detections, scenes, thing
from yolo_edge.analytics import COLUMNS, IntervalCounts, Line, ObjectCounter, intervals

DOOR = Line("door", [(0.5, 1), (0.5, 0)], ["person"])
START = 1_800_000_000


def rows_of(counter, *arguments, **options):
    counts = IntervalCounts(10)
    rows = [row for scene in scenes(counter, *arguments, **options) for row in counts.add(scene)]
    return rows + counts.finish(counter.finish())


def test_a_file_goes_by_its_own_time_with_zeros():
    walks = [thing((0, 300, 300), (4, 700, 300)), thing((21, 700, 300), (25, 300, 300))]
    rows = rows_of(ObjectCounter(NAMES, [DOOR], source="gate"), walks, 26)
    assert [row.count for row in rows] == [1, 0, 0, 0, 0, 1]
    assert rows[0].cells() == ("0", "10", "gate", "door", "person", "in", "1", "0")
    assert len(COLUMNS) == len(rows[0].cells())
    assert rows[-1].end == pytest.approx(26, abs=0.15)


def test_an_event_that_becomes_certain_late_is_in_its_own_interval():
    hesitant = thing((6, 300, 300), (8, 500, 300), (9, 503, 300), (25, 503, 300), (27, 700, 300))
    rows = rows_of(ObjectCounter(NAMES, [DOOR]), [hesitant], 28, jitter=0)
    assert [row.count for row in rows if row.tally.direction == "in"] == [1, 0, 0]


def test_an_outage_is_marked_in_each_interval_that_it_touches():
    rows = rows_of(ObjectCounter(NAMES, [DOOR], live=True), [], 39.99, outage=(15, 33))[::2]
    assert [row.outage for row in rows] == pytest.approx([0, 5, 10, 3], abs=0.3)
    assert datetime.fromisoformat(rows[1].cells()[0]).timestamp() == START + 10


def test_intervals_end_while_a_camera_is_down():
    counter, counts = ObjectCounter(NAMES, [DOOR], live=True), IntervalCounts(10)

    def frame(second):
        return counts.add(counter.update(detections([]), SIZE, second, START + second))

    assert frame(2) == frame(4) == []
    assert [row.outage for row in counts.tick(START + 24)[::2]] == [8, 10]
    assert frame(27) + frame(29) == []
    assert [row.outage for row in frame(30)[::2]] == [7]


def test_a_restart_marks_its_outage_after_summer_time_has_begun(monkeypatch):
    def started(offset, state=None):
        monkeypatch.setattr(intervals, "localtime", lambda _: SimpleNamespace(tm_gmtoff=offset))
        counts = IntervalCounts(10)
        if state:
            counts.resume(state)
        return ObjectCounter(NAMES, [DOOR], live=True), counts

    counter, counts = started(3600)
    walk = scenes(counter, [thing((0, 300, 300), (4, 700, 300))], 5)
    assert not [row for scene in walk for row in counts.add(scene)]
    counter, counts = started(7200, counts.state())
    rows = counts.add(counter.update(detections([]), SIZE, 0, START + 35))[::2]
    assert [(row.start - START, row.count) for row in rows] == [(0, 1), (10, 0), (20, 0)]
    assert [row.outage for row in rows[1:]] == [10, 10]


def test_a_leap_of_the_clock_makes_few_rows():
    counter, counts = ObjectCounter(NAMES, [DOOR], live=True), IntervalCounts(1)
    frames = (
        counter.update(detections([]), SIZE, n, time) for n, time in enumerate((9, START, 50))
    )
    rows = [row for scene in frames for row in counts.add(scene)]
    assert len(rows) <= 6
    assert rows[0].outage == pytest.approx(START - 9)


def test_names_stay_text_in_a_spreadsheet():
    counter = ObjectCounter(["@x"], ["=1+1:0.5,1,0.5,0"], source="-cam")
    assert rows_of(counter, [], 1)[0].cells()[2:5] == ("'-cam", "'=1+1", "'@x")


def test_a_zone_has_rows_for_the_classes_that_came():
    car = thing((11, 100, 300), (19, 900, 300), class_id=1)
    rows = rows_of(ObjectCounter(NAMES, zones=["z:0.4,0,0.6,0,0.6,1,0.4,1"]), [car], 22)
    assert [row.tally.label for row in rows] == [""] * 3 + ["car"] * 6
    assert [(row.tally.direction, row.count) for row in rows[3:6]] == [
        ("enter", 1),
        ("exit", 1),
        ("dwell", 0),
    ]
