"""Integrated gradients where torch is not needed."""

import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn import ensemble, linear_model, pipeline, preprocessing, tree

from cuexplain import CuexplainError, DeepExplainer, IntegratedGradients
from cuexplain.core.errors import AdditivityError, UnsupportedModelError

X, BASELINES = np.split(np.random.default_rng(0).normal(size=(9, 3)), [5])
ZERO = np.zeros(3)


def curved(x):
    return x[:, 0] * x[:, 1] + np.sin(x[:, 2])


def curved_gradient(x):
    return np.stack([x[:, 1], x[:, 0], np.cos(x[:, 2])], 1)


def curved_values(rows, baselines):
    x, b = rows[:, None], baselines[None]
    values = (x - b) * (x + b)[..., [1, 0, 2]] / 2
    values[..., 2] = np.sin(x[..., 2]) - np.sin(b[..., 2])
    return values.mean(1)


@pytest.mark.parametrize("gradient", [None, curved_gradient])
@pytest.mark.parametrize("steps", [None, 12])
def test_closed_form(gradient, steps):
    explainer = IntegratedGradients(curved, BASELINES, steps=steps, gradient=gradient)
    result = pickle.loads(pickle.dumps(explainer))(X)
    assert_allclose(result.values, curved_values(X, BASELINES), atol=1e-8)
    assert explainer.expected_value == pytest.approx(curved(BASELINES).mean())
    assert abs(result.completeness_error).max() < 1e-8
    assert_allclose(explainer.shap_values(X[2]), result.values[2], atol=1e-9)
    assert explainer.shap_values(X[:0]).shape == (0, 3)


def test_given_steps_are_used_and_their_error_reported():
    result = IntegratedGradients(lambda x: x[:, 0] ** 3, [0.0], steps=1)([[2.0]])
    assert_allclose(result.values, [[2 * 3]])
    assert_allclose(result.completeness_error, [6 - 8])


def test_refinement_finds_a_narrow_transition():
    weights = np.array([3e3, 1e3, 0])
    explainer = IntegratedGradients(lambda x: special.expit(x @ weights - 1234), ZERO)
    assert_allclose(explainer.shap_values(np.ones(3)), [0.75, 0.25, 0], atol=1e-3)


def test_refinement_sees_errors_that_cancel_in_the_sum():
    explainer = IntegratedGradients(lambda x: np.sin(60 * x[:, 0]) - np.sin(60 * x[:, 1]), [0, 0])
    assert_allclose(explainer.shap_values([1, 1]), [np.sin(60), -np.sin(60)], atol=1e-3)


def test_differences_suit_any_units_and_stay_in_the_domain():
    def model(x):
        return np.sin((x[:, 0] - 1.7e9) / 100) + (x[:, 1] * 1e9) ** 2 + x[:, 2] ** 1.5

    values = IntegratedGradients(model, [1.7e9, 0, 0]).shap_values([1.7e9 + 100, 2e-9, 4])
    assert_allclose(values, [np.sin(1), 4, 8], rtol=1e-3)


def test_differences_of_a_float32_function():
    explainer = IntegratedGradients(lambda x: curved(x.astype(np.float32)), BASELINES)
    assert_allclose(explainer.shap_values(X), curved_values(X, BASELINES), atol=1e-3)


@pytest.mark.parametrize("supplied", [False, True])
def test_tensors_with_several_outputs(supplied):
    rows = np.random.default_rng(0).normal(size=(2, 3, 4))
    explainer = IntegratedGradients(
        lambda x: np.stack([x.sum((1, 2)), (x**2).sum((1, 2))], 1),
        np.zeros((1, 3, 4)),
        gradient=(lambda x: np.stack([x * 0 + 1, 2 * x], -1)) if supplied else None,
    )
    assert_allclose(explainer.shap_values(rows), np.stack([rows, rows**2], -1), atol=1e-8)
    assert_allclose(explainer(rows, outputs=1)[1].values, rows[1] ** 2, atol=1e-8)


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_frames_stay_frames_and_are_matched_by_name(library):
    module = pytest.importorskip(library)
    make = module.table if library == "pyarrow" else module.DataFrame
    baseline = make({"a": [1], "b": [0.0]})

    def model(frame):
        assert type(frame) is type(baseline)
        return np.asarray(frame["a"]) ** 2 + 3 * np.asarray(frame["b"])

    result = IntegratedGradients(model, baseline)(make({"b": [1.0, 2.0], "a": [2, 3]}))
    assert result.feature_names == ["b", "a"]
    assert_allclose(result.values, [[3, 3], [6, 8]])


def test_estimator_on_sparse_rows():
    model = linear_model.LogisticRegression().fit(X, [0, 1, 0, 1, 1])
    explainer = IntegratedGradients(model, sparse.csr_array(BASELINES), response="raw")
    wanted = (X - BASELINES.mean(0)) * model.coef_
    assert_allclose(explainer.shap_values(sparse.csr_array(X)), wanted, atol=1e-8)


def test_device_function(cupy):
    def model(x):
        assert isinstance(x, cupy.ndarray)
        return x[:, 0] * x[:, 1] + cupy.sin(x[:, 2])

    values = IntegratedGradients(model, cupy.asarray(BASELINES)).shap_values(cupy.asarray(X))
    assert_allclose(values.get(), curved_values(X, BASELINES), atol=1e-8)


def test_comparison_flags_the_signs_that_flip():
    low, high = (pd.DataFrame({"a": [a], "b": [0.0], "c": [a]}) for a in (0.0, 2.0))
    rows = pd.DataFrame({"c": [1.0, 1], "a": [1.0, 3], "b": [1.0, 1]})
    explainer = IntegratedGradients(lambda x: x["a"] + x["b"], pd.concat([low, high]))
    for baselines in (None, {"low": low, "high": high[["c", "b", "a"]]}):
        comparison = explainer.compare_baselines(rows, baselines)
        assert comparison.flipped == ["a"]
        assert_array_equal(comparison.flips, [[False, True, False], [False] * 3])
    assert_allclose(comparison.explanations["high"].values, [[0, -1, 1], [0, 1, 1]], atol=1e-8)
    assert comparison.to_frame("pandas")["flip_share"].tolist() == [0, 0.5, 0]
    assert explainer.expected_value == 1
    with pytest.raises(CuexplainError, match="two baselines"):
        explainer.compare_baselines(rows, [low])


@pytest.mark.parametrize("method", [IntegratedGradients, DeepExplainer])
@pytest.mark.parametrize(
    "model",
    [
        tree.DecisionTreeRegressor(),
        ensemble.GradientBoostingRegressor(n_estimators=2),
        ensemble.HistGradientBoostingRegressor(max_iter=2),
        pipeline.make_pipeline(preprocessing.StandardScaler(), ensemble.RandomForestRegressor(2)),
    ],
)
def test_trees_are_refused(method, model):
    model.fit(X, curved(X))
    for form in (model, model.predict):
        with pytest.raises(UnsupportedModelError, match="TreeExplainer"):
            method(form, BASELINES)


@pytest.mark.parametrize("steps", [None, 20])
def test_tree_hidden_in_a_function_is_refused(steps):
    model = tree.DecisionTreeRegressor(random_state=0).fit(X, curved(X))
    with pytest.raises(AdditivityError, match="jumps"):
        IntegratedGradients(lambda x: model.predict(x), ZERO, steps=steps)(X)


@pytest.mark.parametrize(
    ("options", "rows", "message"),
    [
        ({"gradient": lambda x: 2 * curved_gradient(x)}, X, "gradient is wrong"),
        ({"gradient": lambda x: x[:, :2]}, X, "returned shape"),
        ({"gradient": lambda x: x * np.nan}, X, "NaN"),
        ({"steps": 0}, X, "steps"),
        ({"steps": 10**6}, X, "at most"),
        ({"tolerance": 0}, X, "tolerance"),
        ({"device": "tpu"}, X, "device"),
        ({}, X[:, :2], "2 columns"),
        ({}, [[0, np.nan, 0]], "missing or infinite values in column 1"),
    ],
)
def test_bad_input(options, rows, message):
    with pytest.raises(CuexplainError, match=message):
        IntegratedGradients(curved, ZERO, **options)(rows)


def test_working_memory_does_not_grow_with_the_rows():
    explainer = IntegratedGradients(curved, ZERO, steps=64, memory_budget=2**20)
    explainer(X)
    peaks = []
    for n_rows in (250, 1000):
        rows = np.ones((n_rows, 3))
        tracemalloc.start()
        explainer(rows)
        peaks.append(tracemalloc.get_traced_memory()[1] - 4 * rows.nbytes)
        tracemalloc.stop()
    assert peaks[1] <= 1.1 * peaks[0] < 2**21


def test_plain_function_does_not_import_torch():
    script = (
        "import sys, cuexplain; cuexplain.DeepExplainer;"
        "cuexplain.IntegratedGradients(lambda x: x.sum(1), [0.0])([1.0]);"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_an_array_borrows_the_baselines_names_and_outputs_may_be_an_array():
    explainer = IntegratedGradients(lambda rows: rows * 2, pd.DataFrame({"a": [0.0], "b": [0.0]}))
    explanation = explainer(np.array([[1.0, 3.0]]), outputs=np.array(1))
    assert explanation.feature_names == ["a", "b"]
    np.testing.assert_allclose(explanation.values, [[0, 6]], atol=1e-8)


def test_times_are_not_read_as_counts_of_their_unit():
    explainer = IntegratedGradients(lambda rows: rows["t"], pd.DataFrame({"t": [0.0]}))
    with pytest.raises(CuexplainError, match="times in column 't'"):
        explainer(pd.DataFrame({"t": pd.to_datetime(["2020-01-01"])}))
