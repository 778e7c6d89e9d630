#!/usr/bin/env bash
# Runs the GPU tests, each precision and DLA beside trtexec, and sixteen cameras. Writes one report.
#
#   benchmarks/jetson.sh MODEL IMAGES [FOLDER]
#
# IMAGES is a folder of photographs or a video, to calibrate on and to detect in. FOLDER must be
# new, and gets report.md, the exports and the logs. A step that fails is noted and the rest go on.
# DATA names a labelled set, to add AP and to test INT8's predicted loss.
# PYTHON and TRTEXEC name those programs.
set -uo pipefail
if [ $# -lt 2 ] || [ $# -gt 3 ]; then
    sed -n '2,9s/^# \?//p' "$0" >&2
    exit 2
fi
model=$1 images=$2 folder=${3:-runs/jetson-$(date +%Y%m%d-%H%M%S)}
python=${PYTHON:-python3}
trtexec=${TRTEXEC:-$(command -v trtexec || echo /usr/src/tensorrt/bin/trtexec)}
root=$(realpath "$(dirname "$0")/..")
mkdir -p "$(dirname "$folder")" && mkdir "$folder" || exit 2

export PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH}
status=0
# step NAME COMMAND...: its output goes to NAME.out and NAME.log, and a failure to failed.txt.
step() {
    local name=$1
    shift
    echo "== $name" >&2
    "$@" >"$folder/$name.out" 2>"$folder/$name.log" && return
    echo "$name" >>"$folder/failed.txt"
    echo "failed: see $folder/$name.out and .log" >&2
    status=1
    return 1
}

# variant NAME SOURCE EXPORT_OPTIONS...
variant() {
    local name=$1 source=$2 engine launch=--useCudaGraph
    shift 2
    echo "$name" >>"$folder/variants.txt"
    step "$name.export" "$python" -m yolo_edge export "$source" --calib "$images" "$@" \
        -o "$folder/$name" || return
    # trtexec must get the engine that `bench` fits to its frames, which is then the first one here.
    rm -f "$folder/$name"/*.engine
    step "$name.bench" "$python" -m yolo_edge bench "$folder/$name" --backend tensorrt \
        --source "$images" ${DATA:+--data "$DATA"} --json
    engine=$(ls -tr "$folder/$name"/*.engine | head -n 1)
    # A graph cannot hold DLA's work. Otherwise trtexec gets its best settings, and no copies.
    [[ $name = dla-* ]] && launch=--useDLACore=0
    # With a free batch axis, trtexec would time one frame on the full batch's kernels.
    [[ $name = *-batch* ]] && return
    step "$name.trtexec" "$trtexec" --loadEngine="$engine" "$launch" --noDataTransfers \
        --useSpinWait
}

step doctor "$python" -m yolo_edge doctor
step tests env -u CI -C "$root" "$python" -m pytest -m gpu -q --tb=short tests/runtime/gpu
variant fp32 "$model" --fp32
variant fp16 "$model" --fp16
variant int8 "$model" --int8
fastest=fp16
[ -f "$folder/int8/model.onnx" ] && fastest=int8
# One frame should take no longer in this engine than in the one for single frames.
variant "$fastest-batch4" "$folder/$fastest" --batch 4
step dla-cores "$python" -c 'import tensorrt as t; print(t.Runtime(t.Logger()).num_DLA_cores)'
if grep -qx '[1-9]' "$folder/dla-cores.out"; then
    variant dla-fp16 "$model" --fp16 --dla 0
    variant dla-int8 "$model" --int8 --dla 0
fi
step host-cost "$python" -m benchmarks.streams.host_cost
step overlap "$python" -m benchmarks.streams.overlap "$folder/$fastest" --backend tensorrt

"$python" -m benchmarks.gpu.jetson_report "$folder" "$model" >"$folder/report.md" || status=1
echo "$folder/report.md"
exit $status
