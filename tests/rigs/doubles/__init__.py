"""A pretended Jetson, on which the GPU runtime's own Python and kernel source run whole.

Import the fixture into a conftest.py, and ask for it:

    from tests.rigs.doubles import fake_gpu  # noqa: F401

    def test_something(fake_gpu):
        with Detector(model, backend="tensorrt") as detector:
            detector(image)
            fake_gpu.driver.crash()  # the next call raises GpuError

pycuda, cuda-bindings and NVRTC are real. Under them is a double of the driver (driver.py, cuda/).
TensorRT is a double (tensorrt.py) whose plans are `OnnxModel.to_bytes()`, and "building" gives
just that. The fixture fails a test that misuses the driver, leaks, or whose kernels race.
Import pycuda, and the modules inside yolo_edge.runtime.gpu, only once the fixture has begun.
"""

import gc
import sys
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from tests.rigs.doubles.driver import Driver, load_driver
from tests.rigs.doubles.tensorrt import TensorRt
from yolo_edge.engines.build_process import Built


@dataclass
class FakeGpu:
    driver: Driver
    tensorrt: TensorRt


@contextmanager
def plugged_in(tensorrt_version="10.3.0"):
    driver = load_driver()
    tensorrt = TensorRt(driver, tensorrt_version)
    before = driver.live_objects()
    driver.reset(plugged_in=True)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(sys.modules, "tensorrt", tensorrt)
            patch.setattr(
                "yolo_edge.engines.engine.build_in_child", lambda model, _: Built(model.to_bytes())
            )
            # The double has no clock to warm up, so one round of timing will do.
            patch.setattr("yolo_edge.runtime.gpu.timing.WARM_UP_SECONDS", 0)
            patch.setattr("yolo_edge.runtime.gpu.timing.MEASURED_SECONDS", 0)
            yield FakeGpu(driver, tensorrt)
        if tensorrt.alive:
            gc.collect()  # a caught exception's frames may still hold one
        violations = driver.take_violations()
        assert not violations, violations
        assert driver.live_objects() == before, "memory or handles were not freed"
        assert not tensorrt.alive, "TensorRT's objects were not freed"
        assert not driver.has_context(), "the context was left current"
    finally:
        driver.reset(plugged_in=False)


@pytest.fixture
def fake_gpu():
    with plugged_in() as gpu:
        yield gpu
