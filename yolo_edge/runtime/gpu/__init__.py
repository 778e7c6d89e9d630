"""The GPU backends: our kernels around a network that TensorRT or PyTorch computes.

Importing this package needs no GPU software. Its modules do, so they are imported late.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from yolo_edge.detections import Thresholds
from yolo_edge.engines.layers import EngineLayer
from yolo_edge.model.onnx_model import OnnxModel
from yolo_edge.runtime.backend import Backend
from yolo_edge.runtime.gpu.timing import median_seconds
from yolo_edge.support.errors import YoloEdgeError

if TYPE_CHECKING:
    from yolo_edge.runtime.gpu.device import Gpu
    from yolo_edge.runtime.gpu.tensorrt_network import TensorRtNetwork


def open_tensorrt(model: OnnxModel, engine: Path, thresholds: Thresholds) -> Backend:
    """Raises EngineLoadError if the engine does not load, or is not this model's."""
    with _importing():
        from yolo_edge.runtime.gpu.pipeline import GpuBackend
        from yolo_edge.runtime.gpu.tensorrt_network import TensorRtNetwork

    return GpuBackend(model, thresholds, lambda gpu: TensorRtNetwork(gpu, model, engine))


def open_torch(model: OnnxModel, thresholds: Thresholds) -> Backend:
    with _importing():
        from yolo_edge.runtime.gpu.pipeline import GpuBackend
        from yolo_edge.runtime.gpu.torch_network import TorchNetwork

    return GpuBackend(model, thresholds, lambda gpu: TorchNetwork(gpu, model))


def time_engines(*engines: tuple[OnnxModel, Path]) -> list[float]:
    """The median seconds, by CUDA events, that each engine takes for its smallest batch."""
    with loaded_engines(*engines) as (gpu, networks):
        from yolo_edge.runtime.gpu.pipeline import run_and_record

        runs = [run_and_record(gpu, one.capture, partial(one.enqueue, 1)) for one in networks]
        return median_seconds(gpu.seconds_of, runs)


def engine_layers(model: OnnxModel, engine: Path) -> list[EngineLayer]:
    with loaded_engines((model, engine)) as (_, [network]):
        return network.layers()


@contextmanager
def loaded_engines(
    *engines: tuple[OnnxModel, Path],
) -> Iterator[tuple["Gpu", list["TensorRtNetwork"]]]:
    """The bare networks of these models and their engines, on one stream."""
    with _importing():
        from yolo_edge.runtime.gpu.device import Gpu
        from yolo_edge.runtime.gpu.tensorrt_network import TensorRtNetwork

    with closing(Gpu()) as gpu, gpu.current:
        yield gpu, [TensorRtNetwork(gpu, model, engine) for model, engine in engines]


@contextmanager
def _importing() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise YoloEdgeError(
            f"The GPU's software does not load: {error}. Reinstall pycuda and cuda-bindings for "
            "this machine's CUDA and numpy (pip install --force-reinstall --no-cache-dir), or "
            "pass --backend cpu."
        ) from error
