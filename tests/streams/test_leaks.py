"""Native threads and handles must go at once, not whenever Python next collects garbage."""

import gc

import psutil
import pytest

from tests.rigs.streams import wait_until
from tests.streams.doubles import FixedDetector, result
from yolo_edge.sources import Source
from yolo_edge.streams.outputs.claims import ClaimedFile
from yolo_edge.streams.outputs.save import Saver, Segments
from yolo_edge.streams.scheduler import Streams


@pytest.fixture
def settles():
    """Does something a few times, and waits until no more is held than after the first."""

    def held():
        process = psutil.Process()
        return process.num_threads() + process.num_fds()

    def check(action, slack=0):
        action()
        before = held()
        for _ in range(4):
            action()
        wait_until(lambda: held() <= before + slack, "threads and handles to be let go", limit=20)

    gc.disable()
    yield check
    gc.enable()


def test_segments_leave_nothing_behind(tmp_path, settles):
    saver = Saver(
        "camera", {None: ClaimedFile(tmp_path / "a.mp4", repeatable=False)}, Segments(1, None)
    )
    seconds = iter(range(9))
    settles(lambda: saver.write(result(0, next(seconds))))
    saver.close()


def test_files_leave_nothing_behind(clip, decoder, settles):
    def play():
        with Streams(Source(str(clip), decoder=decoder), frames=5) as streams:
            assert len(list(streams.detect(FixedDetector()))) == 5

    settles(play, slack=2)  # GLib keeps idle workers


def test_reconnecting_leaves_nothing_behind(server, clip, settles):
    with Streams(server.url("camera")) as streams:
        results = streams.detect(FixedDetector())

        def come_and_go():
            with server.publish("camera", clip):
                next(results), next(results)
            wait_until(lambda: streams.status()[0].state == "reconnecting")

        settles(come_and_go)
