#!/usr/bin/env bash
# actionlint checks the GitHub workflow, and has shellcheck check the commands in it.
set -euo pipefail

[ -x .tools/linters/bin/actionlint ] ||
    micromamba create -q -y -p "$PWD/.tools/linters" -c conda-forge actionlint shellcheck
