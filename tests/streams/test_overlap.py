"""Cameras' frames are taken just before the GPU comes free, on a clock that the tests move."""

from itertools import islice

import pytest

from tests.rigs.streams import wait_until
from tests.streams.doubles import FixedDetector
from yolo_edge import Streams
from yolo_edge.runtime.backend import Forecast, Underway
from yolo_edge.streams import overlap, scheduler

NETWORK, COPY = 0.020, 0.004
CAMERA = "gst:videotestsrc is-live=true ! video/x-raw,width=64,height=48,framerate=200/1"


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += max(seconds, 1e-9)


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(overlap, "time", clock)
    monkeypatch.setattr(scheduler, "time", clock)
    return clock


@pytest.mark.parametrize(
    ("ready", "really_ends", "asked_at", "starts", "returns_at"),
    [
        pytest.param(1, NETWORK, 0, True, NETWORK - COPY, id="one frame"),
        pytest.param(3, NETWORK, 0, True, NETWORK - 3 * COPY, id="more frames start sooner"),
        pytest.param(0, NETWORK, 0, False, NETWORK, id="no frame"),
        pytest.param(1, 0.005, 0, False, 0.005, id="the GPU ends early"),
        pytest.param(0, 9, 0, False, NETWORK, id="the GPU hangs"),
        pytest.param(1, NETWORK, 0.019, False, 0.019, id="too late to be worth it"),
    ],
)
def test_the_moment_to_start(clock, ready, really_ends, asked_at, starts, returns_at):
    clock.now = asked_at
    running = Forecast(NETWORK, NETWORK, COPY, lambda: clock.now >= really_ends)
    assert overlap.LiveOverlap().wait_to_start(running, lambda: ready) == starts
    assert clock.now == pytest.approx(returns_at, abs=0.0011)


def test_a_copy_that_overruns_pauses_the_overlap_for_eight_batches(clock):
    pacing, started = overlap.LiveOverlap(), []
    for copy in [COPY, 5 * COPY, *[COPY] * 9]:
        running = Forecast(NETWORK, clock.now + NETWORK, COPY, lambda: False)
        started.append(pacing.wait_to_start(running, lambda: 1))
        clock.now = max(running.ends_at, clock.now + copy)
        pacing.caller_leaves()
        pacing.caller_returns()
    assert started == [True, True, *[False] * 8, True]


class TimedGpu(FixedDetector):
    """Notes when each batch was taken. The camera always has a newer frame by the next."""

    def __init__(self, clock, feed):
        super().__init__()
        self._clock, self._feed, self._ends_at = clock, feed, 0.0
        self.taken_at = []

    def start(self, frames):
        clock, found = self._clock, super().start(frames)
        self.taken_at.append(clock.now)
        clock.now = max(clock.now + COPY, self._ends_at)
        self._ends_at = ends_at = clock.now + NETWORK
        wait_until(lambda: self._feed.waiting or self._feed.exhausted)

        def wait():
            clock.now = max(clock.now, ends_at)
            return found()

        return Underway(wait, lambda: Forecast(NETWORK, ends_at, COPY, lambda: clock.now > ends_at))


def ages_and_period(clock, seconds_on_each):
    with Streams(CAMERA) as streams:
        gpu, ages, moments = TimedGpu(clock, streams.feeds[0]), [], []
        for number, _ in enumerate(islice(streams.detect(gpu), 8)):
            ages.append(clock.now - gpu.taken_at[number])
            moments.append(clock.now)
            clock.sleep(seconds_on_each)
    return ages[2:], moments[-1] - moments[-2]


@pytest.mark.usefixtures("gst")
@pytest.mark.parametrize(
    ("caller", "period"), [(0.005, NETWORK), (0.030, COPY + NETWORK + 0.030)], ids=["quick", "slow"]
)
def test_the_gpu_is_kept_busy_only_where_no_frame_gets_older_for_it(clock, caller, period):
    ages, found_period = ages_and_period(clock, caller)
    assert ages == pytest.approx([COPY + NETWORK] * len(ages), abs=1e-4)
    assert found_period == pytest.approx(period, abs=1e-4)


@pytest.mark.usefixtures("gst")
def test_a_caller_who_comes_back_late_gets_a_new_frame_and_as_many_as_asked_for(clock):
    with Streams(CAMERA, frames=6) as streams:
        (feed,) = streams.feeds
        gpu = TimedGpu(clock, feed)
        results = streams.detect(gpu)
        assert len(list(islice(results, 3))) == 3 and len(gpu.taken_at) == 4
        clock.sleep(5)
        newest, _ = wait_until(lambda: list(feed.waiting))[0]
        rest = list(results)
    assert len(rest) == 3 and len(gpu.taken_at) == 7 and rest[0].index >= newest
    assert feed.status().frames == 6 and feed.status().dropped == rest[-1].index + 1 - 6
