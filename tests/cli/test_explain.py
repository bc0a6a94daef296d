import os
import pickle
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

import cuexplain


def saved(X):
    X.to_csv("rows.csv", index=False)
    X.to_parquet("rows.parquet", row_group_size=150)
    return "rows.csv", "rows.parquet"


def test_parquet_columns_and_kept_types(command, loans, booster, device):
    saved(loans[0].iloc[:, ::-1].assign(id=np.arange(400) + 2**60))
    options = ["--keep", "id", "--keep", "region", "--device", device]
    found = command(booster[0], "rows.parquet", *options)
    assert list(found) == ["id", "region_value", *loans[0], "base_value"]
    assert found.id.tolist() == [2**60 + n for n in range(400)]
    assert found.region_value.tolist() == loans[0].region.tolist()
    assert_allclose(found.iloc[:, 2:], booster[1], atol=1e-10 if device == "cpu" else 2e-6)


def test_a_feature_is_kept_as_the_file_spells_it(command, loans, booster):
    for name in saved(loans[0].rename(columns=str.title)):
        found = command(booster[0], name, "--keep", "Income")
        assert found.Income_value.astype(float).tolist() == loans[0].income.tolist()
        assert_allclose(found.iloc[:, 1:], booster[1], atol=1e-10)


def test_lightgbm_trained_on_padded_names(command, loans):
    X = loans[0].rename(columns=" {}".format)
    model = pytest.importorskip("lightgbm").LGBMRegressor(n_estimators=3, verbose=-1)
    model.fit(X, loans[1]).booster_.save_model("model.txt")
    for name in saved(X):
        assert_allclose(command("model.txt", name), model.predict(X, pred_contrib=True), atol=1e-10)


def test_a_called_model_gets_its_own_names(command, loans):
    X = pd.DataFrame({"net_income": loans[0].income})
    model = LinearRegression().fit(X, loans[1])
    joblib.dump(model, "model.joblib")
    saved(X.set_axis(["net income"], axis=1))
    found = command("model.joblib", "rows.csv", "--allow-pickle", "--background", "rows.parquet")
    assert_allclose(found.net_income + found.base_value, model.predict(X), atol=1e-10)


def test_kept_types_that_differ_between_files(command, loans, booster):
    Path("rows").mkdir()
    loans[0][:1].assign(note=None, id=1).to_parquet("rows/0.parquet")
    loans[0][1:2].assign(note="late", id="007").to_parquet("rows/1.parquet")
    assert command(booster[0], "rows", "--keep", "note").note.fillna("").tolist() == ["", "late"]
    command(booster[0], "rows", "--keep", "id", fails="Give it one type")


@pytest.mark.parametrize("cell", [b"\xff", pd.Period("2026-01"), [1]], ids=str)
def test_kept_columns_that_csv_cannot_hold(command, loans, booster, cell):
    saved(loans[0].assign(id=[cell] * 400))
    command(booster[0], "rows.parquet", "--keep", "id", output="out.csv", fails="Write .parquet")


def test_a_damaged_page_names_its_file(command, loans, booster):
    path = Path(saved(loans[0])[1])
    path.write_bytes(b"PAR1" + b"\xff" * 200 + path.read_bytes()[204:])
    command(booster[0], path, fails="rows.parquet as Parquet")


def test_folder_partitioned_by_a_feature(command, loans, booster):
    loans[0].assign(id=range(400)).to_parquet("rows", partition_cols=["region", "term"])
    found = command(booster[0], "rows", "--keep", "id").sort_values("id")
    assert_allclose(found.iloc[:, 1:], booster[1], atol=1e-10)


def test_xgboost_classes_and_probabilities(command, loans):
    xgboost = pytest.importorskip("xgboost", "3.1")
    X, y = loans[0].assign(region=loans[0].region.cat.rename_categories({"süd": "s"})), loans[1]
    model = xgboost.XGBClassifier(n_estimators=3, max_depth=3, enable_categorical=True, n_jobs=1)
    model.fit(X, np.digitize(y, [2, 3])).save_model("model.ubj")
    rows = xgboost.DMatrix(X, enable_categorical=True)
    own = model.get_booster().predict(rows, pred_contribs=True).transpose(0, 2, 1)
    for file in saved(X):
        found = command("model.ubj", file)
        assert list(found) == [f"{name}:{k}" for name in [*X, "base_value"] for k in range(3)]
        assert_allclose(found, own.reshape(400, -1), atol=2e-6)
    X[:20].to_csv("background.csv")
    options = ["--background", "background.csv", "--model-output", "probability", "-j", "1"]
    found = command("model.ubj", "rows.parquet", *options).to_numpy().reshape(400, 5, 3)
    assert_allclose(found.sum(axis=1), model.predict_proba(X), atol=2e-6)
    assert_allclose(found[0, -1], model.predict_proba(X[:20]).mean(axis=0), atol=2e-6)


def test_catboost_categories(command, loans):
    catboost = pytest.importorskip("catboost")
    pool = catboost.Pool(*loans, cat_features=["region", "term"])
    model = catboost.CatBoostRegressor(5, depth=3, max_ctr_complexity=1, allow_writing_files=False)
    joblib.dump(model.fit(pool, verbose=0), "model.pkl")
    own = model.get_feature_importance(pool, type="ShapValues")
    for file in saved(loans[0]):
        assert_allclose(command("model.pkl", file, "--allow-pickle"), own, atol=1e-9)


def test_lightgbm_categories_that_the_model_does_not_place(command, loans):
    lightgbm = pytest.importorskip("lightgbm")
    X = loans[0].assign(term=loans[0].term.cat.as_ordered())
    model = lightgbm.LGBMRegressor(n_estimators=8, verbose=-1, n_jobs=1).fit(X, loans[1])
    model.booster_.save_model("model.txt")
    saved(X)
    own = model.predict(X, pred_contrib=True)
    assert_allclose(command("model.txt", "rows.parquet"), own, atol=1e-10)
    command("model.txt", "rows.csv", fails="--category")
    assert_allclose(command("model.txt", "rows.csv", "--category", "term"), own, atol=1e-10)


def test_categories_are_not_taken_for_the_codes_that_a_model_knows(command, loans):
    lightgbm = pytest.importorskip("lightgbm")
    X = loans[0][["income", "term"]]
    model = lightgbm.LGBMRegressor(n_estimators=2, verbose=-1, n_jobs=1)
    model.fit(X.assign(term=X.term.cat.codes), loans[1]).booster_.save_model("model.txt")
    command("model.txt", saved(X)[1], fails="records no names")


@pytest.mark.parametrize("final", [LinearRegression(), DecisionTreeRegressor(max_depth=4)])
def test_pickled_pipeline_keeps_codes_as_text(command, loans, final):
    X = loans[0].astype({"region": str, "term": int}).replace({"süd": "08", "NA": "09"})
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    steps = make_column_transformer((encoder, ["region", "term"]), remainder=SimpleImputer())
    model = make_pipeline(steps, final).fit(X, loans[1])
    joblib.dump(model, "model.joblib", compress=3)
    X[:8].to_csv("background.csv")
    wanted = cuexplain.ExactExplainer(model, X[:8]).shap_values(X[:70])
    for file in saved(X[:70]):
        found = command("model.joblib", file, "--allow-pickle", "--background", "background.csv")
        assert_allclose(found.iloc[:, :4], wanted, atol=1e-9)


def test_model_without_names_takes_columns_by_position(command):
    rows = np.random.default_rng(0).normal(size=(30, 2))
    model = KNeighborsRegressor().fit(rows, rows[:, 0])
    joblib.dump(model, "model.pkl")
    saved(pd.DataFrame({"id": range(30), "u": rows[:, 0], "v": rows[:, 1]}))
    command("model.pkl", "rows.csv", "--allow-pickle", fails="--background")
    options = ["--allow-pickle", "--background", "rows.parquet"]
    command("model.pkl", "rows.csv", *options, fails="--keep")
    found = command("model.pkl", "rows.csv", *options, "--keep", "id")
    assert_allclose(found[["u", "v"]], cuexplain.ExactExplainer(model, rows).shap_values(rows))


def test_a_pickle_is_not_loaded_without_the_flag(command, loans):
    class Marks:
        def __reduce__(self):
            return os.mkdir, ("loaded",)

    saved(loans[0])
    Path("model.json").write_bytes(pickle.dumps(Marks()))
    command("model.json", "rows.csv", fails="--allow-pickle")
    assert not Path("loaded").exists()


def test_output_never_replaces_an_input(command, loans, booster):
    saved(loans[0])
    before = Path("rows.csv").read_bytes()
    Path("link.csv").symlink_to("rows.csv")
    command(booster[0], "rows.csv", output="link.csv", fails="is an input")
    options = ["--background", "rows.csv"]
    command(booster[0], "rows.parquet", *options, output="./rows.csv", fails="is an input")
    assert Path("rows.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--keep", "nobody"], "lacks the columns 'nobody'"),
        (["--device", "tpu"], "device must be"),
        (["--model-output", "probability"], "needs --background"),
        (["--jobs", "many"], "--jobs"),
        (["--background", "absent.csv"], "does not exist"),
        (["-o", "out.xlsx"], ".parquet or .csv"),
        (["-o", "absent/out.csv"], "no folder"),
        (["--no-such-option"], "--no-such-option"),
    ],
)
def test_bad_options(command, loans, booster, options, message):
    command(booster[0], saved(loans[0])[0], *options, fails=message)


def test_report_samples_the_whole_file(command, loans, monkeypatch):
    pytest.importorskip("matplotlib")
    X = loans[0][["income", "debt ratio"]]
    model = RandomForestClassifier(3, max_depth=3).fit(X, loans[1] > 2.5)
    joblib.dump(model, "model.pkl")
    monkeypatch.setattr("cuexplain.cli.stream._MOST_BATCH_ROWS", 50)
    reported, report = [], cuexplain.report
    monkeypatch.setattr(
        cuexplain, "report", lambda e, *a, **k: reported.append(e) or report(e, *a, **k)
    )
    command("model.pkl", saved(X)[0], "--allow-pickle", "--report", "report.html")
    positions = reported[0].index - 1
    assert len(positions) == 50 and 15 <= (positions < 200).sum() <= 35
    assert_allclose(reported[0].data, X.iloc[positions])
    assert_allclose(reported[0].values, cuexplain.TreeExplainer(model).shap_values(X)[positions])
    assert "400" in Path("report.html").read_text("utf-8")


def test_checksums_are_verified_and_written(command, loans, booster):
    X, options = loans[0], {"compression": None, "use_dictionary": False}
    X.to_parquet("good.parquet")
    X.to_parquet("bad.parquet", write_page_checksum=True, **options)
    found = command(booster[0], "bad.parquet")

    def change(path, number):
        content, stored = Path(path).read_bytes(), np.float64(number).tobytes()
        assert stored in content
        Path(path).write_bytes(content.replace(stored, bytes(8), 1))

    change("bad.parquet", X.income[7])
    command(booster[0], "bad.parquet", fails="checksum")
    command(booster[0], "good.parquet", "--background", "bad.parquet", fails="bad.parquet")
    change("out.parquet", found.income[0])
    with pytest.raises(OSError, match="checksum"):
        pd.read_parquet("out.parquet", page_checksum_verification=True)
