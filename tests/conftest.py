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
SLOW = (
    "tests/accel/test_switching.py::test_a_script_and_its_workers",
    "tests/dask_tests/",
    "tests/kernels/test_cuda_sources.py::test_nvrtc",
    "tests/kernels/test_machine_code.py",
    "tests/production/test_cache_keys.py::test_another_process",
    "tests/spark_tests/",
    "tests/test_examples.py",
)


def pytest_report_header():
    return "CUDA kernels run on: " + ("a GPU" if HAS_GPU else "the host emulator")


def pytest_collection_modifyitems(items):
    for item in items:
        if "cupy" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.cuda)
        if item.nodeid.startswith(SLOW):
            item.add_marker(pytest.mark.slow)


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
