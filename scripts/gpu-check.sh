#!/usr/bin/env bash
# Runs the GPU runtime's tests on this machine's GPU, the benchmarks, and then compute-sanitizer.
#
#   scripts/gpu-check.sh                 with the installed packages, and the tests' data folder
#   scripts/gpu-check.sh FOLDER          with the wheels and data in FOLDER, within 10 minutes
#   scripts/gpu-check.sh --pack FOLDER   fills that folder, on an x86 machine with a network
#
# PYTHON names the interpreter. The wheels are for its version, so pack with the GPU machine's.
# That machine needs PyTorch, torchvision, cuda-bindings, numpy, OpenCV, Pillow, onnx, onnxruntime,
# matplotlib, psutil and requests. Its TensorRT, if it has one, is tested too. Sixteen cameras need
# GStreamer's bindings. Real models' engines need TensorRT and the whole of the tests' data.
set -euo pipefail
python=${PYTHON:-python3}
root=$(realpath "$(dirname "$0")/..")
data=$(realpath -m "${YOLO_EDGE_TEST_DATA:-$root/../shared/data}")

if [ "${1:-}" = --pack ]; then
    folder=$(realpath -m "${2:?--pack needs a folder}")
    mkdir -p "$folder/data"
    compgen -G "$folder/pycuda-*.whl" >/dev/null || "$root/scripts/pycuda-wheel.sh" "$python" "$folder"
    # Two versions of a package would stop the install.
    find "$folder" -maxdepth 1 -name '*.whl' ! -name 'pycuda-*' -delete
    download=("$python" -m pip download -q --only-binary :all: -d "$folder")
    "${download[@]}" "$folder"/pycuda-*.whl \
        click filelock hypothesis msgspec platformdirs pytest pyyaml safetensors tqdm
    "${download[@]}" --no-deps faster-coco-eval onnxsim pooch simplejpeg \
        'ultralytics==8.4.*' ultralytics-thop
    cd "$data"
    photographs=(coco/val2017/*.jpg)
    cp --parents --no-preserve=mode -t "$folder/data" "${photographs[@]:0:7}" \
        coco/val2017/000000{434204,350679}.jpg video/people.mp4 detr/deimv2_atto.onnx \
        models/{yolov5n.onnx,yolox_nano.onnx,yolo-fastest-1.1.cfg,yolo-fastest-1.1.weights,coco.names}
    exit
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
limited=0
export PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH}
if [ $# -gt 0 ]; then
    "$python" -m pip install -q --no-index --no-deps --no-compile --target "$scratch/site" "$1"/*.whl
    PYTHONPATH=$scratch/site:$PYTHONPATH data=$(realpath "$1/data") limited=1
fi
cd "$root"
export PATH=$PATH:/usr/local/cuda/bin PYTHONUNBUFFERED=1 YOLO_EDGE_TEST_DATA=$data
unset CI # Tests that need data skip where there is none.

tests=tests/runtime/gpu
pytest=("$python" -m pytest -m gpu -q --tb=short -p no:cacheprovider)
# Libraries probe the driver with calls that fail, and the runtime checks its own.
sanitizer=(compute-sanitizer --error-exitcode 1 --report-api-errors no --print-limit 20 --tool)
kernels=("${pytest[@]}" "$tests/test_preprocess.py" "$tests/test_postprocess.py")

# step NAME SECONDS COMMAND...
step() {
    local name=$1 seconds=$2 outcome=passed
    shift 2
    timeout -k 5 $((limited * seconds)) "$@" >"$scratch/$name.log" 2>&1 || outcome="FAILED ($?)"
    printf '\n== %s\n%s\n' "$name" "$(tail -n 60 "$scratch/$name.log")"
    echo "$name: ${outcome/FAILED (124)/FAILED (out of time)}" >>"$scratch/summary"
}

# can NAME MODULE...: whether one of the modules is installed. If none is, the summary says so.
can() {
    local name=$1
    shift
    "$python" -c 'import importlib.util as u, sys; sys.exit(not any(map(u.find_spec, sys.argv[1:])))' \
        "$@" && return
    echo "$name: skipped, as it needs $1" >>"$scratch/summary"
    return 1
}

step tests 100 "${pytest[@]}" "$tests"
step speed 130 "$python" -m benchmarks.gpu.speed "$data"
step training 170 "$python" -m benchmarks.gpu.training
if can cameras gi; then
    step cameras 45 "$python" -m benchmarks.streams.overlap "$data/models/yolox_nano.onnx" \
        --backend torch
fi
engines=("$python" -m benchmarks.gpu.engines)
coco=("$data/coco/train2017" "$data/coco")
if [ ! -d "${coco[0]}" ]; then
    echo "engines: skipped, as it needs all of the tests' data" >>"$scratch/summary"
elif can engines tensorrt tensorrt_rtx; then
    step engines 0 "${engines[@]}" "$data/models/yolo11n.onnx" "${coco[@]}"
    step engines-detr 0 "${engines[@]}" "$data/detr/deimv2_atto.onnx" "${coco[@]}"
fi
# Nothing is timed from here on, so these share the GPU.
step memcheck 150 "${sanitizer[@]}" memcheck "${kernels[@]}" "$tests/test_pipeline.py" \
    -k 'process.py or overlapped or stage_times' &
step racecheck 150 "${sanitizer[@]}" racecheck "${kernels[@]}" &
step synccheck 150 "${sanitizer[@]}" synccheck "${kernels[@]}" &
wait

# The results once more, so that the end of the output is enough.
printf '\n== results\n'
grep -shE '^(On .* pixels|\| |[A-Z].*:$)' "$scratch"/{speed,training,cameras,engines*}.log || true
cat "$scratch/summary"
! grep -q FAILED "$scratch/summary"
