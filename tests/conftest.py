import os
import sys

# Test workers share the cores, where OpenMP's and BLAS's spinning threads only get in the way.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

import pytest

from cuexplain.core import device as devices
from tests.emulator import fake_cupy

HAS_GPU = devices.gpu_problem() is None and devices.cupy() is not fake_cupy


def pytest_report_header():
    return "CUDA kernels run on: " + ("a GPU" if HAS_GPU else "the host emulator")


def pytest_collection_modifyitems(items):
    for item in items:
        if "cupy" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.cuda)


@pytest.fixture
def cupy(monkeypatch):
    """CuPy if there is a GPU, else the emulator in its place for the length of one test."""
    if HAS_GPU:
        yield devices.cupy()
        return
    monkeypatch.setitem(sys.modules, "cupy", fake_cupy)
    fake_cupy.downloaded.clear()
    fake_cupy.faults.clear()
    devices._probe.cache_clear()
    yield fake_cupy
    devices._probe.cache_clear()
    assert fake_cupy.faults == []


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    """Runs a test once for each value of ``device=``."""
    if request.param == "cuda":
        request.getfixturevalue("cupy")
    return request.param
