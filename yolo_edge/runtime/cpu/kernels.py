"""Which library computes a model on this CPU, and in which precision."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import cv2
import onnx
from numpy.typing import NDArray

from yolo_edge.model.onnx_model import OnnxModel
from yolo_edge.runtime.cpu import openvino
from yolo_edge.support.errors import YoloEdgeError

# A compiled graph. Any thread may call it, and its results last until that thread's next call.
Program: TypeAlias = Callable[..., Sequence[NDArray[Any]]]
SIMULATED_INT8 = "simulated INT8"


@dataclass(frozen=True)
class Kernels:
    """`compile` takes a graph, and how many frames at once are to share the cores."""

    precision: str
    compile: Callable[[onnx.ModelProto, int], Program]
    # The process in which they work, if they do not survive a fork.
    process: int | None = None


def fastest_kernels(model: OnnxModel) -> Kernels:
    """OpenVINO where it is installed and gives the model's results, else ONNX Runtime."""
    if model.why_cpu_only() or not openvino.is_usable():
        return exact_kernels(model)
    number_type = "f32"
    if model.build.precision == "int8":
        precision = SIMULATED_INT8 if openvino.int8_saturates() else "INT8"
    elif model.build.precision == "fp16" and _survives_bf16(model) and openvino.has_bf16():
        precision, number_type = "BF16", "bf16"
    else:
        precision = "FP32"
    return Kernels(precision, partial(openvino.compile_graph, number_type), os.getpid())


def _survives_bf16(model: OnnxModel) -> bool:
    """bfloat16 has two or three digits, too few for a graph that computes its own positions."""
    return not (model.keeps_box_arithmetic or model.description.has_queries)


def exact_kernels(model: OnnxModel) -> Kernels:
    if model.why_cpu_only():
        return Kernels("INT8 by another tool", _on_onnx_runtime)
    return Kernels(SIMULATED_INT8 if model.build.precision == "int8" else "FP32", _on_onnx_runtime)


def float32_program(proto: onnx.ModelProto) -> Program:
    """A graph with no Q/DQ nodes, on whichever library is quicker, for one input at a time."""
    if openvino.is_usable():
        with suppress(openvino.UnsupportedGraphError):
            return openvino.compile_graph("f32", proto, 1)
    return _on_onnx_runtime(proto, 1)


def _on_onnx_runtime(proto: onnx.ModelProto, frames_at_once: int) -> Program:
    from yolo_edge.runtime.reference import ONNX_RUNTIME_ERRORS, cpu_session

    def explained(call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        try:
            return call(*arguments, **options)
        except ONNX_RUNTIME_ERRORS as error:
            raise YoloEdgeError(
                f"ONNX Runtime cannot run this model. If it is damaged, export it again.\n{error}"
            ) from error

    threads = 0 if frames_at_once == 1 else -(-cv2.getNumberOfCPUs() // frames_at_once)
    session = explained(cpu_session, proto, threads=threads)
    names = [value.name for value in proto.graph.input]
    return lambda *inputs: explained(session.run, None, dict(zip(names, inputs, strict=True)))
