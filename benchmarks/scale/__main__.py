"""Time and memory of every command and of the Python API, on small and large inputs.

    python -m benchmarks.scale [ROW]...

A ROW is the start of a row's name, such as eval or run-4k. Each row runs once, in a new process, so
its time includes start-up. The first run also makes the inputs, which is not timed. The model is
Yolo-Fastest unless the name says otherwise. YOLOv3 has random weights, and finds nothing.
"""

import argparse
import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

# A child's peak memory starts at its parent's, so nothing heavy is imported before the rows end.
_PROGRAMS = {"yolo-edge": ("-m", "yolo_edge"), "api": (Path(__file__).with_name("api.py"),)}


@dataclass(frozen=True)
class Row:
    """In `command`, {n} is `count`, and any other name in braces is a kind in inputs.py.

    `count` is the frames or images of each of `sources`, or 0 where there are none to count.
    """

    name: str
    command: str
    count: int = 0
    sources: int = 1


_RUN, _SIXTEEN = "yolo-edge run --jsonl out.jsonl", " --source {clip1080}" * 16
ROWS = (
    Row("help", "yolo-edge --help"),
    Row("doctor", "yolo-edge doctor"),
    Row("run-one-image", _RUN + " {fastest} --source {images}", 1),
    Row("run-images", _RUN + " {fastest} --source {images}", 158),
    Row("run-360p", _RUN + " {fastest} --source {clip360}", 300),
    Row("run-4k", _RUN + " {fastest} --source {clip4k}", 60),
    Row("run-4k-save", _RUN + " {fastest} --source {clip4k} --save out.mp4", 60),
    Row("run-16-streams-1080p", _RUN + " {fastest}" + _SIXTEEN, 30, 16),
    Row("run-yolov3", _RUN + " {yolov3} --source {clip1080} --frames {n}", 8),
    Row("run-1000-classes", _RUN + " {classes1000} --source {clip360}", 300),
    Row("run-detr", _RUN + " {detr} --source {clip360}", 300),
    Row("run-counting", _RUN + " {fastest} --source {clip360} --line door:0.5,1,0.5,0", 300),
    Row("replay", "yolo-edge replay {crowd} --line door:0.5,1,0.5,0 --counts out.csv"),
    Row("eval-158", "yolo-edge eval {fastest} --data {coco}", 158),
    Row("eval-1000-classes", "yolo-edge eval {classes1000} --data {coco}", 158),
    Row("eval-5000", "yolo-edge eval {fastest} --data {coco}", 5000),
    Row("export", "yolo-edge export {fastest}"),
    Row("export-yolov5n", "yolo-edge export {yolov5n}"),
    Row("export-1000-classes", "yolo-edge export {classes1000}"),
    Row("export-yolov3", "yolo-edge export {yolov3}"),
    Row("export-int8-yolo11n", "yolo-edge export {yolo11n} --int8 --calib {calib}", 160),
    Row("export-int8", "yolo-edge export {fastest} --int8 --calib {images} --max-drop 100", 64),
    Row("export-for", "yolo-edge export {yolo11n} --for deepstream"),
    Row("export-detr", "yolo-edge export {detr}"),
    Row("data-collect-360p", "yolo-edge data collect {fastest} --source {clip360} -o out", 300),
    Row("data-collect-4k", "yolo-edge data collect {fastest} --source {clip4k} -o out", 60),
    Row("data-label-16", "yolo-edge data label {fastest} {images} -o out", 16),
    Row("data-label-1000", "yolo-edge data label {fastest} {images} -o out", 1000),
    Row("data-check-158", "yolo-edge data check {coco}", 158),
    Row("data-check-5000", "yolo-edge data check {coco}", 5000),
    Row("data-anchors-5000", "yolo-edge data anchors {coco}", 5000),
    Row("data-show", "yolo-edge data show {coco}", 158),
    Row("train-one-epoch", "yolo-edge train --data {coco} --arch edge --epochs 1", 158),
    Row(
        "pretrain-one-epoch",
        "yolo-edge pretrain --data {tree} --arch edge --size 64 --epochs 1 --fine-epochs 0",
        200,
    ),
    Row(
        "bench-4k-16", "yolo-edge bench {fastest} --frame-size 3840x2160 --streams 16 --seconds 0.2"
    ),
    Row("demo", "yolo-edge demo"),
    Row("api-360p", "api detect {fastest} {calib} {n} 640 360 0.25", 200),
    Row("api-4k", "api detect {fastest} {calib} {n} 3840 2160 0.25", 200),
    Row("api-1000-classes-conf-0", "api detect {classes1000} {calib} {n} 1920 1080 0", 20),
    Row("api-16-streams", "api streams {fastest}" + " {clip1080}" * 16, 30, 16),
)


@cache
def made(kind: str, count: int) -> str:
    command = [sys.executable, "-m", "benchmarks.scale.inputs", kind, str(count)]
    return subprocess.check_output(command, text=True).strip()


def arguments(row: Row, count: int) -> list[object]:
    program, *words = row.command.replace("{n}", str(count)).split()
    filled = (made(word[1:-1], count) if word.startswith("{") else word for word in words)
    return [sys.executable, *_PROGRAMS[program], *filled]


def measure(command: list[object], limit: float) -> tuple[float, float, str]:
    """Seconds, the peak megabytes of its largest process, and what went wrong if anything did."""
    with TemporaryDirectory() as folder, TemporaryFile("w+") as log:
        start = time.monotonic()
        child = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        stopper = threading.Timer(limit, os.kill, (child.pid, signal.SIGKILL))
        stopper.start()
        try:
            _, status, usage = os.wait4(child.pid, 0)
        finally:
            stopper.cancel()
        seconds = time.monotonic() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        last_line = log.read().strip().rpartition("\n")[2]
    fault = f"exit status {child.returncode}: {last_line:.150}" if status else ""
    return (
        seconds,
        usage.ru_maxrss / 1024,
        f"stopped at {limit:.0f} s" if seconds >= limit else fault,
    )


def main() -> int:
    names = ", ".join(row.name for row in ROWS)
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Rows: {names}")
    parser.add_argument("rows", nargs="*", metavar="ROW", default=[""])
    parser.add_argument("--most", type=int, default=5000, help="frames or images in a source")
    parser.add_argument("--limit", type=float, default=90, help="seconds for a row")
    parser.add_argument("--minutes", type=float, default=5, help="for all rows together")
    options = parser.parse_args()
    if unknown := [s for s in options.rows if not any(row.name.startswith(s) for row in ROWS)]:
        parser.error(f"no row starts with {unknown[0]}")
    table = [["Row", "Frames or images", "Seconds", "ms each", "Peak MB", "Fault"]]
    left = 60 * options.minutes
    for row in (row for row in ROWS if row.name.startswith(tuple(options.rows))):
        count = min(row.count, options.most)
        if left <= 0:
            table.append([row.name, "", "", "", "", "not run: out of --minutes"])
            continue
        seconds, megabytes, fault = measure(arguments(row, count), min(options.limit, left))
        left -= seconds
        total = count * row.sources
        each = f"{1000 * seconds / total:.1f}" if total and not fault else ""
        table.append(
            [row.name, str(total or ""), f"{seconds:.2f}", each, f"{megabytes:.0f}", fault]
        )
        print(*table[-1], sep="  ", file=sys.stderr)

    from yolo_edge.bench.machine import find_hardware
    from yolo_edge.bench.table import describe_hardware, markdown
    from yolo_edge.runtime.choice import choose_backend

    print(f"\nBackend {choose_backend('auto').name} on {describe_hardware(find_hardware())}.\n")
    print(markdown(table))
    return any(row[-1] for row in table[1:])


if __name__ == "__main__":
    sys.exit(main())
