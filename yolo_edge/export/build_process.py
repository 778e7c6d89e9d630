"""Building in a child process, which Ctrl-C stops at once and whose memory all comes back.

The job goes down the child's stdin. Events and then the plan come up its stdout, so a child that
dies leaves no file behind.
"""

import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, TypeAlias

from tqdm import tqdm

from yolo_edge.errors import NoDlaError, YoloEdgeError
from yolo_edge.export.builder import build_plan
from yolo_edge.export.target import Target
from yolo_edge.onnx_model import OnnxModel
from yolo_edge.processes import exit_cause, python_command, reserve_stdout
from yolo_edge.tensorrt_api import find_tensorrt

log = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 0.5
_LINES_SHOWN = 20
# Warnings about what is meant: int64 indices, DLA tensors that stay FP16, and FP16 scales.
_EXPECTED = ("generated with INT64 weights", "Missing scale and zero-point", "scales to fp32")


@dataclass(frozen=True)
class _Message:
    level: int
    text: str


@dataclass(frozen=True)
class _Progress:
    phase: str


_Event: TypeAlias = _Message | _Progress | YoloEdgeError | OSError | bytes


def build_in_child(model: OnnxModel, target: Target) -> bytes:
    command = python_command(__name__, "serve")
    with (
        TemporaryFile() as stderr,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr
        ) as child,
    ):
        assert child.stdin and child.stdout
        try:
            with suppress(BrokenPipeError), child.stdin:
                pickle.dump((model, target), child.stdin)
            plan, errors = _follow(child.stdout)
            if plan is not None:
                return plan
            status = child.wait()
        finally:
            child.kill()
        if status == -signal.SIGINT:
            raise KeyboardInterrupt
        stderr.seek(0)
        raise _failure(_death(status), errors + stderr.read().decode(errors="replace").splitlines())


def _follow(events: IO[bytes]) -> tuple[bytes | None, list[str]]:
    """Shows the child's events. Gives its plan, or None if it died, and TensorRT's errors."""
    errors: list[str] = []
    with (
        tqdm(bar_format="[{elapsed}] {desc}", leave=False, disable=None) as bar,
        suppress(EOFError, pickle.UnpicklingError),
    ):
        while True:
            match event := pickle.load(events):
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
                case bytes():
                    return event, errors
    return None, errors


def _death(status: int) -> str:
    if status == -signal.SIGKILL:
        return (
            "The engine build was killed, most likely because the machine ran out of memory. "
            "Close other programs, add swap, or export with a smaller --batch or --size."
        )
    return f"The engine build crashed ({exit_cause(status)})."


def _failure(summary: str, details: list[str]) -> YoloEdgeError:
    return YoloEdgeError("\n".join([summary, *list(dict.fromkeys(details))[-_LINES_SHOWN:]]))


class _Reporter(logging.Handler):
    """The child's end of the pipe. TensorRT calls it from threads of its own."""

    def __init__(self, events: IO[bytes]) -> None:
        super().__init__(logging.WARNING)
        self._events = events
        self._sending = threading.Lock()
        self._phase = "Building engine"
        threading.Thread(target=self._beat, daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if not any(part in text for part in _EXPECTED):
            self.send(_Message(record.levelno, text))

    def set_phase(self, phase: str) -> None:
        self._phase = phase

    def send(self, event: _Event) -> None:
        with self._sending:
            try:
                pickle.dump(event, self._events)
                self._events.flush()
            except BrokenPipeError:
                os._exit(1)  # The parent is gone, and nobody is left to take the engine.

    def _beat(self) -> None:
        while True:
            self.send(_Progress(self._phase))
            time.sleep(_HEARTBEAT_SECONDS)


def serve() -> None:
    """The child's whole life."""
    # Python's own handler would wait until TensorRT returns.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # When memory runs out, Linux then takes this process rather than one of the user's.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    reporter = _Reporter(os.fdopen(reserve_stdout(), "wb"))
    logging.getLogger("yolo_edge").addHandler(reporter)
    model, target = pickle.load(sys.stdin.buffer)
    try:
        trt = find_tensorrt()
        assert trt, "the parent found one on the same path"
        reporter.send(build_plan(trt, model, target, reporter.set_phase))
    except (YoloEdgeError, OSError) as error:
        reporter.send(error)
