"""The CPU backend, on ONNX Runtime."""

import time
from collections.abc import Sequence
from copy import copy

import cv2
import numpy as np
import onnx
import onnxruntime

from yolo_edge.detections import Detections, Thresholds
from yolo_edge.frames import Frame
from yolo_edge.graph import keep_only
from yolo_edge.onnx_model import INPUT_NAME, OnnxModel
from yolo_edge.runtime.backend import Pending
from yolo_edge.runtime.cpu_graph import select_anchors, widen_narrow_layers
from yolo_edge.runtime.decode import likely_anchors
from yolo_edge.runtime.postprocess import detections_among
from yolo_edge.runtime.preprocess import preprocess

_AVX_512 = 13  # OpenCV's number for it


def cpu_session(
    proto: onnx.ModelProto, *, pool_memory: bool = True
) -> onnxruntime.InferenceSession:
    """A session that computes exactly what the graph defines, Q/DQ nodes included."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.enable_cpu_mem_arena = pool_memory
    # The fused INT8 kernels saturate on x86 without VNNI, and round biases that TensorRT keeps.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    # Threads that spin between frames take the cores that decoding needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(
        proto.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


class CpuBackend:
    name = "cpu"
    # A batch is no quicker on a CPU, and would only delay its first frame.
    max_batch = 1

    def __init__(self, model: OnnxModel, thresholds: Thresholds) -> None:
        self._description = model.description
        self._thresholds = thresholds
        proto = copy(model.proto)
        if cv2.checkHardwareSupport(_AVX_512):
            widen_narrow_layers(proto)
        self._selects = select_anchors(proto, model.description, thresholds.conf)
        if not self._selects:
            keep_only(proto.graph, [head.output for head in model.description.heads])
        self._session = cpu_session(proto)
        spec = model.description.input
        self._input = np.empty((1, 3, spec.height, spec.width), np.float32)

    def detect(self, frames: Sequence[Frame]) -> list[Detections]:
        return [self._detect_one(frame)[0] for frame in frames]

    def start(self, frames: Sequence[Frame]) -> Pending:
        return self.detect(frames).copy

    def stage_seconds(self, frames: Sequence[Frame]) -> dict[str, float]:
        seconds = np.diff([self._detect_one(frame)[1] for frame in frames]).sum(0).tolist()
        return dict(zip(("preprocess", "network", "postprocess"), seconds, strict=True))

    def _detect_one(self, frame: Frame) -> tuple[Detections, list[float]]:
        """Also gives the clock's reading before, between and after the stages."""
        clock = [time.perf_counter()]
        place = preprocess(frame, self._description.input, self._input[0])
        clock.append(time.perf_counter())
        outputs = self._session.run(None, {INPUT_NAME: self._input})
        clock.append(time.perf_counter())
        if not self._selects:
            heads = [head[0] for head in outputs]
            outputs = likely_anchors(heads, self._description, self._thresholds.conf)
        numbers, rows = outputs
        found = detections_among(numbers, rows, self._description, self._thresholds, place)
        return found, [*clock, time.perf_counter()]

    def close(self) -> None:
        del self._session
