#!/usr/bin/env bash
# Export, run and eval on a plain install: no PyTorch, the newest OpenCV, outside the checkout.
set -euo pipefail
data=$(realpath "${YOLO_EDGE_TEST_DATA:-../shared/data}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# A copy, so that building leaves nothing in the checkout.
mkdir "$work/source"
cp -r pyproject.toml README.md LICENSE yolo_edge "$work/source"
"${PYTHON:-python3}" -m venv "$work/venv"
cd "$work"
export PATH=$work/venv/bin:$PATH YOLO_EDGE_CACHE=$work/cache
pip install --quiet ./source
rm -r source

weights=$data/models/yolo-fastest-1.1.weights
yolo-edge export "$weights" --int8 --calib "$data/coco/train2017"
yolo-edge run --source "$data/video/people.mp4" --save people.mp4 --jsonl people.jsonl
yolo-edge eval "$weights" --data "$data/coco" --json >float.json
yolo-edge eval --data "$data/coco" --json >int8.json

python - <<'PYTHON'
import json
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

import av

assert find_spec("torch") is None
assert any(path.name.endswith(".cu") for path in files("yolo_edge.runtime.gpu.kernels").iterdir())
float_ap, int8_ap = (json.loads(Path(f"{name}.json").read_text())["ap"] for name in ("float", "int8"))
# One calibration on 158 images is too noisy for the 98% target, which benchmarks/int8.py measures.
assert float_ap > 0.1366 and int8_ap > 0.95 * float_ap, (float_ap, int8_ap)
frames = Path("people.jsonl").read_text().splitlines()
assert len(frames) == sum(1 for _ in av.open("people.mp4").decode(video=0)) == 1394
assert sum('"person"' in frame for frame in frames) > 500
print(f"Base install: AP {float_ap:.4f} in float, {int8_ap:.4f} in INT8")
PYTHON
