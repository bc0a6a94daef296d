import os
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cuexplain
from cuexplain import ExplanationPipeline

X = np.random.default_rng(0).normal(size=(60, 3))
Y = X[:, 0] * X[:, 1] + X[:, 2]
ZEROS, ROW = np.zeros((2, 3)), np.array([1.0, 2.0, 3.0])


def values(pipeline, row=ROW):
    return [feature["contribution"] for feature in pipeline.explain(row)[0]["features"]]


def test_only_new_rows_are_explained_and_a_hit_calls_the_model_once(tmp_path):
    seen = []

    def model(rows):
        seen.append(len(rows))
        return rows.sum(axis=1)

    for cache in (None, tmp_path / "cache"):
        pipeline = ExplanationPipeline(cuexplain.ExactExplainer(model, ZEROS), cache=cache)
        first = pipeline.explain(X[:2])
        count = len(seen)
        first[0]["features"].clear()
        assert pipeline.explain(X[1::-1])[0] == first[1] and values(pipeline, X[0])
        assert seen[count:] == [2, 1]


@pytest.mark.parametrize(
    "name", ["forest", "pipeline", "linear", "neighbours", "search", "boosted"]
)
def test_a_refit_never_gets_an_old_answer(name, tmp_path):
    model = {
        "forest": lambda: RandomForestRegressor(2, random_state=0),
        "pipeline": lambda: make_pipeline(StandardScaler(), RandomForestRegressor(2)),
        "linear": Ridge,
        "neighbours": KNeighborsRegressor,
        "search": lambda: GridSearchCV(KNeighborsRegressor(), {"n_neighbors": [2]}, cv=2),
        "boosted": lambda: pytest.importorskip("xgboost").XGBRegressor(n_estimators=2),
    }[name]().fit(X, Y)
    old = ExplanationPipeline(cuexplain.Explainer(model, X[:5]), cache=tmp_path / "cache")
    before = values(old)
    model.fit(X, -Y)
    with pytest.raises(cuexplain.CuexplainError, match=r"(?i)make a new"):
        old.explain(ROW)
    explainer = cuexplain.Explainer(model, X[:5])
    after = values(ExplanationPipeline(explainer, cache=tmp_path / "cache"))
    assert after == pytest.approx(explainer.shap_values(ROW)) and after != pytest.approx(before)


def test_more_boosting_rounds_are_noticed_and_a_harmless_setting_is_not():
    xgboost = pytest.importorskip("xgboost")
    model = xgboost.XGBRegressor(n_estimators=2).fit(X, Y)
    pipeline = ExplanationPipeline(cuexplain.TreeExplainer(model))
    before = values(pipeline)
    model.n_jobs = 1
    assert values(pipeline) == before
    model.get_booster().update(xgboost.DMatrix(X, Y), 2)
    with pytest.raises(cuexplain.CuexplainError, match=r"(?i)make a new"):
        pipeline.explain(ROW)


@pytest.mark.parametrize("holder", ["closure", "global", "module", "class", "opaque"])
def test_captured_state_counts_though_the_background_cannot_show_it(holder, tmp_path):
    weights, settings = np.ones(3), types.ModuleType("settings")
    settings.weights = weights
    handle = (weights for _ in iter(int, 1))  # a generator cannot be read

    class Model:
        coefficients = weights

        def __call__(self, rows):
            return rows @ self.coefficients

    model = {
        "closure": lambda rows: rows @ weights,
        "global": eval("lambda rows: rows @ weights", {"weights": weights}),
        "module": lambda rows: rows @ settings.weights,
        "class": Model(),
        "opaque": lambda rows: rows @ next(handle),
    }[holder]
    pipeline = ExplanationPipeline(cuexplain.ExactExplainer(model, ZEROS), cache=tmp_path / "cache")
    assert values(pipeline) == pytest.approx([1, 2, 3])
    weights[1] = 10
    assert values(pipeline) == pytest.approx([1, 20, 3])


def test_backgrounds_options_and_code_are_in_the_key(tmp_path):
    forest = RandomForestRegressor(2, random_state=0).fit(X, Y)
    wide = np.random.default_rng(1).normal(size=(4, 12))
    explainers = [
        cuexplain.TreeExplainer(forest),
        cuexplain.TreeExplainer(forest, X[:5]),
        cuexplain.TreeExplainer(forest, cuexplain.Background(X[:5], [9, 1, 1, 1, 1])),
        cuexplain.TreeExplainer(forest, groups={"pair": [0, 1]}),
        cuexplain.ExactExplainer(lambda rows: rows[:, 0], ZEROS),
        cuexplain.ExactExplainer(lambda rows: rows[:, 1], ZEROS),
        *(
            cuexplain.KernelExplainer(lambda rows: rows.max(axis=1), wide[1:], **options)
            for options in ({"nsamples": 40}, {"nsamples": 50}, {"nsamples": 50, "seed": 1})
        ),
    ]
    rows, versions = [ROW] * 6 + [wide[0]] * 3, [None] * 6 + ["max"] * 3
    for explainer, row, version in zip(explainers, rows, versions, strict=True):
        pipeline = ExplanationPipeline(explainer, cache=tmp_path / "cache", version=version)
        assert values(pipeline, row) == explainer.shap_values(row).tolist()


def test_rows_that_a_float_cannot_tell_apart():
    background = pd.DataFrame({"id": [2**61], "x": [0.0]})
    explainer = cuexplain.ExactExplainer(lambda rows: rows["id"] % 2 + rows["x"], background)
    pipeline = ExplanationPipeline(explainer)
    for last in (0, 1):
        row = background.assign(id=2**60 + last)
        assert pipeline.explain(row)[0]["features"][0]["value"] == 2**60 + last
        assert pipeline.explain(row)[0]["prediction"] == row["id"][0] % 2


SERVICE = """
import sys, numpy as np, pandas as pd, cuexplain
from sklearn.ensemble import RandomForestClassifier
X = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=list("abc"))
forest = RandomForestClassifier(2, random_state=0).fit(X, X.a > 0)
USED = {"a", "b", "c"}
def function(rows):
    return forest.predict_proba(rows)[:, 1] * len(USED)
for model, version in ((forest, None), (function, "1")):
    explainer = cuexplain.Explainer(model, X[:3])
    cuexplain.ExplanationPipeline(explainer, cache=sys.argv[1], version=version).explain(X[:2])
import sqlite3
print(sqlite3.connect(sys.argv[1]).execute("SELECT count(*) FROM entries").fetchone()[0])
"""


def test_another_process_makes_the_same_keys(tmp_path):
    path = str(Path(cuexplain.__file__).parents[1])
    for seed in "12":
        environment = {**os.environ, "PYTHONHASHSEED": seed, "PYTHONPATH": path}
        command = [sys.executable, "-c", SERVICE, tmp_path / "cache"]
        assert subprocess.check_output(command, env=environment, text=True).strip() == "4"
