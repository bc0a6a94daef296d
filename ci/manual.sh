#!/usr/bin/env bash
# Builds the manual into site/. A broken link or a malformed docstring fails the build.
# `ci/manual.sh serve` shows it in a browser, with search.
set -euo pipefail
cd "$(dirname "$0")/.."
source ci/environment.sh
prepare "${VENV:-.venv-docs}" docs
mkdocs "${1:-build}" --strict
