"""A test that takes `machine` runs on the doubles, and under `pytest -m gpu` on a real GPU."""

import platform
from contextlib import closing, nullcontext

import pytest

from tests.rigs.doubles import fake_gpu, torch_cuda  # noqa: F401
from tests.rigs.portable_resize import as_on_x86
from yolo_edge.engines.engine import ensure_engine
from yolo_edge.hardware.tensorrt_api import find_tensorrt
from yolo_edge.runtime.gpu import open_tensorrt, open_torch


@pytest.fixture(autouse=True)
def _twins_as_on_x86():
    """The kernels have x86's arithmetic on a Jetson too."""
    with nullcontext() if platform.machine() == "x86_64" else as_on_x86():
        yield


@pytest.fixture(params=["double", pytest.param("real", marks=pytest.mark.gpu)])
def machine(request):
    """The doubles, or None for a real GPU."""
    return request.getfixturevalue("fake_gpu") if request.param == "double" else None


@pytest.fixture(params=["tensorrt", "torch"])
def backend_name(request, machine, monkeypatch):
    if request.param == "tensorrt" and not find_tensorrt():
        pytest.skip("needs TensorRT")
    if request.param == "torch":
        pytest.importorskip("torch")
        if machine:
            torch_cuda.install(monkeypatch, machine.driver)
    return request.param


@pytest.fixture
def open_backend(backend_name):
    def opened(model, thresholds):
        if backend_name == "torch":
            return closing(open_torch(model, thresholds))
        return closing(open_tensorrt(model, ensure_engine(model, None), thresholds))

    return opened
