import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier

from cuexplain import AnchorExplainer, Background, CuexplainError
from cuexplain.local import anchors
from examples.credit_data import make_credit

X = np.random.default_rng(0).random((5000, 4))


def corner(rows):
    return (rows[:, 0] > 0.6) & (rows[:, 2] < 0.5)


@pytest.fixture(scope="module")
def credit():
    table, defaulted = make_credit()
    labels = np.where(defaulted, "default", "repaid")
    return table, LogisticRegression(max_iter=1000).fit(table, labels)


def test_a_known_box_is_found(device):
    found = AnchorExplainer(corner, X, device=device)(np.array([[0.9, 0.5, 0.1, 0.5], [0.1] * 4]))
    inside, outside = found
    assert inside.features == ["Feature 0", "Feature 2"] and outside.features == ["Feature 0"]
    assert (inside.prediction, outside.prediction) == (1, 0)
    assert inside.coverage == pytest.approx(0.2, abs=0.02)
    assert outside.coverage >= 0.6
    for anchor in found:
        covered = anchor.covers(X)
        assert anchor.confirmed and anchor.coverage == pytest.approx(covered.mean())
        agreement = np.mean(corner(X[covered]) == anchor.prediction)
        assert anchor.background_precision == pytest.approx(agreement)


def test_rules_hold_on_new_credit_rows_and_read_as_they_are_applied(credit):
    table, model = credit
    new, _ = make_credit(30_000, seed=1)
    predictions = model.predict(new)
    found = AnchorExplainer(model, table)(new[:40])
    for row, anchor in enumerate(found):
        covered = anchor.covers(new[new.columns[::-1]])
        assert covered[row] and anchor.confirmed and anchor.prediction == predictions[row]
        assert np.mean(predictions[covered] == anchor.prediction) > 0.93
        printed = anchor.rule.replace(" AND ", " and ").replace(" = ", " == ")
        np.testing.assert_array_equal(new.eval(printed), covered)
    assert np.mean([anchor.coverage for anchor in found]) > 0.25
    assert found.to_frame().index.equals(new.index[:40]) and len(found[0].to_frame()) == 1


def test_the_bound_is_exact():
    bound = anchors.lower_bound(2900, 3000, 0.025)
    assert stats.binom.sf(2899, 3000, bound) == pytest.approx(0.025)


def test_confirmed_rules_seldom_miss_even_when_every_rule_is_near_the_target():
    # Scattered labels put every rule's true precision at about the target, and one column makes it
    # exactly the share of covered rows. The search then mostly picks rules that were lucky.
    rng = np.random.default_rng(1)
    labels = np.ones(40_000, int)
    labels[rng.choice(40_000, 8040, replace=False)] = 0
    data = np.arange(40_000.0)[:, None]
    rows = data[rng.choice(np.flatnonzero(labels), 80)]
    false = confirmed = 0
    for seed, row in enumerate(rows):
        explainer = AnchorExplainer(
            lambda z: labels[z[:, 0].astype(int)], data, precision=0.8, random_state=seed
        )
        (anchor,) = explainer(row)
        confirmed += anchor.confirmed
        false += anchor.confirmed and anchor.background_precision < 0.8
    assert confirmed > 0
    assert false <= 0.05 * len(rows)


def test_precision_matches_enumeration_under_correlation_and_weights():
    rng = np.random.default_rng(2)
    data = rng.normal(size=(300, 1)) + 0.5 * rng.normal(size=(300, 2))
    weights = rng.random(300) * (rng.random(300) < 0.9)

    def model(rows):
        return rows[..., 0] + rows[..., 1] > 0.5

    pairs = np.stack(np.meshgrid(data[:, 0], data[:, 1], indexing="ij"), axis=-1)
    for anchor in AnchorExplainer(model, Background(data, weights))(data[weights > 0][:15]):
        moves = [np.eye(300), np.eye(300)]  # from a row, to the row whose value it takes
        for condition in anchor.conditions:
            values = data[:, condition.position]
            meets = (values >= condition.low) & (values <= condition.high)
            moves[condition.position][~meets] = weights * meets / weights[meets].sum()
        chances = moves[0].T * weights @ moves[1] / weights.sum()
        truth = chances[model(pairs) == anchor.prediction].sum()
        assert anchor.confirmed and truth >= 0.95
        assert anchor.precision == pytest.approx(truth, abs=0.012)
        assert anchor.coverage == pytest.approx(weights[anchor.covers(data)].sum() / weights.sum())


def test_a_rule_that_misses_says_so():
    (anchor,) = AnchorExplainer(corner, X, max_conditions=1)([0.9, 0.5, 0.1, 0.5])
    assert len(anchor.conditions) == 1 and not anchor.confirmed
    assert anchor.precision < 0.6 and "NOT CONFIRMED" in str(anchor)


def test_constant_model_and_no_rows():
    explainer = AnchorExplainer(lambda rows: np.ones(len(rows)), X)
    assert str(explainer(X[0])[0]).startswith("IF anything THEN prediction = 1 (precision 100.0%")
    assert explainer(X[:0]) == [] and explainer.expected_value == pytest.approx(1)


def test_a_prediction_that_no_background_row_gets():
    (anchor,) = AnchorExplainer(lambda rows: rows[:, 1] > 2, X)([0.5, 3, 0.5, 0.5])
    assert anchor.confirmed and "Feature 1 >= 3" in anchor.rule and anchor.coverage == 0


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_categories_missing_values_and_text_labels(library):
    colours = np.array(["red", "green", "blue"])[(X[:, 0] * 3).astype(int)]
    columns = {"colour": colours, "debt": np.where(X[:, 1] < 0.3, np.nan, X[:, 2]), "x": X[:, 3]}
    make = pytest.importorskip(library).DataFrame

    def model(rows):
        is_odd = np.isin(rows["colour"].to_numpy(), ["red", "pink"])
        return np.where(is_odd & np.isnan(rows["debt"].to_numpy()), "review", "accept")

    explainer = AnchorExplainer(model, make(columns))
    rows = make({"x": [0.5, 0.5], "debt": [np.nan, np.nan], "colour": ["red", "pink"]})
    red, pink = explainer(rows)
    assert str(red).startswith("IF colour = red AND debt is missing THEN prediction = review")
    assert pink.rule == "colour = pink AND debt is missing" and pink.confirmed
    assert red.covers(rows).tolist() == [True, False]
    assert explainer.expected_value == pytest.approx([0.9, 0.1], abs=0.02)


def test_a_regressor_needs_a_threshold_or_a_tolerance():
    model = LinearRegression().fit(X, 10 * X[:, 1])
    for given in (model, model.predict, lambda rows: model.predict(rows)):
        with pytest.raises(CuexplainError, match=r"tolerance=.*threshold="):
            AnchorExplainer(given, X)
    (near,) = AnchorExplainer(model, X, tolerance=1)([0.5] * 4)
    assert (near.conditions[0].low, near.conditions[0].high) == pytest.approx((0.4, 0.6), abs=0.04)
    (above,) = AnchorExplainer(model, X, threshold=3)([0.5] * 4)
    assert above.outcome == "prediction > 3.0" and above.coverage == pytest.approx(0.7, abs=0.04)


def test_the_models_own_decision_is_explained(credit):
    table, model = credit
    strict = FixedThresholdClassifier(model, threshold=0.9).fit(table, model.predict(table))
    for given, decides in ((strict, strict), (model.predict_proba, model)):
        found = AnchorExplainer(given, table)(table[:30])
        assert [anchor.prediction for anchor in found] == decides.predict(table[:30]).tolist()


def test_results_do_not_depend_on_batch_threads_or_pickling(credit):
    table, model = credit
    explainer = AnchorExplainer(model, table[:200], n_jobs=2)
    together = explainer(table[300:320])
    alone = pickle.loads(pickle.dumps(AnchorExplainer(model, table[:200], n_jobs=1)))
    for row in (3, 17):
        assert str(alone(table.iloc[[300 + row], ::-1])[0]) == str(together[row])
    pd.testing.assert_frame_equal(
        pickle.loads(pickle.dumps(together)).to_frame(), together.to_frame()
    )


def test_device_tables(cupy):
    rows = cupy.asarray(X)
    (anchor,) = AnchorExplainer(corner, rows)(rows[:1])
    assert str(anchor) == str(AnchorExplainer(corner, X)(X[:1])[0])
    np.testing.assert_array_equal(anchor.covers(rows).get(), anchor.covers(X))


@pytest.mark.parametrize(
    "options",
    [
        {"precision": 1},
        {"precision": 1 - 1e-9},
        {"confidence": 0},
        {"max_conditions": 0},
        {"tolerance": -1},
        {"threshold": 1, "tolerance": 1},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(CuexplainError, match=next(iter(options))):
        AnchorExplainer(corner, X, **options)


def test_a_boosters_class_does_not_depend_on_the_response():
    xgboost = pytest.importorskip("xgboost")
    booster = xgboost.train({"objective": "binary:logistic"}, xgboost.DMatrix(X, corner(X)), 5)
    auto, raw = (AnchorExplainer(booster, X, response=kind)(X[:2]) for kind in ("auto", "raw"))
    assert list(map(str, raw)) == list(map(str, auto))
