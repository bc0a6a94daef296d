"""Calls with a few rows, and the kernels that a small job does without."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier

from cuexplain import TreeExplainer
from cuexplain.core.errors import AdditivityError
from cuexplain.kernels import jit
from cuexplain.kernels.cpu import few_rows, fill, tables
from cuexplain.models import compiled
from tests.trees import enumeration as exact
from tests.trees.test_against_enumeration import GROUPINGS, case


@pytest.fixture
def forest():
    X = np.random.default_rng(0).normal(size=(3000, 5))
    y = np.digitize(X[:, 0] * X[:, 1] + X[:, 2], [-0.5, 0.5])
    return RandomForestClassifier(30, max_depth=4, random_state=0).fit(X[:500], y[:500]), X


@pytest.mark.parametrize("seed", range(16))
def test_a_reused_workspace_gives_the_values_of_the_definition(seed):
    ensemble, _, X, _, _ = case(seed, n_rows=40)
    groups, player_of = GROUPINGS[seed % 2]
    wanted = exact.shapley(exact.path_game(ensemble, X, player_of))
    explainer = TreeExplainer(ensemble, groups=groups)
    for rows in (slice(0, 32), slice(32, 33), slice(33, 40), slice(3, 5)):
        found = explainer.shap_values(X[rows])
        exact.assert_close(found.reshape(wanted[rows].shape), wanted[rows], 1e-12)


def test_threads_and_copies_share_no_workspace(forest):
    model, X = forest
    explainer = TreeExplainer(model)
    wanted = explainer.shap_values(X[:400])
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(explainer.shap_values, X[:400]))
    np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-13)
    copied = pickle.loads(pickle.dumps(explainer))
    np.testing.assert_array_equal(copied.shap_values(X[7]), found[7])


@pytest.mark.parametrize("fault", [1e-6, np.nan])
def test_every_small_call_checks_its_sums(forest, monkeypatch, fault):
    model, X = forest
    explainer, sweep = TreeExplainer(model), few_rows.sweep_few
    for _ in range(4):  # the fifth call is not compared with the live model
        explainer.shap_values(X[:2])

    def spoiled(*arguments):
        sweep(*arguments)
        arguments[-2][0, 0, 1] += fault

    monkeypatch.setattr(few_rows, "sweep_few", spoiled)
    with pytest.raises(AdditivityError, match="Row 1's"):
        explainer.shap_values(X[:2])


@pytest.mark.parametrize("n_background", [0, 100])
def test_tables_are_compiled_only_after_enough_work(forest, monkeypatch, n_background):
    model, X = forest
    X = np.tile(X, (4, 1))
    kernels = fill.BACKGROUND_KERNELS if n_background else fill.PATH_KERNELS
    uncompiled = jit.jit(lambda: None)
    monkeypatch.setattr(kernels, "__dict__", vars(jit.OptionalKernels(uncompiled)))
    used, look_up = [], tables._look_up
    monkeypatch.setattr(tables, "_look_up", lambda *a: (used.append(1), look_up(*a)))
    explainer = TreeExplainer(model, X[:n_background] if n_background else None, device="cpu")
    first = explainer.shap_values(X)
    assert not used
    monkeypatch.setattr(jit, "_CYCLES_WORTH_COMPILING", 8 * kernels._cycles_without)
    for _ in range(9):
        last = explainer.shap_values(X)
    assert used
    np.testing.assert_allclose(last, first, rtol=0, atol=1e-13)


def test_kernels_on_disk_are_due_at_once():
    def kernel():
        return 1

    jit.jit(kernel)()
    assert jit.OptionalKernels(jit.jit(kernel)).are_due()


@pytest.mark.parametrize("n_background", [0, 100])
def test_auto_counts_on_the_cpus_tables(forest, monkeypatch, n_background):
    model, X = forest
    X, costs = np.tile(X, (10, 1)), []
    monkeypatch.setattr(compiled.Cost, "repays_transfer", lambda cost: costs.append(cost))
    for charge in (0, np.inf):
        monkeypatch.setattr(jit.OptionalKernels, "are_due", lambda *_, c=charge: c == 0)
        TreeExplainer(model, X[:n_background] if n_background else None).shap_values(X)
    with_tables, without = costs
    assert with_tables.cpu_seconds < 0.7 * without.cpu_seconds
    assert with_tables.gpu_cycles == without.gpu_cycles
