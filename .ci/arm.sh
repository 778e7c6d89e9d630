#!/usr/bin/env bash
# Installs the project for an emulated Jetson (see setup/arm.sh), and compares it there with x86.
set -euo pipefail
cd "$(dirname "$0")/.."
export UV_SYSTEM_CERTS=1 # for a proxy that signs with its own authority
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# From a copy, so that building leaves nothing in the checkout.
mkdir "$work/source"
cp -r pyproject.toml README.md LICENSE yolo_edge "$work/source"
.venv/bin/uv pip install --quiet --python .tools/python/oldest/bin/python --no-deps \
    --compile-bytecode --target "$work/installed" "$work/source"

YOLO_EDGE_TEST_INSTALLED=$work/installed .venv/bin/pytest -n 2 tests/arm/emulated.py "$@"
