"""Our TensorRT calls on one version's real bindings. test_bindings.py runs it once for each.

One process can load only one TensorRT, and the others' tests must see none.
"""

import sys
from pathlib import Path
from unittest.mock import MagicMock

import onnx
import pytest

from tests.engines.samples import quantised, small
from tests.engines.strict_bindings import Bindings
from yolo_edge.engines.builder import build_plan
from yolo_edge.engines.precision import implicit_int8
from yolo_edge.engines.target import Target
from yolo_edge.hardware.cuda_driver import GpuInfo
from yolo_edge.hardware.tensorrt_api import find_tensorrt, is_rtx, tensorrt_logger, tensorrt_version
from yolo_edge.support.errors import YoloEdgeError

trt = find_tensorrt()
RTX = is_rtx(trt)
MAJOR = None if RTX else tensorrt_version(trt)[0]
HAS_FLAGS = MAJOR in (8, 10)
ORIN = Target(f"TensorRT {trt.__version__}", GpuInfo("Orin", (8, 7), 8, 4))
BINDINGS = Bindings(trt)


def calls(label):
    return [call[2:] for call in BINDINGS.journal if call[0] == label]


def flags():
    return {flag.name for (flag,) in calls("IBuilderConfig.set_flag")} - {"REQUIRE_USER_ALLOCATION"}


def parsed():
    return onnx.load_model_from_string(calls("OnnxParser.parse")[-1][0]).graph


def per_layer(label):
    journal = BINDINGS.journal
    return {call[1].values["name"]: call[-1].name for call in journal if call[0] == label}


def tensor(name):
    return BINDINGS.make("ITensor", name=name, dtype=trt.DataType.FLOAT)


def layer_of(node):
    outputs = [tensor(name) for name in node.output]
    return BINDINGS.make(
        "ILayer", name=node.name, num_outputs=len(outputs), get_output=outputs.__getitem__
    )


def build(model, show_progress=print):
    return build_plan(trt, model, ORIN, show_progress)


@pytest.fixture(autouse=True)
def answers(tmp_path, monkeypatch):
    monkeypatch.setenv("YOLO_EDGE_CACHE", str(tmp_path))
    BINDINGS.journal.clear()
    BINDINGS.answers = {
        "Builder.num_DLA_cores": lambda: 2,
        "INetworkDefinition.num_layers": lambda: len(parsed().node),
        "INetworkDefinition.get_layer": lambda index: layer_of(parsed().node[index]),
        "INetworkDefinition.get_input": lambda index: tensor(parsed().input[index].name),
    }
    return BINDINGS.answers


def test_the_stand_ins_refuse_what_the_bindings_would():
    config = trt.Builder(tensorrt_logger(trt)).create_builder_config()
    for arguments in ((), (1,), (trt.DataType.HALF,), (trt.BuilderFlag.TF32, True)):
        with pytest.raises(TypeError):
            config.set_flag(*arguments)
    with pytest.raises(AttributeError):
        config.workspace = 1
    with pytest.raises(AttributeError):
        config.num_optimization_profiles = 1


def test_fp32_is_not_tf32_and_the_workspace_is_capped():
    assert build(small(precision="fp32")) == b"Builder.build_serialized_network"
    assert flags() == set()
    assert calls("IBuilderConfig.clear_flag") == [(trt.BuilderFlag.TF32,)]
    assert calls("IBuilderConfig.set_memory_pool_limit") == [(trt.MemoryPoolType.WORKSPACE, 2**29)]
    assert parsed().output[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT
    assert parsed().input[0].type.tensor_type.shape.dim[0].dim_value == 1
    assert calls("Builder.create_network") == [(int(MAJOR == 8),)]
    assert bool(calls("IBuilderConfig.set_compute_capability")) == RTX
    assert len(calls("IBuilderConfig.set_flag")) == RTX  # the one that lets a graph capture it


def test_batches_from_one_to_n_with_a_profile_for_one():
    build(small(max_batch=3))
    one, three = (1, 3, 16, 16), (3, 3, 16, 16)
    profiles = [("images", one, three, three)] + [("images", one, one, one)] * (not RTX)
    assert calls("IOptimizationProfile.set_shape") == profiles
    assert len(calls("IBuilderConfig.add_optimization_profile")) == len(profiles)
    assert bool(calls("IBuilderConfig.set_preview_feature")) == (MAJOR == 8)


def test_fp16_by_flags_or_by_types():
    build(small(fp32_nodes=("conv1",)))
    casts = [node.input[0] for node in parsed().node if node.op_type == "Cast"]
    if HAS_FLAGS:
        assert (flags(), casts) == ({"FP16", "OBEY_PRECISION_CONSTRAINTS"}, [])
        assert per_layer("ILayer.precision") == {"conv1": "FLOAT"}
        assert per_layer("ILayer.set_output_type") == {"conv1": "FLOAT"}
    else:
        assert (flags(), casts) == (set(), ["leaky0", "conv1"])


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (small(), {"images", "yolo8"}),
        (quantised(small()), {"images", "yolo8"}),
        (small(fp32_nodes=("conv7", "yolo8")), {"images"}),
        (small(precision="fp32"), set()),
    ],
)
def test_the_input_and_the_heads_are_fp16_where_that_is_safe(model, expected):
    build(model)
    if HAS_FLAGS:
        assert per_layer("ITensor.dtype") == dict.fromkeys(expected, "HALF")
    else:
        ports = (*parsed().input, *parsed().output)
        half = onnx.TensorProto.FLOAT16
        assert {p.name for p in ports if p.type.tensor_type.elem_type == half} == expected


@pytest.mark.skipif(not HAS_FLAGS, reason="the others take precision from the graph's types")
def test_a_layer_that_computes_indices_is_given_no_precision(answers):
    indices = BINDINGS.make("ITensor", name="indices", dtype=trt.DataType.INT32)
    layer = BINDINGS.make("ILayer", name="conv1", num_outputs=1, get_output=lambda _: indices)
    answers["INetworkDefinition.get_layer"] = lambda _: layer
    build(small(fp32_nodes=("conv1",)))
    assert not calls("ILayer.precision") and not calls("ILayer.set_output_type")


def test_int8_keeps_its_qdq_nodes():
    build(quantised(small()))
    assert flags() == ({"FP16", "INT8"} if HAS_FLAGS else set())
    assert "QuantizeLinear" in {node.op_type for node in parsed().node}
    assert not calls("IBuilderConfig.int8_calibrator")


def test_int8_on_dla():
    model = quantised(small(), leave=("conv1", "conv7"), dla_core=1, max_batch=2)
    build(model)
    assert calls("IBuilderConfig.default_device_type") == [(trt.DeviceType.DLA,)]
    assert calls("IBuilderConfig.DLA_core") == [(1,)]
    assert "GPU_FALLBACK" in flags()
    assert parsed().input[0].type.tensor_type.shape.dim[0].dim_value == 2
    assert not calls("IOptimizationProfile.set_shape")
    assert ("QuantizeLinear" in {node.op_type for node in parsed().node}) != HAS_FLAGS
    if HAS_FLAGS:
        assert flags() == {"FP16", "INT8", "GPU_FALLBACK", "OBEY_PRECISION_CONSTRAINTS"}
        assert per_layer("ILayer.precision") == {"conv1": "HALF", "conv7": "HALF"}
        assert not calls("IBuilderConfig.int8_calibrator")
        ranged = [call[1:] for call in BINDINGS.journal if call[0] == "ITensor.set_dynamic_range"]
        scales = implicit_int8(model.proto).scales
        assert {tensor.name: (low, high) for tensor, low, high in ranged} == {
            name: (-127 * scale, 127 * scale) for name, scale in scales.items()
        }


def assert_overrides_exist(instance):
    [base] = type(instance).__bases__
    assert all(hasattr(base, name) for name in vars(type(instance)) if name[0] != "_")


def test_a_core_that_the_device_lacks():
    with pytest.raises(YoloEdgeError, match=r"no DLA core 2\. Export with --dla 0 or --dla 1"):
        build(small(dla_core=2))


@pytest.mark.skipif(MAJOR == 8, reason="8.6 reports no progress")
def test_progress_follows_the_longest_phase():
    shown = []
    build(small(), shown.append)
    [(monitor,)] = calls("IBuilderConfig.progress_monitor")
    assert_overrides_exist(monitor)
    base = trt.IProgressMonitor
    base.phase_start(monitor, "Timing nodes", "Building", 90)
    base.phase_start(monitor, "Reformats", "Timing nodes", 2)
    assert base.step_complete(monitor, "Reformats", 0)
    base.phase_finish(monitor, "Reformats")
    assert base.step_complete(monitor, "Reformats", 1)  # A late step must not cancel the build.
    assert base.step_complete(monitor, "Timing nodes", 0)
    assert shown == ["Timing nodes 1/90"]


def test_the_timing_cache_is_reused_unless_refused(answers):
    build(small())
    verdicts = iter((False, True))
    answers["IBuilderConfig.set_timing_cache"] = lambda *_: next(verdicts)
    build(small())
    expected = [(b"",), (b"ITimingCache.serialize",), (b"",)]
    assert calls("IBuilderConfig.create_timing_cache") == ([] if RTX else expected)


def test_a_failed_build_keeps_its_timings(answers, tmp_path):
    answers["Builder.build_serialized_network"] = lambda *_: None
    with pytest.raises(YoloEdgeError, match="could not build"):
        build(small())
    assert len(list(tmp_path.glob("timing/*"))) == (not RTX)


def test_a_refused_graph(answers):
    answers |= {"OnnxParser.parse": lambda _: False, "OnnxParser.num_errors": lambda: 1}
    with pytest.raises(YoloEdgeError, match="cannot read the model"):
        build(small())
    assert "__str__" in vars(trt.ParserError)


@pytest.mark.parametrize("dla_core", [None, 1])
def test_the_runtime(answers, monkeypatch, dla_core):
    for name in ("pycuda", "pycuda.driver", "cuda", "cuda.bindings"):
        monkeypatch.setitem(sys.modules, name, MagicMock())
    from yolo_edge.runtime.gpu import tensorrt_network

    batch = -1 if dla_core is None else 2
    shapes = {"images": (batch, 3, 16, 16), "yolo8": (batch, 6, 16, 16)}
    answers |= {
        "Runtime.num_DLA_cores": lambda: 2,
        "ICudaEngine.num_optimization_profiles": lambda: 2,
        "ICudaEngine.num_io_tensors": lambda: len(shapes),
        "ICudaEngine.get_tensor_name": list(shapes).__getitem__,
        "ICudaEngine.get_tensor_shape": shapes.get,
        "ICudaEngine.get_tensor_dtype": lambda _: trt.DataType.FLOAT,
        "ICudaEngine.get_tensor_format": lambda _: trt.TensorFormat.LINEAR,
    }
    gpu = MagicMock(stream_handle=7, allocate=lambda _: 256)
    model = small(max_batch=2, dla_core=dla_core)
    network = tensorrt_network.TensorRtNetwork(gpu, model, Path(__file__))
    network.enqueue(2)
    assert calls("IExecutionContext.execute_async_v3") == [(7,)]
    report = '{"Layers": [{"Name": "conv0", "Inputs": [{"Datatype": "Int8"}]}]}'
    answers["EngineInspector.get_engine_information"] = lambda _: report
    assert [(layer.name, layer.precision) for layer in network.layers()] == [("conv0", "int8")]
    assert len(calls("EngineInspector.execution_context")) == 1
    chosen = calls("IExecutionContext.set_optimization_profile_async")
    assert chosen == ([(1, 7)] if dla_core is None else [])
