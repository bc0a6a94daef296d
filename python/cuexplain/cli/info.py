"""``cuexplain info``. Versions come from package metadata, so no library is imported for them."""

from __future__ import annotations

import platform
from collections.abc import Iterator
from importlib import metadata

from cuexplain import __version__
from cuexplain.core.batching import thread_count
from cuexplain.core.device import CPU, Device, cupy, gpu_problem
from cuexplain.core.errors import DeviceError

# Each library, and the other names under which it is published.
_LIBRARIES = {
    **dict.fromkeys(("numpy", "scipy", "numba", "scikit-learn", "narwhals"), ()),
    "cupy": ("cupy-cuda12x", "cupy-cuda13x"),
    "numba-cuda": (),
    "cudf": ("cudf-cu12", "cudf-cu13"),
    "cuml": ("cuml-cu12", "cuml-cu13"),
    "xgboost": ("xgboost-cpu", "xgboost-cu12", "xgboost-cu13"),
    **dict.fromkeys(("lightgbm", "catboost", "treelite", "torch", "pandas", "polars"), ()),
    **dict.fromkeys(("pyarrow", "matplotlib", "dask"), ()),
}


def describe() -> Iterator[str]:
    yield f"cuexplain {__version__}, Python {platform.python_version()}, {platform.platform()}"
    yield "\nDevices"
    yield f"  cpu: {thread_count(None)} usable cores, {CPU.free_bytes() / 2**30:.1f} GiB"
    yield from _gpus()
    yield "\nLibraries"
    for library, others in _LIBRARIES.items():
        found = (
            d.version for name in (library, *others) for d in metadata.distributions(name=name)
        )
        yield f"  {library:<14}{next(found, 'not installed')}"


def _gpus() -> Iterator[str]:
    if problem := gpu_problem():
        yield f"  cuda: not usable. {problem}"
        return
    from cuexplain.data.clustering import check_kernels

    for gpu in range(cupy().cuda.runtime.getDeviceCount()):
        if problem := gpu_problem(gpu):
            yield f"  cuda:{gpu}: not usable. {problem}"
            continue
        free = Device(gpu).free_bytes() / 2**30
        yield f"  cuda:{gpu}: usable, a test kernel ran. {gpu_name(gpu)}, {free:.1f} GiB free"
        try:
            check_kernels(Device(gpu))
        except DeviceError as error:
            yield f"    numba.cuda: not usable. {error}"
        else:
            yield "    numba.cuda: usable"


def gpu_name(gpu: int | None) -> str:
    return str(cupy().cuda.runtime.getDeviceProperties(gpu)["name"].decode())
