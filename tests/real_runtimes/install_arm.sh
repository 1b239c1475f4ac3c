#!/usr/bin/env bash
# Unpack Debian's arm64 Python and the Arm wheels into $1, as a root for qemu. It needs no sudo.
set -euo pipefail
rm -rf "$1"
mkdir -p "$1"/{apt/lists/partial,apt/archives/partial,root/proc}
folder=$(realpath "$1")
touch "$folder/apt/status"
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o "Dir::State=$folder/apt" -o "Dir::State::status=$folder/apt/status"
    -o "Dir::Cache=$folder/apt" -o "Dir::Cache::archives=$folder/apt/archives")

"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends python3.11 libstdc++6
for package in "$folder"/apt/archives/*.deb; do
    dpkg-deb --extract "$package" "$folder/root"
done
.venv/bin/python -m pip install --quiet --disable-pip-version-check --no-compile --no-deps \
    --only-binary :all: --python-version 3.11 --platform manylinux_2_28_aarch64 \
    --target "$folder/wheels" numpy onnxruntime

# ONNX Runtime picks its kernels by this file. It describes a Neoverse N1, for each core here.
for ((core = 0; core < $(nproc --all); core++)); do
    printf 'processor\t: %d\nFeatures\t: fp asimd fphp asimdhp asimdrdm asimddp\n' "$core"
    printf 'CPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x3\n'
    printf 'CPU part\t: 0xd0c\nCPU revision\t: 1\n\n'
done >"$folder/root/proc/cpuinfo"
