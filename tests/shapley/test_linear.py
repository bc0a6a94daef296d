import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.svm import SVC, SVR

from cuexplain import Background, LinearExplainer
from cuexplain.core.device import is_device_array, to_host
from cuexplain.core.errors import InputError, UnsupportedModelError
from tests.shapley.by_enumeration import shapley

X = np.random.default_rng(0).normal(1, 1, (60, 4))
y = (X[:, 0] > 1).astype(int) + (X[:, 1] > 1)


@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_matrix])
@pytest.mark.parametrize(
    ("model", "output"),
    [
        (Ridge(), lambda model: model.predict),
        (SVR(kernel="linear"), lambda model: model.predict),
        (PLSRegression(), lambda model: model.predict),
        (LogisticRegression(), lambda model: model.decision_function),
        (PoissonRegressor(), lambda model: lambda rows: np.log(model.predict(rows))),
    ],
)
def test_values_match_enumeration(model, output, kind, device):
    function, weights = output(model.fit(X, y)), [1, 2, 3]
    background = Background(kind(X[:3]), weights)
    explainer = LinearExplainer(model, background, groups={"g": [0, 2]}, device=device)
    truth = shapley(function, X[3:5], X[:3], weights, [0, 1, 0, 2])
    np.testing.assert_allclose(explainer(kind(X[3:5])).values, truth, atol=1e-12)
    np.testing.assert_allclose(explainer.expected_value, np.average(function(X[:3]), 0, weights))


def test_model_background_and_rows_may_each_order_their_columns():
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = Ridge().fit(frame, y)
    result = LinearExplainer(model, frame[list("bcad")])(frame[list("dbac")])
    assert result.feature_names == list("dbac")
    np.testing.assert_allclose(result.values, ((X - X.mean(0)) * model.coef_)[:, [3, 1, 0, 2]])


def test_device_rows_give_device_values(cupy):
    values = LinearExplainer(([1, 2, 3, 4], 5), cupy.asarray(X)).shap_values(cupy.asarray(X))
    assert is_device_array(values)
    np.testing.assert_allclose(to_host(values), (X - X.mean(0)) * [1, 2, 3, 4])


def test_refusals():
    for model in (SVR(), SVC(kernel="linear")):
        with pytest.raises(UnsupportedModelError, match="Use Explainer"):
            LinearExplainer(model.fit(X, y), X)
    with pytest.raises(InputError, match="Column 1 has missing"):
        LinearExplainer(Ridge().fit(X, y), X).shap_values([0, np.nan, 0, 0])
    with pytest.raises(InputError, match="3 columns"):
        LinearExplainer(Ridge().fit(X, y), X[:, :3])
