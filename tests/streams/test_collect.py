"""`run --collect`, and the live page's button for mistakes."""

import json
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import cv2
import numpy as np
import pytest

from tests.rigs.streams import wait_until
from tests.streams.test_editor import service  # noqa: F401
from tests.streams.test_web import shows
from tests.streams.walker import WalkDetector, left_edge, make_walk, run_walk
from yolo_edge import YoloEdgeError
from yolo_edge.streams.collecting.records import read_records
from yolo_edge.streams.config import read_config
from yolo_edge.streams.runner import Runner

# ruff: noqa: F811


def post(service, path="mistakes/0", **headers):
    try:
        with urlopen(Request(service.site + path, b"", headers)) as reply:
            return reply.status, reply.read().decode()
    except HTTPError as error:
        return error.code, error.read().decode()


def test_a_run_collects_by_its_config_file_and_never_shows_what_is_blurred(tmp_path):
    make_walk(tmp_path / "walk.mp4")
    config = tmp_path / "site.toml"
    text = 'collect = "frames"\ncollect_gap = "2s"\n[[source]]\nlocation = "walk.mp4"\n'
    config.write_text(text + 'blur = ["person"]')
    assert Runner(read_config(config)).run(WalkDetector())
    frames = read_records(tmp_path / "frames")
    assert [(f.position, f.blurred) for f in frames] == [(s, ("person",)) for s in (0, 2, 4, 6)]
    for frame in frames:
        pictures = list(tmp_path.glob(f"frames/*/{frame.image.removesuffix('jpg')}*"))
        left = left_edge(round(10 * frame.position))
        assert len(pictures) >= 2
        for picture in pictures:  # Clear stripes would differ by 125.
            stripes = cv2.imread(str(picture))[140, left + 5 : left + 35].astype(int)
            assert np.abs(np.diff(stripes, axis=0)).max() < 20


def test_collecting_changes_no_result_and_keeps_to_its_cap(tmp_path):
    walk, folder = make_walk(tmp_path / "walk.mp4"), tmp_path / "frames"
    options = {"collect": folder, "collect_gap": 0.2, "collect_max_disk": "100KB"}
    for name, more in (("plain", {}), ("collecting", options)):
        assert run_walk(walk, WalkDetector(lambda i: 0.2 + i % 2), jsonl=tmp_path / name, **more)
    plain, collecting = (
        [json.loads(line) | {"time": 0} for line in (tmp_path / name).read_text().splitlines()]
        for name in ("plain", "collecting")
    )
    assert plain == collecting
    assert 70_000 < sum(f.stat().st_size for f in folder.rglob("*") if f.is_file()) <= 100_000
    with pytest.raises(YoloEdgeError, match="--collect-gap needs --collect"):
        run_walk(walk, collect_gap=1)


def test_a_collection_with_no_room_warns_once_and_stops_no_run(tmp_path, caplog):
    options = {"collect": tmp_path / "frames", "collect_gap": 1, "collect_max_disk": "1KB"}
    assert run_walk(make_walk(tmp_path / "walk.mp4"), **options)
    assert caplog.text.count("too small for one frame") == 1


def test_the_button_saves_the_frame_as_a_mistake(service, browser, tmp_path):
    service.start(token="sesame", collect=tmp_path / "frames")
    browser.get(service.site)
    shows(browser, "needs a token")
    browser.find_element("css selector", "input").send_keys("sesame\n")
    shows(browser, "Save this frame")
    wait_until(browser.find_element("css selector", "main img").is_displayed)
    browser.find_element("css selector", ".mistake").click()
    text = shows(browser, "Saved for labelling as gate_")
    (mistake,) = (f for f in read_records(tmp_path / "frames") if f.reason == "mistake")
    assert mistake.image in text
    assert cv2.imread(str(tmp_path / "frames" / "images" / mistake.image)).shape == (240, 320, 3)

    service.start(collect_max_disk="1KB")
    browser.get(service.site)
    shows(browser, "Save this frame")
    browser.find_element("css selector", ".mistake").click()
    shows(browser, "Not saved", "too small")


def test_mistakes_are_guarded_and_are_the_frame_that_was_shown(service):
    service.start(token="sesame")
    folder, token = service.store.with_suffix(".mistakes"), service.headers
    assert post(service)[0] == 401
    assert post(service, Origin="http://other.example", **token)[0] == 403
    assert post(service, **token, **{"Sec-Fetch-Site": "cross-site"})[0] == 403
    assert post(service, "mistakes/1", **token)[0] == 404
    assert post(service, "mistakes/0?run=earlier", **token)[0] == 409
    assert not folder.exists()

    with urlopen(Request(service.site + "picture/0.jpg", headers=token)) as reply:
        shown = f"mistakes/0?frame={reply.headers['X-Frame']}"
    first = post(service, shown, **token)
    frames = service.status()["sources"][0]["frames"]
    wait_until(lambda: service.status()["sources"][0]["frames"] > frames + 2)
    assert post(service, shown, **token) == first != post(service, **token)
    assert [frame.reason for frame in read_records(folder)] == ["mistake"] * 2
