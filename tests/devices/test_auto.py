"""When ``device="auto"`` takes a GPU, and what it does when that GPU fails."""

import numpy as np
import pytest

import cuexplain as cx
from cuexplain.core import device as devices
from cuexplain.core.costs import Cost
from cuexplain.core.device import CPU, Device, gpu_problem, to_host
from cuexplain.data.table import as_table
from cuexplain.models.compiled import CompiledModel
from tests.devices.methods import METHODS

H100 = {"multiProcessorCount": 132, "major": 9, "minor": 0}
RTX_3070 = {"multiProcessorCount": 46, "major": 8, "minor": 6, "clockRate": 1_725_000}
MX_450 = {"multiProcessorCount": 14, "major": 7, "minor": 5, "clockRate": 900_000}


@pytest.mark.parametrize(
    ("card", "is_started", "n_rows", "dtype", "takes_gpu"),
    [
        (H100, True, 100_000, None, True),
        (H100, True, 1000, None, False),
        (H100, False, 100_000, None, False),
        (H100, False, 5_000_000, None, True),
        (H100, True, 1_000_000, "float64", True),
        (RTX_3070, True, 100_000, None, True),
        (RTX_3070, True, 1_000_000, "float64", False),
        (MX_450, True, 5_000_000, None, False),
    ],
)
def test_the_threshold_follows_the_card(
    card, is_started, n_rows, dtype, takes_gpu, forest, emulator, monkeypatch
):
    monkeypatch.setattr(emulator.cuda.runtime, "getDeviceProperties", lambda gpu: card)
    assert not is_started or gpu_problem() is None
    model = CompiledModel(cx.TreeExplainer(forest).ensemble)
    table = as_table(np.broadcast_to(np.zeros(4), (n_rows, 4)))
    assert model.choose_device("auto", table, 6000, 16, dtype).is_gpu == takes_gpu
    assert devices.cuda_is_started() == (is_started or takes_gpu)


def test_a_gpu_that_is_full_from_the_start_is_passed_over_with_a_warning(emulator, monkeypatch):
    monkeypatch.setattr(emulator, "largest_allocation", 0)
    with pytest.warns(cx.DeviceWarning, match="does not work.*Out of memory"):
        assert not Cost(cpu_seconds=100, gpu_cycles=0, moved_bytes=0).repays_transfer()


def run_out_of_memory(emulator, monkeypatch):
    """The next allocation fails. Later ones fit, as when another job lets go of the GPU."""
    init = emulator.ndarray.__init__

    def fail_once(array, host):
        if host.base is None:
            monkeypatch.setattr(emulator.ndarray, "__init__", init)
            raise emulator.OutOfMemoryError("Out of memory")
        init(array, host)

    monkeypatch.setattr(emulator.ndarray, "__init__", fail_once)


@pytest.mark.parametrize("name", [name for name in METHODS if name != "integrated"])
def test_auto_warns_and_answers_from_the_cpu_and_cuda_raises(
    name, forest, X, emulator, monkeypatch
):
    rows = emulator.asarray(X[:50])
    auto, cuda = (METHODS[name](forest, rows, device=device) for device in ("auto", "cuda"))
    run_out_of_memory(emulator, monkeypatch)
    with pytest.warns(cx.DeviceWarning, match="'cuda:0' failed.* ran on the CPU") as caught:
        found = auto()
    wanted = METHODS[name](forest, X[:50], device="cpu")()
    np.testing.assert_allclose(to_host(found), wanted, atol=1e-12)
    is_on_host = "host memory" in str(caught[0].message)
    assert Device.of(found) == (CPU if is_on_host else Device.of(auto()))
    run_out_of_memory(emulator, monkeypatch)
    with pytest.raises((MemoryError, cx.CuexplainError), match="memory"):
        cuda()


def test_host_rows_survive_a_kernel_that_fails(forest, X, emulator, monkeypatch):
    def fail(*arguments, **options):
        raise RuntimeError("cudaErrorIllegalAddress")

    assert gpu_problem() is None
    monkeypatch.setattr(Cost, "repays_transfer", lambda cost: True)
    monkeypatch.setattr("cuexplain.models.compiled._FEW_STEPS", 0)
    monkeypatch.setattr(emulator._Kernel, "__call__", fail)
    with pytest.warns(cx.DeviceWarning, match="IllegalAddress") as caught:
        found = cx.TreeExplainer(forest).shap_values(X)
    assert [warning.filename for warning in caught] == [__file__]
    np.testing.assert_array_equal(found, cx.TreeExplainer(forest, device="cpu").shap_values(X))
    with pytest.raises(RuntimeError, match="IllegalAddress"):
        cx.TreeExplainer(forest, device="cuda").shap_values(X)


@pytest.mark.parametrize("largest", [0, 30_000], ids=["full", "too small for the result"])
def test_a_result_that_the_gpu_cannot_hold_stays_on_the_host(
    largest, forest, X, emulator, monkeypatch
):
    rows, explainer = emulator.asarray(X), cx.TreeExplainer(forest)
    monkeypatch.setattr(emulator, "largest_allocation", largest)
    with pytest.warns(cx.DeviceWarning, match="result is in host memory"):
        found = explainer(rows, interactions=True)
    assert found.device == CPU
    np.testing.assert_array_equal(found.values, explainer.shap_interaction_values(X))
    np.testing.assert_array_equal(found.data, X)


def test_an_error_that_the_cpu_repeats_is_raised_without_a_warning(X, cupy):
    def broken(rows):
        raise KeyError("income")

    with pytest.raises(KeyError, match="income"):
        cx.partial_dependence(broken, cupy.asarray(X), 0)
