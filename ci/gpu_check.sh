#!/usr/bin/env bash
# Everything that only a GPU can show, from a bare checkout and with no network, in under 8 minutes.
# usage: ci/gpu_check.sh [RESULTS_FOLDER]
# Needs the base dependencies, CuPy, pandas and pytest. Tests and peers that need more are skipped.
set -uo pipefail
cd "$(dirname "$0")/.." || exit
results=${1:-gpu-results}
python=${PYTHON:-python3}
mkdir -p "$results"
export PYTHONPATH="$PWD/python${PYTHONPATH:+:$PYTHONPATH}" PYTHONUNBUFFERED=1
failed=()

# step NAME SECONDS COMMAND...: the limits add up to less than 8 minutes.
step() {
  local name=$1 seconds=$2
  shift 2
  echo "== $name"
  timeout --kill-after 5 "$seconds" "$@" 2>&1 | tee "$results/$name.log" || failed+=("$name")
}

step device 30 "$python" -c "
import sys
from cuexplain.core.device import gpu_problem
sys.exit(gpu_problem())"
[ ${#failed[@]} -eq 0 ] || exit 1
step info 15 "$python" -m cuexplain info

workers=()
"$python" -c "import xdist" 2>/dev/null && workers=(--numprocesses 8)
gpu_tests=(tests/trees tests/data tests/kernels tests/explain tests/shapley tests/effects tests/importance tests/local)
step tests 130 "$python" -m pytest --quiet "${workers[@]}" -m cuda "${gpu_tests[@]}" tests/plots
step libraries 50 "$python" -m pytest --quiet "${workers[@]}" tests/gradients tests/rapids

if command -v compute-sanitizer > /dev/null; then
  for tool in memcheck initcheck; do
    step "$tool" 30 compute-sanitizer --tool "$tool" --error-exitcode 1 "$python" ci/small_cases.py
  done
else
  echo "compute-sanitizer is not installed: skipped" | tee "$results/memcheck.log"
fi

step benchmark 170 "$python" -m benchmarks --gpu --output "$results" trees background agnostic gradients kmeans

echo "Results are in $results. Failed: ${failed[*]:-nothing}"
[ ${#failed[@]} -eq 0 ]
