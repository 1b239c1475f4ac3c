#!/usr/bin/env bash
# Fill the virtual environment $1 with every runtime that `make test-runtimes` tries.
set -euo pipefail
install=("$1/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile)

"${install[@]}" -e '.[dev,qnn,tensorrt]'
# Releases before 1.19 were built for NumPy 1, which the later ones take too.
"${install[@]}" --no-deps --target "$1/numpy1" 'numpy<2'
for release in 1.16 1.18 1.20 1.22 1.23 1.24 1.31; do
    "${install[@]}" --no-deps --target "$1/onnxruntime-$release" "onnxruntime==$release.*"
done
npm install --silent --prefix "$1/web" onnxruntime-web
