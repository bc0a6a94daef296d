"""Padded and unseen categories, and rows that a model refuses, for every library alike."""

from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

LIBRARIES = ["lightgbm", "xgboost", "catboost", "histogram", "pipeline"]


def homes(padding=""):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.integers(0, 9, 300), "home": rng.choice(["own", "rent", "é"], 300)})
    X["car"] = rng.choice(["yes", "no"], 300)
    y = X.x + 10 * (X.home == "own") + 3 * (X.home == "é") + 5 * (X.car == "yes")
    return X.assign(home=padding + X.home, car=padding + X.car), y


def train(library, X, y, unknown="ignore"):
    """Saves model.pkl, and returns the model's predictions of ``X``."""
    if library == "pipeline":
        encoder = OneHotEncoder(handle_unknown=unknown, sparse_output=False)
        steps = make_column_transformer((encoder, ["home", "car"]), remainder="passthrough")
        model = make_pipeline(steps, DecisionTreeRegressor())
    elif library == "catboost":
        options = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
        model = pytest.importorskip("catboost").CatBoostRegressor(10, depth=3, **options)
        model.set_params(cat_features=["home", "car"])
    else:
        X = X.replace({"é": "e", " é": " e"}) if library == "xgboost" else X
        X = X.astype({"home": "category", "car": "category"})
        if library == "lightgbm":
            model = pytest.importorskip("lightgbm").LGBMRegressor(n_estimators=5, verbose=-1)
        elif library == "xgboost":
            xgboost = pytest.importorskip("xgboost", "3.1")
            model = xgboost.XGBRegressor(n_estimators=5, enable_categorical=True)
        else:
            model = HistGradientBoostingRegressor(max_iter=5)
    joblib.dump(model.fit(X, y), "model.pkl")
    return X, model.predict(X)


@pytest.mark.parametrize("trained_on", ["", " "])
@pytest.mark.parametrize("library", LIBRARIES)
def test_padding_on_either_side_changes_nothing(command, library, trained_on):
    X, predictions = train(library, *homes(trained_on))
    text = X.to_csv(index=False).replace(" ", "").replace("é", "e\u0301" if not trained_on else "é")
    for separator in (",", ", "):
        Path("rows.csv").write_text(text.replace(",", separator), "utf-8")
        found = command("model.pkl", "rows.csv", "--allow-pickle", "-q")
        assert_allclose(found.sum(axis=1), predictions, atol=1e-5)
        assert not command.messages


@pytest.mark.parametrize("library", LIBRARIES)
def test_an_unseen_category_is_explained_and_its_row_noted(command, library, monkeypatch):
    monkeypatch.setattr("cuexplain.cli.stream._MOST_BATCH_ROWS", 2)
    X, _ = train(library, *homes())
    rows = pd.DataFrame({"x": 1, "home": ["own", "rent", "own", "boat", "tent"], "car": "no"})
    rows.to_parquet("rows.parquet")
    found = command("model.pkl", "rows.parquet", "--allow-pickle", "-q")
    assert command.messages.count("\n") == 1
    assert "Row 4 of rows.parquet has 'boat' in column 'home'" in command.messages
    if X.home.dtype == "category":
        rows = rows.assign(home=rows.home.where(rows.index < 3)).astype(X.dtypes.to_dict())
    assert_allclose(found.sum(axis=1), joblib.load("model.pkl").predict(rows), atol=1e-5)


@pytest.mark.parametrize(("library", "cell"), [("catboost", None), ("pipeline", "boat")])
def test_a_refused_category_names_its_row(command, library, cell, monkeypatch):
    monkeypatch.setattr("cuexplain.cli.stream._MOST_BATCH_ROWS", 100)
    X, _ = train(library, *homes(), unknown="error")
    X.loc[[216, 250], "home"] = cell
    X.to_csv("rows.csv", index=False)
    command("model.pkl", "rows.csv", "--allow-pickle", fails="Row 217 of rows.csv: ")


def test_a_refused_number_names_its_row_in_the_data_or_the_background(command):
    X, y = homes()
    joblib.dump(GradientBoostingRegressor(n_estimators=2).fit(X[["x"]], y), "model.pkl")
    X.to_csv("good.csv")
    X.assign(x=X.x.where(X.index != 41)).to_csv("gap.csv")
    for data, background in (("gap.csv", "good.csv"), ("good.csv", "gap.csv")):
        options = "--allow-pickle", "--background", background
        command("model.pkl", data, *options, fails="Row 42 of gap.csv: Column 'x' holds NaN")


def test_padding_is_noted_where_the_model_lists_no_categories(command):
    X, y = homes()
    steps = FunctionTransformer(pd.DataFrame.copy), OneHotEncoder(handle_unknown="ignore")
    joblib.dump(make_pipeline(*steps, DecisionTreeRegressor()).fit(X[["home"]], y), "model.pkl")
    X[:5].to_csv("background.csv")
    Path("rows.csv").write_text("x,home\n1,own\n1, own\n")
    command("model.pkl", "rows.csv", "--allow-pickle", "--background", "background.csv")
    assert "Row 2 of rows.csv has ' own' in column 'home', whose spaces" in command.messages
