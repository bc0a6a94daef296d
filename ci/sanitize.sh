#!/usr/bin/env bash
# Runs the CUDA sources on the host under AddressSanitizer, with the python on PATH.
set -euo pipefail
cd "$(dirname "$0")/.."
compiler=${CXX:-c++}
# libstdc++ must be loaded with it, or the first C++ exception in any library aborts.
LD_PRELOAD="$("$compiler" -print-file-name=libasan.so) $("$compiler" -print-file-name=libstdc++.so)" \
  ASAN_OPTIONS=detect_leaks=0 CUDA_VISIBLE_DEVICES="" \
  python -m pytest --numprocesses 2 --quiet -m cuda "$@"
