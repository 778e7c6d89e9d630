#!/usr/bin/env bash
# Lists what the extra jetpack6 or jetpack7 installs on its board, and fails unless all of it comes
# as aarch64 wheels. pycuda, which has no wheels at all, is left out.
set -euo pipefail
cd "$(dirname "$0")/.."
export UV_SYSTEM_CERTS=1 # for a proxy that signs with its own authority

case $1 in
6) python=3.10 glibc=2_35 ;;
7) python=3.12 glibc=2_39 ;;
esac
.venv/bin/uv pip compile --quiet --no-header --no-annotate pyproject.toml --extra "jetpack$1" \
    --python-version "$python" --python-platform "aarch64-manylinux_$glibc" --only-binary :all: \
    --excludes <(echo pycuda)
