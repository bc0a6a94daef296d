#!/usr/bin/env bash
# Runs ci/gpu_check.sh with only the packages that it names, and the emulator in place of CuPy.
# This shows that the script can pass. Its timings mean nothing, and are thrown away.
set -euo pipefail
cd "$(dirname "$0")/.."
source ci/environment.sh
prepare "${VENV:-.venv-bare}" "" pandas pytest
results=$(mktemp -d)
trap 'rm -rf "$results"' EXIT
PYTHON=python PYTHONPATH="$PWD/tests/emulator/as_cupy" QUICK=1 PATIENCE=4 ci/gpu_check.sh "$results"
