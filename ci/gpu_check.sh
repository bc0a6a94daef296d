#!/usr/bin/env bash
# Everything that only a GPU can show, from a bare checkout and with no network, in under 8 minutes.
# usage: ci/gpu_check.sh [RESULTS_FOLDER]
# Needs the base dependencies, CuPy, pandas and pytest. What needs more is skipped, and listed at the
# end. QUICK=1 gives the benchmarks tiny inputs, and PATIENCE multiplies every time limit.
set -uo pipefail
cd "$(dirname "$0")/.." || exit
results=${1:-gpu-results}
export PYTHON=${PYTHON:-python3}
export PYTHONPATH="$PWD/python:$PWD${PYTHONPATH:+:$PYTHONPATH}" PYTHONUNBUFFERED=1
mkdir -p "$results"
failed=()
unchecked=()

# step NAME SECONDS COMMAND...: the limits add up to less than 8 minutes.
step() {
  local name=$1 seconds=$(($2 * ${PATIENCE:-1}))
  shift 2
  echo "== $name, at $SECONDS s"
  timeout --kill-after 5 "$seconds" "$@" 2>&1 | tee "$results/$name.log" || failed+=("$name")
}

step device 25 "$PYTHON" -c "
import sys
from cuexplain.core.device import gpu_problem
sys.exit(gpu_problem())"
[ ${#failed[@]} -eq 0 ] || exit 1
step info 25 "$PYTHON" -m cuexplain info

suites=(trees background agnostic gradients)
if grep -q "numba.cuda: usable" "$results/info.log"; then
  suites+=(kmeans)
else
  unchecked+=("the k-means kernels (they need numba-cuda and NumPy below 2.5)")
fi
is_installed() {
  "$PYTHON" -c "import importlib.util, sys; sys.exit(not importlib.util.find_spec('$1'))"
}
for library in xgboost lightgbm torch cudf cuml; do
  is_installed "$library" || unchecked+=("$library")
done

# A first run is mostly compiling, so folders run side by side. pytest's 5 means "none selected".
test_folders() {
  "$PYTHON" -m pytest --quiet -rfEs -p no:cacheprovider -m cuda "$@" || [ $? -eq 5 ]
}
export -f test_folders
mapfile -t folders < <(grep -rlE --include='test_*.py' 'device|cupy' tests/*/ | cut -d/ -f1,2 | sort -u)
cores=$(OMP_NUM_THREADS= nproc)
jobs=$(($cores < 8 ? $cores : 8))
step tests 150 xargs -P "$jobs" -n $(((${#folders[@]} + jobs - 1) / jobs)) \
  bash -c 'test_folders "$@"' - <<< "${folders[*]}"
if is_installed torch; then
  step torch 40 "$PYTHON" -m pytest --quiet -m "not cuda" tests/gradients
fi

step cases 25 "$PYTHON" ci/small_cases.py
if command -v compute-sanitizer > /dev/null; then
  for tool in memcheck initcheck; do
    step "$tool" 30 compute-sanitizer --tool "$tool" --error-exitcode 1 "$PYTHON" ci/small_cases.py
  done
else
  unchecked+=("compute-sanitizer")
fi

step benchmark 150 "$PYTHON" -m benchmarks --gpu ${QUICK:+--quick} --output "$results" "${suites[@]}"

{
  [ ${#unchecked[@]} -eq 0 ] || printf 'Not checked: %s\n' "${unchecked[@]}"
  echo "Results are in $results, after $SECONDS s. Failed: ${failed[*]:-nothing}"
} | tee "$results/summary.log"
[ ${#failed[@]} -eq 0 ]
