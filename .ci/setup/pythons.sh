#!/usr/bin/env bash
# The oldest and the newest Python that we support, for .ci/base-install.sh.
set -euo pipefail

install() {
    [ -x ".tools/python/$1/bin/python$2" ] ||
        micromamba create -q -y -p "$PWD/.tools/python/$1" -c conda-forge "python=$2"
}

install oldest 3.10
install newest 3.14 # ONNX Runtime has no wheels for a later one.
