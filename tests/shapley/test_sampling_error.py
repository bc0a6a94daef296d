import itertools

import numpy as np
import pytest
import scipy.special

from cuexplain import ExactExplainer, KernelExplainer, PermutationExplainer
from cuexplain.shapley.regression import regression
from tests.shapley.by_enumeration import Products, curved, shapley


def problem(width, n_background, n_rows):
    rows = np.random.default_rng(1).uniform(-1.5, 1.5, (n_background + n_rows, width))
    return Products(width), rows[:n_background], rows[n_background:]


@pytest.mark.parametrize("n_pairs", [5, 7, 12, 30])
def test_the_mean_over_every_seating_is_the_exact_value(n_pairs):
    design, row, other = regression(6, n_pairs), np.linspace(0.3, 2, 6), -np.ones(6)
    masks = (design.members[0, :6] >> np.arange(design.n_pairs)[:, None]) & 1 == 1
    masks, found = np.vstack([masks, np.ones(6, bool)]), []
    for seats in map(list, itertools.permutations(range(6))):
        kept = masks[:, seats]
        contrasts = curved(np.where(kept, row, other)) - curved(np.where(kept, other, row))
        found.append(design.values(contrasts.T).T[seats])
    np.testing.assert_allclose(np.mean(found, 0), shapley(curved, [row], other[None])[0], atol=1e-8)


@pytest.mark.parametrize(
    ("kind", "width", "n_background", "budget"),
    [
        (KernelExplainer, 10, 20, 60),
        (KernelExplainer, 12, 20, 400),
        (KernelExplainer, 40, 30, 100),
        (KernelExplainer, 40, 1, 600),
        (PermutationExplainer, 20, 30, 120),
    ],
)
def test_95_percent_intervals_cover_the_truth_about_that_often(kind, width, n_background, budget):
    model, background, X = problem(width, n_background, 4)
    truth, covered = model.values(X, background), []
    for seed in range(10):
        result = kind(model, background, random_state=seed)(
            X, **{"nsamples" if kind is KernelExplainer else "max_evals": budget}
        )
        covered.append(abs(result.values - truth) <= 1.96 * result.error_std + 1e-12)
    assert 0.91 <= np.mean(covered) <= 0.98


class Rules:
    """Like a boosted model: a sum of rules on at most 20 columns, however many there are."""

    def __init__(self, width):
        rng = np.random.default_rng(0)
        sizes = [1] * 8 + [2] * 8 + [3] * 8 + [4] * 4
        self.rules = [(rng.choice(min(width, 20), k, replace=False), rng.normal()) for k in sizes]

    def __call__(self, rows):
        signs = rows[:, :20] > 0
        return sum(worth * signs[:, columns].all(axis=1) for columns, worth in self.rules)

    def values(self, X, background):
        values = np.zeros(X.shape)
        for columns, worth in self.rules:
            found = shapley(lambda Z: (Z > 0).all(1) * 1.0, X[:, columns], background[:, columns])
            values[:, columns] += worth * found.reshape(len(X), -1)
        return values


@pytest.mark.parametrize(
    ("kind", "width", "n_background", "n_seeds"),
    [
        (PermutationExplainer, 10, 1, 30),
        (PermutationExplainer, 60, 3, 20),
        (PermutationExplainer, 200, 1, 30),
        (PermutationExplainer, 200, 10, 10),
        (KernelExplainer, 16, 1, 30),
        (KernelExplainer, 100, 3, 15),
        (KernelExplainer, 600, 3, 12),
        (KernelExplainer, 2000, 2, 8),
    ],
)
def test_intervals_cover_the_few_features_that_matter(kind, width, n_background, n_seeds):
    model, found = Rules(width), []
    for seed in range(n_seeds):
        rows = np.random.default_rng(seed).normal(size=(1 + n_background, width))
        result = kind(model, rows[1:], random_state=seed)(rows[:1])
        truth = model.values(rows[:1], rows[1:])
        found.append([truth, abs(result.values - truth), result.error_std])
    truth, error, stated = np.concatenate(found, axis=1)
    matters = abs(truth) > 1e-9
    assert (error <= 1.96 * stated + 1e-9)[matters].mean() >= 0.9
    assert (stated[error > 1e-9] > 1e-6).all()
    assert np.linalg.norm(stated[matters]) < 2.5 * np.linalg.norm(error[matters])
    assert np.linalg.norm(stated) < 5 * np.linalg.norm(error)


def test_two_orders_that_agree_by_chance_still_state_an_error():
    agreed = 0
    for seed in range(20):
        explainer = PermutationExplainer(
            lambda rows: rows[:, :3].prod(axis=1), np.zeros((1, 30)), random_state=seed
        )
        result = explainer(np.ones((1, 30)), max_evals=120)
        agreed += 0 in result.values[0, :3]
        assert (result.error_std[0, :3] > 1e-3).all()
    assert agreed


@pytest.mark.parametrize("kind", [KernelExplainer, PermutationExplainer])
def test_an_additive_model_has_no_error(kind):
    _, background, X = problem(200, 2, 1)
    assert kind(lambda rows: np.sin(rows).sum(axis=1), background)(X).error_std.max() < 1e-9


def test_intervals_cover_under_the_logit_link():
    model, background, X = problem(12, 5, 4)

    def chance(rows):
        return scipy.special.expit(model(rows) / 4)

    truth = ExactExplainer(chance, background, link="logit").shap_values(X)
    results = [
        KernelExplainer(chance, background, link="logit", nsamples=200, random_state=seed)(X)
        for seed in range(10)
    ]
    assert 0.91 <= np.mean([abs(r.values - truth) <= 1.96 * r.error_std for r in results]) <= 0.98


@pytest.mark.parametrize("budget", [59, 60, 64, 100, 2500])
def test_nsamples_bounds_the_models_rows(budget):
    model, background, X = problem(30, 3, 2)
    counts = []
    explainer = KernelExplainer(lambda rows: counts.append(len(rows)) or model(rows), background)
    counts.clear()
    explainer.shap_values(X, nsamples=budget)
    assert 0.9 * budget * 3 * 2 < sum(counts) <= budget * 3 * 2


def test_error_is_a_third_of_shaps_at_equal_model_rows():
    shap = pytest.importorskip("shap")
    model, background, X = problem(30, 50, 3)
    truth = model.values(X, background)
    np.random.seed(0)  # noqa: NPY002
    theirs = shap.KernelExplainer(model, background).shap_values(
        X, nsamples=200, l1_reg=False, silent=True
    )
    ours = KernelExplainer(model, background).shap_values(X, nsamples=200)
    assert 3 * np.linalg.norm(ours - truth) < np.linalg.norm(theirs - truth)


def test_only_l1_reg_zeroes_features():
    model, background, X = problem(30, 5, 2)
    explainer = KernelExplainer(model, background, nsamples=200)
    values, few = explainer.shap_values(X), explainer.shap_values(X, l1_reg="num_features(4)")
    assert values.all()
    assert ((few != 0) == (abs(values) >= np.sort(abs(values))[:, [-4]])).all()
    np.testing.assert_allclose(few.sum(axis=1), values.sum(axis=1))


def test_permutations_give_an_ignored_feature_nothing():
    model, background, X = problem(30, 5, 2)
    explainer = PermutationExplainer(
        lambda rows: model(np.c_[rows[:, :-1], rows[:, :1]]), background
    )
    assert abs(explainer.shap_values(X, npermutations=2)[:, -1]).max() < 1e-13
