#!/usr/bin/env bash
# Runs the GPU runtime's tests on this machine's GPU, and then again under compute-sanitizer.
#
#   scripts/gpu-check.sh                 with the installed packages
#   scripts/gpu-check.sh FOLDER          with the wheels in FOLDER too, for a machine with no network
#   scripts/gpu-check.sh --pack FOLDER   makes those wheels, on an x86 machine with a network
#
# PYTHON names the interpreter. The wheels are for its version, so pack with the GPU machine's.
# That machine needs numpy, OpenCV, onnx, onnxruntime, cuda-bindings, and TensorRT or PyTorch.
set -euo pipefail
python=${PYTHON:-python3}
root=$(realpath "$(dirname "$0")/..")

if [ "${1:-}" = --pack ]; then
    folder=${2:?--pack needs a folder}
    "$root/scripts/pycuda-wheel.sh" "$python" "$folder"
    "$python" -m pip download -q --only-binary :all: -d "$folder" "$folder"/pycuda-*.whl \
        filelock hypothesis msgspec platformdirs pytest safetensors tqdm
    exit
fi

if [ $# -gt 0 ]; then
    site=$(mktemp -d)
    trap 'rm -rf "$site"' EXIT
    "$python" -m pip install -q --no-index --no-deps --no-compile --target "$site" "$1"/*.whl
    export PYTHONPATH=$site${PYTHONPATH:+:$PYTHONPATH}
fi
cd "$root"
export PATH=$PATH:/usr/local/cuda/bin PYTHONUNBUFFERED=1
unset CI # Tests that need data skip where there is none.

tests=tests/runtime/gpu
kernels=("$tests/test_preprocess.py" "$tests/test_postprocess.py")
pytest=("$python" -m pytest -m gpu -q --tb=short -p no:cacheprovider)
# Libraries probe the driver with calls that fail, and the runtime checks its own.
sanitizer=(compute-sanitizer --error-exitcode 1 --report-api-errors no --print-limit 20 --tool)

summary=
status=0
step() {
    local name=$1 outcome=passed
    shift
    echo "== $name"
    "$@" || { outcome=FAILED status=1; }
    summary+="$name: $outcome"$'\n'
}

step tests "${pytest[@]}" "$tests"
step memcheck "${sanitizer[@]}" memcheck "${pytest[@]}" "$tests"
step racecheck "${sanitizer[@]}" racecheck "${pytest[@]}" "${kernels[@]}"
step synccheck "${sanitizer[@]}" synccheck "${pytest[@]}" "${kernels[@]}"
printf '\n%s' "$summary"
exit $status
