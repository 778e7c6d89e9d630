import pytest

from yolo_edge.runtime.gpu.timing import median_seconds


@pytest.mark.parametrize("ramp_seconds", [0.5, 20], ids=["a governor", "a drift that never ends"])
def test_a_changing_clock_favours_neither_contender(ramp_seconds):
    """The clock starts at a quarter of its speed, so the first one timed cold would lose."""
    busy = 0.0

    def stopwatch(steps):
        nonlocal busy
        times = []
        for step in steps:
            times.append(step() / min(1, 0.25 + 0.75 * busy / ramp_seconds))
            busy += times[-1]
        return times

    int8, fp16 = median_seconds(stopwatch, [lambda: 0.002, lambda: 0.003])
    assert int8 / fp16 == pytest.approx(2 / 3, rel=0.01)
    assert int8 == 0.002 or ramp_seconds > 1
