"""Checks each stage of an export against the one before: PyTorch, ONNX, then the engine."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from msgspec import structs

from yolo_edge.calibration.agreement import (
    FEWEST_OBJECTS,
    LEAST_SCORE,
    SCORE_CHANGE_ALLOWED,
    clear_objects,
    compare,
)
from yolo_edge.calibration.inference import raw_heads
from yolo_edge.calibration.pictures import Picture
from yolo_edge.darknet.model import DarknetModel
from yolo_edge.detections import Detections, Thresholds
from yolo_edge.engines.engine import ensure_engine
from yolo_edge.engines.fallback import int8_nodes, without_int8
from yolo_edge.engines.layers import EngineLayer
from yolo_edge.engines.record import notes_on
from yolo_edge.export.classes import channels_of
from yolo_edge.export.engine_report import EngineReport
from yolo_edge.images.frames import Frame
from yolo_edge.model.onnx_model import OnnxModel
from yolo_edge.model.resizing import for_engine
from yolo_edge.runtime.backend import Backend
from yolo_edge.runtime.backends import tensorrt
from yolo_edge.runtime.choice import choose_backend
from yolo_edge.runtime.cpu.backend import CpuBackend
from yolo_edge.runtime.gpu import engine_layers, open_tensorrt, time_engines
from yolo_edge.runtime.gpu.verification import (
    batches_to_check,
    reject,
    verify_once,
)
from yolo_edge.support.errors import YoloEdgeError

log = logging.getLogger(__name__)

# As a share of the largest logit. Float32's own error is a hundredth of this.
_PYTORCH_TOLERANCE = 1e-3
# Per cent of the AP. Reasoned, not measured on a GPU: FP16 layers may make INT8 round otherwise
# than on the CPU, so a sound engine may differ from its model as much as two INT8 models differ.
_ENGINE_TOLERANCE = 2.0


def check_against_pytorch(model: OnnxModel, source: DarknetModel, picture: Picture) -> float | None:
    """The largest difference in any logit, or None where PyTorch is not installed."""
    if find_spec("torch") is None:
        return None
    import torch

    from yolo_edge.train.network import DarknetNetwork

    network = DarknetNetwork(source.graph).eval()
    network.load_weights(source.weights)
    images = torch.from_numpy(picture.tensor()[None])
    with torch.no_grad():
        expected = [head[0].numpy() for head in network(images)]
    # The export may have cut classes out.
    kept = channels_of(source.description, model.description.names)
    expected = [head[np.resize(kept, len(head))] for head in expected]
    (written,) = raw_heads(model.proto, model.description, [picture])
    errors = [np.abs(a - b).max() for a, b in zip(expected, written, strict=True)]
    error = float(np.max(errors))
    largest_logit = max(np.abs(head).max() for head in expected)
    if not error <= _PYTORCH_TOLERANCE * max(1, largest_logit):  # NaN fails too.
        raise YoloEdgeError(f"The ONNX graph's outputs differ from PyTorch's by up to {error:.3g}.")
    return error


def check_engine(model: OnnxModel, engine: Path, pictures: list[Picture]) -> EngineReport:
    """Lists the engine's layers. Where it can run, compares it with the ONNX model and times it."""
    model, notes = for_engine(model), notes_on(engine)
    report = EngineReport(engine.name, fp16_fallback=list(notes.fp16_fallback))
    try:
        choose_backend(tensorrt.BACKEND.name)
    except YoloEdgeError as error:
        log.info("The engine cannot be checked here. %s", error)
        if notes.layers:
            _add_layers(report, notes.layers)
            if fp16 := _fp16_rival(model):
                report.fp16_layer_count = len(notes_on(fp16[1]).layers)
        return report

    verify_once(model, engine)
    report.checked_batches = batches_to_check(model)
    report.drop = _engine_drop(without_int8(model, notes.fp16_fallback), engine, pictures)
    _add_layers(report, engine_layers(model, engine))
    if fp16 := _fp16_rival(model):
        report.fp16_layer_count = len(engine_layers(*fp16))
        seconds, fp16_seconds = time_engines((model, engine), fp16)
        report.fp16_milliseconds = 1000 * fp16_seconds
    else:
        [seconds] = time_engines((model, engine))
    report.milliseconds = 1000 * seconds
    return report


def _add_layers(report: EngineReport, layers: Sequence[EngineLayer]) -> None:
    report.layer_precisions = {layer.name: layer.precision for layer in layers}
    report.reformat_layers = [layer.name for layer in layers if layer.role == "reformat"]
    report.pointwise_layers = [layer.name for layer in layers if layer.role == "pointwise"]


def _engine_drop(model: OnnxModel, engine: Path, pictures: list[Picture]) -> float | None:
    """The per cent of the AP that it loses at its worst batch size, if there are enough objects."""
    thresholds = Thresholds(LEAST_SCORE)
    frames = [picture.in_its_own_shape() for picture in pictures]
    with closing(CpuBackend(model, thresholds, exact=True)) as reference:
        expected = _detect(reference, frames, 1)
    if clear_objects(expected) < FEWEST_OBJECTS:
        return None
    with closing(open_tensorrt(model, engine, thresholds)) as backend:
        found = {batch: _detect(backend, frames, batch) for batch in batches_to_check(model)}
    agreements = {batch: compare(expected, results) for batch, results in found.items()}
    for batch, agreement in agreements.items():
        if agreement.drop > _ENGINE_TOLERANCE or abs(agreement.score_change) > SCORE_CHANGE_ALLOWED:
            fault = (
                f"in batches of {batch} it loses an estimated {agreement.drop:.1f}% of the AP, and "
                f"changes scores by {agreement.score_change:+.1f}%"
            )
            reject(model, engine, fault, batch)
    return max(agreement.drop for agreement in agreements.values())


def _fp16_rival(model: OnnxModel) -> tuple[OnnxModel, Path] | None:
    """For an INT8 model, the same network in FP16 and its engine."""
    if model.build.precision != "int8":
        return None
    plain = without_int8(model, int8_nodes(model.proto.graph))
    fp16 = replace(plain, build=structs.replace(model.build, precision="fp16"))
    try:
        return fp16, ensure_engine(fp16, None)
    except YoloEdgeError as error:
        log.warning("INT8 is not compared with FP16. %s", error)
        return None


def _detect(backend: Backend, frames: list[Frame], batch: int) -> list[Detections]:
    """Every batch is full: the last is filled up with the first frames."""
    endless, found = cycle(frames), list[Detections]()
    while len(found) < len(frames):
        found += backend.detect(list(islice(endless, batch)))
    return found[: len(frames)]
