"""Building in a child process, which Ctrl-C stops at once and whose memory all comes back.

The plan comes back through a pipe, so a child that dies leaves no file behind.
"""

import logging
import signal
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from tqdm import tqdm

from yolo_edge.engines.builder import build_plan
from yolo_edge.engines.layers import EngineLayer, logged_layers
from yolo_edge.engines.target import Target
from yolo_edge.hardware.tensorrt_api import find_tensorrt, is_rtx
from yolo_edge.model.onnx_model import OnnxModel
from yolo_edge.support.errors import NoDlaError, YoloEdgeError
from yolo_edge.support.processes import Send, child_process, exit_cause, messages, was_killed

log = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 0.5
_LINES_SHOWN = 20
# Warnings about what is meant: int64 indices, DLA's ranges, and FP16 scales.
_EXPECTED = (
    "generated with INT64 weights",
    "Calibrator is not being used",
    "Missing scale and zero-point",
    "scales to fp32",
)


@dataclass(frozen=True)
class _Message:
    level: int
    text: str


@dataclass(frozen=True)
class _Progress:
    phase: str


@dataclass(frozen=True)
class Built:
    """A serialized engine, and its layers if the build's log listed them."""

    plan: bytes
    layers: tuple[EngineLayer, ...] = ()


def build_in_child(model: OnnxModel, target: Target) -> Built:
    with TemporaryFile() as stderr, child_process(partial(_build, model, target), stderr) as child:
        built, errors = _follow(child.stdout)
        if built is not None:
            return built
        status = child.wait()
        if status == -signal.SIGINT:
            raise KeyboardInterrupt
        stderr.seek(0)
        raise _failure(_death(status), errors + stderr.read().decode(errors="replace").splitlines())


def _follow(events: IO[bytes] | None) -> tuple[Built | None, list[str]]:
    """Shows the child's events. Gives its engine, or None if it died, and TensorRT's errors."""
    errors: list[str] = []
    with tqdm(bar_format="[{elapsed}] {desc}", leave=False, disable=None) as bar:
        for event in messages(events):
            match event:
                case _Progress(phase):
                    bar.set_description_str(phase)
                case _Message(level, text) if level >= logging.ERROR:
                    # TensorRT also calls it an error when it skips a tactic and carries on.
                    log.debug("%s", text)
                    errors.append(text)
                case _Message(level, text):
                    bar.clear()
                    log.log(level, "%s", text)
                case NoDlaError() | OSError():
                    raise event
                case YoloEdgeError():
                    raise _failure(str(event), errors)
                case Built():
                    return event, errors
    return None, errors


def _death(status: int) -> str:
    if was_killed(status):
        return (
            "The engine build was killed, most likely because the machine ran out of memory. "
            "Close other programs, add swap, or export with a smaller --batch or --size."
        )
    return f"The engine build crashed ({exit_cause(status)})."


def _failure(summary: str, details: list[str]) -> YoloEdgeError:
    return YoloEdgeError("\n".join([summary, *list(dict.fromkeys(details))[-_LINES_SHOWN:]]))


class _Reporter(logging.Handler):
    """Sends the parent warnings and progress. TensorRT calls it from threads of its own."""

    def __init__(self, send: Send) -> None:
        super().__init__()
        self.layers: list[EngineLayer] = []
        self._send = send
        self._phase = "Building engine"
        threading.Thread(target=self._beat, daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if record.levelno < logging.WARNING:
            self.layers = logged_layers(text) or self.layers
        elif not any(part in text for part in _EXPECTED):
            self._send(_Message(record.levelno, text))

    def set_phase(self, phase: str) -> None:
        self._phase = phase

    def _beat(self) -> None:
        while True:
            self._send(_Progress(self._phase))
            time.sleep(_HEARTBEAT_SECONDS)


def _build(model: OnnxModel, target: Target, send: Send) -> None:
    # When memory runs out, Linux then takes this process rather than one of the user's.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    reporter = _Reporter(send)
    trt = find_tensorrt()
    assert trt, "the parent found one on the same path"
    logger = logging.getLogger("yolo_edge")
    logger.addHandler(reporter)
    if is_rtx(trt):  # Only its verbose log lists the layers. The others need the inspector.
        logger.setLevel(logging.DEBUG)
    plan = build_plan(trt, model, target, reporter.set_phase)
    send(Built(plan, tuple(reporter.layers)))
