"""The kinds of value that options take. A kind that only one option has stands beside it."""

import math
import os
import re
from collections.abc import Collection, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from yolo_edge.support import values
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.options import Kind

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_UNITS = {"K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}
_LONGEST_DURATION = 10 * _SECONDS["d"]
_AMOUNT = r"\d{1,9}(?:\.\d*)?|\.\d+"
_SPAN = rf"({_AMOUNT}) *(seconds?|secs?|s|minutes?|mins?|m|hours?|h|days?|d)(?![a-z])"


def number(metavar: str, least: float = -math.inf, most: float = math.inf) -> Kind:
    return Kind(metavar, partial(values.number, least=least, most=most), _as_number)


def positive(metavar: str, most: float = math.inf) -> Kind:
    def check(name: str, value: Any) -> float:
        if not (checked := values.number(name, value, 0, most)):
            raise YoloEdgeError(f"{name} must be more than 0, but is {value!r}.")
        return checked

    return Kind(metavar, check, _as_number)


def duration(least: float = 0) -> Kind:
    """Seconds, from a number of them or from text such as "90s", "15m", "1h30m" or "1d"."""

    def check(name: str, value: Any) -> float:
        if not isinstance(value, str):
            return values.number(name, value, least, _LONGEST_DURATION)
        typed = value.strip().lower()
        is_number = re.fullmatch(_AMOUNT, typed)
        if not is_number and not re.fullmatch(f"(?:{_SPAN} *)+", typed):
            raise YoloEdgeError(f"{name} is a duration such as 30s, 15m or 1h, not {value!r}.")
        spans = [(typed, "s")] if is_number else re.findall(_SPAN, typed)
        return check(name, sum(float(amount) * _SECONDS[unit[0]] for amount, unit in spans))

    return Kind("DURATION", check)


def whole(least: int = 1, most: float = math.inf) -> Kind:
    return Kind("N", partial(values.whole, least=least, most=most), _as_number)


def choice(choices: Collection[str]) -> Kind:
    def check(name: str, value: Any) -> str:
        if not isinstance(value, str) or value not in choices:
            raise YoloEdgeError(f"{name} must be one of {', '.join(choices)}, but is {value!r}.")
        return value

    return Kind(f"[{'|'.join(choices)}]", check)


def text(metavar: str) -> Kind:
    return Kind(metavar, check_text)


def path(metavar: str) -> Kind:
    """A `Path` that need not exist. "-" stays as it is, for standard output."""
    return Kind(metavar, check_path, beside=beside)


def check_text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        # The value is not shown, since it may hold a password.
        raise YoloEdgeError(f"{name} must be text in quotes, but is {type(value).__name__}.")
    if "\0" in value:
        raise YoloEdgeError(f"{name} must not hold a null character.")
    return value


def check_path_text(name: str, value: Any) -> str:
    """A path as text, which keeps the slash that marks a folder."""
    if not isinstance(value, str | os.PathLike):
        raise YoloEdgeError(f"{name} must be a path in quotes, but is {type(value).__name__}.")
    if not (spelling := check_text(name, os.fsdecode(value))):
        raise YoloEdgeError(f"{name} must be a path, but is empty.")
    # A shell leaves the ~ in --save=~/out as it is.
    return os.path.expanduser(spelling)  # noqa: PTH111


def check_path(name: str, value: Any) -> Path:
    return Path(check_path_text(name, value))


def beside(folder: Path, spelling: str) -> str:
    if spelling in ("", "-"):
        return spelling
    return os.path.join(folder, os.path.expanduser(spelling))  # noqa: PTH111, PTH118


def disk_bytes(name: str, value: Any) -> int:
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) *([KMGT])B?", str(value).strip().upper())
    if not match or not (size := round(float(match[1]) * _UNITS[match[2]])):
        raise YoloEdgeError(f"{name} is a size such as 500MB or 20GB, not {value!r}.")
    return size


def _check_disk_size(name: str, value: Any) -> str:
    disk_bytes(name, value)
    return str(value)


def _as_number(typed: str) -> float | str:
    """What is no number stays text, for the check to refuse in its own words."""
    try:
        return int(typed) if re.fullmatch(r"-?\d+", typed) else float(typed)
    except ValueError:
        return typed


def _check_file(name: str, value: Any) -> Path:
    file = check_path(name, value)
    if not file.exists() or file.is_dir():
        fault = "is a folder" if file.is_dir() else "does not exist"
        raise YoloEdgeError(f"{name} must be a file, but {file} {fault}.")
    return file


def _check_flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise YoloEdgeError(f"{name} must be true or false, but is {value!r}.")
    return bool(value)


def _check_classes(name: str, value: Any) -> tuple[str | int, ...]:
    several = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    try:
        return tuple(
            str(each) if isinstance(each, str) else values.whole(name, each, 0)
            for each in (value if several else [value])
        )
    except YoloEdgeError:
        raise YoloEdgeError(f"{name} must be class names or ids, but is {value!r}.") from None


def _split_classes(typed: str) -> list[str]:
    if not (names := [name for part in typed.split(",") if (name := part.strip())]):
        raise YoloEdgeError("Give class names, such as person,car.")
    return names


FLAG = Kind(None, _check_flag)
EXISTING_FILE = Kind("FILE", _check_file, beside=beside)
DISK_SIZE = Kind("SIZE", _check_disk_size)
CLASSES = Kind("A,B", _check_classes, _split_classes)
SIZE = Kind("N|WxH", values.parse_size)
WIDTH_AND_HEIGHT = Kind("WxH", partial(values.parse_size, square=False))
