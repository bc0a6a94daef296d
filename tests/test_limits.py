"""Working memory with many outputs, and Ctrl-C inside another library."""

import _thread
import signal
import threading
import tracemalloc

import numba
import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

import cuexplain
from cuexplain.core.batching import MIB, interruptibly
from cuexplain.data import association
from cuexplain.kernels.jit import jit


def with_peak(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def many_outputs():
    X = np.random.default_rng(0).random((20_000, 3))
    Y = X[:64, :1] * np.linspace(1, 2, 400)
    return DecisionTreeRegressor(max_depth=2, random_state=0).fit(X[:64], Y), X


@pytest.mark.parametrize("method", ["partial_dependence", "accumulated_local_effects"])
def test_batches_shrink_as_outputs_grow(method):
    X, slopes, sizes = np.random.default_rng(0).random((6000, 2)), np.arange(2000.0), []

    def model(rows):
        sizes.append(len(rows))
        return rows[:, :1] * slopes

    effect = getattr(cuexplain, method)(model, X, 0, grid=[0.0, 1.0])
    np.testing.assert_allclose(effect.average[1] - effect.average[0], slopes, atol=1e-9)
    assert 8 * max(sizes) * len(slopes) <= 64 * MIB


def test_curves_from_trees_do_not_pile_up_with_the_rows(many_outputs):
    model, X = many_outputs
    weights, grid = np.ones(len(X)), np.linspace(0, 1, 10)

    def curve(count):
        options = {"grid": grid, "sample_weight": weights[:count], "n_jobs": 1}
        return cuexplain.partial_dependence(model, X[:count], 0, **options).average

    curve(256)
    (_, few), (found, many) = with_peak(lambda: curve(2000)), with_peak(lambda: curve(len(X)))
    np.testing.assert_allclose(found, model.predict(np.tile(grid[:, None], 3)), atol=1e-12)
    assert many - few < 4 * MIB


def test_a_background_holds_its_margins_once(many_outputs):
    model, X = many_outputs
    cuexplain.TreeExplainer(model, X[:200])
    explainer, peak = with_peak(lambda: cuexplain.TreeExplainer(model, X, n_jobs=1))
    np.testing.assert_allclose(explainer.expected_value, model.predict(X).mean(axis=0))
    assert peak < 1.5 * 8 * len(X) * model.n_outputs_


def test_correlations_in_short_steps_are_those_of_one_product(monkeypatch):
    ranks = np.random.default_rng(0).normal(size=(4, 100))
    ranks -= ranks.mean(axis=1, keepdims=True)
    monkeypatch.setattr(association, "_PRODUCTS_AT_ONCE", 16 * 7)
    np.testing.assert_allclose(association.spearman(ranks, ranks), abs(np.corrcoef(ranks)))


def test_ctrl_c_does_not_wait_for_the_surrogates_fit(monkeypatch, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    released, ended = threading.Event(), []

    def fit(*arguments):
        _thread.interrupt_main()
        ended.append(released.wait(60))

    monkeypatch.setattr(DecisionTreeRegressor, "fit", fit)
    X = np.random.default_rng(0).random((50, 2))
    with pytest.raises(KeyboardInterrupt):
        cuexplain.surrogate_tree(lambda rows: rows[:, 0], X)
    assert not ended
    released.set()


def test_ctrl_c_is_not_lost_while_llvm_compiles(monkeypatch, tmp_path):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    kernel = jit(lambda x: x + 1)
    kernel.targetctx.refresh()
    engine = kernel.targetctx.codegen()._engine._ee

    def interrupted(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(engine, "_object_cache_notify", interrupted)
        kernel(1)
    assert kernel(1) == 2


def test_errors_reach_the_thread_that_waits():
    assert interruptibly(divmod, 7, 2) == (3, 1)
    with pytest.raises(ZeroDivisionError):
        interruptibly(divmod, 7, 0)
