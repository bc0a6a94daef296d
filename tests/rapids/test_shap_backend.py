from importlib.metadata import EntryPoint

import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier

import cuexplain
from cuexplain.core.device import gpu_problem
from cuexplain.shapley.shap_backend import GPUTreeExplainer

shap = pytest.importorskip("shap")
X, Y = load_iris(return_X_y=True, as_frame=True)
ROWS = X[::15]


def test_shap_loads_it_unless_it_has_its_own(monkeypatch):
    if not hasattr(shap.explainers, "_load_tree_backend"):
        pytest.skip("this shap has no backends")
    group = "shap.tree_backends"
    found = [EntryPoint("cuexplain", "cuexplain.shapley.shap_backend:GPUTreeExplainer", group)]
    monkeypatch.setattr(shap.explainers, "entry_points", lambda group: found)
    assert shap.GPUTreeExplainer is GPUTreeExplainer
    found.append(EntryPoint("cuda", "shap:TreeExplainer", group))
    assert shap.GPUTreeExplainer is shap.TreeExplainer


def test_results_are_shaps_and_go_into_its_plots(device):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    model = RandomForestClassifier(3, max_depth=3, random_state=0).fit(X, Y)
    ours, theirs = GPUTreeExplainer(model, device=device), shap.TreeExplainer(model)
    values, pairs = ours.shap_values(ROWS), ours.shap_interaction_values(ROWS)
    assert isinstance(values, list)
    np.testing.assert_allclose(np.stack(values, -1), theirs.shap_values(ROWS), atol=1e-5)
    np.testing.assert_allclose(pairs, theirs.shap_interaction_values(ROWS), atol=1e-5)
    explanation = ours(ROWS)
    assert isinstance(explanation, shap.Explanation)
    np.testing.assert_allclose(explanation.base_values, theirs(ROWS).base_values)
    axes = shap.plots.waterfall(explanation[0, :, 1], show=False)
    assert any("petal" in label.get_text() for label in axes.figure.axes[0].get_yticklabels())
    pyplot.close("all")


def test_predict_proba_has_both_columns():
    model = GradientBoostingClassifier(n_estimators=3).fit(X, Y == 1)
    explainer = GPUTreeExplainer(model, ROWS, "predict_proba", device="cpu")
    explanation, wanted = explainer(ROWS), model.predict_proba(ROWS)
    np.testing.assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, wanted)
    values = explainer.shap_values(ROWS, None, None, False, True)
    np.testing.assert_allclose(np.sum(values, axis=2).T + explainer.expected_value, wanted)
    with pytest.raises(cuexplain.CuexplainError, match="approximate"):
        explainer.shap_values(ROWS, approximate=True)


def test_it_says_when_it_runs_on_the_cpu():
    if not gpu_problem():
        pytest.skip("there is a GPU")
    with pytest.warns(UserWarning, match="running on the CPU"):
        GPUTreeExplainer(RandomForestClassifier(1).fit(X, Y))
