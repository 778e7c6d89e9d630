"""What the rows share."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.cpu.inputs import COCO, MODELS, VIDEO, random_weights
from benchmarks.cpu.peers import (
    UnfairError,
    rows_of,
)
from benchmarks.cpu.timing import Contender, in_turns
from yolo_edge import Detector
from yolo_edge.bench.footage import open_footage, scaled

FULL_HD = (1920, 1080)
YOLO_EDGE = (sys.executable, "-m", "yolo_edge")
# A table's heading, and one of its rows.
Row = tuple[tuple[str, ...], list[str]]
SPEED = ("What", "Ours, ms", "Other, ms", "Result", "Target", "Met", "Notes")
on_cpu = partial(Detector, backend="cpu")


@dataclass(frozen=True)
class Effort:
    rounds: int
    seconds: float
    video_frames: int
    only: str = ""

    def race(self, *contenders: Contender) -> list[list[float]]:
        return in_turns(contenders, self.rounds, self.seconds)


@cache
def frames() -> np.ndarray:
    """Eight from a fixed camera and eight from COCO, as 1080p."""
    return np.concatenate(
        [scaled(open_footage(source), FULL_HD)[::2] for source in (VIDEO, COCO / "val2017")]
    )


def found_by(detector: Detector) -> list[np.ndarray]:
    return [rows_of(detector(frame)) for frame in frames()]


def models(only: str) -> dict[str, Path]:
    real = {path.stem: path for path in sorted([*MODELS.glob("*.weights"), *MODELS.glob("*.onnx")])}
    every = real | {"yolov4-tiny with random weights": random_weights("yolov4-tiny")}
    return {name: path for name, path in every.items() if only in name}


def float_models(only: str) -> dict[str, Path]:
    """The real ones, which can be quantised."""
    return {name: path for name, path in models(only).items() if not re.search("int8|random", name)}


def run_command(model: Path, *sources: Path) -> tuple[object, ...]:
    named = [word for source in sources for word in ("--source", source)]
    return (*YOLO_EDGE, "run", model, *named, "--backend", "cpu", "--jsonl", "-")


def boxes_in(lines: Sequence[str]) -> list[list[list[float]]]:
    """Rows for each frame of some JSON Lines, in the order of the frames' numbers."""
    records = sorted(map(json.loads, lines), key=lambda record: record["frame"])
    return [[[*d["box"], d["score"], d["class_id"]] for d in r["detections"]] for r in records]


def versus(what: str, times: Sequence[Sequence[float]], target: float | None, notes: str) -> Row:
    met = target and median(np.divide(times[1], times[0])) >= target
    verdict = [f"{target}x", "yes" if met else "NO"] if target else ["", ""]
    return SPEED, [what, *gain(*times), *verdict, notes]


def gain(ours: Sequence[float], other: Sequence[float]) -> list[str]:
    ratios = np.divide(other, ours)
    result = f"{median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
    return [f"{1000 * median(ours):.2f}", f"{1000 * median(other):.2f}", result]


def stamped_lines(*command: object, **options: object) -> tuple[list[float], list[str], float]:
    """When each line of a command's output came, the lines, and when it ended, from its start."""
    start = time.perf_counter()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen(list(map(str, command)), **pipes, **options) as child:
        stamped = [(time.perf_counter() - start, line) for line in child.stdout]
    if child.returncode:
        raise UnfairError(f"`{' '.join(child.args)}` failed")
    return [at for at, _ in stamped], [line for _, line in stamped], time.perf_counter() - start
