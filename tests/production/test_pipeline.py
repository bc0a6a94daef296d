import json
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeRegressor

import cuexplain
from cuexplain import ExplanationPipeline

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(200, 4)), columns=["debt", "income", "age", "noise"])
SCORE = (3 * X.debt - X.income + X.debt * X.age).to_numpy()
BINARY = np.where(SCORE > 0, "default", "repaid")
THREE = np.digitize(SCORE, [-1.5, 1.5])


def weighted(rows):
    return rows @ np.array([1.0, 2.0, -3.0, 0.0])


def exact(function=weighted, **options):
    background = np.array([[-1.0] * 4, [0.0] * 4, [1.0] * 4])
    return cuexplain.ExactExplainer(function, background, list("abcd"), **options)


def contributions(results):
    return np.array([[f["contribution"] for f in result["features"]] for result in results])


def fail(*arguments):
    raise RuntimeError("the explainer is down")


@pytest.mark.parametrize("y", [BINARY, THREE], ids=["binary", "three"])
@pytest.mark.parametrize(
    ("model", "make"),
    [
        (RandomForestClassifier(4, max_depth=3, random_state=0), cuexplain.TreeExplainer),
        (GradientBoostingClassifier(n_estimators=4), cuexplain.TreeExplainer),
        (
            GradientBoostingClassifier(n_estimators=4),
            lambda m: cuexplain.TreeExplainer(m, X[:9], "probability"),
        ),
        (LogisticRegression(), lambda m: cuexplain.Explainer(m, X[:9])),
        (LogisticRegression(), lambda m: cuexplain.KernelExplainer(m.predict_proba, X[:9])),
        (LogisticRegression(), lambda m: cuexplain.KernelExplainer(m, X[:9], link="logit")),
    ],
)
def test_decisions_are_the_models_and_values_the_explainers(model, make, y, monkeypatch):
    explainer, rows = make(model.fit(X, y)), X.iloc[20:40, ::-1]
    results = ExplanationPipeline(explainer).explain(rows)
    json.dumps(results, allow_nan=False)
    values = explainer.shap_values(rows).reshape(20, 4, -1)
    predicted, probabilities = model.predict(X[20:40]), model.predict_proba(X[20:40])
    shown = predicted if y is THREE else np.full(20, -1)
    np.testing.assert_allclose(contributions(results), values[np.arange(20), :, shown], atol=1e-12)
    for result, row in zip(results, rows.to_dict("records"), strict=True):
        assert [(f["name"], f["value"]) for f in result["features"]] == list(row.items())
        total = result["base_value"] + contributions([result]).sum()
        assert total == pytest.approx(result["prediction"]) and not result["fallback"]

    monkeypatch.setattr(getattr(explainer, "explainer", explainer), "shap_values", fail)
    fallbacks = ExplanationPipeline(explainer).explain(rows)
    assert all(r["fallback_reason"] == "RuntimeError" and not r["features"] for r in fallbacks)
    assert fallbacks[0]["global_importances"][0]["feature"] == "debt"
    for answers in (results, fallbacks):
        assert [r["decision"] for r in answers] == predicted.tolist()
        np.testing.assert_allclose([r["confidence"] for r in answers], probabilities.max(axis=1))
    np.testing.assert_allclose(*([r["prediction"] for r in a] for a in (results, fallbacks)))


def test_margins_of_pairs_are_not_taken_for_three_classes():
    model = SVC(decision_function_shape="ovo").fit(X, THREE)
    with pytest.raises(cuexplain.CuexplainError, match="'ovr'"):
        ExplanationPipeline(cuexplain.Explainer(model, X[:5]))


def test_a_forests_ties_go_as_in_predict():
    model = RandomForestClassifier(6, random_state=0).fit(X, RNG.integers(2, size=200))
    rows = X + 0.5
    assert (model.predict_proba(rows)[:, 1] == 0.5).sum() > 10
    results = ExplanationPipeline(cuexplain.TreeExplainer(model)).explain(rows)
    assert [r["decision"] for r in results] == model.predict(rows).tolist()


def test_reasons_push_toward_the_decision_however_small():
    row = np.array([2.0, 1.5, 1.5, 9.0])  # contributes 2, 3, -4.5 and 0

    def explain(**options):
        return ExplanationPipeline(exact(), **options).explain(row, "business")[0]

    high = explain(threshold=0.5, labels=["approve", "decline"])
    assert high["summary"] == (
        "The decision is decline. Main reasons: b is 1.5, above the typical 0; "
        "a is 2, above the typical 0."
    )
    assert [reason["strength"] for reason in high["reasons"]] == pytest.approx([3, 2])
    low = explain(threshold=0.6, labels=["approve", "decline"])
    assert (low["decision"], [r["feature"] for r in low["reasons"]]) == ("approve", ["c"])
    assert explain()["decision"] == 0.5 and "above average" in explain()["summary"]


def test_a_feature_that_raises_every_margin_alike_is_no_reason():
    model = LogisticRegression().fit(X, THREE)
    model.coef_ = np.array([[1.0, 0, 0, 50], [0, 1, 0, 50], [0, 0, 1, 50]])
    pipeline = ExplanationPipeline(cuexplain.LinearExplainer(model, X))
    (result,) = pipeline.explain(pd.Series([0.5, 5, 0.5, 3], X.columns), "business")
    assert (result["decision"], [r["feature"] for r in result["reasons"]]) == (1, ["income"])


def test_threshold_labels_and_output():
    model = GradientBoostingClassifier(n_estimators=9).fit(X, BINARY)
    explainer, chance = cuexplain.TreeExplainer(model), model.predict_proba(X)[:, 1]
    results = ExplanationPipeline(explainer, threshold=0.7, labels={"repaid": "yes"}).explain(X)
    assert [r["decision"] for r in results] == np.where(chance >= 0.7, "yes", "default").tolist()
    wanted = np.where(chance >= 0.7, chance, 1 - chance)
    np.testing.assert_allclose([r["confidence"] for r in results], wanted)

    forest = RandomForestClassifier(3, random_state=0).fit(X, THREE)
    results = ExplanationPipeline(cuexplain.TreeExplainer(forest), output=1, threshold=0.3).explain(
        X
    )
    assert [r["decision"] for r in results] == (forest.predict_proba(X)[:, 1] >= 0.3).tolist()

    svm = LinearSVC().fit(X, BINARY)
    results = ExplanationPipeline(cuexplain.LinearExplainer(svm, X)).explain(X)
    assert [(r["decision"], r["confidence"]) for r in results] == [
        (c, None) for c in svm.predict(X)
    ]


def test_categories_groups_and_weighted_typical_values():
    frame = pd.DataFrame(
        {"city": ["Oslo", "Lima", "Lima"], "pay": [100, 200, 48000], "x": 0.0, "y": 0.0}
    )

    def model(rows):
        return 9.0 * (rows.city == "Lima") - rows.pay / 1e4 + rows.x.isna() + rows.y

    background = cuexplain.Background(frame, [3, 1, 1])
    explainer = cuexplain.ExactExplainer(model, background, groups={"place": ["x", "y"]})
    row = pd.DataFrame({"y": [2.0], "pay": [50], "city": ["Lima"], "x": [np.nan]})
    (result,) = ExplanationPipeline(explainer).explain(row, "business")
    assert [reason["text"] for reason in result["reasons"]] == [
        "city is Lima (typically Oslo)",
        "place (y is 2, x is missing)",
        "pay is 50, below the typical 100",
    ]
    json.dumps(result, allow_nan=False)


@pytest.mark.parametrize("kind", ["numpy", "sparse", "polars", "pyarrow", "cupy"])
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_kinds_of_table(kind, request):
    rows = X.to_numpy()[:5]
    explainer = cuexplain.TreeExplainer(DecisionTreeRegressor(max_depth=4).fit(X, SCORE))
    if kind == "cupy":
        table = request.getfixturevalue("cupy").asarray(rows)
    elif kind in ("polars", "pyarrow"):
        library = pytest.importorskip(kind)
        table = (library.table if kind == "pyarrow" else library.DataFrame)(X[:5].to_dict("list"))
    else:
        table = rows if kind == "numpy" else scipy.sparse.csr_array(rows)
    pipeline = ExplanationPipeline(explainer, reference=X)
    for _ in range(2):
        results = pipeline.explain(table)
        np.testing.assert_allclose(contributions(results), explainer.shap_values(rows), atol=1e-5)
        assert [[f["value"] for f in r["features"]] for r in results] == rows.tolist()
    reason = pipeline.explain(table, "business")[0]["reasons"][0]
    assert reason["typical"] == X[reason["feature"]].median()
    assert pipeline.explain(rows[:0]) == []


def test_a_model_file_with_missing_values(tmp_path, monkeypatch):
    model = pytest.importorskip("xgboost").XGBClassifier(n_estimators=3).fit(X, SCORE > 0)
    model.save_model(tmp_path / "model.json")
    explainer, rows = cuexplain.TreeExplainer(tmp_path / "model.json"), X[:9].assign(age=np.nan)
    for _ in range(2):
        results = ExplanationPipeline(explainer).explain(rows)
        json.dumps(results, allow_nan=False)
        wanted = model.predict(rows, output_margin=True)
        np.testing.assert_allclose([r["prediction"] for r in results], wanted, atol=1e-5)
        monkeypatch.setattr(explainer, "shap_values", fail)
    assert results[0]["fallback"]


def test_gradient_explainers():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.ReLU(), torch.nn.Linear(3, 1))
    explainer = cuexplain.DeepExplainer(network, X[:9])
    results = ExplanationPipeline(explainer).explain(X.iloc[:3, ::-1])
    wanted = explainer.shap_values(X.iloc[:3, ::-1])
    np.testing.assert_allclose(contributions(results), wanted, atol=1e-6)
    assert [f["name"] for f in results[0]["features"]] == list(X.columns[::-1])


def test_late_work_does_not_pile_up_and_fallbacks_are_not_cached():
    explainer, release, started = exact(), threading.Event(), []
    pipeline = ExplanationPipeline(explainer, timeout=0.02)
    real = explainer.shap_values

    def stuck(rows):
        started.append(len(rows))
        release.wait()
        return real(rows)

    explainer.shap_values, rows = stuck, RNG.normal(size=(50, 4))
    try:
        results = [pipeline.explain(rows, "business", top=2)[0] for _ in range(6)]
    finally:
        release.set()
    for thread in threading.enumerate():
        if thread.name == "cuexplain-pipeline":
            thread.join()
    assert len(started) <= 2 and sum(started) <= 8
    for result in results:
        assert (result["fallback"], result["fallback_reason"]) == (True, "timeout")
        assert result["decision"] == pytest.approx(weighted(rows[0])) and not result["reasons"]
        assert result["global_importances"] == [
            {"feature": "c", "share": pytest.approx(3 / 6)},
            {"feature": "b", "share": pytest.approx(2 / 6)},
        ]
    pipeline.timeout = 60
    np.testing.assert_allclose(contributions(pipeline.explain(rows)), real(rows), atol=1e-12)


@pytest.mark.parametrize("timeout", [None, 1e-9, 60])
@pytest.mark.parametrize("model", [DecisionTreeRegressor(max_depth=3), LinearRegression()])
def test_bad_input_raises_instead_of_falling_back(model, timeout):
    pipeline = ExplanationPipeline(cuexplain.Explainer(model.fit(X, SCORE), X[:5]), timeout=timeout)
    for rows, message in [
        (X.drop(columns="age"), "lacks 'age'"),
        (X.assign(debt="high"), "numeric"),
        (X.assign(debt=np.inf), "infinit"),
    ]:
        with pytest.raises(cuexplain.CuexplainError, match=message):
            pipeline.explain(rows)


@pytest.mark.parametrize(
    "options",
    [
        {"timeout": 0},
        {"timeout": float("nan")},
        {"threshold": "high"},
        {"labels": ["no", "yes"]},
        {"labels": "ny", "threshold": 1},
        {"output": 3},
        {"cache": 5},
        {"workers": 0},
    ],
)
def test_bad_options(options):
    with pytest.raises(cuexplain.CuexplainError, match=next(iter(options))):
        ExplanationPipeline(exact(), **options)


def test_threads_and_pickles_give_the_same_answers(tmp_path):
    explainer = cuexplain.TreeExplainer(DecisionTreeRegressor(max_depth=4).fit(X.values, SCORE))
    wanted = contributions(ExplanationPipeline(explainer, cache=False).explain(X.values))
    for cache in (None, tmp_path / "cache"):
        pipeline = ExplanationPipeline(explainer, cache=cache, timeout=60, cache_bytes=9000)
        pipeline = pickle.loads(pickle.dumps(pipeline))
        with ThreadPoolExecutor(8) as pool:
            results = [r for (r,) in pool.map(pipeline.explain, X.values.repeat(2, axis=0))]
        np.testing.assert_allclose(contributions(results[::2]), wanted, atol=1e-12)
