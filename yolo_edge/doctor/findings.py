"""What a check reports."""

import shlex
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from importlib import metadata
from typing import Literal, TypeAlias

# "absent" is for what this machine can do without.
Status: TypeAlias = Literal["ok", "absent", "warning", "problem", "skipped"]


@dataclass(frozen=True)
class Finding:
    """`facts` holds further detail for a bug report."""

    name: str
    status: Status
    summary: str
    fix: str | None = None
    facts: dict[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Attempt:
    """Announces a step that may raise, crash or hang, and what to do if it does."""

    doing: str
    fix: str


Steps: TypeAlias = Iterator[Finding | Attempt]
Check: TypeAlias = Callable[[], Steps]


def pip(*arguments: str) -> str:
    """The command for this very environment, whichever is active in the user's shell."""
    return shlex.join([sys.executable, "-m", "pip", *arguments])


def reinstall(*requirements: str) -> str:
    """The dependencies are left alone, or numpy 2 would replace the numpy that JetPack needs."""
    return pip("install", "--force-reinstall", "--no-deps", "--no-cache-dir", *requirements)


def installed_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None
