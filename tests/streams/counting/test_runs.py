"""Counting on files, from Python and by `replay`."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.rigs.counting import DOOR, lines_of
from tests.streams.walker import WalkDetector, make_walk, run_walk
from yolo_edge import streams
from yolo_edge.analytics import Tally
from yolo_edge.cli.main import main
from yolo_edge.detector import Detector
from yolo_edge.streams import RunConfig, RunSource
from yolo_edge.streams.config import read_config
from yolo_edge.streams.runner import Runner
from yolo_edge.support.errors import YoloEdgeError

RIGHT = "right:0.5,0,1,0,1,1,0.5,1"
CROSSINGS = [("in", 1), ("out", 3), ("in", 5), ("out", 7)]


def crossings(path):
    events = [event for event in lines_of(Path(path)) if event["event"] == "cross"]
    return [(event["direction"], round(event["position"])) for event in events]


def rows(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def test_a_file_gives_its_events_and_its_counts_by_the_video_s_time(count, tmp_path):
    report = count(line=f"={DOOR}", events="events.jsonl", counts="counts.csv", every="2s")
    assert report.ok and report.count_lines() == ["=door: 2 in, 2 out"]
    assert crossings("events.jsonl") == CROSSINGS
    inwards = [row for row in rows("counts.csv") if row["direction"] == "in"]
    assert [row["count"] for row in inwards] == ["1", "0", "1", "0"]
    assert {row["name"] for row in inwards} == {"'=door"}
    assert not (tmp_path / "state").exists()


def test_faint_boxes_keep_a_track_but_are_not_reported(count):
    count(track=True, jsonl="frames.jsonl")
    frames = lines_of(Path("frames.jsonl"))
    shown = [each for frame in frames for each in frame["detections"]]
    assert {each["score"] for each in shown} == {0.9}
    assert {each["track"] for each in shown[3:]} == {1}
    assert {each["score"] for frame in frames for each in frame.get("faint", ())} == {0.15}


def test_nothing_under_the_user_s_conf_starts_a_track(count):
    report = count(line=DOOR, conf=0.95, events="events.jsonl")
    assert report.count_lines() == ["door: 0 in, 0 out"]
    assert Path("events.jsonl").read_text() == ""


@pytest.mark.parametrize(
    ("conf", "crossed"),
    [({"person": 0.8}, 0), ({"default": 0.25, "person": 0.8}, 0), ({"default": 0.8, 0: 0.4}, 1)],
)
def test_a_class_s_own_conf_decides_what_starts_a_track(tmp_path, conf, crossed):
    walk, events, saved = make_walk(tmp_path / "a.mp4"), tmp_path / "events", tmp_path / "saved"
    detector = WalkDetector(lambda _: 0.5)
    assert run_walk(walk, detector, line=DOOR, conf=conf, events=events, jsonl=saved)
    assert len(lines_of(events)) == crossed
    (counts,) = streams.replay(saved, line=DOOR, conf=conf).values()
    assert counts.total("door", "in") == crossed


def test_each_source_of_a_config_file_has_its_own_regions(count, swing):
    Path("site.toml").write_text(f"""
        line = ["{DOOR}"]
        anchor = "center"
        dwell = "1s"
        [[source]]
        name = "inherits"
        location = "{swing}"
        [[source]]
        name = "own"
        location = "{swing}"
        line = []
        [[source.zone]]
        name = "right"
        points = [[0.5, 0], [1, 0], [1, 1], [0.5, 1]]
        [[source.zone]]
        name = "patient"
        points = [[0.5, 0], [1, 0], [1, 1], [0.5, 1]]
        dwell = "1m"
        [[source.zone]]
        name = "other class"
        points = [[0.5, 0], [1, 0], [1, 1], [0.5, 1]]
        classes = [1]
    """)
    assert {zone.anchor for zone in read_config(Path("site.toml")).sources[1].regions()} == {
        "center"
    }
    assert count("site.toml", on_event=id).count_lines() == [
        "inherits, door: 2 in, 2 out",
        "own, right: 2 enter, 2 exit, 2 dwell",
        "own, patient: 2 enter, 2 exit, 0 dwell",
        "own, other class: 0 enter, 0 exit, 0 dwell",
    ]


def test_an_object_is_not_followed_from_one_video_into_the_next(count, swing, tmp_path):
    for name in "ab":
        shutil.copy(swing, f"{name}.mp4")
    count(sources="*.mp4", line=DOOR, events="events.jsonl")
    assert crossings("events.jsonl") == CROSSINGS * 2
    assert len({event["track"] for event in lines_of(tmp_path / "events.jsonl")}) == 2


def test_a_line_that_is_drawn_during_a_run_counts_from_then_on(count, swing, model):
    runner = Runner(RunConfig(sources=RunSource(swing, "gate"), line=DOOR, jsonl="frames.jsonl"))
    late = {"name": "late", "points": [[0.5, 1], [0.5, 0]]}
    runner.counting.listen(lambda *_: runner.counting.set_regions("gate", [late], []))
    with Detector(model, backend="reference") as detector:
        assert runner.run(detector)
    assert runner.report().count_lines() == ["late: 1 in, 2 out"]
    with pytest.raises(YoloEdgeError, match="the model's classes"):
        runner.counting.set_regions("gate", [late | {"classes": ["yeti"]}], [])
    assert [region.name for region in runner.counting.regions("gate")] == ["late"]


def test_a_program_gets_every_result_and_event(count, capfd):
    results, events = [], []
    count(line=DOOR, on_result=results.append, on_event=events.append)
    assert [result.index for result in results] == list(range(80))
    assert results[-1].annotated().max() == 255
    assert events == [event for result in results for event in result.scene.events]
    assert len(events) == 4 and not capfd.readouterr().out


def test_a_callback_ends_the_run_by_raising(count):
    def fail(_):
        raise FileNotFoundError("mine")

    def stop(result):
        seen.append(result)
        raise StopIteration

    with pytest.raises(FileNotFoundError, match="mine"):
        count(line=DOOR, on_event=fail)
    seen = []
    assert (count(on_result=stop).ending, len(seen)) == ("stopped", 1)


@pytest.mark.parametrize("option", ["events", "counts"])
def test_only_our_own_result_is_replaced(count, option):
    Path("mine").write_text("notes")
    with pytest.raises(YoloEdgeError, match="not an unchanged result"):
        count(line=DOOR, **{option: "mine"})
    assert Path("mine").read_text() == "notes"
    sizes = []
    for _ in range(2):
        count(line=DOOR, frames=25, **{option: "out"})
        sizes.append(len(Path("out").read_text().splitlines()))
    assert sizes[0] == sizes[1] > 0 and len(list(Path().iterdir())) == 2
    edited = Path("out").read_bytes() + b"notes"
    Path("out").write_bytes(edited)
    count(line=DOOR, frames=25, **{option: "out"})
    assert [path.read_bytes() for path in Path().glob("out-*")] == [edited]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"events": "a"}, "--events needs a --line"),
        ({"line": DOOR, "every": 5}, "--every needs --counts"),
        ({"line": DOOR, "counts": "a", "every": "often"}, "a duration such as"),
        ({"line": DOOR, "events": "a", "counts": "a"}, "Two outputs"),
        ({"line": "door:640,0,640,480"}, "shares of the picture"),
        ({"line": {"name": "door"}}, "needs its points"),
        ({"line": {"name": "a", "points": [], "dwell": 3}}, "no key 'dwell'"),
        ({"lines": [DOOR]}, "Did you mean line"),
        ({"line": DOOR, "webhook": "example/hunter2"}, r"is not http\[s\]"),
        ({"max_store": "3KB"}, "1MB or more"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(count, options, message):
    with pytest.raises(YoloEdgeError, match=message):
        count(**options)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("typed", "seconds"), [("90", 90), ("1.5m", 90), ("1h30m", 5400), ("2 Days", 172800)]
)
def test_durations(typed, seconds):
    assert RunConfig(every=typed).every == seconds


def but_for_ids(path):
    return [{**event, "id": 0, "time": 0, "box": 0} for event in lines_of(Path(path))]


def test_a_replay_gives_the_run_s_events_and_touches_none_of_its_outputs(count, swing):
    Path("site.toml").write_text(f"""
        jsonl = "frames.jsonl"
        events = "events.jsonl"
        counts = "counts.csv"
        every = 2
        [[source]]
        location = "{swing}"
        line = ["{DOOR}"]
        zone = ["{RIGHT}"]
    """)
    count("site.toml")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    arguments = "replay frames.jsonl --config site.toml --events e --counts c --jsonl j"
    outcome = CliRunner().invoke(main, arguments)
    assert "door: 2 in, 2 out" in outcome.stderr
    assert but_for_ids("e") == but_for_ids("events.jsonl") and len(but_for_ids("e")) == 8
    assert rows("c") == rows("counts.csv") and lines_of(Path("j")) == lines_of(Path("frames.jsonl"))
    assert all(path.read_bytes() == content for path, content in before.items())

    (moved,) = streams.replay("frames.jsonl", "site.toml", line="far:0.9,1,0.9,0").values()
    assert moved.lines()[0] == "far: 0 in, 0 out"
    with pytest.raises(YoloEdgeError, match="is an input"):
        streams.replay("frames.jsonl", track=True, jsonl="frames.jsonl")


def saved_walk(source="gate", **fields):
    """Lines as version 0.2.0 wrote them, in which a person walks rightwards."""
    for frame in range(20):
        box = [10 + 12 * frame, 50, 50 + 12 * frame, 150]
        person = {"box": box, "score": 0.8, "class_id": 3, "label": "person"}
        moment = {"frame": frame, "time": 1.8e9 + frame / 10, "width": 320, "height": 240}
        more = {key: value * frame for key, value in fields.items()}
        yield json.dumps({"source": source.format(frame), **moment, **more, "detections": [person]})


@pytest.mark.parametrize("typed", [{}, {"line": DOOR}])
@pytest.mark.parametrize(("left", "crossed"), [(0.4, 0), (0.9, 1)])
def test_a_replay_leaves_out_what_the_config_masks(tmp_path, typed, left, crossed):
    (tmp_path / "saved.jsonl").write_text("\n".join(saved_walk()))
    (tmp_path / "site.toml").write_text(f"""
        [[source]]
        name = "gate"
        location = 0
        line = ["{DOOR}"]
        mask = ["{left},0,1,0,1,1,{left},1"]
    """)
    counts = streams.replay(tmp_path / "saved.jsonl", tmp_path / "site.toml", **typed)
    assert counts["gate"].total("door", "in") == crossed


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(saved_walk()),
        "\N{BYTE ORDER MARK}" + "\r\n\r\n".join(saved_walk()),
        "\n".join(saved_walk())[:-30],
        "\n".join(saved_walk("frames/{}.jpg", position=0.1)),
    ],
    ids=["plain", "from Windows", "cut short", "images"],
)
def test_a_replay_reads_files_as_they_come(tmp_path, text):
    (path := tmp_path / "saved.jsonl").write_bytes(text.encode())
    (counts,) = streams.replay(path, line=DOOR, classes=["person", "dog"]).values()
    assert counts.totals == {Tally("door", "person", "in"): 1}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no frames"),
        (b'{"id": "1", "event": "cross"}\n', "line 1 is not a frame"),
        ("\n".join([*saved_walk(), "{", *saved_walk()]).encode(), "line 21 is not a frame"),
        (next(saved_walk()).encode("utf-16"), "not UTF-8"),
    ],
    ids=["empty", "events", "damaged", "UTF-16"],
)
def test_a_replay_names_a_fault_before_it_writes(tmp_path, content, message):
    (path := tmp_path / "saved.jsonl").write_bytes(content)
    with pytest.raises(YoloEdgeError, match=message):
        streams.replay(path, line=DOOR, events=tmp_path / "events.jsonl")
    assert list(tmp_path.iterdir()) == [path]
