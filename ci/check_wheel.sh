#!/usr/bin/env bash
# Builds the wheel, and from outside the checkout runs its demo and finds its CUDA sources.
# Dependencies come from the python on PATH.
set -euo pipefail
cd "$(dirname "$0")/.."
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
python -m pip install --quiet --no-deps --no-compile --target "$folder/site" .
cd "$folder"
export PYTHONPATH=$folder/site
python -m cuexplain demo
python -c "
from cuexplain.kernels.cuda.launch import SOURCES, read_source
assert str(SOURCES).startswith('$(pwd -P)'), SOURCES
assert '__global__' in read_source('sweep.cu')"
