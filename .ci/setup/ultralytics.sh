#!/usr/bin/env bash
# Ultralytics, in which the tests load what `export --for ultralytics` writes. It is under the AGPL,
# so it stays out of the development environment, whose PyTorch and ONNX Runtime it borrows.
set -euo pipefail

[ -d .tools/ultralytics-package/ultralytics ] ||
    .venv/bin/python -m pip install --quiet --no-deps --no-compile \
        --target .tools/ultralytics-package ultralytics==8.4.190 torchvision==0.28.0
