"""Exports a model in each precision with this machine's TensorRT, and scores the real engines."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.gpu.engine_tables import print_engine_tables
from yolo_edge.evaluation import evaluate
from yolo_edge.export import export


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("images", help="to calibrate and check on")
    parser.add_argument("data", type=Path, help="a labelled set with other images, to score on")
    parser.add_argument("--max-drop", type=float, help="as for export")
    options = parser.parse_args(arguments)

    reports, aps = {}, {}
    with TemporaryDirectory() as scratch:
        # Each variant's source and options. The last reuses a graph, so it is calibrated once.
        variants = {
            "fp32": (options.model, {"fp32": True}),
            "fp16": (options.model, {"fp16": True}),
            "int8": (options.model, {"int8": True, "max_drop": options.max_drop}),
            "int8-batch4": (Path(scratch, "int8"), {"batch": 4}),
        }
        for name, (source, settings) in variants.items():
            folder = Path(scratch, name)
            export(source, calib=options.images, output=folder, **settings)
            reports[name] = json.loads((folder / "report.json").read_text())
            aps[name] = evaluate(folder, options.data, backend="tensorrt").scores.ap
    print(f"Engines of {options.model.name}:")
    print_engine_tables(reports, aps)


if __name__ == "__main__":
    main()
