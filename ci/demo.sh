#!/usr/bin/env bash
# Installs cuexplain into .venv, and runs its demo.
set -euo pipefail
cd "$(dirname "$0")/.."
source ci/environment.sh
prepare .venv plot
cuexplain demo "$@"
