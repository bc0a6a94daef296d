"""The paths of the CUDA tree kernels that small models and few rows do not reach."""

import io

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestRegressor

from cuexplain import Background, TreeExplainer
from tests.trees import enumeration as exact
from tests.trees.enumeration import assert_close

METHODS = ("shap_values", "banzhaf_values", "shap_interaction_values")


def assert_matches_cpu(model, background, X, methods=METHODS):
    on_gpu, on_cpu = (TreeExplainer(model, background, device=d) for d in ("cuda", "cpu"))
    for method in methods:
        got = getattr(on_gpu, method)(X)
        assert_close(got, getattr(on_cpu, method)(X), 2e-6)
        np.testing.assert_array_equal(getattr(on_gpu, method)(X), got)


@pytest.mark.parametrize("seed", [2, 5, 7, 15])
def test_float32_tables_against_enumeration(seed, cupy):
    rng = np.random.default_rng(seed)
    ensemble = exact.random_ensemble(rng, 6, 1 + seed % 8, 1 + seed % 3)
    X, background = exact.awkward_rows(rng, 257, 6), exact.awkward_rows(rng, 5, 6)
    weights = rng.random(5)
    worth = exact.background_game(
        lambda rows: exact.path_mean(ensemble, rows, np.ones(6)), X, background, range(6), weights
    )
    explainer = TreeExplainer(ensemble, Background(background, weights), device="cuda")
    assert_close(explainer.shap_values(X), exact.shapley(worth), 2e-6)
    assert_close(explainer.shap_interaction_values(X), exact.interactions(worth), 2e-6)


@pytest.mark.parametrize("n_background", [0, 40])
def test_a_wide_forest_of_full_depth(n_background, cupy):
    """Most credit is in global memory, and with a background lists and tables mix."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 40))
    model = RandomForestRegressor(2, random_state=0).fit(X, rng.standard_cauchy(len(X)))
    assert_matches_cpu(model, X[:n_background] if n_background else None, X, METHODS[:2])


@pytest.mark.parametrize("n_background", [0, 2000])
def test_categories_missing_values_and_classes(n_background, cupy, monkeypatch):
    monkeypatch.setattr("cuexplain.kernels.cuda.collect._CHUNK_BYTES", 20_000)
    rng = np.random.default_rng(1)
    X = rng.normal(size=(2000, 7))
    X[:, 0] = rng.integers(70, size=len(X))
    y = (X[:, 0] % 3 + (X[:, 1] * X[:, 2] > 0)) % 3
    X[rng.random(X.shape) < 0.1] = np.nan
    model = HistGradientBoostingClassifier(max_iter=2, max_depth=6, categorical_features=[0])
    assert_matches_cpu(model.fit(X, y), X if n_background else None, X[:260])


def test_players_that_return_far_down_a_path(cupy):
    """More players than a word has bits, each split on twice, with twigs beside the path."""
    rng = np.random.default_rng(2)
    tree = (1.0, 1.0)
    for column in [*rng.permutation(40), *range(40)]:
        twig = (rng.integers(40), 0.3, True, (1.0, rng.normal()), (2.0, rng.normal()))
        tree = (column, rng.uniform(-2.5, -1.5), True, twig, tree)
    X = rng.normal(size=(40, 40))
    assert_matches_cpu(exact.ensemble_of([tree], 40), None, X)
    assert_matches_cpu(exact.ensemble_of([tree], 40), X[:3], X[3:9], METHODS[::2])


@pytest.mark.parametrize("with_background", [False, True])
def test_rounding_does_not_grow_with_the_number_of_trees(with_background, cupy, monkeypatch):
    monkeypatch.setattr("cuexplain.kernels.cuda.grid._PARTS_BYTES", 0)
    stump, count = (0, 0.5, True, (1.0, 0.0), (1.0, 0.1)), 1500
    background = np.array([[0.0], [1.0]]) if with_background else None
    explainer = TreeExplainer(exact.ensemble_of([stump] * count, 1), background, device="cuda")
    assert_close(explainer.shap_values(np.ones((256, 1))), np.full(256, 0.05 * count), 2e-6)


def test_a_rare_outlier_costs_other_rows_no_digits(cupy):
    usual = (1, 0.5, True, (5e6, -1.0), (2, 0.5, True, (2e6, 2.0), (3e6, 0.5)))
    ensemble = exact.ensemble_of([(0, 0.5, True, usual, (1.0, 1e7))], 3)
    X = np.array([[0.0, 0, 0], [0, 1, 0], [0, 1, 1]])
    want = exact.shapley(exact.path_game(ensemble, X, range(3)))
    assert_close(TreeExplainer(ensemble, device="cuda").shap_values(X), want, 2e-6)


@pytest.mark.parametrize("silent", [False, True])
def test_collecting_a_background_shows_a_bar(silent, cupy, monkeypatch):
    terminal = type("Terminal", (io.StringIO,), {"isatty": lambda self: True})()
    monkeypatch.setattr("sys.stderr", terminal)
    monkeypatch.setattr("cuexplain.core.batching._BAR_DELAY_SECONDS", 0)
    rng = np.random.default_rng(3)
    X = exact.awkward_rows(rng, 30, 6)
    TreeExplainer(exact.random_ensemble(rng, 6, 3), X, device="cuda")(X[:1], silent=silent)
    assert ("background rows" in terminal.getvalue()) != silent
