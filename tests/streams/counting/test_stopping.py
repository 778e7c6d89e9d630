"""What has been counted reaches the table, however the run ends."""

import csv
import threading

import pytest

from tests.streams.walker import DOOR, WalkDetector, make_walk
from yolo_edge.streams import runner as runner_module
from yolo_edge.streams.config import RunConfig
from yolo_edge.streams.runner import Runner


@pytest.fixture
def runner(tmp_path, monkeypatch):
    # Only the wait for the detector may run out, also on a busy machine.
    monkeypatch.setattr(runner_module, "_QUEUES_EMPTY", 60)
    monkeypatch.setattr(runner_module, "_OUTPUTS_CLOSE", 60)
    walk = make_walk(tmp_path / "walk.mp4")
    return Runner(RunConfig(sources=walk, line=[DOOR], counts=tmp_path / "counts.csv"))


def counted(folder):
    with (folder / "counts.csv").open(newline="") as file:
        return [(row["direction"], row["count"]) for row in csv.DictReader(file)]


def test_a_stop_in_the_middle_of_a_slow_batch(runner, tmp_path):
    released = threading.Event()

    def score_of(index):
        if index == 60:
            runner.stop()
            released.wait()
        return 0.9

    try:
        runner.run(WalkDetector(score_of))
    finally:
        released.set()
    assert counted(tmp_path) == [("in", "1"), ("out", "0")]


def test_a_detector_that_fails(runner, tmp_path):
    def score_of(index):
        if index == 60:
            raise RuntimeError("The GPU has gone.")
        return 0.9

    with pytest.raises(RuntimeError, match="The GPU has gone"):
        runner.run(WalkDetector(score_of))
    assert counted(tmp_path) == [("in", "1"), ("out", "0")]
