"""Events on their way to a real broker and a real web server, through faults."""

import csv
import json
import signal
from base64 import b64encode
from urllib.request import urlopen

from tests.rigs.counting import DOOR, SEEING_WHITE, Subscriber, ids, lines_of, webhook
from tests.rigs.streams import Broker, free_port, wait_until
from yolo_edge.streams import RunSource
from yolo_edge.streams.outputs import courier


def test_no_event_is_lost_to_outages_and_a_kill(run, keep, server, swing, tmp_path):
    keep(server.publish("camera", swing))
    broker, hook = keep(Broker(tmp_path, persistent=True)), keep(webhook())
    subscriber, events = keep(Subscriber(broker)), tmp_path / "events.jsonl"
    (tmp_path / "site.toml").write_text(f"""
        mqtt = "mqtt://127.0.0.1:{broker.port}/site"
        webhook = "{hook.url}"
        events = "events.jsonl"
        counts = "counts.csv"
        serve = 0
        [[source]]
        name = "gate"
        location = "{server.url("camera")}"
        line = ["{DOOR}"]
    """)

    def start(*more):
        return run("--config", "site.toml", "--backend", "reference", *more, **SEEING_WHITE)

    def wait_for_more_events():
        goal = len(lines_of(events)) + 2
        wait_until(lambda: len(lines_of(events)) >= goal, "events")

    service = start()
    wait_until(subscriber.events, "an event")
    broker.end(signal.SIGTERM)
    hook.status = 503
    wait_for_more_events()
    service.end(signal.SIGKILL)

    service = start()
    wait_for_more_events()
    broker = keep(Broker(tmp_path, broker.port, persistent=True))
    hook.status = 200
    so_far = ids(lines_of(events))
    wait_until(lambda: so_far[-1] in ids(subscriber.events()), "the backlog")
    with urlopen(service.page() + "status") as reply:
        assert json.load(reply)["sources"]
    with urlopen(service.page() + "metrics") as reply:
        totals = [line for line in reply if line.startswith(b"yolo_edge_events_total")]
    assert sum(float(line.split()[-1]) for line in totals) >= len(so_far) >= 5
    service.end(signal.SIGKILL)
    wait_until(lambda: subscriber.on("site/status")[-1] == "offline", "the last will")

    service = start("--frames", 1)
    assert service.wait() == 0, service.messages
    written = [event["id"] for event in lines_of(events)]
    wait_until(lambda: ids(subscriber.events()) == written, "every event, in order")
    assert ids(hook.events) == written
    with (tmp_path / "counts.csv").open(newline="") as file:
        assert sum(int(row["count"]) for row in csv.DictReader(file)) == len(written)
    newcomer = keep(Subscriber(broker, "newcomer"))
    (retained,) = wait_until(lambda: newcomer.on("site/gate/counts"), "retained counts")
    assert json.loads(retained)["door"]["in"] + json.loads(retained)["door"]["out"] == len(written)
    assert not subscriber.on("site", "detections")


def test_a_run_on_files_leaves_a_service_s_store_and_topics_alone(count, keep, swing, tmp_path):
    broker = keep(Broker(tmp_path))
    subscriber = keep(Subscriber(broker))
    (store := tmp_path / "service.sqlite").write_bytes(b"not to be opened")
    options = {"mqtt": f"mqtt://127.0.0.1:{broker.port}", "mqtt_frames": True, "store": store}
    assert count(sources=RunSource(swing, "a/b#"), line=DOOR, **options).ok
    wait_until(lambda: len(subscriber.on("yolo-edge/a%2Fb%23/cross")) == 4, "the events")
    wait_until(lambda: len(subscriber.on("yolo-edge/detections")) == 80, "the frames")
    assert not subscriber.on("status") and store.read_bytes() == b"not to be opened"

    newcomer = keep(Subscriber(broker, "newcomer"))
    count(frames=1, **options)
    wait_until(lambda: newcomer.out, "a frame")
    assert not newcomer.on("counts")


def test_a_recording_stays_out_of_the_outputs_of_a_service_s_config(count, keep, swing, tmp_path):
    hook, config = keep(webhook()), tmp_path / "site.toml"
    outputs = f'webhook = "{hook.url}"\ncounts = "counts.csv"\nevery = 2\nline = ["{DOOR}"]\n'
    config.write_text(outputs + '[[source]]\nlocation = "rtsp://me:${UNSET}@127.0.0.1/live"')
    assert count(config, sources=swing, events="tried.jsonl").ok
    assert len(lines_of(tmp_path / "tried.jsonl")) == 4
    assert not hook.requests and not (tmp_path / "counts.csv").exists()

    count(config, sources=swing, webhook=hook.url)
    assert len(hook.events) == 4
    config.write_text(outputs + f'[[source]]\nlocation = "{swing}"')  # It is no service's.
    count(config, sources=swing)
    assert len(hook.events) == 8 and (tmp_path / "counts.csv").exists()


def test_a_webhook_gets_its_secrets_and_no_message_does(count, keep, caplog, monkeypatch):
    monkeypatch.setattr(courier, "_PATIENCE", 0)
    monkeypatch.setenv("KEY", "sesame")
    caplog.set_level("INFO")
    hook = keep(webhook())
    url = hook.url.replace("//", "//me:hunter2@") + "/hook/abc?key=${KEY}"
    assert count(line=DOOR, webhook=url).ok
    path, headers = hook.requests[0]
    assert (path, len(hook.events)) == ("/hook/abc?key=sesame", 4)
    assert headers["Authorization"] == f"Basic {b64encode(b'me:hunter2').decode()}"

    hook.status = 307
    report = count(line=DOOR, webhook=url)
    assert not report.ok and report.outputs[0].lost == 4 and "status 307" in caplog.text
    assert {path for path, _ in hook.requests} == {path}
    assert not count(line=DOOR, webhook=f"http://127.0.0.1:{free_port()}/hook/abc").ok
    assert not any(secret in f"{caplog.text}{report}" for secret in ("hunter2", "abc", "sesame"))
