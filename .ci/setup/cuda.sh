#!/usr/bin/env bash
# The real pycuda, cuda-bindings, NVRTC and nvcc. None of them needs a GPU to install.
set -euo pipefail
python=.venv/bin/python

command -v g++ >/dev/null || { apt-get update -qq && apt-get install -qqy g++; }
"$python" -m pip install -q -c constraints.txt 'cuda-bindings>=13,<14' 'nvidia-cuda-nvrtc==13.0.*'

if ! "$python" -m pip show -q pycuda 2>/dev/null || [ ! -d .tools/cuda/headers ]; then
    rm -rf .tools/cuda/wheel
    scripts/pycuda-wheel.sh "$python" .tools/cuda/wheel
    "$python" -m pip install -q -c constraints.txt .tools/cuda/wheel/pycuda-*.whl
fi

if ! command -v nvcc >/dev/null && [ ! -x .tools/cuda/nvcc/nvidia/cu13/bin/nvcc ]; then
    "$python" -m pip install -q --upgrade --target .tools/cuda/nvcc \
        'cuda-toolkit[nvcc,nvvm,crt,cudart,cccl]==13.0.*'
    chmod +x .tools/cuda/nvcc/nvidia/cu13/{bin,nvvm/bin}/*
fi

# JetPack 6's compiler, apart from .venv, so that a test chooses whether it is installed.
if [ ! -d .tools/cuda/nvrtc-12.6 ]; then
    "$python" -m pip install -q --target .tools/cuda/nvrtc-12.6 'nvidia-cuda-nvrtc-cu12==12.6.*'
fi
