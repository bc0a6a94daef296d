"""Coalitions evaluated on compiled trees, against the live model and against enumeration."""

import logging
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor

import cuexplain as cx
from cuexplain import kernels
from cuexplain.core.device import choose_device, to_host
from cuexplain.core.errors import ChangedModelError
from cuexplain.kernels.cpu.ranks import rank_rows, sum_trees
from cuexplain.models.adapters import as_model
from cuexplain.shapley import agnostic
from cuexplain.shapley.designs import pack
from tests.shapley.by_enumeration import game, interaction, shapley

lightgbm = pytest.importorskip("lightgbm")
xgboost = pytest.importorskip("xgboost")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 5))
SIGNAL = X[:, 0] * X[:, 1] + X[:, 2] - np.sin(2 * X[:, 3]) * X[:, 0] + RNG.normal(size=300) / 2
BINARY, THREE = (SIGNAL > 0) * 1, np.digitize(SIGNAL, [-0.5, 0.5])
ROWS, BACKGROUND = X[:2], X[-3:]


def boosted(kind=lightgbm.LGBMClassifier, rounds=8):
    return kind(n_estimators=rounds, learning_rate=0.4, min_child_samples=5, verbose=-1, n_jobs=1)


def members():
    forest = ensemble.RandomForestClassifier(3, max_depth=5, random_state=0)
    linear = make_pipeline(StandardScaler(), LogisticRegression())
    return [("boosted", boosted()), ("forest", forest), ("linear", linear)]


def logged(func, inverse):
    return TransformedTargetRegressor(
        boosted(lightgbm.LGBMRegressor), func=func, inverse_func=inverse
    )


MODELS = {
    "binary": lambda: boosted().fit(X, BINARY),
    "three classes": lambda: boosted().fit(X, THREE),
    "linear": lambda: LogisticRegression().fit(X, THREE),
    "sigmoid": lambda: CalibratedClassifierCV(boosted(), cv=2).fit(X, BINARY),
    "isotonic": lambda: CalibratedClassifierCV(boosted(), cv=2, method="isotonic").fit(X, THREE),
    "log target": lambda: logged(np.log, np.exp).fit(X, np.exp(SIGNAL)),
    "own target": lambda: logged(np.arcsinh, np.sinh).fit(X, SIGNAL),
    "soft voting": lambda: ensemble.VotingClassifier(members(), voting="soft").fit(X, THREE),
    "stack": lambda: ensemble.StackingClassifier(members(), cv=2).fit(X, BINARY),
}


def function_of(model):
    method = getattr(model, "predict_proba", model.predict)
    return lambda rows: method(rows)


@pytest.mark.parametrize("name", MODELS)
def test_values_equal_enumeration(name, device):
    model = MODELS[name]()
    explainer = cx.ExactExplainer(model, BACKGROUND, device=device)
    values = explainer.shap_values(ROWS)
    assert explainer.reason is None
    np.testing.assert_allclose(values, shapley(function_of(model), ROWS, BACKGROUND), atol=1e-9)


def test_groups_weights_interactions_and_the_logit_link(device):
    model, weights = MODELS["soft voting"](), np.array([0.5, 0.2, 0.3])
    predict, background = function_of(model), cx.Background(BACKGROUND, weights)
    options = {"groups": {"ends": [0, 4]}, "device": device}
    worth = game(predict, ROWS[0], BACKGROUND, weights, [0, 1, 2, 3, 0])
    pairs = cx.ExactExplainer(model, background, **options).shap_interaction_values(ROWS[:1])
    np.testing.assert_allclose(pairs[0, 0, 2], interaction(worth, 0, 2), atol=1e-10)
    explainer = cx.KernelExplainer(model, background, link="logit", **options)
    wanted = shapley(
        predict, ROWS, BACKGROUND, weights, [0, 1, 2, 3, 0], lambda p: np.log(p / (1 - p))
    )
    np.testing.assert_allclose(explainer.shap_values(ROWS), wanted, atol=1e-9)
    assert explainer.reason is None


def test_categories_gaps_files_and_bound_methods(device, tmp_path):
    frame = pd.DataFrame(X[:, :4], columns=list("abcd")).mask(RNG.random((300, 4)) < 0.2)
    frame["e"] = pd.Categorical((SIGNAL * 8).astype(int) % 40)
    model = xgboost.XGBClassifier(n_estimators=6, enable_categorical=True, n_jobs=1)
    model.fit(frame, BINARY).save_model(tmp_path / "model.ubj")
    rows = frame[:3].iloc[:, ::-1]
    wanted = cx.ExactExplainer(function_of(model), frame[-4:]).shap_values(rows)[..., 1]
    for given in (model, model.predict_proba, model.get_booster(), tmp_path / "model.ubj"):
        explainer = pickle.loads(pickle.dumps(cx.KernelExplainer(given, frame[-4:], device=device)))
        values = explainer.shap_values(rows).reshape(3, 5, -1)[..., -1]
        np.testing.assert_allclose(values, wanted, atol=1e-6)
        assert explainer.reason is None


def test_wide_sparse_rows():
    rows = sparse.hstack([sparse.csr_array((300, 600)), X * (X > 0)], "csr")
    model = xgboost.XGBClassifier(n_estimators=4, n_jobs=1).fit(rows, BINARY)
    fused, called = (cx.KernelExplainer(m, rows[-3:]) for m in (model, function_of(model)))
    np.testing.assert_allclose(fused.shap_values(rows[:5]), called.shap_values(rows[:5]), atol=1e-6)
    assert fused.reason is None


@pytest.mark.parametrize("n_pairs", [1, 13, 32, 150])
@pytest.mark.parametrize("shape", ["more than 64 players on a path", "several groups of trees"])
def test_the_kernel_gives_the_margins_of_mixed_rows(shape, n_pairs, device, deep_models):
    model, rows = deep_models[shape]
    compiled, rng = as_model(model).compiled, np.random.default_rng(n_pairs)
    trees, features, where = compiled.trees(), compiled.edges.features, choose_device(device)
    assert trees.players_on_path.max() > 64 or len(trees.splits) > 2**14

    def ranked(matrix):
        return rank_rows(compiled.edges, matrix, features)

    ranks, width = np.hstack(ranked(rows)).T[: len(rows)], rows.shape[1]
    own, other = np.array([[0, 0, 0, 1], [2, 2, 2, 3]])  # the first three share a walk
    seats = rng.random((4, width)).argsort(axis=1)
    masks = rng.random((n_pairs, width)) < rng.random((n_pairs, 1)) ** 0.2
    terms, put = rng.normal(size=(len(rows), 1, width)), where.put
    found = kernels.twin("coalitions", where).coalition_margins(
        trees,
        put(trees.slot_player),
        (put(ranks),) * 2,
        (put(terms),) * 2,
        put(np.ones(1)),
        (put(own), put(other), put(seats)),
        put(pack(masks)),
        n_pairs,
    )
    holds = np.stack([masks, ~masks])[:, :, seats].transpose(2, 0, 1, 3)
    mixed, added = (
        np.where(holds, cells[own, None, None], cells[other, None, None]).reshape(-1, width)
        for cells in (rows, terms[:, 0])
    )
    wanted = 1 + sum_trees(trees, ranked(mixed), len(mixed))[:, 0] + added.sum(axis=1)
    np.testing.assert_allclose(to_host(found).ravel(), wanted, atol=1e-9)


@pytest.fixture(scope="module")
def deep_models():
    # Each split of this tree peels off one row, and the last ones test a column again.
    steps = np.vstack([np.eye(70), 2 * np.eye(70)[-3:], -np.eye(70)[-3:], np.zeros(70)])
    chain = DecisionTreeRegressor(random_state=0).fit(steps, np.cos(np.arange(len(steps))))
    forest = ensemble.ExtraTreesRegressor(60, max_features=1, random_state=0).fit(X, SIGNAL)
    return {
        "more than 64 players on a path": (chain, steps[[72, -1, 75, 69]]),
        "several groups of trees": (forest, X[:4]),
    }


@pytest.mark.parametrize("kind", [cx.KernelExplainer, cx.PermutationExplainer])
def test_sampled_values_have_no_more_error_and_say_how_much(kind):
    rng = np.random.default_rng(1)
    wide = np.column_stack([rng.normal(size=(300, 13)), np.zeros(300)])
    model = boosted(rounds=15).fit(wide, np.sin(wide.sum(axis=1) / 2) + wide[:, 0] > 0)
    rows, background = wide[:12] + np.eye(14)[-1], wide[-30:]
    wanted = cx.ExactExplainer(model, background).shap_values(rows)
    fused, called = (kind(m, background, n_jobs=2)(rows) for m in (model, function_of(model)))
    errors = abs(fused.values - wanted)
    most = 0.7 if kind is cx.KernelExplainer else 1.1  # which draws twice as many coalitions
    assert np.linalg.norm(errors) < most * np.linalg.norm(called.values - wanted)
    assert (errors < 1.96 * fused.error_std)[:, :-1].mean() > 0.9
    assert np.linalg.norm(fused.error_std) < 2 * np.linalg.norm(errors)
    assert not fused.values[:, -1].any()  # the model ignores it
    totals = fused.values.sum(axis=1) + fused.base_values
    np.testing.assert_allclose(totals, model.predict_proba(rows), atol=1e-12)
    one_thread = kind(model, background, n_jobs=1, random_state=0)(rows[3:5])
    np.testing.assert_allclose(one_thread.values, fused.values[3:5], atol=1e-12)


def two_faced(rows):
    """Column-wise, unless the last column is huge."""
    return np.where(rows[:, -1:] > 50, rows[:, ::-1], rows)


def test_a_surprise_on_the_rows_explained_gives_the_slow_right_answer():
    model = make_pipeline(FunctionTransformer(two_faced), boosted()).fit(X, BINARY)
    explainer = cx.Explainer(model, BACKGROUND, model_output="probability")
    explainer(ROWS)
    assert explainer.method == "exact" and "compiled parts" in explainer.reason
    rows = ROWS + np.eye(5)[-1] * [[0], [100]]
    wanted = shapley(model.predict_proba, rows, BACKGROUND)
    np.testing.assert_allclose(explainer.shap_values(rows), wanted, atol=1e-10)
    assert "FunctionTransformer" in explainer.reason and "is called" in explainer.reason


def test_a_model_that_strays_only_on_mixed_rows_is_called(monkeypatch):
    model, real = MODELS["binary"](), lightgbm.Booster.predict

    def predict(booster, rows, **options):
        is_mixed = ~(rows[:, None] == X).all(axis=2).any(axis=1)
        return real(booster, rows, **options) * np.where(is_mixed, 0.5, 1)

    explainer = cx.ExactExplainer(model, BACKGROUND)
    monkeypatch.setattr(lightgbm.Booster, "predict", predict)
    wanted = shapley(model.predict_proba, ROWS, BACKGROUND)
    np.testing.assert_allclose(explainer.shap_values(ROWS), wanted, atol=1e-10)
    assert "do not give its predict_proba" in explainer.reason


@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
def test_the_rounding_of_a_confident_float32_model_is_no_surprise(method):
    sure = xgboost.XGBClassifier(
        n_estimators=20, learning_rate=1, reg_lambda=0, min_child_weight=0, n_jobs=1
    )
    model = CalibratedClassifierCV(sure, cv=2, method=method).fit(X, BINARY)
    explainer = cx.ExactExplainer(model, BACKGROUND)
    values = explainer.shap_values(X)
    assert explainer.reason is None
    np.testing.assert_allclose(
        values[:2], shapley(model.predict_proba, ROWS, BACKGROUND), atol=1e-3
    )


def test_a_refit_raises():
    model = MODELS["sigmoid"]()
    explainer = cx.KernelExplainer(model, BACKGROUND)
    for labels in (1 - BINARY, THREE):
        model.fit(X, labels)
        with pytest.raises(ChangedModelError):
            explainer(ROWS)


def test_a_long_job_says_once_what_is_in_the_way(monkeypatch, caplog):
    monkeypatch.setattr(agnostic, "_LONG_SECONDS", 0)
    cx.KernelExplainer(MODELS["binary"](), BACKGROUND)(ROWS)
    slow = cx.Explainer(SVC().fit(X, BINARY), BACKGROUND)
    slow(ROWS, silent=True)
    assert not caplog.records
    slow(ROWS), slow(ROWS)
    (record,) = caplog.records
    assert record.levelno == logging.WARNING and "SVC" in record.message
