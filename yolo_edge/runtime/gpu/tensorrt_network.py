"""The network as a TensorRT engine."""

from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pycuda.driver as cuda
from numpy.typing import NDArray

from yolo_edge.engines.layers import EngineLayer, inspected_layers
from yolo_edge.hardware.tensorrt_api import find_tensorrt, is_rtx, tensorrt_logger
from yolo_edge.model.onnx_model import INPUT_NAME, OnnxModel
from yolo_edge.runtime.backends.tensorrt import BACKEND
from yolo_edge.runtime.gpu.device import Gpu
from yolo_edge.runtime.gpu.graphs import Enqueue, capture
from yolo_edge.runtime.gpu.network import DeviceArray, tensor_shapes
from yolo_edge.support.errors import EngineLoadError, GpuError, YoloEdgeError

# The builder's first profile is tuned for the full batch, and any second one for one frame.
_SINGLE_FRAME_PROFILE = 1


class TensorRtNetwork:
    name = BACKEND.name
    _runtime: Any = None
    _engine: Any = None
    _rtx_config: Any = None

    def __init__(self, gpu: Gpu, model: OnnxModel, path: Path) -> None:
        trt = find_tensorrt()
        if trt is None:
            raise YoloEdgeError(f"{path} cannot run, because TensorRT is not installed.")
        self.precision = model.build.precision.upper()
        self._trt = trt
        self._gpu = gpu
        self._path = path
        self._on_dla = model.build.dla_core is not None
        self._contexts: list[Any] = []
        gpu.on_close(self._release)

        self._load(trt, model.build.dla_core)
        max_batch = model.build.max_batch
        self.tensors = self._allocate(trt, tensor_shapes(model.description, max_batch))
        # A graph holds its context's state, so each batch size has a context. They never run at
        # once, and share their scratch memory. A static engine always computes its whole batch.
        size = self._scratch_size()
        scratch = gpu.allocate(size)
        if self._engine.get_tensor_shape(INPUT_NAME)[0] == max_batch:
            self._contexts += [self._context_for(trt, None, scratch)] * max_batch
        else:
            for batch in range(1, max_batch + 1):
                self._contexts.append(self._context_for(trt, batch, scratch))

    def enqueue(self, batch: int) -> None:
        context = self._contexts[batch - 1]
        if not context.execute_async_v3(self._gpu.stream_handle):
            raise GpuError(f"TensorRT could not run {self._path}. Its own message is above.")

    def capture(self, work: Enqueue) -> Enqueue:
        # Work for the DLA does not go through the stream, so a graph would leave it out.
        return work if self._on_dla else capture(self._gpu, work)

    def compute(self, images: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """The heads for a batch of network inputs in host memory. It is for checks, not frames."""
        stream, tensors = self._gpu.stream, dict(self.tensors)
        target = tensors.pop(INPUT_NAME)
        images = np.ascontiguousarray(images, target.dtype)
        cuda.memcpy_htod_async(target.address, images, stream)
        self.enqueue(len(images))
        heads = {}
        for name, tensor in tensors.items():
            heads[name] = np.empty((len(images), *tensor.shape[1:]), tensor.dtype)
            cuda.memcpy_dtoh_async(heads[name], tensor.address, stream)
        stream.synchronize()
        return heads

    def layers(self) -> list[EngineLayer]:
        """The layers that TensorRT really made for the full batch."""
        inspector = self._engine.create_engine_inspector()
        # With a free batch axis and no context, it does not give the tensors' types.
        inspector.execution_context = self._contexts[-1]
        report = inspector.get_engine_information(self._trt.LayerInformationFormat.JSON)
        return inspected_layers(report)

    def _load(self, trt: ModuleType, dla_core: int | None) -> None:
        self._runtime = trt.Runtime(tensorrt_logger(trt))
        if dla_core is not None:
            if dla_core >= self._runtime.num_DLA_cores:
                raise YoloEdgeError(
                    f"The model is exported for DLA core {dla_core}, but this device has "
                    f"{self._runtime.num_DLA_cores} cores. Export it again without --dla."
                )
            self._runtime.DLA_core = dla_core
        self._engine = self._runtime.deserialize_cuda_engine(self._path.read_bytes())
        if self._engine is None:
            raise EngineLoadError(f"TensorRT {trt.__version__} cannot load {self._path}.")
        if is_rtx(trt):
            self._rtx_config = config = self._engine.create_runtime_config()
            config.set_execution_context_allocation_strategy(
                trt.ExecutionContextAllocationStrategy.USER_MANAGED
            )
            # By default a shape starts on slow stand-by kernels, which a graph would keep for ever.
            config.dynamic_shapes_kernel_specialization_strategy = (
                trt.DynamicShapesKernelSpecializationStrategy.EAGER
            )

    def _allocate(
        self, trt: ModuleType, shapes: dict[str, tuple[int, ...]]
    ) -> dict[str, DeviceArray]:
        """Checks the engine against the description, which the kernels trust for every address."""
        names = [self._engine.get_tensor_name(i) for i in range(self._engine.num_io_tensors)]
        self._expect(set(names) == set(shapes), f"its tensors are {', '.join(names)}")
        tensors = {}
        for name, shape in shapes.items():
            found = tuple(self._engine.get_tensor_shape(name))
            self._expect(found in (shape, (-1, *shape[1:])), f"{name} is {found}, not {shape}")
            kind = self._engine.get_tensor_dtype(name)
            half = kind == trt.DataType.HALF
            self._expect(half or kind == trt.DataType.FLOAT, f"{name} has type {kind}")
            layout = self._engine.get_tensor_format(name)
            self._expect(layout == trt.TensorFormat.LINEAR, f"{name} has format {layout}")
            tensors[name] = DeviceArray.zeros(self._gpu, shape, np.float16 if half else np.float32)
        return tensors

    def _scratch_size(self) -> int:
        if hasattr(self._engine, "device_memory_size_v2"):
            return int(self._engine.device_memory_size_v2)
        return int(self._engine.device_memory_size)

    def _context_for(self, trt: ModuleType, batch: int | None, scratch: int) -> Any:
        if self._rtx_config is not None:
            context = self._engine.create_execution_context(self._rtx_config)
        elif hasattr(trt, "ExecutionContextAllocationStrategy"):
            strategy = trt.ExecutionContextAllocationStrategy.USER_MANAGED
            context = self._engine.create_execution_context(strategy)
        else:
            context = self._engine.create_execution_context_without_device_memory()
        if context is None:
            raise GpuError(f"TensorRT could not prepare {self._path}. The GPU may lack memory.")
        if batch == 1 and self._engine.num_optimization_profiles > _SINGLE_FRAME_PROFILE:
            stream = self._gpu.stream_handle
            chosen = context.set_optimization_profile_async(_SINGLE_FRAME_PROFILE, stream)
            self._expect(chosen, "it refuses its profile for one frame")
        if batch is not None:
            shape = (batch, *self.tensors[INPUT_NAME].shape[1:])
            self._expect(context.set_input_shape(INPUT_NAME, shape), f"it refuses batch {batch}")
        if hasattr(context, "set_device_memory"):
            context.set_device_memory(scratch, self._scratch_size())
        else:
            context.device_memory = scratch
        context.nvtx_verbosity = trt.ProfilingVerbosity.NONE
        for name, tensor in self.tensors.items():
            self._expect(context.set_tensor_address(name, tensor.address), f"it refuses {name}")
        return context

    def _expect(self, holds: bool, otherwise: str) -> None:
        if not holds:
            raise EngineLoadError(f"{self._path} is not this model's engine: {otherwise}.")

    def _release(self) -> None:
        # TensorRT requires this order.
        self._contexts.clear()
        self._rtx_config = None
        self._engine = None
        self._runtime = None
