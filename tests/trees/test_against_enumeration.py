"""Every quantity, on random trees and awkward rows, against its definition."""

import functools

import numpy as np
import pytest
from scipy.special import expit, log_softmax, softmax

from cuexplain import Background, TreeExplainer
from cuexplain.models.links import Link
from tests.trees import enumeration as exact
from tests.trees.enumeration import assert_close, precision

COLUMNS = 6
GROUPINGS = [(None, range(COLUMNS)), ({"g": [0, 3], "h": [2, 4, 5]}, [0, 1, 2, 0, 2, 2])]


def case(seed, n_rows, n_outputs=None, link=None):
    rng = np.random.default_rng(seed)
    ensemble = exact.random_ensemble(rng, COLUMNS, 1 + seed % 8, n_outputs or 1 + seed % 3, link)
    predict = functools.partial(exact.path_mean, ensemble, known=np.ones(COLUMNS))
    rows = exact.awkward_rows(rng, n_rows, COLUMNS), exact.awkward_rows(rng, 9, COLUMNS)
    return ensemble, predict, *rows, rng.random(9) * (np.arange(9) != 4)


def check_all(explainer, X, worth, tolerance):
    assert_close(explainer.expected_value, worth[0, 0], 1e-12)
    assert_close(explainer.shap_values(X), exact.shapley(worth), tolerance)
    assert_close(explainer.banzhaf_values(X), exact.shapley(worth, banzhaf=True), tolerance)
    assert_close(explainer.shap_interaction_values(X), exact.interactions(worth), tolerance)
    taylor = explainer.shap_interaction_values(X[:8], method="shapley-taylor")
    assert_close(taylor, exact.taylor(worth[:, :8]), tolerance)


@pytest.mark.parametrize("seed", range(24))
def test_path_dependent(seed, device):
    ensemble, _, X, _, _ = case(seed, n_rows=[1, 3, 37, 150, 33][seed % 5])
    groups, player_of = GROUPINGS[seed // 8 % 2]
    explainer = TreeExplainer(ensemble, groups=groups, device=device)
    check_all(explainer, X, exact.path_game(ensemble, X, player_of), precision(device))


@pytest.mark.parametrize("seed", range(24))
def test_interventional(seed, device):
    """On CUDA, one row takes lists and 150 take tables. The CPU's are in test_tables.py."""
    ensemble, predict, X, background, weights = case(seed, n_rows=[1, 9, 150][seed % 3])
    groups, player_of = GROUPINGS[seed // 8 % 2]
    explainer = TreeExplainer(
        ensemble, Background(background, weights), groups=groups, device=device
    )
    check_all(
        explainer, X, exact.background_game(predict, X, background, player_of, weights), 1e-10
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-6), ("float64", 1e-10)])
def test_dtype_is_forced_on_both_devices(dtype, tolerance, device):
    ensemble, _, X, _, _ = case(7, n_rows=40)
    explainer = TreeExplainer(ensemble, device=device, dtype=dtype)
    check_all(explainer, X, exact.path_game(ensemble, X, range(COLUMNS)), tolerance)
    assert explainer.shap_values(X).dtype == dtype


def test_a_group_is_not_the_sum_of_its_members():
    both = (0, 0.5, True, (1, 0), (1, 0.5, True, (1, 0), (2, 0.5, True, (1, 0), (1, 1))))
    explain = functools.partial(TreeExplainer, exact.ensemble_of([both], 3), np.zeros((1, 3)))
    assert_close(explain().shap_values(np.ones(3)), [1 / 3] * 3, 1e-12)
    assert_close(explain(groups={"g": [0, 1]}).shap_values(np.ones(3)), [1 / 2] * 2, 1e-12)


@pytest.mark.parametrize(
    ("link", "output", "function"),
    [
        (Link("logistic", 2.5), "probability", lambda m, y: expit(2.5 * m)),
        (Link("exp"), "probability", lambda m, y: np.exp(m)),
        (Link("logistic"), "log_loss", lambda m, y: -np.log(expit(np.where(y, m, -m)))),
        (Link(), "log_loss", lambda m, y: (m - y) ** 2),
    ],
)
def test_each_background_rows_values_are_rescaled(link, output, function, device):
    ensemble, predict, X, background, weights = case(5, 12, n_outputs=1, link=link)
    X[0], y = background[0], np.arange(12) % 2  # no change of margin, so no secant
    games = exact.pair_games(predict, X, background, range(COLUMNS))
    ends = function(games[[-1, 0]], y[:, None, None])
    change = games[-1] - games[0]
    same = abs(change) < 1e-9
    tangent = np.subtract(*(function(games[0] + h, y[:, None, None]) for h in (1e-6, -1e-6))) / 2e-6
    slope = np.where(same, tangent, (ends[0] - ends[1]) / np.where(same, 1, change))
    worth = np.average(games * slope, axis=2, weights=weights)

    explainer = TreeExplainer(ensemble, Background(background, weights), output, device=device)
    y = y if output == "log_loss" else None
    result = explainer(X, y)
    assert_close(result.values, exact.shapley(worth), 1e-8)
    assert_close(result.values.sum(axis=1) + result.base_values, ends[0][:, 0], 1e-10)
    assert_close(explainer.shap_interaction_values(X, y), exact.interactions(worth), 1e-8)


def test_multiclass_probabilities_and_loss_add_up(device):
    ensemble, predict, X, background, _ = case(4, 12, n_outputs=3, link=Link("softmax"))
    ensemble.classes, y = ["a", "b", "c"], np.arange(12) % 3
    result = TreeExplainer(ensemble, background, "probability", device=device)(X)
    assert_close(result.values.sum(axis=1) + result.base_values, softmax(predict(X), axis=1), 1e-10)
    assert_close(result.values.sum(axis=2), np.zeros((12, COLUMNS)), 1e-10, scale=1)

    explainer = TreeExplainer(ensemble, background, "log_loss", device=device)
    loss = explainer(X, np.array(ensemble.classes)[y])
    assert_close(
        loss.values.sum(axis=1) + loss.base_values,
        -log_softmax(predict(X), axis=1)[range(12), y],
        1e-10,
    )
    assert explainer.expected_value("b") == pytest.approx(loss.base_values[1])


def test_two_classes_under_softmax_follow_the_binary_rule():
    ensemble, predict, X, background, _ = case(3, 12, n_outputs=2, link=Link("softmax"))
    games = np.diff(exact.pair_games(predict, X, background, range(COLUMNS)), axis=-1)
    change = games[-1] - games[0]
    tangent = expit(games[0]) * expit(-games[0])
    slope = np.divide(
        expit(games[-1]) - expit(games[0]), change, out=tangent, where=abs(change) > 1e-9
    )
    got = TreeExplainer(ensemble, background, "probability").shap_values(X)[..., 1]
    assert_close(got, exact.shapley((games * slope).mean(axis=2)), 1e-9)


@pytest.mark.parametrize("with_background", [False, True])
def test_interaction_summaries(with_background, device):
    ensemble, _, X, background, _ = case(7, n_rows=20)
    explainer = TreeExplainer(ensemble, background if with_background else None, device=device)
    want = abs(explainer.shap_interaction_values(X)).mean(axis=0)
    assert_close(explainer.mean_abs_interactions(X).values, want, 1e-12)
    top = explainer.top_interactions(X, 3)
    strengths = np.triu(want.mean(axis=2), 1)
    assert_close(top["mean_abs"].to_numpy(), np.sort(strengths.ravel())[:-4:-1], 1e-12)
    i, j = np.unravel_index(strengths.argmax(), strengths.shape)
    assert (top["feature"][0], top["partner"][0]) == (f"Feature {i}", f"Feature {j}")


def chain(depth, share):
    """Worth 1 only if every one of ``depth`` features is above 0.5."""
    tree = (share**depth, 1.0)
    for column in reversed(range(depth)):
        tree = (column, 0.5, True, (share**column * (1 - share), 0.0), tree)
    return exact.ensemble_of([tree], depth)


def test_500_distinct_features_on_one_path(device):
    """By symmetry, the features that a row passes share alike what its one failure leaves."""
    depth, share = 500, 0.99
    X = np.ones((5, depth))
    X[1:, 123] = 0
    want = np.full(X.shape, (1 - share**depth) / depth)
    failure = -share * (1 - share**depth) / (depth * (1 - share))
    want[1:], want[1:, 123] = (-(share**depth) - failure) / (depth - 1), failure
    explainer = TreeExplainer(chain(depth, share), device=device, dtype="float64")
    assert_close(explainer.shap_values(X), want, 1e-9)
    assert_close(explainer.shap_values(X[:2]), want[:2], 1e-9)


def test_keys_of_several_words(device):
    depth = 200
    background, X = np.ones((2, depth)), np.ones((90, depth))
    background[0, 20:], background[1, 150], X[1:, 150] = 0, 0, 0
    background[0, 150] = 1
    want = np.zeros(X.shape)
    gainers = np.flatnonzero(background[0] == 0)
    n = len(gainers)
    want[0, gainers], want[0, 150] = 1 / n / 2, 1 / 2
    want[1:, gainers], want[1:, 150] = 1 / (n * (n + 1)) / 2, -1 / (n + 1) / 2
    explainer = TreeExplainer(chain(depth, 0.9), background, device=device)
    assert_close(explainer.shap_values(X), want, 1e-10)
    if device == "cpu":  # too many rows for their running credit to be held at once
        pairs = explainer.shap_interaction_values(X[[0] + [1] * 59])
        assert_close(pairs.sum(axis=2), want[:60], 1e-10)
        assert pairs[0, 20, 21] == pytest.approx(1 / (n - 1) / 4)


def test_pieces_within_a_small_budget_give_the_same_values(device):
    rng = np.random.default_rng(0)
    ensemble = exact.random_ensemble(rng, 14, 14)
    X, background = exact.awkward_rows(rng, 130, 14), exact.awkward_rows(rng, 1500, 14)
    whole = TreeExplainer(ensemble, background).shap_values(X)
    pieces = TreeExplainer(ensemble, background, device=device, memory_budget=2**20)
    assert_close(pieces.shap_values(X), whole, 1e-12)
    halves = [TreeExplainer(ensemble, half).shap_values(X[:2]) for half in np.split(background, 2)]
    assert_close(whole[:2], np.mean(halves, axis=0), 1e-12)
