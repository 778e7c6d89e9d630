"""Holds each stage of an export to the one before: ONNX to PyTorch, the engine to ONNX."""

import logging
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from yolo_edge.calibration.agreement import FEWEST_OBJECTS, LEAST_SCORE, clear_objects, compare
from yolo_edge.calibration.inference import raw_heads
from yolo_edge.calibration.pictures import Picture
from yolo_edge.darknet.model import DarknetModel
from yolo_edge.detections import Detections, Thresholds
from yolo_edge.errors import YoloEdgeError
from yolo_edge.export.engine import ensure_engine
from yolo_edge.exporting.report import EngineReport
from yolo_edge.frames import Frame
from yolo_edge.onnx_model import OnnxModel
from yolo_edge.runtime.backend import Backend
from yolo_edge.runtime.choice import choose_backend
from yolo_edge.runtime.cpu import CpuBackend
from yolo_edge.runtime.gpu import layer_precisions, open_tensorrt, time_engine

log = logging.getLogger(__name__)

# As a share of the largest logit. Float32's own error is a hundredth of this.
_PYTORCH_TOLERANCE = 1e-3
# Per cent of the AP. An engine rounds differently from the CPU, which shows as up to about one.
_ENGINE_TOLERANCE = 3.0


def check_against_pytorch(model: OnnxModel, source: DarknetModel, picture: Picture) -> float | None:
    """The largest difference in any logit, or None where PyTorch is not installed."""
    if find_spec("torch") is None:
        return None
    import torch

    from yolo_edge.train.network import Network

    network = Network(source.graph).eval()
    network.load_weights(source.weights)
    with torch.no_grad():
        expected = [head[0].numpy() for head in network(torch.from_numpy(picture.tensor()[None]))]
    (written,) = raw_heads(model.proto, model.description, [picture])
    error = float(np.max([np.abs(a - b).max() for a, b in zip(expected, written, strict=True)]))
    if not error <= _PYTORCH_TOLERANCE * max(1, *(np.abs(head).max() for head in expected)):
        raise YoloEdgeError(f"The ONNX graph's outputs differ from PyTorch's by up to {error:.3g}.")
    return error


def check_engine(
    model: OnnxModel, engine: Path, pictures: list[Picture], in_fp16: OnnxModel | None
) -> EngineReport:
    """Where the engine can run, compares it with the ONNX model and times it beside `in_fp16`."""
    try:
        choose_backend("tensorrt")
    except YoloEdgeError as error:
        log.info("The engine cannot be checked here. %s", error)
        return EngineReport(engine.name)
    thresholds = Thresholds(LEAST_SCORE)
    expected = _detect(CpuBackend(model, thresholds), pictures)
    found = _detect(open_tensorrt(model, engine, thresholds), pictures)
    drop = compare(expected, found).drop if clear_objects(expected) >= FEWEST_OBJECTS else None
    if drop is not None and drop > _ENGINE_TOLERANCE:
        engine.unlink()
        raise YoloEdgeError(
            f"TensorRT's {model.build.precision.upper()} engine does not compute what the ONNX "
            f"model does: it loses an estimated {drop:.0f}% of the AP. Try another precision."
        )
    return EngineReport(
        engine.name,
        layer_precisions(model, engine),
        drop,
        1000 * time_engine(model, engine),
        1000 * time_engine(in_fp16, ensure_engine(in_fp16, None)) if in_fp16 else None,
    )


def _detect(backend: Backend, pictures: list[Picture]) -> list[Detections]:
    with closing(backend):
        return [backend.detect([Frame((picture.content,))])[0] for picture in pictures]
