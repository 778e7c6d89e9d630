"""The calls that make TensorRT 8.6, 10, 11 or TensorRT-RTX build an engine."""

import logging
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import onnx

from yolo_edge.engines.precision import fp16_ports, fp32_node_names, implicit_int8, typed_fp16
from yolo_edge.engines.target import Target
from yolo_edge.hardware.tensorrt_api import is_rtx, tensorrt_logger, tensorrt_version
from yolo_edge.model.description import BuildOptions
from yolo_edge.model.onnx_model import INPUT_NAME, OnnxModel
from yolo_edge.support.cache import cache_folder
from yolo_edge.support.errors import NoDlaError, YoloEdgeError
from yolo_edge.support.files import write_atomically

log = logging.getLogger(__name__)

# TensorRT takes a tensor's scale to be its range divided by this.
_INT8_PEAK = 127


def build_plan(
    trt: ModuleType, model: OnnxModel, target: Target, show_progress: Callable[[str], None]
) -> bytes:
    """A serialized engine. Nothing can interrupt this, so it runs in a child process."""
    build = _Build(trt, model.build, target)
    build.read(model)
    if hasattr(trt, "IProgressMonitor"):
        build.report_to(show_progress)
    # TensorRT-RTX times nothing while it builds.
    return build.run() if is_rtx(trt) else build.run_with_timing_cache()


class _Build:
    """Holds every object that TensorRT points to, so that none is freed before the build ends."""

    def __init__(self, trt: ModuleType, options: BuildOptions, target: Target) -> None:
        self._trt, self._options, self._target = trt, options, target
        try:
            self._builder = trt.Builder(tensorrt_logger(trt))
        except TypeError as error:  # how the bindings report that they were given no builder
            raise YoloEdgeError(
                f"{target.tensorrt} cannot start. Check that it suits this GPU and its driver."
            ) from error
        self._config = config = self._builder.create_builder_config()
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, target.workspace_bytes)
        # The inspector knows a layer's precision only at this level.
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
        # On by default, and it would leave FP32 with FP16's 10-bit mantissa.
        config.clear_flag(trt.BuilderFlag.TF32)
        flags = 0
        if is_rtx(trt):
            if target.gpu:  # The default, Ampere and later, would leave out Turing.
                config.num_compute_capabilities = 1
                config.set_compute_capability(trt.ComputeCapability.CURRENT, 0)
            # Without it, the engine's work cannot be captured in a CUDA graph.
            if hasattr(trt.BuilderFlag, "REQUIRE_USER_ALLOCATION"):
                config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)
        elif tensorrt_version(trt) < (10,):
            flags = 1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH)
            # The runtime has a context for each batch size, and they share profiles.
            config.set_preview_feature(trt.PreviewFeature.PROFILE_SHARING_0806, True)
        if options.dla_core is not None:
            self._use_dla(options.dla_core)
        self._network = self._builder.create_network(flags)
        self._parser = trt.OnnxParser(self._network, tensorrt_logger(trt))

    def _use_dla(self, core: int) -> None:
        trt, cores = self._trt, self._builder.num_DLA_cores
        if not cores:
            raise NoDlaError(
                f"The model is exported for DLA, but {self._target.tensorrt} finds no DLA here. "
                "It takes an AGX Orin or Orin NX, with TensorRT 8.6 to 10.7, or an AGX Orin with "
                "11.4.1. Export without --dla to use the GPU."
            )
        if core not in range(cores):
            choices = " or ".join(f"--dla {number}" for number in range(cores))
            raise YoloEdgeError(f"This device has no DLA core {core}. Export with {choices}.")
        self._config.default_device_type = trt.DeviceType.DLA
        self._config.DLA_core = core
        self._config.set_flag(trt.BuilderFlag.GPU_FALLBACK)

    def read(self, model: OnnxModel) -> None:
        if self._options.precision == "fp32":
            self._parse(model.proto)
        elif hasattr(self._trt.BuilderFlag, "FP16"):
            self._read_with_flags(model)
        else:
            self._parse(typed_fp16(model.proto, fp32_node_names(model)))

    def _read_with_flags(self, model: OnnxModel) -> None:
        trt, int8 = self._trt, self._options.precision == "int8"
        self._config.set_flag(trt.BuilderFlag.FP16)
        if int8:
            self._config.set_flag(trt.BuilderFlag.INT8)
        proto, forced, scales = model.proto, {}, {}
        if int8 and self._options.dla_core is not None:
            implicit = implicit_int8(proto)
            proto, scales = implicit.proto, implicit.scales
            forced = dict.fromkeys(implicit.fp16_nodes, trt.DataType.HALF)
        self._parse(proto)
        fp32_nodes = fp32_node_names(model)
        self._force(forced | dict.fromkeys(fp32_nodes, trt.DataType.FLOAT))
        halved = fp16_ports(proto, fp32_nodes)
        for tensor in self._tensors():
            # The flags leave the input and the outputs in FP32, which doubles their traffic.
            if tensor.name in halved:
                tensor.dtype = trt.DataType.HALF
            if tensor.name in scales:
                self._set_range(tensor, _INT8_PEAK * scales[tensor.name])

    def _tensors(self) -> Iterator[Any]:
        """The input, and every layer's outputs. The parser gives each its name in the graph."""
        yield self._network.get_input(0)
        for layer in self._layers():
            yield from map(layer.get_output, range(layer.num_outputs))

    def _layers(self) -> Iterator[Any]:
        return map(self._network.get_layer, range(self._network.num_layers))

    def _set_range(self, tensor: Any, peak: float) -> None:
        if not tensor.set_dynamic_range(-peak, peak):
            raise YoloEdgeError(f"{self._target.tensorrt} refuses the range of {tensor.name}.")

    def _force(self, precisions: dict[str, Any]) -> None:
        """The parser gives each layer its node's name."""
        kinds = self._trt.DataType
        for layer in self._layers():
            if layer.name not in precisions:
                continue
            types = [layer.get_output(index).dtype for index in range(layer.num_outputs)]
            floats = [i for i, kind in enumerate(types) if kind in (kinds.FLOAT, kinds.HALF)]
            # TensorRT refuses a float precision for a layer that computes indices or truth values.
            if not floats:
                continue
            self._config.set_flag(self._trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
            layer.precision = precisions[layer.name]
            # Else the result could still be stored as FP16, and overflow there.
            if precisions[layer.name] == kinds.FLOAT:
                for index in floats:
                    layer.set_output_type(index, kinds.FLOAT)

    def _parse(self, proto: onnx.ModelProto) -> None:
        batch = self._options.max_batch
        static = batch == 1 or self._options.dla_core is not None
        # The parser may point into this until the build ends.
        self._onnx = (_with_batch(proto, batch) if static else proto).SerializeToString()
        if not self._parser.parse(self._onnx):
            faults = (self._parser.get_error(index) for index in range(self._parser.num_errors))
            raise YoloEdgeError(
                f"{self._target.tensorrt} cannot read the model:\n" + "\n".join(map(str, faults))
            )
        if static:
            return
        image = [axis.dim_value for axis in proto.graph.input[0].type.tensor_type.shape.dim[1:]]
        # Cameras seldom arrive together, so a second profile gets the best kernels for one frame.
        # TensorRT-RTX needs none: it specialises its kernels for each shape as it loads them.
        for most in [batch] if is_rtx(self._trt) else [batch, 1]:
            profile = self._builder.create_optimization_profile()
            profile.set_shape(INPUT_NAME, (1, *image), (most, *image), (most, *image))
            self._config.add_optimization_profile(profile)

    def report_to(self, show_progress: Callable[[str], None]) -> None:
        self._monitor = _monitor(self._trt, show_progress)
        self._config.progress_monitor = self._monitor

    def run(self) -> bytes:
        plan = self._builder.build_serialized_network(self._network, self._config)
        if plan is None:
            raise YoloEdgeError(f"{self._target.tensorrt} could not build the engine.")
        return bytes(plan)

    def run_with_timing_cache(self) -> bytes:
        path = cache_folder("timing") / f"{self._target.digest}.cache"
        # A cache that TensorRT refuses is replaced by an empty one.
        for content in (path.read_bytes() if path.is_file() else b"", b""):
            cache = self._config.create_timing_cache(content)
            if cache is not None and self._config.set_timing_cache(cache, False):
                break
        try:
            return self.run()
        finally:
            # Also after a failure, since the next attempt shares most of its layers.
            try:
                write_atomically(path, bytes(cache.serialize()))
            except OSError as error:
                log.warning("The timing cache was not saved, so builds are slower: %s", error)


def _with_batch(proto: onnx.ModelProto, batch: int) -> onnx.ModelProto:
    fixed = onnx.ModelProto()
    fixed.CopyFrom(proto)
    del fixed.graph.value_info[:]
    for value in (*fixed.graph.input, *fixed.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = batch
    return fixed


def _monitor(trt: ModuleType, show: Callable[[str], None]) -> Any:
    totals: dict[str, int] = {}

    class Monitor(trt.IProgressMonitor):  # type: ignore[misc,name-defined]
        def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
            totals[phase_name] = num_steps

        def step_complete(self, phase_name: str, step: int) -> bool:
            # The bindings take an exception here for a request to cancel, and TensorRT's threads
            # may finish a phase at any time. Hence the copy.
            running = totals.copy()
            # Of the nested phases, the one with the most steps says best how far along it is.
            if phase_name in running and running[phase_name] == max(running.values()):
                show(f"{phase_name} {step + 1}/{running[phase_name]}")
            return True

        def phase_finish(self, phase_name: str) -> None:
            totals.pop(phase_name, None)

    return Monitor()
