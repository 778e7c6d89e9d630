"""Child processes for native code that may crash or hang, and a stdout that it cannot soil."""

import os
import signal
import sys


def python_command(module: str, function: str) -> list[str]:
    """Calls `function` in a new Python that finds the same modules as this one.

    Not multiprocessing: a fork breaks CUDA, and a spawn runs the user's script a second time.
    """
    start = f"import sys; sys.path[:] = sys.argv[1:]; from {module} import {function}; {function}()"
    return [sys.executable, "-c", start, *map(str, sys.path)]


def exit_cause(status: int) -> str:
    """A child's return code in words."""
    return f"{signal.strsignal(-status)}" if status < 0 else f"exit status {status}"


def reserve_stdout() -> int:
    """A descriptor of standard output. From now on, whatever else is printed goes to stderr.

    NVIDIA's camera and decoder libraries print as they start. This is never undone, since C may
    hold their text in its buffer until the process ends.
    """
    reserved = os.dup(1)
    os.dup2(2, 1)
    return reserved
