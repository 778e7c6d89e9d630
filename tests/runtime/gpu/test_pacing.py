"""What the GPU backend foretells of a running batch."""

import time

from tests.rigs.kernel_cases import assert_same, scene, small_model
from yolo_edge.detections import Thresholds


def test_a_forecast_follows_the_first_timed_batch_of_each_size(open_backend, machine):
    frames = [scene(80, 60, seed) for seed in range(2)]
    with open_backend(small_model(max_batch=2), Thresholds(conf=0.2)) as backend:
        (expected,) = backend.detect(frames[:1])
        for batch in (frames, frames[:1], frames):
            unknown = backend.start(batch)
            assert unknown.forecast() is None
            unknown()
        launched = time.monotonic()
        running = backend.start(frames[:1])
        forecast = running.forecast()
        assert forecast.seconds > 0 and forecast.copy_seconds > 0
        assert launched < forecast.ends_at - forecast.seconds < time.monotonic()
        if machine:  # whose work runs only when it is waited for
            assert not forecast.is_done()
        following = backend.start(frames[::-1])
        assert forecast.is_done() and running.forecast() is None
        assert_same(running()[0], expected)
    assert forecast.is_done() and following.forecast() is None
    assert_same(following()[1], expected)
