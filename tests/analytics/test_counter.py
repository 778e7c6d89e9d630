import json
from itertools import pairwise

import numpy as np
import pytest

from tests.analytics.footage import NAMES, SIZE, detections, events, film, scenes, thing
from yolo_edge import YoloEdgeError
from yolo_edge.analytics import Line, ObjectCounter, Tally, Tracker, Zone

DOOR = "door:0.5,1,0.5,0"
YARD = "yard:0.4,0.3,0.7,0.3,0.7,0.8,0.4,0.8"
ACROSS = thing((0, 100, 300), (8, 900, 300))


def at_door(*arguments, line=DOOR, **options):
    return events(ObjectCounter(NAMES, [line]), *arguments, **options)


def in_yard(*arguments, zone=YARD, **options):
    return events(ObjectCounter(NAMES, zones=[zone]), *arguments, **options)


def directions(found):
    return [event.tally.direction for event in found]


@pytest.mark.parametrize("fps", [5, 30])
def test_a_crossing_says_when_it_happened(fps):
    (event,) = events(ObjectCounter(NAMES, [DOOR], source="gate"), [ACROSS], 8, fps)
    assert json.loads(event.to_json()) == {
        "id": event.id,
        "event": "cross",
        "name": "door",
        "direction": "in",
        "source": "gate",
        "time": pytest.approx(1_800_000_004, abs=0.05),
        "position": pytest.approx(4, abs=0.05),
        "track": 1,
        "class_id": 0,
        "label": "person",
        "box": pytest.approx([490, 200, 530, 300], abs=20),
    }


def test_a_live_event_has_no_position_and_ids_differ_between_runs():
    one, other = (events(ObjectCounter(NAMES, [DOOR], live=True), [ACROSS], 8)[0] for _ in "12")
    assert one.position is None
    assert one.id != other.id


@pytest.mark.parametrize(
    ("line", "expected"),
    [("a:0,0.5,1,0.5", ["in", "out"]), ("a:1,0.5,0,0.5", ["out", "in"]), ("a:0,0.5,0.4,0.5", [])],
)
def test_direction_and_ends(line, expected):
    down_and_up = thing((0, 500, 150), (3, 500, 450), (6, 500, 150))
    assert directions(at_door([down_and_up], 6, line=line)) == expected


def test_going_round_the_end_and_back_through_is_one_crossing():
    walk = thing((0, 400, 500), (2, 600, 500), (5, 600, 200), (7, 400, 200))
    assert directions(at_door([walk], 7, line="a:0.5,0.5,0.5,0")) == ["out"]


@pytest.mark.parametrize("fps", [5, 30])
@pytest.mark.parametrize("jitter", [1, 5])
@pytest.mark.parametrize(("end", "expected"), [(700, ["in"]), (300, [])])
def test_a_stop_on_the_line_counts_once_or_not_at_all(fps, jitter, end, expected):
    walk = thing((0, 300, 300), (2, 500, 300), (22, 500, 300), (24, end, 300))
    assert directions(at_door([walk], 24, fps, jitter)) == expected


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("line", [DOOR, "a:0,0.5,1,0.5"])
def test_a_car_parked_on_the_line_never_crosses(line, seed):
    parked = thing((0, 500, 300), (60, 500, 300), sides=(160, 80), score=0.4, hidden=(20, 40))
    assert at_door([parked], 60, 5, jitter=4, line=line, seed=seed) == []


def test_a_parked_car_that_is_half_hidden_has_not_crossed():
    whole = thing((0, 490, 300), (20, 490, 300), sides=(160, 80), hidden=(8, 12))
    half = thing((8, 520, 300), (12, 520, 300), sides=(100, 80))
    assert at_door([whole, half], 20) == []


def test_a_crossing_behind_a_pillar_counts():
    (event,) = at_door([thing((0, 100, 300), (8, 900, 300), hidden=(3.2, 5))], 8)
    assert event.position == pytest.approx(4, abs=0.1)


def after_a_gap(later, seconds=8, fps=10, lines=(DOOR,)):
    """The events of a walker whose track ends before the door, and of a later track."""
    counter = ObjectCounter(NAMES, lines, tracker=Tracker(patience=0.3))
    seen = scenes(counter, [thing((0, 100, 300), (3.2, 420, 300)), later], seconds, fps)
    return seen, [event for scene in seen for event in scene.events] + counter.finish()


@pytest.mark.parametrize("fps", [5, 30])
@pytest.mark.parametrize("seconds", [5.8, 8])
def test_a_crossing_between_two_tracks_counts_once_at_each_line(fps, seconds):
    lines = [f"{x}:{x / 1000},1,{x / 1000},0" for x in range(380, 640, 20)]
    seen, found = after_a_gap(thing((5, 600, 300), (8, 900, 300)), seconds, fps, lines)
    assert {track for scene in seen for track in scene.ids if track} == {1, 2}
    assert sorted(int(event.name) for event in found) == list(range(380, 640, 20))
    for event in found:
        assert event.direction == "in"
        assert event.position == pytest.approx((int(event.name) - 100) / 100, abs=0.1)
    for before, scene in pairwise(seen):
        assert all(event.position >= before.settled - 1e-3 for event in scene.events)


@pytest.mark.parametrize(
    "other",
    [
        thing((5, 600, 300), (8, 540, 300)),
        thing((5, 600, 400), (8, 900, 400)),
        thing((5, 600, 300), (8, 900, 300), sides=(80, 200)),
        thing((5, 600, 300), (8, 900, 300), class_id=1),
        thing((7, 800, 300), (8, 900, 300)),
    ],
    ids=["heading", "place", "size", "class", "late"],
)
def test_another_object_beyond_the_line_is_no_crossing(other):
    assert after_a_gap(other)[1] == []


def test_two_who_stand_either_side_of_the_line_in_turn_are_no_crossing():
    counter = ObjectCounter(NAMES, [DOOR], tracker=Tracker(patience=0.3))
    pair = [thing((0, 480, 300), (2, 480, 300)), thing((4, 520, 300), (7, 520, 300))]
    assert events(counter, pair, 7) + counter.finish() == []


@pytest.mark.parametrize("hidden", [(0, 0), (0.9, 1.7)])
def test_a_fast_car_crosses_lines_between_a_frame_with_it_and_one_without(hidden):
    lines = [f"{x}:{x / 1000},1,{x / 1000},0" for x in range(30, 1000, 20)]
    counter = ObjectCounter(NAMES, lines, tracker=Tracker(patience=0.3))
    # It is first seen at 150 and last at 870, and goes 60 from one frame to the next.
    car = thing((0, 90, 300), (2.8, 930, 300), sides=(120, 70), hidden=hidden)
    frames = [(step / 5, car(step / 5) if 0 < step < 14 else []) for step in range(40)]
    seen = [counter.update(detections(rows), SIZE, time) for time, rows in frames]
    found = [event for scene in seen for event in scene.events]
    assert sorted(int(event.name) for event in found) == list(range(130, 900, 20))
    for event in found:
        assert event.position == pytest.approx((int(event.name) - 90) / 300, abs=0.05)
    for before, scene in pairwise(seen):
        assert all(event.position >= before.settled - 1e-3 for event in scene.events)


def test_what_is_past_the_line_in_the_first_frame_has_not_crossed_it():
    assert at_door([thing((0, 510, 300), (1, 910, 300), sides=(120, 70))], 5, 5) == []


def test_a_track_is_not_joined_to_one_of_the_next_video():
    counter = ObjectCounter(NAMES, [DOOR])
    events(counter, [thing((0, 350, 300), (1, 450, 300))], 1)
    seen = scenes(counter, [thing((2, 550, 300), (5, 850, 300))], 5)
    assert not counter.totals
    assert all(scene.settled <= scene.position for scene in seen)


def test_an_event_in_a_gap_has_the_box_of_its_own_time():
    walk = thing((0, 100, 300), (8, 900, 300), hidden=(2.6, 4.6))
    yard = Zone("yard", [(0.4, 0.3), (0.7, 0.3), (0.7, 0.8), (0.4, 0.8)], dwell=0.3)
    found = events(ObjectCounter(NAMES, [DOOR], [yard]), [walk], 8, 5)
    assert sorted(directions(found)) == ["dwell", "enter", "exit", "in"]
    for event in found:
        assert event.box == pytest.approx(ACROSS(event.position)[0][:4], abs=4)


def test_a_line_close_to_the_edge_can_be_crossed_by_a_large_object():
    near = thing((0, 500, 450), (3, 500, 600), (4, 500, 600), sides=(150, 400))
    assert directions(at_door([near], 4, line="a:0,0.97,1,0.97")) == ["in"]


def test_only_the_chosen_classes_and_anchor_count():
    car = thing((0, 100, 500), (8, 900, 500), class_id=1)
    counted = at_door([ACROSS, car], 8, line=Line("a", [(0.5, 1), (0.5, 0)], ["car"]))
    assert [event.label for event in counted] == ["car"]
    high = [(0.5, 0.45), (0.5, 0)]
    assert [
        len(at_door([ACROSS], 8, line=Line("a", high, anchor=a))) for a in ("bottom", "center")
    ] == [0, 1]


def test_a_visit_is_an_entry_one_dwell_and_an_exit():
    visit = thing((0, 300, 300), (2, 500, 300), (30, 500, 300), (33, 800, 300), hidden=(15, 22))
    seen = scenes(ObjectCounter(NAMES, zones=[YARD]), [visit], 33, 5)
    found = [event for scene in seen for event in scene.events]
    assert directions(found) == ["enter", "dwell", "exit"]
    assert [event.position for event in found] == pytest.approx([1, 11, 32], abs=0.25)
    assert [event.seconds for event in found] == [None, 10, pytest.approx(31, abs=0.4)]
    assert all(
        scene.occupancy == {"yard": {"person": 1}} for scene in seen if 2 < scene.position < 31
    )
    assert seen[0].occupancy == seen[-1].occupancy == {"yard": {}}


def test_a_car_parked_on_the_outline_enters_once_at_most():
    parked = thing((0, 300, 300), (1, 400, 300), (90, 400, 300), sides=(160, 80))
    assert directions(in_yard([parked], 90, 5, jitter=4)) in ([], ["enter", "dwell"])


def test_a_car_parked_through_an_outage_enters_once():
    parked = thing((0, 500, 300), (999, 500, 300))
    assert directions(in_yard([parked], 910, 5, outage=(5, 900))) == ["enter", "dwell"]


def test_who_vanishes_left_when_last_seen():
    gone = thing((0, 300, 300), (3, 600, 300))
    assert in_yard([gone], 8)[-1].position == pytest.approx(3, abs=0.15)
    counter = ObjectCounter(NAMES, zones=[YARD])
    staying = thing((0, 650, 450), (9, 650, 450))
    assert directions(events(counter, [gone, staying], 4)) == ["enter", "enter"]
    assert [(event.event, event.track) for event in counter.finish()] == [("exit", 1)]


EVERYWHERE = "all:0,0,1,0,1,1,0,1"


def occupied(things, seconds, **options):
    """The times at which someone counts as inside, and the kinds of event."""
    found = scenes(ObjectCounter(NAMES, zones=[EVERYWHERE]), things, seconds, **options)
    times = [scene.position for scene in found if scene.occupancy["all"]]
    return times, [event.event for scene in found for event in scene.events]


@pytest.mark.parametrize("fps", [5, 30])
@pytest.mark.parametrize("end", [(985, 300), (15, 300), (500, 70), (500, 640)])
def test_who_walks_out_of_the_picture_soon_stops_counting_as_inside(end, fps):
    times, kinds = occupied([thing((0, 500, 350), (3, *end))], 8, fps=fps)
    assert 2.8 < times[-1] < 3.6
    assert kinds == ["enter", "exit"]


@pytest.mark.parametrize(
    "stops",
    [
        [(0, 100, 300), (8, 900, 300)],  # Towards an edge, but far from it.
        [(0, 100, 600), (8, 900, 600)],  # Along an edge.
        [(0, 980, 300), (8, 980, 300)],  # Standing at an edge.
    ],
)
def test_who_is_hidden_inside_the_picture_still_counts(stops):
    times, kinds = occupied([thing(*stops, hidden=(2, 4))], 8)
    assert np.diff(times).max() < 0.2
    assert kinds == ["enter"]


def test_a_box_in_one_frame_is_no_visitor():
    assert in_yard([thing((0, 500, 300), (0.01, 500, 300))], 3) == []


@pytest.mark.parametrize(
    ("zone", "feet", "expected"),
    [
        ("all:0,0,1,0,1,1,0,1", 650, ["enter"]),
        ("narrow:0.495,0,0.505,0,0.505,1,0.495,1", 400, ["enter", "exit"]),
        ("u:.2,.2,.4,.2,.4,.8,.6,.8,.6,.2,.8,.2,.8,.9,.2,.9", 400, ["enter", "exit"] * 2),
    ],
)
def test_shapes_of_zones(zone, feet, expected):
    walk = thing((0, 100, feet), (8, 900, feet), sides=(80, 200))
    assert directions(in_yard([walk], 8, 30, zone=zone)) == expected


def test_editing_keeps_tracks_and_totals_and_makes_no_event():
    counter = ObjectCounter(NAMES, [DOOR], [YARD], totals={Tally("door", "person", "in"): 7})
    found = []
    for time, frame in film([thing((0, 300, 300), (3, 600, 300), (6, 600, 300))], 6):
        if time > 4:
            counter.set_regions(["door:0.8,1,0.8,0"], [YARD.replace("0.7", "0.9")])
        scene = counter.update(frame, SIZE, time)
        found += scene.events
    assert directions(found) == ["enter", "in"]
    assert (scene.ids, scene.total("door", "in"), scene.regions[0].points[0]) == ([1], 8, (0.8, 1))
    with pytest.raises(YoloEdgeError, match="counts 'cat', but the model's classes are person"):
        counter.set_regions([], [Zone("z", [(0, 0), (1, 0), (1, 1)], "cat")])
    assert counter.update(frame, SIZE, 6.1).regions == scene.regions


def test_a_new_picture_size_is_no_crossing():
    counter, found = ObjectCounter(NAMES, [DOOR]), detections([380, 200, 420, 300, 0.9, 0])
    seen = [counter.update(found, SIZE if step < 9 else (500, 400), step / 9) for step in range(18)]
    assert (seen[-1].ids, seen[-1].totals) == ([2], {})


def test_a_class_without_a_name_is_refused():
    with pytest.raises(YoloEdgeError, match="class 3, but there are names for only 3"):
        ObjectCounter(NAMES).update(detections([0, 0, 9, 9, 0.9, 3]), SIZE, 0)


def test_a_scene_draws_itself_as_it_was_at_any_size():
    counter = ObjectCounter(NAMES, [DOOR], [YARD])
    seen = scenes(counter, [ACROSS], 8)
    assert (seen[5].total("door", "in"), seen[-1].total("door", "in")) == (0, 1)
    image = np.zeros((300, 500, 3), np.uint8)
    seen[20].draw(image)
    x1, _, _, y2 = (seen[20].detections.xyxy[0] / 2).round().astype(int)
    line, outline, box, trail = (
        image[280, 250],
        image[200, 349],
        image[y2 - 20, x1],
        image[148:153, x1 - 30],
    )
    assert all(part.max() > 200 for part in (line, outline, box, trail))
    assert not image[260:, :200].any()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(3))
def test_chaos_keeps_the_books_balanced(seed):
    random = np.random.default_rng(seed)
    counter, time = ObjectCounter(NAMES, [DOOR], [YARD]), 0.0
    for _ in range(300):
        count = random.integers(12)
        corners = random.uniform(350, 600, (count, 2))
        sides = random.choice([1e-3, 1, 60, 80, 90, 1e5], (count, 2))
        scores, classes = random.random(count) ** 0.5, random.integers(3, size=count)
        found = detections(np.column_stack((corners, corners + sides, scores, classes)))
        time += random.choice([0, 0.03, 0.2, 2.9, 100, -5], p=[0.1, 0.4, 0.4, 0.06, 0.02, 0.02])
        scene = counter.update(found, SIZE, time)
        tracks = [track for track in scene.ids if track]
        assert len(tracks) == len(set(tracks))
        inside = sum(scene.occupancy["yard"].values())
        assert scene.total("yard", "enter") - scene.total("yard", "exit") == inside
    assert scene.total("yard", "exit") > 0
    scene.draw(np.zeros((60, 100, 3), np.uint8))
