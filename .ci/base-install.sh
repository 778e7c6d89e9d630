#!/usr/bin/env bash
# The base install, with no PyTorch, doing the main job outside the checkout. It is made three ways:
#
#   newest    from a git URL, by pip, with the newest Python and the newest of every package
#   jetpack   from the wheel, with Python 3.10 and the versions that JetPack 6 gets
#   oldest    from the git URL, with Python 3.10 and the oldest versions that we allow
set -euo pipefail
cd "$(dirname "$0")/.."
export UV_SYSTEM_CERTS=1 # for a proxy that signs with its own authority
root=$PWD uv=$PWD/.venv/bin/uv pythons=$PWD/.tools/python
data=$(realpath "${YOLO_EDGE_TEST_DATA:-../shared/data}")
weights=$data/models/yolo-fastest-1.1.weights
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

for jetpack in 6 7; do
    bash .ci/jetpack-wheels.sh "$jetpack" >"$work/jetpack$jetpack.txt"
    grep -q '^numpy==1\.' "$work/jetpack$jetpack.txt" # JetPack's OpenCV is built for numpy 1.
done

# A repository of the working tree, so that building leaves nothing in the checkout.
mkdir "$work/source"
cp -r .gitignore pyproject.toml README.md LICENSE yolo_edge "$work/source"
cd "$work"
git -C source init --quiet
git -C source add .
git -C source -c user.name=CI -c user.email=ci@localhost commit --quiet --message Source
url=git+file://$work/source

"$pythons/newest/bin/python" -m venv newest
newest/bin/pip install --quiet --no-compile "$url"
"$uv" build --quiet --wheel --python "$pythons/oldest/bin/python" --out-dir . source
"$uv" venv --quiet --python "$pythons/oldest/bin/python" jetpack
"$uv" pip install --quiet --python jetpack --constraints jetpack6.txt yolo_edge-*.whl
"$uv" venv --quiet --python "$pythons/oldest/bin/python" oldest
"$uv" pip install --quiet --python oldest --resolution lowest-direct -r source/pyproject.toml
"$uv" pip install --quiet --python oldest --no-deps "$url"

# The wheel holds every file, and its kernels compile for Orin with the development setup's NVRTC.
"$uv" pip install --quiet --python jetpack --no-deps --target unpacked yolo_edge-*.whl
diff --recursive --exclude __pycache__ source/yolo_edge unpacked/yolo_edge
rm -rf source
(cd unpacked && YOLO_EDGE_CACHE=$work/cache "$root/.venv/bin/python" -c '
from yolo_edge.runtime.gpu import compiler
compiler.cuda_version = lambda: (13, 0)  # There is no driver to ask.
assert "/unpacked/" in compiler.__file__ and compiler.cubin_for("sm_87").startswith(b"\x7fELF")')

# Usage: main_job ENVIRONMENT FRAMES EXPORT_OPTIONS...
main_job() {
    export PATH=$work/$1/bin:$PATH YOLO_EDGE_CACHE=$work/$1/cache
    mkdir "$work/$1/home"
    cd "$work/$1/home"
    yolo-edge doctor
    yolo-edge export "$weights" --int8 "${@:3}"
    yolo-edge run --source "$data/video/people.mp4" --frames "$2" --save out.mp4 --jsonl out.jsonl
    # Reading another tool's graph leans on ONNX's and ONNX Runtime's versions.
    for model in "$data"/models/*.onnx; do
        yolo-edge run "$model" --source "$work/few" --frames 2 --jsonl - | grep '"label"' >/dev/null
    done
    yolo-edge run --source "$data/video/people.mp4" --frames "$2" --line door:0.5,1,0.5,0 \
        --counts counts.csv --save counted.mp4 2>&1 | tee counted.log
    grep -q 'cpu.* INT8' counted.log
    yolo-edge export runs/export --for ultralytics
    grep -q '"person"' runs/export/ultralytics/expected.json
    python - "$2" <<'PYTHON'
import sys
from importlib.util import find_spec
from pathlib import Path

import av

assert find_spec("torch") is None
frames = Path("out.jsonl").read_text().splitlines()
assert len(frames) == sum(1 for _ in av.open("out.mp4").decode(video=0)) == int(sys.argv[1])
assert sum('"person"' in frame for frame in frames) > 20
PYTHON
}

mkdir few
find "$data/coco/train2017" -name '*.jpg' | sort | sed -n 1,24p | xargs -d '\n' cp -t few
# Small inputs, since only the last is scored. The loose limit skips the guard's search.
main_job jetpack 120 --calib "$work/few" --size 192
main_job oldest 120 --calib "$work/few" --size 192 --max-drop 50
main_job newest 300 --calib "$data/coco/train2017"

yolo-edge eval "$weights" --data "$data/coco" --json >float.json
yolo-edge eval --data "$data/coco" --json >int8.json
python - <<'PYTHON'
import json
from pathlib import Path

float_ap, int8_ap = (json.loads(Path(f"{name}.json").read_text())["ap"] for name in ("float", "int8"))
# One calibration on 158 images is too noisy for the 98% target, which benchmarks/int8 measures.
assert float_ap > 0.1366 and int8_ap > 0.95 * float_ap, (float_ap, int8_ap)
print(f"Base install: AP {float_ap:.4f} in float, {int8_ap:.4f} in INT8")
PYTHON
