import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import SVC, LinearSVC

from cuexplain.core.errors import ModelError, UnsupportedModelError
from cuexplain.models.predictor import Predictor

X = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=list("abc"))
y = (X.a > 0).astype(int)


@pytest.mark.parametrize(
    ("model", "response", "method"),
    [
        (LogisticRegression(), "auto", "predict_proba"),
        (LogisticRegression(), "raw", "decision_function"),
        (LinearSVC(), "auto", "decision_function"),
        (Ridge(), "raw", "predict"),
    ],
)
def test_the_response_picks_the_method(model, response, method):
    predictor = pickle.loads(pickle.dumps(Predictor(model.fit(X, y), response)))
    wanted = getattr(model, method)(X).reshape(len(X), -1)
    np.testing.assert_allclose(predictor(X), wanted)


def test_a_boosters_raw_response_is_its_margin():
    xgboost = pytest.importorskip("xgboost")
    model = xgboost.XGBClassifier(n_estimators=2, n_jobs=1).fit(X, y)
    for given in (model, model.get_booster()):
        assert (Predictor(given, "raw")(X)[:, 0] == model.predict(X, output_margin=True)).all()


def test_a_torch_module_is_called_without_dropout_and_left_as_it_was():
    torch = pytest.importorskip("torch")
    module = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.Dropout(0.5))
    wanted = module[0](torch.tensor(X.to_numpy(np.float32))).detach().numpy()
    np.testing.assert_allclose(Predictor(module)(X), wanted, atol=1e-6)
    assert module[1].training


def test_refusals():
    with pytest.raises(ModelError, match="not fitted"):
        Predictor(Ridge().predict)
    with pytest.raises(UnsupportedModelError, match="no predict_proba"):
        Predictor(Ridge().fit(X, y), "probability")
    with pytest.raises(UnsupportedModelError, match="Cannot call a int"):
        Predictor(3)
    with pytest.raises(ModelError, match="explain predict_proba"):
        Predictor(LogisticRegression().fit(X, y.map({0: "no", 1: "yes"})).predict)(X)


def test_a_pipelines_raw_response_is_its_boosters_margin():
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    X = np.random.default_rng(0).normal(size=(50, 2))
    booster = pytest.importorskip("xgboost").XGBClassifier(n_estimators=2)
    model = make_pipeline(StandardScaler(), booster).fit(X, X[:, 0] > 0)
    predictor = Predictor(model, "raw")
    assert predictor.output(1).scale == "log-odds of class 1"
    np.testing.assert_array_equal(predictor(X)[:, 0], model.predict(X, output_margin=True))


def test_a_module_is_called_as_one_whatever_methods_it_has():
    torch = pytest.importorskip("torch")
    module = torch.nn.Linear(3, 2)
    module.predict = None
    wanted = module(torch.tensor(X.to_numpy(np.float32))).detach().numpy()
    for model in (module, module.forward):
        np.testing.assert_allclose(Predictor(model)(X), wanted, atol=1e-6)


def test_a_call_that_ends_does_not_turn_dropout_on_under_another():
    torch = pytest.importorskip("torch")
    module = torch.nn.Dropout(0.5)
    module.register_forward_pre_hook(lambda *_: time.sleep(0.002))
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(Predictor(module), [np.ones((8, 3))] * 20))
    assert (np.array(outputs) == 1).all() and module.training


def test_a_single_row_may_lose_its_axis():
    assert Predictor(np.squeeze)(np.array([[3.0]])).tolist() == [[3]]
    assert Predictor(np.squeeze)(np.array([[3.0, 4.0]])).tolist() == [[3, 4]]


def test_a_boosters_probability_is_never_its_label_or_its_regression():
    xgboost = pytest.importorskip("xgboost")
    X = np.random.default_rng(0).normal(size=(60, 3))
    rows = xgboost.DMatrix(X, X.argmax(axis=1))
    by_label, by_share = (
        xgboost.train({"objective": f"multi:{name}", "num_class": 3}, rows, 3)
        for name in ("softmax", "softprob")
    )
    np.testing.assert_allclose(Predictor(by_label)(X), by_share.predict(rows), atol=1e-6)
    with pytest.raises(UnsupportedModelError, match="gives no probability"):
        Predictor(xgboost.train({}, rows, 1), "probability")


def test_three_pairs_of_classes_are_not_named_as_three_classes():
    X = np.random.default_rng(0).normal(size=(30, 3))
    names = [
        Predictor(SVC(decision_function_shape=shape).fit(X, X.argmax(axis=1))).output(3).names
        for shape in ("ovr", "ovo")
    ]
    assert names == [[0, 1, 2], None]
