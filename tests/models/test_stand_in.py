"""Large jobs on the compiled trees, against the same jobs on the model's own predictions."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder
from sklearn.tree import DecisionTreeRegressor

import cuexplain as cx
from cuexplain.data.table import as_table
from cuexplain.models import stand_in
from cuexplain.models.adapters import as_model
from cuexplain.models.predictor import Predictor
from tests.trees.enumeration import assert_close

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(3000, 3)), columns=list("abc"))
X = X.assign(c=X.c.where(X.c < 1), kind=pd.Categorical(RNG.choice(list("uvwxyz"), len(X))))
Y = np.where(X.a * X.b + X.kind.isin(["u", "y"]) + RNG.normal(size=len(X)) > 0.3, "yes", "no")


def fitted(name):
    if name == "lightgbm":
        return pytest.importorskip("lightgbm").LGBMClassifier(n_estimators=5, verbose=-1).fit(X, Y)
    if name == "histogram":
        return HistGradientBoostingClassifier(max_iter=5).fit(X, Y)
    steps = make_column_transformer((OrdinalEncoder(), ["kind"]), remainder="passthrough")
    forest = RandomForestClassifier(4, random_state=0)  # many rows get two votes each way
    return make_pipeline(steps, forest).fit(X[:300], Y[:300])


def count_rows(monkeypatch):
    counts, call, decide = [], Predictor.unchecked, Predictor.decide
    for name, own in ("unchecked", call), ("decide", decide):
        counting = lambda self, rows, own=own: counts.append(len(rows)) or own(self, rows)  # noqa: E731
        monkeypatch.setattr(Predictor, name, counting)
    return counts


JOBS = {
    "LIME": lambda model: cx.LimeExplainer(model, X[:200])(X[:2]).values,
    "ALE": lambda model: cx.accumulated_local_effects(model, X, "a").average,
    "anchors": lambda model: [str(rule) for rule in cx.AnchorExplainer(model, X)(X[:4])],
    "surrogate": lambda model: str(cx.surrogate_tree(model, X)),
}


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("name", ["lightgbm", "histogram", "forest"])
def test_a_large_job_gives_the_same_result_from_fewer_predictions(name, job, monkeypatch):
    model, counts = fitted(name), count_rows(monkeypatch)
    wanted, called = JOBS[job](model), sum(counts)
    counts.clear()
    monkeypatch.setattr(stand_in, "_JOB_ROWS", 1)
    found = JOBS[job](model)
    assert sum(counts) <= called - len(X) / 2
    if job in ("LIME", "ALE"):
        assert_close(found, wanted, 1e-10)
    else:
        assert found == wanted


def test_tied_votes_are_decided_by_the_model():
    model = fitted("forest")
    assert (model.predict_proba(X)[:, 0] == 0.5).sum() > 100
    predictor = stand_in.for_job(Predictor(model), 10**6, 1)
    assert isinstance(predictor, stand_in.StandIn)
    assert predictor.decide(X).tolist() == model.predict(X).tolist()


def test_a_refitted_model_is_called():
    model = fitted("histogram")
    predictor = stand_in.for_job(Predictor(model), 10**6, 1)
    model.fit(X, X.a > 0)
    assert_close(predictor(X), model.predict_proba(X), 0)


def test_a_model_that_rounds_to_float32_is_always_called():
    model = pytest.importorskip("xgboost").XGBRegressor(n_estimators=2).fit(X[["a"]], X.b)
    predictor = Predictor(model)
    assert stand_in.for_job(predictor, 10**6, 1) is predictor


@pytest.mark.parametrize("n_rows", [1, 7, 8, 33, 64, 65, 129, 300])
def test_margins_of_any_number_of_rows_are_the_models_own(n_rows):
    for name in "lightgbm", "forest":
        model, rows = as_model(fitted(name)), as_table(X[:n_rows])
        assert_close(model.compiled.margins(rows, "cpu"), model.margins(rows), 1e-12)


def test_a_small_tree_beside_one_with_more_thresholds_than_16_bits_hold():
    rows = np.arange(70_000.0)[:, None]
    members = [DecisionTreeRegressor(max_depth=d).fit(rows, rows[:, 0] ** 2) for d in (None, 5)]
    model = as_model(members)
    assert len(model.compiled.edges.values) > 2**16
    assert_close(
        model.compiled.margins(as_table(rows), "cpu"), model.margins(as_table(rows)), 1e-12
    )
