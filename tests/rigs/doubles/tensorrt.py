"""A strict TensorRT runtime that computes with ONNX Runtime, on the driver double's streams.

A plan is an exported model's bytes. Its build options decide what the engine is like: FP16 ports
where the builder asks for them, and a static batch for batch 1 or DLA. What the real one refuses,
this refuses too.
"""

import ctypes
import enum
import json
import tempfile
import weakref
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np

from yolo_edge.engines.precision import fp16_ports, fp32_node_names
from yolo_edge.model.onnx_model import INPUT_NAME, OnnxModel
from yolo_edge.runtime.reference import cpu_session
from yolo_edge.support.errors import YoloEdgeError

DataType = enum.Enum("DataType", {"FLOAT": np.float32, "HALF": np.float16})
TensorFormat = enum.Enum("TensorFormat", "LINEAR")
ProfilingVerbosity = enum.Enum("ProfilingVerbosity", "NONE")
Strategy = enum.Enum("ExecutionContextAllocationStrategy", "STATIC USER_MANAGED")
SCRATCH_BYTES = 4096


class ILogger:
    INTERNAL_ERROR, ERROR, WARNING = range(3)


class TensorRt(ModuleType):
    """The module. Tests may set `dla_cores`, and `sabotage` to a function that is called at each
    enqueue and makes it fail by returning True. `spoil` is given each batch's heads to change, and
    `profiles_run` collects each (batch, optimisation profile) that was computed."""

    def __init__(self, driver, version):
        super().__init__("tensorrt")
        self.__spec__ = ModuleSpec("tensorrt", None)
        self.__version__ = version
        self.driver = driver
        self.is_8 = version.startswith("8.")
        self.dla_cores = 2
        self.sabotage = lambda: False
        self.spoil = lambda heads: None
        self.profiles_run = set()
        self.alive = weakref.WeakSet()
        self.Builder = None
        self.ILogger = ILogger
        self.LayerInformationFormat = SimpleNamespace(JSON="json")
        self.DataType, self.TensorFormat = DataType, TensorFormat
        self.ProfilingVerbosity = ProfilingVerbosity
        self.Runtime = lambda logger: Runtime(self, logger)
        if not self.is_8:
            self.ExecutionContextAllocationStrategy = Strategy


class _Object:
    __slots__ = ("__weakref__", "_logger", "_trt")

    def __init__(self, trt, logger):
        assert trt.driver.has_context(), "TensorRT needs a current context"
        self._trt, self._logger = trt, logger
        trt.alive.add(self)

    def _refuse(self, message):
        self._logger.log(ILogger.ERROR, message)
        return False


class Runtime(_Object):
    __slots__ = ("DLA_core",)

    def __init__(self, trt, logger):
        super().__init__(trt, logger)
        self.DLA_core = -1

    @property
    def num_DLA_cores(self):
        return self._trt.dla_cores

    def deserialize_cuda_engine(self, plan):
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(plan)
            try:
                model = OnnxModel.load(Path(file.name))
            except YoloEdgeError:
                self._refuse("Serialization assertion failed.")
                return None
        assert model.build.dla_core in (None, self.DLA_core), "the DLA core was not chosen"
        return (Engine8 if self._trt.is_8 else Engine10)(self, model)


class _Engine(_Object):
    def __init__(self, runtime, model):
        super().__init__(runtime._trt, runtime._logger)
        self._runtime = weakref.ref(runtime)
        self._build = build = model.build
        self._halved = fp16_ports(model.proto, fp32_node_names(model))
        self._session = cpu_session(model.proto)
        batch = build.max_batch if build.max_batch == 1 or build.dla_core is not None else -1
        self._shapes = {
            tensor.name: (batch, *tensor.shape[1:])
            for tensor in (*self._session.get_inputs(), *self._session.get_outputs())
        }
        self.num_io_tensors = len(self._shapes)
        self.num_optimization_profiles = 2 if batch == -1 else 1

    def create_engine_inspector(self):
        return Inspector(self)

    def get_tensor_name(self, index):
        return list(self._shapes)[index]

    def get_tensor_shape(self, name):
        return self._shapes[name]

    def get_tensor_format(self, name):
        return TensorFormat.LINEAR

    def get_tensor_dtype(self, name):
        # A head that must be computed in FP32 stays so, and the heads then differ in type.
        half = self._build.precision != "fp32" and name in self._halved
        return DataType.HALF if half else DataType.FLOAT


class Inspector:
    __slots__ = ("_engine", "execution_context")

    def __init__(self, engine):
        self._engine, self.execution_context = engine, None

    def get_engine_information(self, form):
        assert form == "json"
        profiles = self._engine.num_optimization_profiles
        known = profiles == 1 or self.execution_context
        kind = self._engine._build.precision if known else "N/A due to dynamic shapes"
        layers = [
            {"Name": name + suffix, "LayerType": role, "Inputs": [{"Format/Datatype": kind}]}
            for suffix in ("", " [profile 1]")[:profiles]
            for name, role in (("copy", "Reformat"), ("network", "CaskConvolution"))
        ]
        return json.dumps({"Layers": layers})


class Engine8(_Engine):
    device_memory_size = SCRATCH_BYTES

    def create_execution_context_without_device_memory(self):
        return Context8(self)


class Engine10(_Engine):
    device_memory_size_v2 = SCRATCH_BYTES

    def create_execution_context(self, strategy):
        assert strategy is Strategy.USER_MANAGED
        return Context10(self)


class _Context(_Object):
    __slots__ = (
        "_addresses",
        "_batch",
        "_changes",
        "_engine",
        "_profile",
        "_ran",
        "_scratch",
        "nvtx_verbosity",
    )

    def __init__(self, engine):
        super().__init__(engine._trt, engine._logger)
        self._engine = weakref.ref(engine)
        self._batch = engine._shapes[INPUT_NAME][0]
        self._addresses = {}
        self._scratch = None
        self._changes = 0
        self._ran = None
        self._profile = 0

    def set_optimization_profile_async(self, profile, stream_handle):
        assert type(stream_handle) is int
        assert not self._changes, "the profile must be chosen before any shape or address"
        if profile not in range(self._engine().num_optimization_profiles):
            return self._refuse(f"There is no profile {profile}.")
        self._profile = profile
        return True

    def set_input_shape(self, name, shape):
        engine = self._engine()
        declared = engine._shapes[INPUT_NAME]
        most = (engine._build.max_batch, 1)[self._profile]
        batches = range(1, most + 1) if declared[0] == -1 else declared[:1]
        if name != INPUT_NAME or shape[0] not in batches or tuple(shape[1:]) != declared[1:]:
            return self._refuse(f"{shape} does not satisfy any optimization profile.")
        self._batch = shape[0]
        self._changes += 1
        return True

    def set_tensor_address(self, name, memory):
        assert type(memory) is int
        if name not in self._engine()._shapes or memory % 256:
            return self._refuse(f"Invalid name or misaligned address for {name}.")
        self._addresses[name] = memory
        self._changes += 1
        return True

    def execute_async_v3(self, stream_handle):
        driver, engine = self._trt.driver, self._engine()
        assert type(stream_handle) is int
        if self._addresses.keys() != engine._shapes.keys() or self._batch < 1 or not self._scratch:
            return self._refuse("An address, an input shape or the device memory is not set.")
        if self._trt.sabotage():
            return self._refuse("Error Code 1: Cuda Runtime.")
        if driver.capturing():
            if engine._build.dla_core is not None:
                return True  # The worst case: the graph is made, and lacks the network.
            if self._ran != self._changes:
                # The first enqueue after a change allocates, which spoils a capture.
                driver.library.cuMemAlloc_v2(ctypes.byref(ctypes.c_size_t()), ctypes.c_size_t(1))
        self._ran = changes = self._changes
        context = weakref.ref(self)
        return driver.enqueue(stream_handle, lambda: context()._compute(changes))

    def _compute(self, changes):
        driver, engine = self._trt.driver, self._engine()
        assert engine and engine._runtime(), "the engine or its runtime is gone"
        assert changes == self._changes, "the context changed after it was enqueued or captured"
        driver.array(self._scratch, SCRATCH_BYTES, np.uint8).fill(0xFF)
        tensors = {
            name: driver.array(
                self._addresses[name],
                (self._batch, *shape[1:]),
                engine.get_tensor_dtype(name).value,
            )
            for name, shape in engine._shapes.items()
        }
        images = tensors.pop(INPUT_NAME).astype(np.float32)
        # One at a time, so that the numbers are exactly the CPU backend's.
        for index, image in enumerate(images):
            results = engine._session.run(list(tensors), {INPUT_NAME: image[None]})
            for head, result in zip(tensors.values(), results, strict=True):
                head[index] = result[0]
        self._trt.spoil(list(tensors.values()))
        self._trt.profiles_run.add((self._batch, self._profile))


class Context8(_Context):
    __slots__ = ()
    device_memory = property(fset=lambda self, memory: setattr(self, "_scratch", memory))


class Context10(_Context):
    __slots__ = ()

    def set_device_memory(self, memory, size):
        assert size >= SCRATCH_BYTES
        self._scratch = memory
