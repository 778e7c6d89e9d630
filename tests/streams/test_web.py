import json
import threading
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import cv2
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.rigs.looks import as_footage, dark, street
from tests.rigs.streams import free_port, wait_until
from tests.streams.doubles import FixedDetector
from yolo_edge.calibration.variety import calibrated_looks
from yolo_edge.sources import Source
from yolo_edge.streams import watchdog
from yolo_edge.streams.config import RunConfig
from yolo_edge.streams.runner import Runner
from yolo_edge.support.errors import YoloEdgeError

NAME = '<b>Gate</b> "north" & \\ yard'
LABEL = "<i>cat</i>"


@pytest.fixture
def serve(camera, monkeypatch):
    """Starts a run on a live camera and a dead one, and gives its address."""
    monkeypatch.delenv("YOLO_EDGE_TOKEN", raising=False)
    started = []

    def start(detector=None, **options):
        port = free_port()
        sources = (Source(camera, NAME), Source(f"rtsp://127.0.0.1:{free_port()}/", "dead"))
        runner = Runner(RunConfig(sources=sources, serve=port, **options))
        thread = threading.Thread(
            target=runner.run, args=(detector or FixedDetector(names=(LABEL,)),)
        )
        thread.start()
        started.append((runner, thread))
        site = f"http://127.0.0.1:{port}/"
        wait_until(lambda: runner.report().sources[0].frames > 2)
        wait_until(lambda: runner.report().sources[1].problem)
        return site

    def stop():
        for runner, thread in started:
            runner.stop()
            thread.join()

    start.stop = stop
    yield start
    stop()


def get(url, **headers):
    try:
        with urlopen(Request(url, headers=headers)) as reply:
            return reply.status, reply.read()
    except HTTPError as error:
        return error.code, error.read()


def test_health_metrics_and_pictures(serve):
    site = serve()
    status, body = get(site + "healthz")
    states = {NAME: "running", "dead": "reconnecting"}
    assert (status, json.loads(body)) == (200, {"status": "degraded", "sources": states})
    metrics = {
        (sample.name, sample.labels.get("source")): sample.value
        for family in text_string_to_metric_families(get(site + "metrics")[1].decode())
        for sample in family.samples
    }
    assert (metrics["yolo_edge_source_up", NAME], metrics["yolo_edge_source_up", "dead"]) == (1, 0)
    assert metrics["yolo_edge_frames_total", NAME] > 0
    assert metrics["yolo_edge_frames_reused_total", NAME] == 0
    model = f'yolo_edge_inference_info{{backend="double",precision="{FixedDetector.precision}"}} 1'
    assert model.encode() in get(site + "metrics")[1]
    picture = np.frombuffer(get(site + "picture/0.jpg")[1], np.uint8)
    assert cv2.imdecode(picture, cv2.IMREAD_COLOR).shape == (240, 320, 3)
    assert [get(f"{site}picture/{number}.jpg")[0] for number in (1, 2)] == [204, 404]
    assert get(site + "picture/0.jpg?run=earlier")[0] == 404
    assert get(site + "status", Host="cameras.example.org")[0] == 403


def test_health_fails_while_inference_is_stuck(serve, monkeypatch):
    free = threading.Event()
    free.set()
    site = serve(FixedDetector(during=free.wait))
    monkeypatch.setattr(watchdog, "STUCK", 0.5)
    free.clear()
    wait_until(lambda: get(site + "healthz")[0] == 503)
    assert b'"stuck"' in get(site + "healthz")[1]
    free.set()
    wait_until(lambda: get(site + "healthz")[0] == 200)


def test_another_address_is_refused_without_a_token(clip, monkeypatch):
    monkeypatch.delenv("YOLO_EDGE_TOKEN", raising=False)
    monkeypatch.delattr("socket.create_server")
    with pytest.raises(YoloEdgeError, match="needs a token"):
        Runner(RunConfig(sources=(Source(str(clip)),), serve="0.0.0.0:8080"))


def test_a_token_guards_everything_that_holds_data(serve):
    site = serve(token="sesame")
    for path in ("status", "healthz", "metrics", "picture/0.jpg"):
        assert get(site + path)[0] == get(site + path, Authorization="Bearer sésame")[0] == 401
        assert get(site + path, Authorization="Bearer sesame")[0] == 200
    assert b"Gate" not in get(site)[1]


def test_a_token_with_an_umlaut_is_taken_in_either_encoding(serve):
    status = serve(token="Tu\u0308r\r\n") + "status"
    answers = {"Tür".encode(): 200, "Tür".encode("latin-1"): 200, b"T?r": 401, b"T\xffr": 401}
    for token, answer in answers.items():
        assert get(status, Authorization=b"Bearer " + token)[0] == answer


def test_a_token_written_as_a_variable_is_its_value(serve, monkeypatch):
    monkeypatch.setenv("PAGE", "sesame")
    status = serve(token="${PAGE}") + "status"
    assert get(status, Authorization="Bearer ${PAGE}")[0] == 401
    assert get(status, Authorization="Bearer sesame")[0] == 200


def text_of(browser):
    """With ordinary spaces. Text under a picture counts, since a screen reader says it."""
    return browser.execute_script("return document.body.innerText").replace("\xa0", " ")


def shows(browser, *phrases):
    wait_until(lambda: all(phrase in text_of(browser) for phrase in phrases), phrases)
    return text_of(browser)


def picture_in(browser):
    """The first card's picture, once it has one."""
    script = "const i = document.images[0]; return i?.naturalWidth && [i.src, i.alt]"
    return browser.execute_script(script)


def test_a_wrong_token_of_any_letters_can_be_corrected(serve, browser):
    browser.get(serve(token="Tür\u2019s"))
    shows(browser, "needs a token")
    field = browser.find_element("tag name", "input")
    field.send_keys("\u201csesame\u201d\n")
    shows(browser, "That token is wrong.")
    browser.refresh()
    shows(browser, "That token is wrong.")
    browser.find_element("tag name", "input").send_keys("Tür\u2019s\n")
    wait_until(lambda: picture_in(browser))


def test_the_page_drops_its_figures_while_inference_hangs(serve, browser, monkeypatch):
    free = threading.Event()
    free.set()
    browser.get(site := serve(FixedDetector(during=free.wait)))
    shows(browser, " FPS", "1 thing")
    monkeypatch.setattr(watchdog, "STALLED", 0.5)
    free.clear()
    text = shows(browser, "inference is not answering", "stalled")
    assert "FPS" not in text and "1 thing" not in text
    assert [s["fps"] for s in json.loads(get(site + "status")[1])["sources"]] == [0, 0]
    free.set()
    shows(browser, " FPS", "1 thing")


def test_after_a_crash_and_a_restart_nothing_old_passes_for_new(run, camera, browser):
    port = free_port()
    first = run("--source", camera, "--serve", port, "--conf", 0)
    browser.get(first.page())
    wait_until(lambda: picture_in(browser))
    shows(browser, " FPS", "3 ")
    first.end()
    assert "FPS" not in shows(browser, "no answer from yolo-edge", "unknown")
    assert not browser.find_element("class name", "objects").text
    assert picture_in(browser)[1] == f"Last picture of {camera}"

    dead = f"rtsp://127.0.0.1:{free_port()}/dead"
    run("--source", dead, "--serve", port)
    shows(browser, dead, "No picture yet")
    assert not picture_in(browser)


def test_a_video_that_ends_is_shown_as_finished(clip, browser, monkeypatch):
    monkeypatch.delenv("YOLO_EDGE_TOKEN", raising=False)
    port, watched = free_port(), threading.Event()
    runner = Runner(RunConfig(sources=(Source(str(clip)),), serve=port))
    thread = threading.Thread(target=runner.run, args=(FixedDetector(during=watched.wait),))
    thread.start()
    try:
        wait_until(lambda: runner.report().backend)
        browser.get(f"http://127.0.0.1:{port}/")
        shows(browser, clip.name)
    finally:
        watched.set()
        thread.join()
    failures = "return performance.getEntriesByType('resource').some(r => !r.responseStatus && /status/.test(r.name))"  # noqa: E501
    wait_until(lambda: browser.execute_script(failures), "the page to find the server gone")
    text = shows(browser, "finished", "40 frames")
    assert "no answer" not in text and "FPS" not in text


def test_the_page_shows_moving_pictures_and_names_as_text(serve, browser, tmp_path):
    browser.get(serve(save=str(tmp_path / "out.mp4")))
    first = wait_until(lambda: picture_in(browser))
    assert first[1] == f"Live picture of {NAME}"
    wait_until(lambda: picture_in(browser) not in (first, 0, None), "a second picture")
    states = ("running", "reconnecting", "Connection refused")
    model = f"double {FixedDetector.precision}"
    text = shows(browser, NAME, f"1 {LABEL}", " FPS", " ms latency", model, *states)
    assert text.count("No picture yet") == 1
    assert not browser.find_elements("css selector", "b, i")

    serve.stop()
    assert "FPS" not in shows(browser, "stopped")
    (video,) = tmp_path.glob("out-*.mp4")
    browser.get(video.as_uri())
    play = "const v = document.querySelector('video'); v.muted = true; v.play(); "
    wait_until(
        lambda: browser.execute_script(play + "return v.currentTime > 0 && v.videoWidth == 320")
    )


def test_a_camera_outside_int8s_calibration_shows_in_health_and_page(serve, browser, monkeypatch):
    monkeypatch.setattr("yolo_edge.streams.drift._HOLD", 0)
    detector = FixedDetector()
    detector.calibrated_on = calibrated_looks(as_footage([dark(street())]))
    site = serve(detector)
    assert json.loads(get(site + "healthz")[1])["drifted"] == [NAME]
    browser.get(site)
    wait_until(lambda: "The picture is brighter" in browser.page_source)
