#!/usr/bin/env bash
# Builds a pycuda wheel on a machine with no NVIDIA driver, by linking to the driver's stub.
# Usage: scripts/pycuda-wheel.sh PYTHON FOLDER      Needs g++ and micromamba.
set -euo pipefail
python=$1
folder=$(realpath -m "$2")
cuda=$(realpath -m "$(dirname "$0")/../.tools/cuda")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

stubs=$cuda/driver/targets/x86_64-linux/lib/stubs
[ -e "$stubs/libcuda.so" ] ||
    micromamba create -qy -p "$cuda/driver" -c conda-forge 'cuda-driver-dev_linux-64=13.0'
[ -e "$cuda/headers/nvidia/cu13/include/cudaProfiler.h" ] ||
    "$python" -m pip install -q --upgrade --target "$cuda/headers" \
        'nvidia-cuda-runtime==13.0.*' 'nvidia-cuda-profiler-api==13.0.*'

"$python" -m pip download -q --no-deps --no-binary pycuda -d "$work" pycuda==2026.1
tar -xf "$work"/pycuda-*.tar.gz -C "$work" --strip-components 1
cat >"$work/siteconf.py" <<CONF
CUDA_ROOT = "$cuda/headers/nvidia/cu13"
CUDA_ENABLE_CURAND = False
CUDADRV_LIB_DIR = ["$stubs"]
CONF
"$python" -m pip wheel -q --no-deps -w "$folder" "$work"
