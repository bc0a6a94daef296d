"""Reasons, predictions, rejected rows, and reading the output back."""

import json
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import cuexplain
from cuexplain import Explanation

pytest.importorskip("pyarrow")
FIXTURES = Path(__file__).parents[1] / "fixtures"
X = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3)), columns=["debt", "Pay", "score"])
X.index = pd.Index([f"{row:03}" for row in range(40)], name="id")
Y = np.where(X.debt - X.Pay + X.score > 0, "bad", "good")
MODEL = GradientBoostingClassifier(n_estimators=5, random_state=0).fit(X, Y)
CODES = {"debt": ("01", "=Too much, debt"), "Pay": ("02", "Low pay")}


@pytest.fixture
def explain(command):
    joblib.dump(MODEL, "model.pkl")
    X.to_csv("rows.csv")
    options = "--allow-pickle", "--keep", "id"
    return lambda *more, **named: command("model.pkl", "rows.csv", *options, *more, **named)


@pytest.mark.parametrize(
    "text",
    [
        'feature,code,wording\ndebt,01,"=Too much, debt"\nPay,02,Low pay\n',
        "\ufeffOur codes\r\n\r\nCode;Reason;Feature;Owner\r\n01;=Too much, debt;DEBT ;a\r\n;;;\r\n"
        " 02;Low pay;pay;b",
        "debt\t01\t=Too much, debt\nPay\t02\tLow pay\n".replace("\t0", "\tR0"),
        json.dumps({"debt": CODES["debt"], "pay": {"code": "02", "wording": "Low pay"}}),
    ],
)
def test_reasons_are_those_of_python(explain, text):
    path = Path("codes.json" if text.startswith("{") else "codes.csv")
    path.write_text(text, "utf-8")
    found = explain("--top", "2", "--toward", "bad", "--codes", str(path), "--exclude", "SCORE")
    e = cuexplain.TreeExplainer(MODEL)(X)
    codes = {name: ("R" * ("R0" in text) + code, words) for name, (code, words) in CODES.items()}
    wanted = cuexplain.reason_codes(e, 2, toward="bad", codes=codes, exclude="score")
    pd.testing.assert_frame_equal(found.set_index("id")[wanted.columns], wanted)
    assert found.decision.tolist() == MODEL.predict(X).tolist()
    assert_allclose(found.model_score, MODEL.predict_proba(X)[:, 1])
    loaded = Explanation.load("out.parquet")
    assert_allclose(loaded.values, e.values, atol=1e-12)
    assert (loaded.scale, loaded.classes, loaded.index.tolist()) == (e.scale, e.classes, [*X.index])


def test_a_spreadsheet_gets_only_text(explain):
    Path("codes.csv").write_text("feature,code\ndebt,=1+1\n")
    explain("--codes", "codes.csv", "--threshold", "0.6", "--no-values", output="out.csv")
    found = pd.read_csv("out.csv")
    assert found.columns[:4].tolist() == ["id", "score", "decision", "reason_1"]
    assert set(found.reason_1) == {"'=1+1", "Pay", "score"} and "debt" not in found
    assert ((found.decision == "good") == (MODEL.predict_proba(X)[:, 1] >= 0.6)).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("feature,code\ndebts,1\nx,2", "codes.csv.*'debts'"),
        ("feature,code\ndebt,\n", "no code for 'debt'"),
        ("feature,code\ndebt,1\nDebt,2", "two codes"),
        ("feature\ndebt\n", "needs the columns"),
    ],
)
def test_bad_codes(explain, text, message):
    Path("codes.csv").write_text(text)
    explain("--codes", "codes.csv", fails=message.rpartition("*")[2])


def test_a_model_file_with_three_classes(command):
    model = pytest.importorskip("xgboost").XGBClassifier(n_estimators=3, n_jobs=1)
    model.fit(X, np.digitize(X.debt, [-0.5, 0.5])).save_model("model.json")
    X.to_parquet("rows.parquet")
    found = command("model.json", "rows.parquet", "--prediction", "--top", "1")
    margins = model.predict(X, output_margin=True)
    assert_allclose(found.filter(like="prediction:"), margins, atol=1e-5)
    assert found.decision.tolist() == model.predict(X).tolist()
    loaded = Explanation.load("out.parquet")
    assert_allclose(loaded.values.sum(1) + loaded.base_values, margins, atol=1e-5)
    assert found.reason_1.equals(cuexplain.reason_codes(loaded, 1).reason_1)
    command("model.json", "rows.parquet", "--toward", "5", fails="one of 0, 1, 2")


@pytest.mark.parametrize("kind", ["trees", "called"])
def test_rejected_rows_are_set_aside(command, kind, monkeypatch):
    monkeypatch.setattr("cuexplain.cli.stream._MOST_BATCH_ROWS", 16)
    called = make_pipeline(StandardScaler(), SVC()).fit(X, Y)
    model = MODEL if kind == "trees" else called
    joblib.dump(model, "model.pkl")
    X[:5].to_csv("background.csv")
    lines = X.to_csv().splitlines()
    bad = {0: "000,x,1,1", 7: "007,1,,1", 8: "008,1,1", 9: '009,"1,",1,1,1', 39: "039,1,1,inf"}
    for row, line in bad.items():
        lines[row + 1] = line
    Path("rows.csv").write_text("\n".join(lines))
    options = "--allow-pickle --keep id --background background.csv --prediction --rejects no.csv"
    found = command("model.pkl", "rows.csv", *options.split())
    good = X.drop(X.index[list(bad)])
    assert found.id.tolist() == good.index.tolist() and "rejected 5 rows" in command.messages
    assert_allclose(found.prediction, model.decision_function(good))
    assert_allclose(found[[*X, "base_value"]].sum(axis=1), found.prediction)
    rejects = pd.read_csv("no.csv", dtype=str)
    assert rejects.id.tolist() == [f"{row:03}" for row in bad] and rejects.debt[0] == "x"
    assert rejects.row.tolist() == [str(row + 1) for row in bad]
    causes = ["'x' in column 'debt'", "NaN", "3 cells", "5 cells", "inf"]
    for part, cause in zip(causes, rejects.cause, strict=True):
        assert part in cause

    X.assign(Pay=np.nan).to_csv("rows.csv")
    command("model.pkl", "rows.csv", *options.split(), fails="none of the rows")


def test_output_of_the_first_release_loads():
    one = Explanation.load(FIXTURES / "command_0.1.0.parquet")
    assert (one.feature_names, one.index.names) == (["a", "b"], ["id", "number", "a_value"])
    assert one.index[1] == ("007", 2.0, 1.5)
    assert_allclose(one.values, [[-1.25, 0], [1.25, 0]])
    assert_allclose(one.base_values, [1.75, 1.75])
    several = Explanation.load(FIXTURES / "command_0.1.0_classes.parquet")
    assert (several.feature_names, several.output_names) == (["a", "b"], ["no", "yes"])
    assert_allclose(several[:, "a", "yes"].values, [-0.5, 0.5])
    assert several.index.tolist() == [0.5, 1.5]
