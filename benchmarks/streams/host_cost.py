"""What sixteen 1080p cameras cost the host: CPU time and bytes copied, for each camera frame.

    python -m benchmarks.streams.host_cost [--before OLDER_CHECKOUT] [--seconds 8]

Frames go through GStreamer, `Streams` and the GPU backend's staging. Nothing is decoded, and no
network runs. The time is the whole process's, with all its threads. Bytes are those that pass
through memcpy and memmove, counted in a run of their own so that counting costs no time.
"""

import argparse
import ctypes
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.streams import staged
from yolo_edge import Streams

# The seconds for which the network sleeps on a frame. The second lets about half of them through.
CASES = {"Takes no time": 0.0, "Is too slow": 2 / (staged.CAMERAS * staged.FPS)}
HERE = Path(__file__).parent


def totals(streams):
    """Frames used, frames dropped, CPU seconds and bytes copied so far."""
    counter = os.environ.get("LD_PRELOAD")
    copied = ctypes.c_size_t.in_dll(ctypes.CDLL(counter), "bytes_copied").value if counter else 0
    status = streams.status()
    used, dropped = sum(s.frames for s in status), sum(s.dropped for s in status)
    return used, dropped, time.process_time(), copied


def measure(network_seconds, seconds):
    # In 0.2.0, cameras that start together can trip over GStreamer's bindings as those load.
    with Streams(staged.CAMERA) as first:
        next(first.detect(staged.StagingDetector()))
    with Streams([staged.CAMERA] * staged.CAMERAS) as streams:
        results = streams.detect(staged.StagingDetector(network_seconds))
        staged.warm_up(streams, results)
        before = totals(streams)
        for _ in staged.results_during(results, seconds):
            pass
        print(json.dumps([now - then for now, then in zip(totals(streams), before, strict=True)]))


def measured_in(checkout, network_seconds, seconds, counter=""):
    """Runs `measure` in a process that imports yolo_edge from that checkout."""
    code = (
        f"import sys; sys.path.insert(0, {str(checkout)!r}); import yolo_edge; sys.path.pop(0)\n"
        f"from benchmarks.streams.host_cost import measure; measure({network_seconds}, {seconds})"
    )
    environment = os.environ | {"LD_PRELOAD": str(counter)}
    command = [sys.executable, "-c", code]
    return json.loads(subprocess.check_output(command, env=environment, cwd=HERE.parents[1]))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--before", type=Path, help="a checkout of an older version")
    parser.add_argument("--seconds", type=float, default=8)
    options = parser.parse_args(arguments)
    checkouts = {"Now": HERE.parents[1]}
    if options.before:
        if not (options.before / "yolo_edge/__init__.py").exists():
            parser.error(f"{options.before} holds no yolo_edge")
        checkouts = {"Before": options.before.resolve(), **checkouts}

    print("| The network | Version | Frames a second | Used | CPU ms a frame | MB copied a frame |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        counter = Path(folder, "count_copies.so")
        flags = ["-O2", "-fno-builtin", "-shared", "-fPIC"]
        subprocess.run(["cc", *flags, HERE / "count_copies.c", "-o", counter], check=True)
        for case, sleep in CASES.items():
            for version, checkout in checkouts.items():
                used, dropped, cpu, _ = measured_in(checkout, sleep, options.seconds)
                *counts, _, copied = measured_in(checkout, sleep, options.seconds / 4, counter)
                frames = used + dropped
                print(
                    f"| {case} | {version} | {frames / options.seconds:.0f} | {used / frames:.0%} "
                    f"| {cpu / frames * 1e3:.3f} | {copied / sum(counts) / 1e6:.2f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
