import json
import threading
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from selenium.webdriver.support.select import Select

from tests.rigs.streams import free_port, wait_until
from tests.streams.doubles import FixedDetector
from tests.streams.test_web import LABEL, get, shows
from yolo_edge.sources import Source
from yolo_edge.streams.config import RunConfig
from yolo_edge.streams.replaying import replay
from yolo_edge.streams.runner import Runner
from yolo_edge.support.errors import YoloEdgeError

DOOR = {"kind": "line", "name": "door", "points": [[0.5, 1], [0.5, 0]], "anchor": "bottom"}
LOWER_HALF = [[0, 0.5], [1, 0.5], [1, 1], [0, 1]]
YARD = {"kind": "zone", "name": "yard", "points": LOWER_HALF, "anchor": "bottom", "dwell": 10}
MASK = {"kind": "mask", "points": LOWER_HALF}


class Service:
    """A run on a live camera, in whose lower half one object stands."""

    def __init__(self, camera, folder):
        self.camera, self.store, self.thread = camera, folder / "state" / "events.sqlite", None
        self.file = self.store.with_suffix(".regions.json")

    def prepare(self, **options):
        self.stop()
        config = RunConfig(sources=(Source(self.camera, "gate"),), store=self.store, **options)
        self.runner = Runner(config)
        return self.runner

    def start(self, **options):
        port, detector = free_port(), FixedDetector(names=(LABEL, "dog, wild"))
        runner = self.prepare(serve=port, **options)
        self.thread = threading.Thread(target=runner.run, args=(detector,))
        self.thread.start()
        self.site = f"http://127.0.0.1:{port}/"
        self.headers = {"Authorization": f"Bearer {options['token']}"} if "token" in options else {}
        wait_until(lambda: runner.report().backend and self.status()["sources"][0].get("size"))

    def stop(self):
        if self.thread:
            self.runner.stop()
            self.thread.join()
            self.thread = None

    def read(self, path="shapes/0"):
        return json.loads(get(self.site + path, **self.headers)[1])

    def status(self):
        return self.read("status")

    def shapes(self):
        return self.read()["shapes"]

    def put(self, shapes, revision=None, **headers):
        body = json.dumps({"revision": revision or self.read()["revision"], "shapes": shapes})
        request = Request(self.site + "shapes/0", body.encode(), headers, method="PUT")
        try:
            with urlopen(request) as reply:
                return reply.status, reply.read().decode()
        except HTTPError as error:
            return error.code, error.read().decode()


@pytest.fixture
def service(camera, tmp_path, monkeypatch):
    monkeypatch.delenv("YOLO_EDGE_TOKEN", raising=False)
    service = Service(camera, tmp_path)
    yield service
    service.stop()


def test_edits_hold_at_once_and_after_a_restart(service):
    service.start()
    assert service.put([YARD, DOOR])[0] == 200
    wait_until(lambda: service.status()["counts"]["gate"]["occupancy"]["yard"] == {LABEL: 1})
    assert service.put([YARD, MASK, DOOR])[0] == 200
    wait_until(lambda: not service.status()["sources"][0]["objects"])

    service.start()
    assert service.shapes() == [YARD, MASK, DOOR]
    assert not service.status()["sources"][0]["objects"]
    without_page = service.prepare(jsonl="-")
    assert [region.name for region in without_page.counting.regions("gate")] == ["door", "yard"]


def test_a_later_change_to_the_config_wins_only_where_it_was_made(service):
    service.start(line=["door:0.5,1,0.5,0", "old:0.1,1,0.1,0"], zone="yard:0,0,1,0,1,1")
    moved = DOOR | {"points": [[0.6, 1], [0.6, 0]], "classes": [LABEL]}
    assert service.put([moved, YARD, MASK])[0] == 200

    lines = ["door:0.7,1,0.7,0", "old:0.1,1,0.1,0", "new:0.2,1,0.2,0"]
    service.start(line=lines, zone="yard:0,0,1,0,1,1", dwell=3, rotate=180)
    new = DOOR | {"name": "new", "points": [[0.2, 1], [0.2, 0]]}
    door = moved | {"points": [[0.7, 1], [0.7, 0]]}
    assert service.shapes() == [door, YARD | {"dwell": 3}, MASK, new]
    overruled, turned = service.read()["notes"]
    assert "the line 'door'" in overruled and "rotation" in turned

    assert service.put(service.read()["configured"])[0] == 200
    assert json.loads(service.file.read_text()) == {"version": 1, "sources": {}}


def test_a_class_that_the_source_leaves_out_is_not_offered_and_is_pointed_out(service, caplog):
    door = {"name": "door", "points": DOOR["points"], "classes": [1]}
    service.start(classes=[LABEL], line=[door, "all:0.2,1,0.2,0"])
    assert service.read()["kept_classes"] == [LABEL]
    (warning,) = [message for message in caplog.messages if "leaves out" in message]
    assert "'door'" in warning and "dog, wild" in warning


def test_a_replay_with_the_config_file_counts_by_the_edits(service, tmp_path):
    saved, config = tmp_path / "saved.jsonl", tmp_path / "run.toml"
    service.start(jsonl=saved)
    service.put([YARD])
    wait_until(lambda: service.status()["sources"][0]["frames"] > 10)
    service.stop()
    source = f'[[source]]\nname = "gate"\nlocation = "{service.camera}"'
    config.write_text(f"store = '{service.store}'\n{source}")
    assert replay(saved, config)["gate"].occupancy == {"yard": {LABEL: 1}}
    assert replay(saved, config, line="door:0.5,1,0.5,0")["gate"].lines() == ["door: 0 in, 0 out"]


def test_a_refused_edit_changes_nothing(service):
    service.start()
    first = service.read()["revision"]
    service.put([DOOR])
    refused = {
        "Two lines or zones are named": [MASK, DOOR, YARD | {"name": " door"}],
        "the model's classes are": [MASK, DOOR | {"classes": ["unicorn"]}],
        "sides that cross": [YARD | {"points": [[0, 0], [1, 1], [1, 0], [0, 1]]}],
        "three or more corners": [YARD, MASK | {"points": []}],
        "needs a name": [DOOR | {"name": ""}],
        "not valid": [DOOR | {"points": "here"}],
    }
    for reason, shapes in refused.items():
        status, message = service.put(shapes)
        assert status == 400 and reason in message
    assert service.put([YARD], revision=first)[0] == 409
    assert get(service.site + "shapes/1")[0] == 404
    assert service.shapes() == json.loads(service.file.read_text())["sources"]["gate"]["drawn"]

    service.file.unlink()
    service.file.mkdir()
    assert str(service.file) in service.put([MASK])[1]
    assert service.shapes() == [DOOR] and not service.runner.streams.feeds[0].masks


def test_edits_that_cannot_be_used_stop_the_start_and_name_their_file(service):
    service.start()
    service.put([DOOR | {"classes": [LABEL]}])
    with pytest.raises(YoloEdgeError, match=r"model's classes.*events\.regions\.json"):
        service.prepare(jsonl="-").run(FixedDetector())
    for text, reason in (('{"version": 2}', "Upgrade"), ('{"sour', "damaged")):
        service.file.write_text(text)
        with pytest.raises(YoloEdgeError, match=rf"events\.regions\.json.*{reason}"):
            service.prepare(jsonl="-")
        assert service.file.read_text() == text


def test_changes_need_the_token_and_the_own_page(service):
    service.start()
    rebound = {"Host": "other.example", "Origin": "http://other.example"}
    strangers = [rebound, rebound | {"Sec-Fetch-Site": "same-origin"}, {"Origin": "null"}]
    strangers += [{"Origin": "http://127.0.0.1:1"}, {"Sec-Fetch-Site": "same-site"}]
    assert {service.put([DOOR], **headers)[0] for headers in strangers} == {403}
    assert not service.shapes()
    assert service.put([DOOR], Origin=service.site.rstrip("/"))[0] == 200

    service.start(token="sesame")
    assert service.put([])[0] == get(service.site + "shapes/0")[0] == 401
    assert service.shapes() == [DOOR]
    assert service.put([], **service.headers)[0] == 200


class Hand:
    """Works the editor with Chromium's own mouse or touch input, at shares of the picture."""

    def __init__(self, browser, touch):
        self.browser, self.touch = browser, touch

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def stroke(self, *shares, on="#editor svg"):
        script = "arguments[0].scrollIntoView({block: 'nearest'}); "
        script += "return arguments[0].getBoundingClientRect()"
        box = self.browser.execute_script(script, self.find(on))
        places = [
            {"x": box["x"] + x * box["width"], "y": box["y"] + y * box["height"]} for x, y in shares
        ]
        self._send("touchStart", "mousePressed", places[0])
        for place in places[1:]:
            self._send("touchMove", "mouseMoved", place)
        self._send("touchEnd", "mouseReleased", places[-1])

    def press(self, selector):
        self.stroke((0.5, 0.5), on=selector)

    def _send(self, touch, mouse, place):
        if self.touch:
            event = {"type": touch, "touchPoints": [] if touch == "touchEnd" else [place]}
            self.browser.execute_cdp_cmd("Input.dispatchTouchEvent", event)
        else:
            event = {"type": mouse, "button": "left", "clickCount": 1, **place}
            self.browser.execute_cdp_cmd("Input.dispatchMouseEvent", event)


@pytest.fixture(params=["mouse", "finger"])
def hand(request, browser):
    touch = request.param == "finger"
    width, height = (375, 740) if touch else (1280, 800)
    screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": touch}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": touch})
    yield Hand(browser, touch)
    browser.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": False})
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_shapes_are_drawn_changed_and_deleted_by_hand(service, browser, hand):
    def saved(*outlines):
        def matches():
            shapes = service.shapes()
            found = [[(round(x, 1), round(y, 1)) for x, y in each["points"]] for each in shapes]
            return found == list(outlines)

        wait_until(matches, outlines)
        wait_until(lambda: hand.find("#edit-message").text != "Saving…")

    def start(kind):
        hand.press(f"[data-adds={kind}]")
        wait_until(lambda: browser.find_elements("css selector", "svg.drawing"))

    service.start(token="sesame")
    browser.get(service.site)
    shows(browser, "needs a token")
    hand.find("input").send_keys("sesame\n")
    shows(browser, "Edit lines")
    hand.press(".edit")
    wait_until(lambda: hand.find("#editor img").is_displayed())
    wait_until(lambda: hand.find("[data-adds]").is_enabled())

    start("line")
    hand.stroke((0.8, 0.9), (0.8, 0.5), (0.8, 0.1))
    saved([(0.8, 0.9), (0.8, 0.1)])
    # Upwards, "in" is to the right.
    word = browser.find_element("xpath", "//*[name()='text'][.='in']")
    assert float(word.get_attribute("x")) > 0.8 * hand.find("#editor svg").size["width"]
    hand.press("#edit-flip")
    saved([(0.8, 0.1), (0.8, 0.9)])
    hand.stroke((0.8, 0.1), (0.9, -0.1))
    saved([(0.9, 0), (0.8, 0.9)])
    hand.stroke((0.9, -0.01), (0.9, 0.2))
    saved(line := [(0.9, 0.2), (0.8, 0.9)])
    Select(hand.find("#edit-class")).select_by_value("dog, wild")
    hand.find("#edit-name").send_keys("\b" * 6 + "<b>door</b>\n")
    wait_until(lambda: service.shapes()[0]["name"] == "<b>door</b>")
    assert service.shapes()[0]["classes"] == ["dog, wild"]

    start("zone")
    for corner in ((0.1, 0.5), (0.5, 0.5), (0.5, 0.9), (0.1, 0.5)):
        hand.stroke(corner)
    saved(line, [(0.1, 0.5), (0.5, 0.5), (0.5, 0.9)])
    hand.stroke((0.3, 0.7), (0.1, 0.9))
    saved(line, zone := [(0.1, 0.5), (0.5, 0.5), (0.5, 0.9), (0.1, 0.9)])
    hand.stroke((0.1, 0.5), (0.7, 0.7))
    shows(browser, "Not saved.", "sides that cross")
    saved(line, zone)

    start("mask")
    hand.stroke((0.1, 0.1), (0.4, 0.3))
    saved(line, zone, [(0.1, 0.1), (0.4, 0.1), (0.4, 0.3), (0.1, 0.3)])
    hand.stroke((0.18, 0.2), (0.38, 0.2))
    saved(line, zone, [(0.3, 0.1), (0.6, 0.1), (0.6, 0.3), (0.3, 0.3)])
    hand.stroke((0.3, 0.3))
    hand.press("#edit-corner")
    saved(line, zone, mask := [(0.3, 0.1), (0.6, 0.1), (0.6, 0.3)])
    hand.stroke((0.3, 0.7))
    hand.press("#edit-delete")
    saved(line, mask)
    hand.press("#edit-undo")
    saved(line, zone, mask)

    assert not browser.find_elements("css selector", "b, i")
    assert browser.execute_script("return editor.scrollWidth <= editor.clientWidth")
    hand.stroke((0.3, 0.7))
    hand.find("#edit-name").send_keys("st")
    hand.press("#edit-done")
    wait_until(lambda: not hand.find("#editor").is_displayed())
    assert service.shapes()[1]["name"] == "zone 1st"


def test_a_page_in_a_frame_cannot_edit(service, browser, tmp_path):
    service.start()
    (tmp_path / "other.html").write_text(f'<iframe src="{service.site}"></iframe>')
    browser.get((tmp_path / "other.html").as_uri())
    browser.switch_to.frame(0)
    text = shows(browser, "gate", "running")
    assert "Edit lines" not in text and "Save this frame" not in text
    browser.switch_to.default_content()
