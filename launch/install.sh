#!/usr/bin/env bash
# Installs uvlp, and the system libraries that FFCV is built against, on Debian or Ubuntu.
#
#   launch/install.sh [VENV [PIP ARGUMENTS...]]      by default: .venv and this checkout
#
# The libraries come from apt as root or with sudo, and otherwise from conda-forge, into VENV.
set -euo pipefail
checkout=$(realpath "$(dirname "$0")/..")
venv=$(realpath -m "${1:-.venv}")
shift || true
[ $# -gt 0 ] || set -- "$checkout"
python=${PYTHON:-python3}

has_libraries() {
  command -v g++ && pkg-config --exists opencv4 libturbojpeg
} >/dev/null 2>&1

has_python() {
  "$python" -c '
import ensurepip, os, sys, sysconfig
sys.exit(sys.version_info < (3, 11) or not os.path.exists(sysconfig.get_path("include") + "/Python.h"))'
} >/dev/null 2>&1

# Sets `root` to what goes before a command that needs root. sudo may ask only at a terminal.
can_be_root() {
  root=()
  [ "$(id -u)" = 0 ] && return
  root=(sudo)
  command -v sudo >/dev/null && { sudo -n true 2>/dev/null || { [ -t 0 ] && sudo -v; }; }
}

from_apt() {
  local own=python3  # a second Python from apt has packages of its own
  [[ $(command -v "$python") = /usr/bin/python3.* ]] && own=$(basename "$python")
  "${root[@]}" apt-get update -qq
  "${root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    ca-certificates g++ pkg-config libopencv-dev libturbojpeg0-dev "$own-dev" "$own-venv" >/dev/null
}

from_conda_forge() {
  local system=$venv/system conda packages=('libopencv=4.*=headless*' libjpeg-turbo pkg-config)
  conda=$(command -v micromamba || command -v mamba || command -v conda) || {
    if has_libraries; then
      echo "uvlp needs Python 3.11 or newer, with its headers and venv, and $python is not that." >&2
      echo "Name one, as in PYTHON=python3.12, or put micromamba or conda on PATH to get one." >&2
    else
      echo "uvlp needs g++, pkg-config, OpenCV and TurboJPEG." >&2
      echo "Run this as root, or put micromamba or conda on PATH to get them without root." >&2
    fi
    exit 1
  }
  command -v g++ >/dev/null || packages+=(cxx-compiler)
  has_python || { packages+=(python=3.12); python=$system/bin/python; }
  [ -e "$system/lib/pkgconfig/opencv4.pc" ] ||
    "$conda" create -y -q -p "$system" --override-channels -c conda-forge "${packages[@]}"
  # With the folder written into FFCV's library, nothing need be set to run it.
  export PATH=$PATH:$system/bin PKG_CONFIG_PATH=$system/lib/pkgconfig LDFLAGS=-Wl,-rpath,$system/lib
}

ready() { has_libraries && has_python; }
if ! ready && command -v apt-get >/dev/null && can_be_root; then from_apt; fi
ready || from_conda_forge

[ -x "$venv/bin/pip" ] || "$python" -m venv "$venv"
# conda-forge's libraries need its C++ runtime, and torch would load the system's older one first.
if [ -e "$venv/system/lib/libstdc++.so.6" ]; then
  packages=$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
  echo 'import ctypes, sys; ctypes.CDLL(sys.prefix + "/system/lib/libstdc++.so.6")' >"$packages/cxx.pth"
fi
pip() { "$venv/bin/python" -m pip --disable-pip-version-check "$@"; }
echo "Installing PyTorch, DeepSpeed, FFCV and uvlp into $venv; the first time takes a few minutes."
pip install -q --no-cache-dir --no-deps ffcv==1.0.2  # a cached build may point at other libraries
pip install -q "$@"
# FFCV asks for the OpenCV wheel that needs a desktop's libGL. The headless one has the same files.
if ! "$venv/bin/python" -c 'import cv2' 2>/dev/null; then
  pip install -q --force-reinstall --no-deps opencv-python-headless
fi
"$venv/bin/python" -c 'import torch, uvlp.data.beton'
