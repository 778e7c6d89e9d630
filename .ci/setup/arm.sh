#!/usr/bin/env bash
# Makes .tools/arm/bin/python: JetPack 6's Python and wheels, on an emulated 64-bit Arm processor.
set -euo pipefail
export UV_SYSTEM_CERTS=1 # for a proxy that signs with its own authority
arm=$(realpath -m .tools/arm)

if ! dpkg -s qemu-user-static >/dev/null 2>&1; then
    apt-get -o DPkg::Lock::Timeout=600 update -qq
    DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 install -qq \
        --no-install-recommends qemu-user-static >/dev/null
fi

[ -x "$arm/python/bin/python3.10" ] ||
    CONDA_OVERRIDE_GLIBC=2.35 micromamba create -q -y -p "$arm/python" --platform linux-aarch64 \
        -c conda-forge python=3.10 sysroot_linux-aarch64=2.34

# arm-wheels.txt pins what `.ci/jetpack-wheels.sh 6` lists. There is no GPU and no screen here.
.venv/bin/uv pip install --quiet --python .venv/bin/python --target "$arm/site" \
    --python-version 3.10 --python-platform aarch64-manylinux_2_34 --only-binary :all: \
    -r pyproject.toml --extra jetpack6 opencv-python-headless -c .ci/setup/arm-wheels.txt \
    --excludes <(printf '%s\n' pycuda cuda-bindings opencv-python)

# Bytecode is the same on every processor, and the emulator would take minutes to make it.
bash .ci/setup/pythons.sh
.tools/python/oldest/bin/python -m compileall -qq -j 0 \
    -x '/(tests?|site-packages|lib2to3|idlelib)/' \
    "$arm/site" "$arm/python/lib/python3.10"

# The Cortex-A76 has the instructions of Orin's A78AE. With -0, child processes start here too.
mkdir -p "$arm/bin"
cat >"$arm/bin/python" <<WRAPPER
#!/bin/sh
export PYTHONHOME="$arm/python" PYTHONPATH="\${PYTHONPATH:+\$PYTHONPATH:}$arm/site"
exec qemu-aarch64-static -cpu cortex-a76 -0 "$arm/bin/python" -E LD_LIBRARY_PATH="$arm/python/lib" \\
    -L "$arm/python/aarch64-conda-linux-gnu/sysroot" "$arm/python/bin/python3.10" "\$@"
WRAPPER
chmod +x "$arm/bin/python"
