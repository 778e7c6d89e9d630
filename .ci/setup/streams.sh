#!/usr/bin/env bash
# The real servers and programs that the stream tests run against.
set -euo pipefail

packages=(
    chromium chromium-driver ffmpeg mosquitto mosquitto-clients openssl systemd xdotool xvfb
    libgl1 libglib2.0-0 libice6 libsm6 libxext6 # for OpenCV's window
    python3-gi gir1.2-gstreamer-1.0 gir1.2-gst-plugins-base-1.0
    gstreamer1.0-plugins-base gstreamer1.0-plugins-good gstreamer1.0-plugins-bad gstreamer1.0-libav
)
if ! dpkg -s "${packages[@]}" >/dev/null 2>&1; then
    apt-get -o DPkg::Lock::Timeout=600 update -qq
    DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 install -qq \
        --no-install-recommends "${packages[@]}" >/dev/null
fi

# Debian's own bindings, as on JetPack, without the rest of its site packages.
site=$(.venv/bin/python -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
ln -sfn /usr/lib/python3/dist-packages/gi "$site/gi"

if [ ! -x .tools/mediamtx/bin/mediamtx ]; then
    micromamba create -q -y -p "$PWD/.tools/mediamtx" -c conda-forge mediamtx
fi
