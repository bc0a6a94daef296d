"""numba picks its simulator on import, so the CUDA checks run this file in a new process."""

import importlib.util
import os
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest

import cuexplain as cx
from cuexplain.core.device import CPU, Device, gpu_problem, to_host
from cuexplain.data import clustering
from cuexplain.kernels import twin
from cuexplain.kernels.kmeans_arithmetic import FIXED_ONE

ROOT = Path(__file__).parents[2]
CAN_COMPILE = (
    importlib.util.find_spec("numba_cuda") and np.lib.NumpyVersion(np.__version__) < "2.5.0"
)


def check_kernels(device, n_rows, n_dimensions):
    rng, kernels = np.random.default_rng(0), twin("kmeans", device)
    # Quarters are exact in float32, and make ties, which must go to the first centre.
    points = (rng.integers(-8, 8, (n_dimensions, n_rows)) / 4).astype(np.float32)
    centres = (rng.integers(-8, 8, (5, n_dimensions)) / 4).astype(np.float32)
    expected = ((points[None] - centres[..., None]) ** 2).sum(1)
    arguments = device.put(points), device.put(centres)
    labels, nearest, sums = map(to_host, kernels.assign(*arguments, 1))
    np.testing.assert_array_equal(to_host(kernels.distances(*arguments)), expected)
    np.testing.assert_array_equal(labels, expected.argmin(0))
    np.testing.assert_array_equal(nearest, expected.min(0))
    np.testing.assert_array_equal(sums / FIXED_ONE, np.eye(5)[labels].T @ points.T)


def check_cuda():
    check_kernels(Device(0), 131, 5)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(90, 2)) + 9 * rng.integers(0, 2, (90, 1))
    X[::9, 0] = np.nan
    expected = cx.kmeans(X, 3, device="cpu")
    on_device = cx.kmeans(Device(0).put(X), 3, device="cuda")
    np.testing.assert_array_equal(on_device.data.get(), expected.data)
    np.testing.assert_array_equal(on_device.weights, expected.weights)
    assert sorted(cx.kmeans(np.array([[1.0], [1], [2]]), 3, device="cuda").data[:, 0]) == [1, 2]


def simulate():
    from numba import cuda

    from tests.emulator import fake_cupy

    def as_cuda_array(array, sync):
        assert array.flags.c_contiguous
        return array.host

    sys.modules["cupy"], cuda.as_cuda_array = fake_cupy, as_cuda_array
    check_cuda()


def compile_launches():
    """Compile each kernel, or load it, for the very types that the launch code passes."""
    from numba import cuda

    from tests.emulator import fake_cupy

    sys.modules["cupy"] = fake_cupy
    gpu = types.SimpleNamespace(compute_capability=(9, 0))
    cuda.dispatcher.get_current_device = lambda: gpu
    cuda.cudadrv.devices.get_context = lambda: types.SimpleNamespace(device=gpu)
    cuda.cudadrv.runtime.runtime.get_version = lambda: (13, 0)
    cuda.dispatcher._Kernel.bind = lambda kernel: kernel.inspect_asm(
        (9, 0)
    )  # linking needs a driver
    kernels, compiled = twin("kmeans", Device(0)), []

    def launch(kernel, *arrays):
        signature = tuple(kernel.typeof_pyval(array.host) for array in arrays)
        compiled.append(kernel.compile(signature).inspect_asm((9, 0)))
        print("loaded" if kernel.stats.cache_hits else "compiled")

    kernels._launch, points = launch, fake_cupy.ones((3, 3), np.float32)
    kernels.distances(points, points)
    kernels.assign(points, points, 1)
    assert all(".target sm_90" in ptx and "fma.rn.f32" in ptx for ptx in compiled)
    assert "fma.rn.f64" not in compiled[1] and ".add.u64" in compiled[1]


def run_apart(job, **variables):
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "0"} | variables
    environment["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(Path(cx.__file__).parents[1])])
    command = [sys.executable, __file__, job]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(("n_rows", "n_dimensions"), [(1, 1), (256, 4), (777, 11)])
def test_cpu_kernels_match_brute_force(n_rows, n_dimensions):
    check_kernels(CPU, n_rows, n_dimensions)


@pytest.mark.cuda
def test_cuda_matches_brute_force_and_the_cpu_on_a_gpu():
    if problem := gpu_problem():
        pytest.skip(problem)
    try:
        clustering.check_kernels(Device(0))
    except cx.CuexplainError as error:
        pytest.skip(str(error))
    check_cuda()


def test_cuda_matches_brute_force_and_the_cpu_in_numbas_simulator():
    run_apart("simulate", NUMBA_ENABLE_CUDASIM="1")


@pytest.mark.skipif(not CAN_COMPILE, reason="needs numba-cuda and numpy below 2.5")
def test_cuda_kernels_compile_for_sm_90_once(tmp_path):
    first, second = (run_apart("compile_launches", NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert (first.split(), second.split()) == (["compiled"] * 2, ["loaded"] * 2)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
