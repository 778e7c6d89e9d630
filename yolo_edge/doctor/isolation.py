"""Running a check in a child process, so that an exception, a crash or a hang is a finding."""

import os
import pickle
import subprocess
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO

from yolo_edge.doctor.findings import Attempt, Check, Finding
from yolo_edge.errors import YoloEdgeError
from yolo_edge.processes import exit_cause, python_command, reserve_stdout

_UNFORESEEN = Attempt("The check", "Report this as a bug, with `yolo-edge doctor --json`.")
_LINES_KEPT = 20
# Seconds. A process that is stuck in a driver does not end, even when it is killed.
_DYING = 2


def run_isolated(name: str, check: Check, seconds: float) -> list[Finding]:
    """At least one finding. If the check does not end well, the last says so under `name`."""
    pipe = subprocess.PIPE
    child = subprocess.Popen(
        python_command(__name__, "serve"), stdin=pipe, stdout=pipe, stderr=pipe
    )
    try:
        output, errors = child.communicate(pickle.dumps(check), seconds)
        ending = f"crashed ({exit_cause(child.returncode)})." if child.returncode else None
    except subprocess.TimeoutExpired as timeout:
        output, errors = timeout.stdout or b"", timeout.stderr or b""
        ending = f"hung, and was stopped after {seconds:.0f} s."
    finally:
        child.kill()
        with suppress(subprocess.TimeoutExpired):
            child.communicate(timeout=_DYING)

    findings, attempt = [], _UNFORESEEN
    for event in _events(output):
        match event:
            case Finding():
                findings.append(event)
            case Attempt():
                attempt = event
            case str():
                ending = f"failed: {event}"
    if ending or not findings:
        summary = f"{attempt.doing} {ending or 'ended its process.'}"
        last_words = errors.decode(errors="replace").splitlines()[-_LINES_KEPT:]
        findings.append(Finding(name, "problem", summary, attempt.fix, {"output": last_words}))
    return findings


def _events(output: bytes) -> Iterator[Finding | Attempt | str]:
    stream = BytesIO(output)
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(stream)


def serve() -> None:
    """The child's whole life. It sends each step, and then any exception as text."""
    with os.fdopen(reserve_stdout(), "wb", buffering=0) as events:
        try:
            for step in pickle.load(sys.stdin.buffer)():
                pickle.dump(step, events)
        except Exception as error:
            traceback.print_exc()
            kind = "" if isinstance(error, YoloEdgeError) else f"{type(error).__name__}: "
            pickle.dump(f"{kind}{error}".strip(), events)
    os._exit(0)  # A library's thread or destructor could hold up an orderly exit.
