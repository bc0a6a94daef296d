"""What holds for every explainer and analysis, whatever the model: no answer contradicts it."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import (
    GradientBoostingClassifier,
    IsolationForest,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor

import cuexplain as cx
from cuexplain import CuexplainError
from cuexplain.data.table import as_table
from cuexplain.models.witnesses import witness_rows
from tests.shapley.by_enumeration import shapley

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(240, 3)), columns=["debt", "net pay", "age"])
SCORE = (3 * X.debt - 0.5 * X["net pay"] + 0.3 * RNG.normal(size=240)).to_numpy()
LABEL = np.where(SCORE > 0, "repaid", "defaulted")
MIRRORED = X.iloc[:, ::-1]


def xgboost(**options):
    return pytest.importorskip("xgboost").XGBClassifier(n_estimators=5, max_depth=3, **options)


def lightgbm(**options):
    library = pytest.importorskip("lightgbm")
    return library.LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1, **options)


def catboost(**options):
    options |= {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    return pytest.importorskip("catboost").CatBoostClassifier(iterations=5, depth=3, **options)


def boosted():
    return GradientBoostingClassifier(n_estimators=5, random_state=0)


def with_threshold(model):
    model.set_probability_threshold(0.6)
    return model


class Strict(RandomForestClassifier):
    def predict(self, X):
        return np.where(np.asarray(X)[:, 2] > 1, "defaulted", super().predict(X))


class WithRule(RandomForestRegressor):
    def predict(self, X):
        return super().predict(X) + 20.0 * (np.asarray(X)[:, 2] > 9)


CLASSIFIERS = {
    "boosted": lambda: boosted().fit(X, LABEL),
    "forest": lambda: RandomForestClassifier(4, max_depth=3, random_state=0).fit(X, LABEL),
    "logistic": lambda: LogisticRegression().fit(X, LABEL),
    "svm": lambda: SVC().fit(X, LABEL),
    "xgboost": lambda: xgboost().fit(X, SCORE > 0),
    "lightgbm": lambda: lightgbm().fit(X, LABEL),
    "catboost": lambda: with_threshold(catboost().fit(X, LABEL)),
    "pipeline": lambda: make_pipeline(StandardScaler(), lightgbm()).fit(X, LABEL),
    "search": lambda: make_pipeline(
        StandardScaler(), GridSearchCV(boosted(), {"max_depth": [2]}, cv=2)
    ).fit(X, LABEL),
    "threshold": lambda: FixedThresholdClassifier(boosted(), threshold=0.35).fit(X, LABEL),
    "subclass": lambda: Strict(4, max_depth=3, random_state=0).fit(X, LABEL),
}


def named(names, values):
    return pd.Series(np.asarray(values).reshape(len(names), -1)[:, -1], names)


def attributions(explainer):
    def run(model, data, **options):
        result = explainer(model, data[:12], **options)(data[12:15])
        return named(result.feature_names, abs(result.values).mean(axis=0))

    return run


def importance(result):
    return named(result.feature_names, result.importances_mean)


def permutation(model, data, **options):
    y = model.predict(X)
    return importance(cx.permutation_importance(model, data, y, n_repeats=2, **options))


def spans(effects):
    return pd.Series({name: np.ptp(effect.average) for name, effect in effects.items()})


def changes(model, data):
    target = model.classes_[1]
    far = data.assign(debt=-2.0)[:1]
    (found,) = cx.CounterfactualExplainer(model, data)(far, target)
    assert (model.predict(found.rows[X.columns]) == target).all() and len(found.rows)
    return abs(found.rows.iloc[0] - far.iloc[0])


def anchors(model, data):
    (anchor,) = cx.AnchorExplainer(model, data, precision=0.8)(data[:1])
    assert anchor.prediction == model.predict(X[:1])[0] and anchor.covers(X[:1]).all()
    return pd.Series({name: float(name in str(anchor)) for name in data})


def surrogate(model, data):
    rule = cx.surrogate_tree(model, data, 1).rules[0].conditions[0]
    return pd.Series({name: float(name in rule) for name in data})


SHAPLEY = [cx.Explainer, cx.KernelExplainer, cx.PermutationExplainer, cx.ExactExplainer]
METHODS = {
    **{explainer.__name__: attributions(explainer) for explainer in [*SHAPLEY, cx.LimeExplainer]},
    "PartitionExplainer": attributions(cx.PartitionExplainer),
    "dependence": lambda model, data: spans(cx.partial_dependences(model, data, grid_resolution=5)),
    "accumulated": lambda model, data: spans(
        {name: cx.accumulated_local_effects(model, data, name, grid_resolution=5) for name in data}
    ),
    "permutation": permutation,
    "counterfactuals": changes,
    "anchors": anchors,
    "surrogate": surrogate,
}


@pytest.fixture(scope="module", params=CLASSIFIERS)
def model(request):
    return CLASSIFIERS[request.param]()


@pytest.mark.parametrize("method", METHODS)
def test_every_method_credits_columns_by_name_in_the_callers_order(model, method):
    straight, mirrored = METHODS[method](model, X), METHODS[method](model, MIRRORED)
    assert list(mirrored.index) == list(MIRRORED) and straight["debt"] == straight.max() > 0
    np.testing.assert_allclose(mirrored[straight.index], straight, atol=1e-9)


@pytest.mark.parametrize(
    ("explainer", "name"),
    [(cx.TreeExplainer, "boosted"), (cx.LinearExplainer, "logistic")]
    + [(explainer, "boosted") for explainer in SHAPLEY],
)
def test_names_and_groups_refer_to_the_columns_of_the_data(explainer, name):
    model, run = CLASSIFIERS[name](), attributions(explainer)
    plain = run(model, X)
    renamed = run(model, MIRRORED, feature_names=["A", "P", "D"])
    np.testing.assert_allclose(renamed[["D", "P", "A"]], plain, atol=1e-12)
    # The columns' own names in another order never relabel one column as another.
    np.testing.assert_allclose(run(model, X, feature_names=list(MIRRORED)), plain, atol=1e-12)
    wanted = run(model, X, groups={"g": ["net pay", "age"]})
    for members in (["age", "net pay"], [0, 1], ["A", "P"]):
        found = run(model, MIRRORED, feature_names=["A", "P", "D"], groups={"g": members})
        np.testing.assert_allclose(found[["D", "g"]], wanted, atol=1e-12)
    # A bare array stands in the model's order, as it does for the model itself.
    given = explainer(model, MIRRORED[:12])
    np.testing.assert_allclose(given.shap_values(X[:2].to_numpy()), given.shap_values(X[:2]))


def test_positions_in_analyses_refer_to_the_callers_columns():
    model = CLASSIFIERS["boosted"]()
    assert cx.partial_dependence(model, MIRRORED, 0).features == ("age",)
    assert list(permutation(model, MIRRORED, groups={"g": [0, 1]}).index) == ["g", "debt"]
    explainer = cx.CounterfactualExplainer(model, MIRRORED, immutable=[0, 1])
    target = "defaulted" if model.predict(X[:1])[0] == "repaid" else "repaid"
    assert list(explainer(X[:1], target)[0].changes[0]) == ["debt"]


@pytest.mark.parametrize("make", [cx.Explainer, cx.KernelExplainer])
def test_served_decisions_are_the_models_own_also_after_pickling(model, make):
    pipeline = cx.ExplanationPipeline(make(model, X[:4]))
    for served in (pipeline, pickle.loads(pickle.dumps(pipeline))):
        answers = served.explain(MIRRORED[:80])
        assert [answer["decision"] for answer in answers] == model.predict(X[:80]).tolist()
        assert not any(answer["fallback"] for answer in answers)
    if hasattr(model, "predict_proba"):
        own = model.predict(X[:80])[:, None] == model.classes_
        confidences = [answer["confidence"] for answer in answers]
        np.testing.assert_allclose(confidences, model.predict_proba(X[:80])[own], atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"model_output": "probability"}, {"algorithm": "exact"}])
@pytest.mark.parametrize("name", ["xgboost", "lightgbm"])
def test_a_booster_is_served_as_a_classifier(name, options):
    model = CLASSIFIERS[name]()
    booster = model.get_booster() if name == "xgboost" else model.booster_
    answers = cx.ExplanationPipeline(cx.Explainer(booster, X[:4], **options)).explain(X[:20])
    chances = model.predict_proba(X[:20])
    assert [answer["decision"] for answer in answers] == chances.argmax(axis=1).tolist()
    np.testing.assert_allclose([a["confidence"] for a in answers], chances.max(axis=1), atol=1e-6)


@pytest.mark.parametrize(
    ("model", "make"),
    [
        (PoissonRegressor(), cx.LinearExplainer),
        (IsolationForest(n_estimators=5, random_state=0), cx.TreeExplainer),
        (IsolationForest(n_estimators=5, random_state=0), cx.Explainer),
    ],
)
def test_a_served_decision_includes_the_link(model, make):
    answers = cx.ExplanationPipeline(make(model.fit(X, abs(SCORE)), X[:4])).explain(X[:40])
    assert [answer["decision"] for answer in answers] == model.predict(X[:40]).tolist()


REFITTED = {
    "tree": lambda: DecisionTreeRegressor(max_depth=3),
    "pipeline": lambda: make_pipeline(StandardScaler(), DecisionTreeRegressor(max_depth=3)),
    "search": lambda: GridSearchCV(DecisionTreeRegressor(), {"max_depth": [3]}, cv=2),
    "linear": Ridge,
}


@pytest.mark.parametrize("explainer", [*SHAPLEY, cx.LimeExplainer])
@pytest.mark.parametrize("name", REFITTED)
def test_after_a_refit_an_explainer_gives_its_first_answer_or_raises(name, explainer):
    model = REFITTED[name]().fit(X, SCORE)
    made = explainer(model, X[:8])
    for _ in range(4):  # past the calls on which a tree explainer always checks
        first = made(X[8:10]).values
    pipeline = explainer is not cx.LimeExplainer and cx.ExplanationPipeline(made)
    assert not pipeline or pipeline.explain(X[8:10])
    model.fit(2 * X + 1, 5 + X.age)
    try:
        np.testing.assert_array_equal(made(X[8:10]).values, first)
    except CuexplainError as error:
        assert "new" in str(error)
    if pipeline:
        with pytest.raises(CuexplainError, match="new"):
            pipeline.explain(X[8:10])


def test_no_proof_outlives_a_refit_that_reproduces_the_same_rows():
    model = DecisionTreeRegressor(max_features=1, random_state=0).fit(X, SCORE)
    explainer = cx.CounterfactualExplainer(model, X)
    model.set_params(random_state=1).fit(X, SCORE)
    with pytest.raises(CuexplainError, match="Make a new explainer"):
        explainer(X[:1], (3, None))


@pytest.mark.parametrize("how", ["subclass", "attribute", "pipeline"])
def test_an_overridden_predict_means_no_shortcut(how):
    model = WithRule(2, max_depth=2, random_state=0).fit(X.to_numpy(), SCORE)
    if how == "attribute":
        rule, model = model.predict, copy.copy(model)
        model.__class__, model.predict = RandomForestRegressor, rule
    model = make_pipeline(model) if how == "pipeline" else model
    data, row = X.to_numpy()[:5], np.array([[0.0, 0.0, 10.0]])
    with pytest.raises(CuexplainError, match="predict is overridden"):
        cx.TreeExplainer(model)
    explainer = cx.Explainer(model, data)
    assert explainer.method == "exact" and "overridden" in explainer.reason
    np.testing.assert_allclose(
        explainer.shap_values(row), shapley(model.predict, row, data), atol=1e-12
    )
    effect = cx.partial_dependence(model, data, 2, grid=[0, 10])
    assert np.diff(effect.average) == pytest.approx(20, abs=2)
    search = cx.CounterfactualExplainer(model, data, ranges={2: (0, 11)})
    assert search(data[:1], (15, None))[0].rows[0, 2] > 9


def test_a_misreading_of_one_rare_value_is_caught(monkeypatch):
    data = X.assign(age=RNG.integers(1, 4, 240).astype(float))
    data.loc[101, "age"] = 0
    model = DecisionTreeRegressor(max_depth=3).fit(data, SCORE)
    own = DecisionTreeRegressor.predict

    def predict(self, rows, **options):
        return own(self, rows) + 100.0 * (np.asarray(rows)[:, 2] == 0)

    predict.__module__ = "sklearn.tree"  # as a release with a rule that we do not know would be
    monkeypatch.setattr(DecisionTreeRegressor, "predict", predict)
    with pytest.raises(CuexplainError, match="row 101"):
        cx.TreeExplainer(model).shap_values(data)
    assert cx.Explainer(model, data).method == "exact"
    assert cx.permutation_importance(model, data, model.predict(data)).importances_mean[2] > 0.5


def test_witnesses_hold_each_rare_kind_of_value():
    cells = np.c_[RNG.normal(size=5000), RNG.integers(0, 9, 5000)]
    cells[[7, 1234, 4321], [0, 0, 1]] = np.nan, 0, 77
    chosen = witness_rows(as_table(cells))
    assert {7, 1234, 4321, np.nanargmax(cells[:, 0])} <= set(chosen) and len(chosen) < 100


def test_coefficients_that_do_not_give_the_prediction_are_refused():
    class Survival:
        coef_, intercept_ = np.ones(3), 0.0

        def predict(self, rows):
            return np.exp(np.asarray(rows) @ self.coef_)

    with pytest.raises(CuexplainError, match="does not predict by its coef_"):
        cx.LinearExplainer(Survival(), X)
    assert cx.Explainer(Survival(), X[:3]).method == "exact"


def test_a_third_partys_column_names_do_not_refuse_its_own_training_frame():
    class Automatic:
        feature_names_in_ = np.array(["debt"])  # it dropped the others

        def predict(self, rows):
            return 2 * rows["debt"]

    values = cx.Explainer(Automatic(), X[:1]).shap_values(X[1:2])
    np.testing.assert_allclose(values, [[2 * (X.debt[1] - X.debt[0]), 0, 0]])


def test_rows_are_not_recast_into_what_the_model_reads_otherwise():
    utc = pd.DataFrame({"t": pd.date_range("2020-01-01", periods=3, freq="h", tz="UTC")})
    tokyo = pd.DataFrame({"t": [pd.Timestamp("2020-01-02 01:00", tz="Asia/Tokyo")]})
    for explainer in (cx.Explainer, cx.LimeExplainer):
        with pytest.raises(CuexplainError, match="'t' has another dtype or time zone"):
            explainer(lambda rows: rows.t.dt.hour, utc)(tokyo)
    hours = cx.Explainer(lambda rows: (rows.t - utc.t[1]).dt.total_seconds() / 3600, utc)
    assert hours.shap_values(tokyo) == pytest.approx(15)


@pytest.mark.parametrize("make", [cx.TreeExplainer, cx.KernelExplainer])
def test_rows_that_the_model_rejects_are_rejected(make):
    data = X.assign(age=RNG.choice([12, 36, 60], 240))
    model = lightgbm().fit(data, LABEL)
    with pytest.raises(ValueError, match="categor"):
        make(model, data[:5]).shap_values(data.astype({"age": "category"}))


@pytest.mark.parametrize("name", ["boosted", "logistic", "lightgbm", "catboost", "search"])
def test_one_option_gives_one_named_quantity(name):
    model, data = CLASSIFIERS[name](), X[:5]
    raw = [cx.Explainer(model, data)(X[:2]), cx.ExactExplainer(model, data, response="raw")(X[:2])]
    np.testing.assert_allclose(raw[0].values, raw[1].values, atol=1e-6)
    raw += [cx.LimeExplainer(model, X, response="raw")(X[:1])]
    raw += [cx.partial_dependence(model, X, "debt", response="raw")]
    assert {result.scale for result in raw} == {"log-odds of 'repaid'"}
    assert cx.partial_dependence(model, X, "debt").scale == "probability of 'repaid'"
    if name != "logistic":
        rescaled = cx.TreeExplainer(model, data, "probability")
        assert rescaled(X[:1]).scale == "rescaled probability of 'repaid'"


def test_other_scales_are_named(tmp_path):
    forest = IsolationForest(n_estimators=3, random_state=0).fit(X)
    scales = [cx.Explainer(forest, data)(X[:1]).scale for data in (None, X[:3])]
    assert scales == ["path length", "inlier score"]

    def loss(y, margin):
        return 1 / (1 + np.exp(-margin)) - y, np.full(len(y), 0.25)

    custom = lightgbm(objective=loss).fit(X, LABEL)
    assert cx.partial_dependence(custom, X, 0).scale == "margin of 'repaid'"
    result = cx.TreeExplainer(CLASSIFIERS["boosted"]())(X)
    assert "repaid" in cx.plots.waterfall(result[0], show=False).get_xlabel()
    assert "repaid" in cx.report(result, tmp_path / "report.html").read_text()


def test_output_is_a_class_wherever_there_is_one():
    model = LogisticRegression().fit(X, 1 + np.digitize(SCORE, [-2, 2]))
    chances = model.predict_proba(X[:9])
    pipeline = cx.ExplanationPipeline(cx.ExactExplainer(model, X[:3]), output=1, threshold=0.5)
    assert [answer["prediction"] for answer in pipeline.explain(X[:9])] == chances[:, 0].tolist()
    result = cx.IntegratedGradients(model, X[:1])(X[:9], output=1)
    assert result.scale == "probability of class 1"
    np.testing.assert_allclose(result.values.sum(1) + result.base_values, chances[:, 0], atol=5e-3)
    (found,) = cx.CounterfactualExplainer(model, X)(X[:1], (0.9, None), output=1)
    assert model.predict_proba(found.rows)[0, 0] >= 0.9


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: cx.KernelExplainer(np.sum, X, response="raw"), "is a function"),
        (lambda m: cx.Explainer(m.predict, X, model_output="probability"), "the method predict"),
        (lambda m: cx.Explainer(m, X, algorithm="tree", nsamples=99), "takes no nsamples"),
        (lambda m: cx.Explainer(m, X)(X, l1_reg="aic"), "l1_reg does not apply"),
        (lambda m: cx.TreeExplainer(m).shap_values(X, SCORE), "y is used only"),
        (lambda m: cx.KernelExplainer(m, X, seed=1, random_state=2), "another name"),
    ],
)
def test_an_argument_that_does_not_apply_raises(call, message):
    with pytest.raises(CuexplainError, match=message):
        call(DecisionTreeRegressor(max_depth=2).fit(X, SCORE))
