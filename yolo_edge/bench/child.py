"""Running a task in a fresh process, so that its start-up time and memory are its own."""

import logging
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from select import select
from typing import TypeVar

from yolo_edge.errors import YoloEdgeError
from yolo_edge.processes import exit_cause, python_command, reserve_stdout

Outcome = TypeVar("Outcome")
TICK_SECONDS = 0.2


def in_child(
    task: Callable[[], Outcome], *, quiet: bool = False, tick: Callable[[], None] | None = None
) -> Outcome:
    """Gives what `task` returns, and calls `tick` while it waits. `quiet` hides the child's log."""
    command = python_command(__name__, "serve")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdin and child.stdout
        try:
            with suppress(BrokenPipeError), child.stdin:
                pickle.dump((task, quiet), child.stdin)
            while tick and not select([child.stdout], [], [], TICK_SECONDS)[0]:
                tick()
            outcome: Outcome | YoloEdgeError = pickle.load(child.stdout)
        except (EOFError, pickle.UnpicklingError):
            status = child.wait()
            hint = " Memory has most likely run out." if status == -signal.SIGKILL else ""
            outcome = YoloEdgeError(f"The model's process ended ({exit_cause(status)}).{hint}")
        finally:
            child.kill()
            child.wait()
    if isinstance(outcome, YoloEdgeError):
        raise outcome
    return outcome


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # The parent answers Ctrl-C.
    with os.fdopen(reserve_stdout(), "wb") as answer:
        task, quiet = pickle.load(sys.stdin.buffer)
        log = logging.getLogger("yolo_edge")
        log.setLevel(logging.ERROR if quiet else logging.INFO)
        log.addHandler(logging.StreamHandler())
        try:
            outcome = task()
        except (YoloEdgeError, OSError) as error:
            outcome = YoloEdgeError(str(error))
        pickle.dump(outcome, answer)
