#!/bin/sh
# Proves that the rapids extra resolves. uv reads metadata only, and installs and writes nothing.
# Needs uv (`pip install uv`), beside $PYTHON or on the PATH.
set -eu
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
uv=$("$python" -c "import uv; print(uv.find_uv_bin())" 2>/dev/null || command -v uv) || {
    echo "uv is not installed. Run: $python -m pip install uv" >&2
    exit 1
}

for version in 3.11 3.12; do
    # With wheels only, no package's build script runs or fetches anything.
    pins=$("$uv" --quiet pip compile pyproject.toml \
        --extra rapids --extra dask --extra files --extra plot \
        --python "$python" --python-version "$version" --python-platform x86_64-manylinux_2_28 \
        --only-binary :all: --no-header --no-annotate)
    echo "Python $version:"
    for package in cudf-cu13 cuml-cu13 dask-cuda cupy-cuda13x numba numba-cuda numpy; do
        echo "$pins" | grep "^$package==" || { echo "$package is not in the result." >&2; exit 1; }
    done
done
