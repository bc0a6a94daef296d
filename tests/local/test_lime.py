import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression

from cuexplain import Background, CuexplainError, LimeExplainer
from cuexplain.local import surrogates
from examples.credit_data import make_credit

SLOPES = np.array([2.0, -1.0, 0.5, 0.0])
X = np.random.default_rng(0).normal([0, 5, -3, 1], [1, 2, 0.5, 1], (2000, 4))


def linear(rows):
    return rows @ SLOPES + 7


def curved(rows):
    return np.sin(rows[:, 0]) * rows[:, 1] + rows[:, 2] ** 2


def mixed_frame():
    rng = np.random.default_rng(1)
    return pd.DataFrame(
        {
            "amount": np.where(rng.random(600) < 0.2, np.nan, rng.normal(size=600)),
            "single": rng.normal(size=600).astype(np.float32),
            "count": rng.poisson(2, 600).astype(np.uint8),
            "colour": pd.Categorical(rng.choice(["red", "green", "blue"], 600)),
            "city": rng.choice(["Oslo", "Lima"], 600),
            "flag": rng.random(600) < 0.3,
            "day": pd.to_datetime(rng.integers(0, 900, 600), unit="D").as_unit("s"),
        }
    )


def test_a_linear_model_is_recovered(device):
    explainer = LimeExplainer(linear, X, nsamples=501, device=device)
    found = explainer(X[:5])
    np.testing.assert_allclose(found.values, (X[:5] - X.mean(0)) * SLOPES, atol=1e-9)
    np.testing.assert_allclose(found.base_values, explainer.expected_value)
    np.testing.assert_allclose(found.scores, 1)
    np.testing.assert_allclose(explainer.slopes(X[0]).values, SLOPES, atol=1e-9)
    assert explainer(X[:0]).shape == (0, 4)
    assert found.to_frame().shape == (5, 4)


def test_a_narrow_kernel_gives_the_gradient_and_a_wide_one_shows_its_poor_fit():
    a, b, c, _ = X[0]
    narrow = LimeExplainer(curved, X, kernel_width=0.001).slopes(X[0])
    np.testing.assert_allclose(narrow.values, [np.cos(a) * b, np.sin(a), 2 * c, 0], atol=1e-4)
    assert narrow.scores > 0.999
    assert LimeExplainer(lambda z: np.sin(9 * z[:, 0]), X)(X[0]).scores < 0.02


def test_slopes_equal_a_kernel_weighted_regression():
    noise = np.random.default_rng(2).normal(size=(200_000, 4))
    samples = np.clip(X[3] + noise * X.std(0), X.min(0), X.max(0))
    weights = np.exp(-(noise**2).sum(1) / (2 * 1.5**2))
    reference = LinearRegression().fit(samples, curved(samples), weights)
    found = LimeExplainer(curved, X, nsamples=50_000).slopes(X[3])
    np.testing.assert_allclose(found.values, reference.coef_, atol=0.06)
    assert found.scores == pytest.approx(
        reference.score(samples, curved(samples), weights), abs=0.01
    )


@pytest.mark.parametrize("weighted", [False, True])
def test_a_bins_value_is_its_mean_less_that_of_the_other_bins(device, weighted):
    weights = np.exp(X[:, 0]) if weighted else np.ones(len(X))
    explainer = LimeExplainer(
        linear, Background(X, weights), discretize="quartile", nsamples=40_000, device=device
    )
    found = explainer(X[:2]).values
    for column, edges in enumerate(explainer.bin_edges.values()):
        bins = np.searchsorted(edges, X[:, column])
        np.testing.assert_allclose(np.bincount(bins, weights) / weights.sum(), 0.25, atol=0.01)
        for row in range(2):
            own, others = (
                np.average(X[part, column], weights=weights[part])
                for part in (bins == bins[row], bins != bins[row])
            )
            assert found[row, column] == pytest.approx(SLOPES[column] * (own - others), abs=0.08)


def test_forward_selection_equals_refitting_every_candidate():
    rng = np.random.default_rng(3)
    terms = rng.normal(size=(3, 6, 6)) @ rng.normal(size=(3, 6, 80))
    outputs = terms.transpose(0, 2, 1) @ rng.normal(size=(3, 6, 2)) + rng.normal(size=(3, 80, 2))
    coefficients, intercepts, scores = surrogates.fit(terms.copy(), outputs, 3)
    for row, output in np.ndindex(3, 2):
        design, y, chosen = terms[row].T, outputs[row, :, output], []
        for _ in range(3):
            options = [[*chosen, term] for term in range(6) if term not in chosen]
            fits = [LinearRegression().fit(design[:, option], y) for option in options]
            fitted = [f.score(design[:, o], y) for f, o in zip(fits, options, strict=True)]
            chosen, fit = options[np.argmax(fitted)], fits[np.argmax(fitted)]
        np.testing.assert_allclose(coefficients[row, chosen, output], fit.coef_)
        assert np.count_nonzero(coefficients[row, :, output]) == 3
        assert intercepts[row, output] == pytest.approx(fit.intercept_)
        assert scores[row, output] == pytest.approx(max(fitted))


def test_categories_and_missing_values_keep_their_dtypes_and_get_their_effects():
    frame = mixed_frame()
    before = frame.copy()

    def parts(rows):
        return np.column_stack(
            [
                3 * rows["amount"].isna(),
                rows["count"] / 2,
                rows["colour"] == "red",
                -2 * rows["flag"],
            ]
        )

    def model(rows):
        assert rows.dtypes.equals(frame.dtypes)
        return parts(rows).sum(axis=1)

    found = LimeExplainer(model, frame)(frame[:30])
    expected = np.zeros((30, 7))
    expected[:, [0, 2, 3, 5]] = parts(frame)[:30] - parts(frame).mean(axis=0)
    expected[frame["amount"][:30].notna(), 0] = (
        0  # a known value gets a slope, and this one is flat
    )
    np.testing.assert_allclose(found.values, expected, atol=0.04)
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize("discretize", [None, "decile"])
def test_results_depend_on_the_seed_but_not_on_batch_order_or_pickling(discretize):
    frame = mixed_frame().drop(columns=["city", "day"])
    model = HistGradientBoostingClassifier(max_iter=5).fit(frame, frame["count"].clip(1, 3))
    options = {"nsamples": 300, "discretize": discretize, "num_features": 2}
    explainer = LimeExplainer(model, frame, **options)
    together = explainer(frame[:8])
    assert together.shape == (8, 5, 3) and together.output_names == [1, 2, 3]
    assert (np.count_nonzero(together.values, axis=1) <= 2).all()
    alone = pickle.loads(pickle.dumps(explainer))(frame.iloc[[6], [1, 2, 3, 4, 0]])
    np.testing.assert_allclose(alone.values[0], together.values[6, [1, 2, 3, 4, 0]], atol=1e-12)
    other = LimeExplainer(model, frame, random_state=1, **options)(frame[:8])
    assert not np.allclose(other.values, together.values)


@pytest.mark.parametrize("discretize", [None, "quartile"])
def test_device_rows_stay_on_the_device(cupy, discretize):
    rows = X.copy()
    rows[::3, 3] = np.nan
    options = {"nsamples": 400, "discretize": discretize, "num_features": 3}
    on_device = LimeExplainer(curved, cupy.asarray(rows), **options)(cupy.asarray(rows[:4]))
    assert max(getattr(cupy, "downloaded", [0])) < 100
    on_host = LimeExplainer(curved, rows, **options)(rows[:4])
    np.testing.assert_allclose(on_device.values.get(), on_host.values, atol=1e-9)


def test_constant_columns_unseen_values_and_constant_models():
    data = np.column_stack([X[:, 0], np.zeros(len(X)), np.full(len(X), np.nan)])
    rows = np.array([[1, 0, np.nan], [50, 3, np.nan]])
    found = LimeExplainer(lambda z: z[:, 0] + z[:, 1], data)(rows)
    np.testing.assert_allclose(found.values, np.nan_to_num(rows - data.mean(0)), atol=1e-8)
    flat = LimeExplainer(lambda z: np.full(len(z), 0.1), data)(rows)
    assert not flat.values.any() and (flat.scores == 1).all()


def test_sparse_and_polars_tables():
    expected = (X[:3] - X.mean(0)) * SLOPES
    table = sparse.csr_matrix(X)
    np.testing.assert_allclose(LimeExplainer(linear, table)(table[:3]).values, expected, atol=1e-9)
    table = pytest.importorskip("polars").DataFrame(X)
    found = LimeExplainer(lambda rows: linear(rows.to_numpy()), table)(table[:3])
    np.testing.assert_allclose(found.values, expected, atol=1e-9)


def test_credit_drivers_outrank_noise():
    table, defaulted = make_credit()
    model = HistGradientBoostingClassifier(max_iter=30, max_depth=3).fit(table, defaulted)
    found = LimeExplainer(model, table, nsamples=1000)(table[:20])[..., 1]
    drivers = {"utilization", "late_payments", "income", "account_age"}
    assert set(found.summary()["feature"][:4]) == drivers


@pytest.mark.parametrize(
    "options",
    [
        {"nsamples": 10},
        {"nsamples": 10**9},
        {"kernel_width": 0},
        {"kernel_width": np.nan},
        {"num_features": 0},
        {"discretize": "thirds"},
        {"random_state": -1},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(CuexplainError, match=next(iter(options))):
        LimeExplainer(linear, X, **options)
