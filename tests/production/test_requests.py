"""Dicts, ids, codes and the sentences."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import cuexplain
from cuexplain import ExplanationPipeline

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "debt": np.where(RNG.random(120) < 0.2, np.nan, RNG.normal(size=120)),
        "age": RNG.integers(20, 70, 120),
        "home": pd.Categorical(RNG.choice(["own", "rent", None], 120)),
        "term": pd.Categorical(RNG.choice([2, 1, 36], 120)),
    }
)
RISK = X.debt.fillna(1) + (X.home == "rent") + (X.term == 1) - X.age / 40
Y = (RISK > 0).to_numpy(int)
RECORDS = json.loads(X.to_json(orient="records", double_precision=15))
NUMBERS = X[["debt", "age"]].fillna(0)


def encoded_tree():
    columns = make_column_transformer((OneHotEncoder(), ["home", "term"]), remainder="passthrough")
    return make_pipeline(columns, DecisionTreeClassifier(max_depth=4, random_state=0))


@pytest.mark.parametrize("background", [None, X[:20]], ids=["paths", "background"])
@pytest.mark.parametrize(
    "make",
    [
        encoded_tree,
        lambda: HistGradientBoostingClassifier(max_iter=4, min_samples_leaf=3),
        lambda: pytest.importorskip("xgboost").XGBClassifier(n_estimators=4, enable_categorical=1),
        lambda: pytest.importorskip("lightgbm").LGBMClassifier(
            n_estimators=4, verbose=-1, min_data_per_group=3, min_child_samples=3
        ),
    ],
)
def test_dicts_give_the_answers_of_a_frame(make, background):
    pipeline = ExplanationPipeline(cuexplain.TreeExplainer(make().fit(X, Y), background))
    wanted = pipeline.explain(X[:12])
    records = [{"id": f"{i:03}", **dict(reversed(r.items()))} for i, r in enumerate(RECORDS[:12])]
    for answers in (pipeline.explain(records), [pipeline.explain(r)[0] for r in records]):
        json.dumps(answers, allow_nan=False)
        assert [answer["id"] for answer in answers] == [record["id"] for record in records]
        for answer, own in zip(answers, wanted, strict=True):
            assert answer["decision"] == own["decision"]
            assert answer["features"] == [pytest.approx(feature) for feature in own["features"]]
    assert pipeline.explain([]) == []


def test_a_function_gets_the_backgrounds_dtypes():
    frame = X.assign(since=pd.Timestamp("2020-01-01"))

    def model(rows):
        return rows.term.cat.codes + 10.0 * rows.since.dt.month

    pipeline = ExplanationPipeline(cuexplain.ExactExplainer(model, frame[:3]), id_column="loan")
    (answer,) = pipeline.explain(RECORDS[0] | {"term": 36, "since": "2021-03-09", "loan": 7})
    assert (answer["loan"], answer["decision"]) == (7, 32)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"debt": 1}, "lacks 'age'"),
        ({"debt": 1, "age": 3, "name": "x"}, "surplus 'name'"),
        ([{"debt": 1, "age": 3}, {"debt": 1}], "rows 0 and 1 has 'age'"),
        ({"debt": [1], "age": [3]}, "list of dicts"),
        ({"debt": "much", "age": 3}, "'debt'.*'much'"),
    ],
)
def test_bad_dicts(rows, message):
    explainer = cuexplain.LinearExplainer(LogisticRegression().fit(NUMBERS, Y), NUMBERS)
    with pytest.raises(cuexplain.CuexplainError, match=message):
        ExplanationPipeline(explainer).explain(rows)


@pytest.mark.parametrize(
    ("toward", "own"), [(None, None), ("decline", 1), (0, 0), ("lower", "lower")]
)
def test_answers_the_table_and_reason_codes_agree(toward, own):
    model = encoded_tree().fit(X, Y)
    explainer = cuexplain.TreeExplainer(model)
    options = {"codes": {"home": ("H", "Housing."), "term": "H"}, "exclude": ["age"]}
    pipeline = ExplanationPipeline(explainer, labels=["pass", "decline"], toward=toward, **options)
    rows = X.iloc[:, ::-1].assign(id=np.arange(120) + 2**60).set_axis(np.arange(120) * 3)
    wanted = cuexplain.reason_codes(explainer(rows.drop(columns="id")), 2, toward=own, **options)
    table = pipeline.reason_codes(rows, 2)
    pd.testing.assert_frame_equal(table.iloc[:, 3:], wanted)
    assert table.id.equals(rows.id) and 0 < wanted.has_excluded_reason.sum() < 120
    assert table.decision.tolist() == np.take(["pass", "decline"], model.predict(X)).tolist()
    np.testing.assert_allclose(table.score, model.predict_proba(X)[:, 1])
    for answer, row in zip(pipeline.explain(rows, "business", 2), table.itertuples(), strict=True):
        codes = [code for code in (row.reason_1, row.reason_2) if not pd.isna(code)]
        assert [reason["code"] for reason in answer["reasons"]] == codes
        assert (answer["id"], answer["has_excluded_reason"]) == (row.id, row.has_excluded_reason)
        assert ("Housing" in answer["summary"]) == ("H" in codes) and "age" not in answer["summary"]
        is_other = own is not None and (row.decision == "decline") != (own == 1)
        assert ("What pushed" in answer["summary"]) == is_other


def test_a_low_probability_comes_with_its_threshold():
    model = LogisticRegression().fit(NUMBERS, Y)
    row = NUMBERS.iloc[[abs(model.predict_proba(NUMBERS)[:, 1] - 0.3).argmin()]]
    chance = round(100 * model.predict_proba(row)[0, 1])

    def summary(model, **options):
        pipeline = ExplanationPipeline(cuexplain.Explainer(model, NUMBERS[:9]), **options)
        return pipeline.explain(row, "business")[0]["summary"]

    wanted = f"The decision is 1 (probability {chance}%, threshold 20%)."
    assert summary(model, threshold=0.2).startswith(wanted)
    for options in ({"threshold": 0.2}, {"threshold": 0.8, "pos_label": 0}):
        assert summary(FixedThresholdClassifier(model, **options).fit(NUMBERS, Y)).startswith(
            wanted
        )
    assert f"0 (probability {100 - chance}%, threshold 10%)" in summary(model, threshold=0.9)
    by_margin = FixedThresholdClassifier(model, threshold=-3, response_method="decision_function")
    assert "1 (by the model's own rule)" in summary(by_margin.fit(NUMBERS, Y))


def test_being_typical_is_no_reason():
    explainer = cuexplain.ExactExplainer(lambda rows: -rows[:, 0], np.array([[5.0], [5], [50]]))
    (answer,) = ExplanationPipeline(explainer).explain([5.0], "business")
    assert answer["reasons"][0]["text"] == "Feature 0 is 5"


def test_wide_sparse_rows_list_only_what_counts():
    rows = scipy.sparse.csr_array(([2.0, 3.0], ([0, 1], [7, 4000])), (3, 5000))
    model = LinearRegression().fit(rows, [4.0, 9.0, 0.0])
    answers = ExplanationPipeline(cuexplain.LinearExplainer(model, rows[[0, 2]])).explain(rows[[1]])
    listed = [tuple(feature.values()) for feature in answers[0]["features"]]
    assert listed == [
        ("Feature 7", 0, pytest.approx(-2, abs=1e-4)),
        ("Feature 4000", 3, pytest.approx(9, abs=1e-4)),
    ]


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_a_boosters_small_frames_get_its_own_scores_however_their_categories_stand(library):
    module, rng = pytest.importorskip(library), np.random.default_rng(0)
    X = pd.DataFrame({"size": rng.integers(9, size=300), "rate": rng.random(300)})
    X["kind"] = pd.Categorical(rng.choice(["u", "v", "w", None], 300))
    y = X["kind"].isin(["v"]) ^ (X["rate"] > 0.6)
    if library == "xgboost":
        model = module.XGBClassifier(n_estimators=4, enable_categorical=True).fit(X, y)
    else:
        model = module.LGBMClassifier(n_estimators=4, verbose=-1).fit(X, y)
    pipeline = cuexplain.ExplanationPipeline(cuexplain.TreeExplainer(model), cache=False)
    wanted = model.predict_proba(X)[:, 1]
    for row in range(20):
        request = X[row : row + 1].assign(kind=lambda own: own.kind.cat.remove_unused_categories())
        (answer,) = pipeline.explain(request[["kind", "rate", "size"]])
        assert answer["score"] == pytest.approx(wanted[row], abs=1e-6)
    model.fit(X, ~y)
    with pytest.raises(cuexplain.CuexplainError):
        pipeline.explain(X[:1])
