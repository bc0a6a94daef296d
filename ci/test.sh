#!/usr/bin/env bash
# Installs what the tests need into $VENV, and runs them. Arguments go to pytest.
# `-m ""` adds the slow tests. PYTHON picks the interpreter, and PINS adds pip requirements.
set -euo pipefail
cd "$(dirname "$0")/.."
source ci/environment.sh
# shellcheck disable=SC2086
prepare "${VENV:-.venv-test}" test,lint ${PINS:-}
python -m pytest --numprocesses auto --maxprocesses 8 --quiet -m "not slow" "$@"
