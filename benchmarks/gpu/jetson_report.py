"""Prints the report of a folder that jetson.sh has filled."""

import json
import re
import sys
from pathlib import Path
from typing import Any

from benchmarks.gpu.engine_tables import print_engine_tables
from benchmarks.gpu.tables import Row, figure, print_table

_TRTEXEC_MEDIAN = re.compile(r"GPU Compute Time: .*median = ([\d.]+) ms")
_CAMERA_STEPS = {
    "host-cost": "What sixteen cameras cost the CPU",
    "overlap": "Sixteen cameras, with and without staging during the network",
}


def text_of(path: Path) -> str:
    """Nothing, for a step that never ran. The report is to be shared, so it names no home."""
    text = path.read_text(errors="replace") if path.exists() else ""
    return text.replace(f"{Path.home()}/", "~/").strip()


def json_of(path: Path) -> dict[str, Any]:
    return json.loads(text_of(path) or "{}")


def bench_result(folder: Path, variant: str) -> dict[str, Any]:
    results = json_of(folder / f"{variant}.bench.out").get("results")
    return results[0] if results else {}


def row_of(folder: Path, variant: str) -> Row:
    result = bench_result(folder, variant)
    latency, stages, power, accuracy = (
        result.get(part) or {} for part in ("latency_ms", "stages_ms", "jetson", "accuracy")
    )
    bare = _TRTEXEC_MEDIAN.search(text_of(folder / f"{variant}.trtexec.out"))
    throttling = power.get("throttling")
    return {
        "precision": variant,
        "trtexec, ms": figure(bare and float(bare[1])),
        "our network, ms": figure(stages.get("network")),
        "frame to boxes p50, ms": figure(latency.get("p50")),
        "p99, ms": figure(latency.get("p99")),
        "most FPS": figure(max((r["fps"] for r in result.get("throughput", ())), default=None), 0),
        "W": figure(power.get("watts"), 1),
        "J a frame": figure(power.get("joules_per_frame"), 3),
        "AP": figure(100 * accuracy["ap"] if accuracy else None, 1),
        "throttling": "-" if throttling is None else "; ".join(throttling) or "none",
    }


def print_output(title: str, text: str) -> None:
    print(f"\n## {title}\n\n```\n{text}\n```")


def main(folder: Path, model: Path) -> None:
    variants = text_of(folder / "variants.txt").split()
    print(f"# yolo-edge on a Jetson: {model.name}")
    title = "trtexec times the same engine alone, with no frame and no boxes"
    print_table(title, (row_of(folder, variant) for variant in variants))
    if text_of(folder / "dla-cores.out") == "0":
        print("\nTensorRT finds no DLA on this board.")
    print_engine_tables(
        {name: json_of(folder / name / "report.json") for name in variants},
        {name: (bench_result(folder, name).get("accuracy") or {}).get("ap") for name in variants},
    )
    for step, title in _CAMERA_STEPS.items():
        print(f"\n## {title}\n\n{text_of(folder / f'{step}.out') or 'It gave no result.'}")
    print_output("GPU tests", text_of(folder / "tests.out").rpartition("\n")[2])
    for step in text_of(folder / "failed.txt").split():
        lines = [text_of(folder / f"{step}.{kind}").splitlines()[-15:] for kind in ("out", "log")]
        print_output(f"Failed: {step}", "\n".join(lines[0] + lines[1]))
    print_output("The machine", text_of(folder / "doctor.out"))
    for variant in variants:
        if measured := text_of(folder / f"{variant}.bench.out"):
            print_output(f"bench --json: {variant}", json.dumps(json.loads(measured)))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
