"""Other libraries' sums of leaves, against enumeration of their own predictions."""

import functools
import pickle

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import cuexplain as cx
from tests.trees import catalog
from tests.trees import enumeration as exact
from tests.trees.enumeration import assert_close

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning", "ignore::FutureWarning", "ignore::DeprecationWarning"
)

X, Y = catalog.data()
TWO, THREE, POSITIVE = (catalog.data(target)[1] for target in ("binary", "classes", "positive"))


def check(model, predict, rows=X, method="tree", tolerance=1e-9):
    """``TreeExplainer`` explains ``predict``. ``method`` is what ``Explainer`` must pick for it."""
    own, background = rows[:4], rows[4:10]
    worth = exact.background_game(predict, own, background, range(4))
    close = functools.partial(assert_close, tolerance=tolerance, scale=abs(worth).max())
    explainer = cx.TreeExplainer(model, background)
    close(explainer.shap_interaction_values(own), exact.interactions(worth))
    result = pickle.loads(pickle.dumps(explainer))(rows)
    close(result.values.sum(axis=1) + result.base_values, predict(rows))
    if explainer.ensemble.has_cover:
        result = cx.TreeExplainer(model)(rows)
        close(result.values.sum(axis=1) + result.base_values, predict(rows))
    if method:
        chosen = cx.Explainer(model, background)
        close(chosen.shap_values(own), exact.shapley(worth))
        assert chosen.method == method


def check_called(model, predict, **options):
    """``Explainer`` explains ``predict``, by whichever method."""
    worth = exact.background_game(predict, X[:2], X[2:6], range(4))
    got = cx.Explainer(model, X[2:6], **options).shap_values(X[:2])
    assert_close(got, exact.shapley(worth), 1e-6)


def ngboost(distribution, target, kind="Regressor", **options):
    library = pytest.importorskip("ngboost")
    options |= {"n_estimators": 4, "learning_rate": 0.3, "col_sample": 0.8, "verbose": False}
    chosen = distribution(pytest.importorskip("ngboost.distns"))
    return getattr(library, f"NGB{kind}")(Dist=chosen, random_state=0, **options).fit(X, target)


def test_ngboost_regression():
    model = ngboost(lambda d: d.Normal, Y)
    check(model, model.predict)
    check(model.pred_param, model.pred_param)
    model = ngboost(lambda d: d.Poisson, POSITIVE.round().astype(int))
    check(model, model.pred_param, method=None)
    check_called(model, model.predict)
    model = ngboost(lambda d: d.LogNormal, POSITIVE)
    check(model, model.pred_param, method=None)
    check_called(model, model.predict)
    with pytest.raises(TypeError, match="members are Ridge"):
        cx.TreeExplainer(ngboost(lambda d: d.Normal, Y, Base=Ridge()))


def test_ngboost_classes():
    model = ngboost(lambda d: d.Bernoulli, TWO, "Classifier")
    check(model, lambda rows: np.diff(np.log(model.predict_proba(rows))))
    model = ngboost(lambda d: d.k_categorical(3), THREE, "Classifier")
    check(model, lambda rows: np.log((p := model.predict_proba(rows)) / p[:, :1]))
    check_called(model, model.predict_proba, model_output="probability")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("RandomSurvivalForest", {}),
        ("ExtraSurvivalTrees", {"low_memory": True}),
        ("GradientBoostingSurvivalAnalysis", {}),
        ("GradientBoostingSurvivalAnalysis", {"dropout_rate": 0.5}),
        ("GradientBoostingSurvivalAnalysis", {"loss": "squared"}),
        ("ComponentwiseGradientBoostingSurvivalAnalysis", {}),
    ],
)
def test_survival_models(name, options):
    library = pytest.importorskip("sksurv.ensemble")
    times = np.rec.fromarrays([X[:, 1] < 1, POSITIVE], names="event,time")
    model = getattr(library, name)(n_estimators=4, random_state=0, **options).fit(X, times)
    check_called(model, model.predict)
    if "loss" in options:
        check(model, lambda rows: np.log(model.predict(rows)), method=None)
    elif name.startswith("Componentwise"):
        assert cx.Explainer(model, X[:4]).method == "linear"
    else:
        check(model, model.predict)


@pytest.mark.parametrize(
    ("name", "method", "options"),
    [
        ("BalancedRandomForestClassifier", "predict_proba", {"max_depth": 4}),
        ("BalancedBaggingClassifier", "predict_proba", {"max_features": 3}),
        (
            "RUSBoostClassifier",
            "decision_function",
            {"estimator": DecisionTreeClassifier(max_depth=3)},
        ),
        ("EasyEnsembleClassifier", "decision_function", {"estimator": catalog.ada("Classifier")}),
    ],
)
@pytest.mark.parametrize("target", [TWO, THREE], ids=["two", "three"])
def test_imbalanced_learn(name, method, options, target):
    library = pytest.importorskip("imblearn.ensemble")
    model = getattr(library, name)(n_estimators=3, random_state=0, **options).fit(X, target)
    check(model, getattr(model, method))


def test_pyod_isolation_forest():
    model = pytest.importorskip("pyod.models.iforest").IForest(4, random_state=0).fit(X)
    want = cx.TreeExplainer(model.detector_).shap_values(X)
    assert_close(cx.TreeExplainer(model).shap_values(X), want, 0)
    check_called(model, model.decision_function)
    assert cx.Explainer(model, X[:4]).reason


def test_econml():
    grf, policy = (pytest.importorskip(f"econml.{name}") for name in ("grf", "policy"))
    options = {"n_estimators": 4, "max_depth": 4, "random_state": 0, "n_jobs": 1}
    rows = X + 1e-9  # they are compared in float64
    model = grf.RegressionForest(**options).fit(rows, np.c_[Y, POSITIVE])
    check(model, model.predict, rows)
    model = grf.CausalForest(**options).fit(X, X[:, 3] > 0, Y)
    check(model.predict_tree_average, model.predict_tree_average)
    check_called(model, model.predict)
    with pytest.raises(TypeError, match="predict_tree_average"):
        cx.TreeExplainer(model)
    model = policy.PolicyForest(**options).fit(X, X[:, :3])
    check(model, model.predict_proba)
    check(model.predict_value, model.predict_value)


@pytest.mark.parametrize("target", ["real", "positive", "binary", "classes"])
def test_explainable_boosting_machines(target):
    library, (table, _) = pytest.importorskip("interpret.glassbox"), catalog.frame()
    is_regression = target in ("real", "positive")
    options = {"max_bins": 12, "max_interaction_bins": 5, "outer_bags": 1, "n_jobs": 1}
    options |= {"max_rounds": 10, "smoothing_rounds": 0, "interaction_smoothing_rounds": 0}
    options |= {"interactions": [(1, 2), (3, 0, 1)] if is_regression else [(0, 1)]}
    options |= {"objective": "gamma_deviance"} if target == "positive" else {}
    table.loc[::3, "a"] = np.nan
    rows = X if target == "binary" else table.astype({"c": str})
    kind = "Regressor" if is_regression else "Classifier"
    model = getattr(library, f"ExplainableBoosting{kind}")(**options)
    model.fit(rows, catalog.data(target)[1])
    if target != "binary":
        rows.loc[1, "c"] = "never seen"
    if target == "positive":
        check(model, lambda rows: np.log(model.predict(rows)), rows, method=None)
    else:
        check(model, model.predict if is_regression else model.decision_function, rows)


def run_onnx(graph, rows):
    session = pytest.importorskip("onnxruntime").InferenceSession(graph.SerializeToString())
    given = session.get_inputs()[0]
    rows = rows.astype(np.float64 if "double" in given.type else np.float32)
    scores = session.run(None, {given.name: rows})[-1]
    return np.array([list(row.values()) for row in scores]) if isinstance(scores, list) else scores


def to_onnx(model, path):
    library = type(model).__module__.partition(".")[0]
    if library == "catboost":
        model.save_model(str(path), format="onnx")
        return pytest.importorskip("onnx").load(path)
    if library == "sklearn":
        return pytest.importorskip("skl2onnx").to_onnx(model, X[:1].astype(np.float32))
    tools = pytest.importorskip("onnxmltools")
    shape = [("X", tools.convert.common.data_types.FloatTensorType([None, 4]))]
    return getattr(tools, f"convert_{library}")(model, initial_types=shape)


@pytest.mark.parametrize("target", ["real", "binary", "classes"])
@pytest.mark.parametrize(
    "make",
    [catalog.rf, catalog.gb, catalog.xgb, catalog.lgb, catalog.cat],
    ids=["rf", "gb", "xgb", "lgb", "cat"],
)
def test_converted_onnx_files(make, target, tmp_path):
    pytest.importorskip("onnxruntime")
    rows, y = catalog.data(target, None if make in (catalog.rf, catalog.gb) else np.nan)
    model, path = make("Regressor" if target == "real" else "Classifier"), tmp_path / "model.onnx"
    graph = to_onnx(model.fit(rows, y), path)
    path.write_bytes(graph.SerializeToString())
    result = cx.TreeExplainer(path, rows[:6], "predict" if target == "real" else "probability")(
        rows
    )
    got = (result.values.sum(axis=1) + result.base_values).reshape(len(rows), -1)
    assert_close(got, run_onnx(graph, rows)[:, -got.shape[1] :], 1e-5)
    want = cx.TreeExplainer(model, rows[:6]).shap_values(rows).reshape(len(rows), 4, -1)
    got = cx.TreeExplainer(graph, rows[:6]).shap_values(rows).reshape(len(rows), 4, -1)
    assert_close(got[..., -1], want[..., -1], 1e-5)


def every_test(dtype, aggregate=1):
    """A ``TreeEnsemble`` with a tree for each kind of test, and one leaf that they share."""
    onnx = pytest.importorskip("onnx")
    tensor, n = onnx.numpy_helper.from_array, 7
    node = onnx.helper.make_node(
        "TreeEnsemble",
        ["X"],
        ["Y"],
        domain="ai.onnx.ml",
        n_targets=2,
        aggregate_function=aggregate,
        tree_roots=range(n),
        nodes_modes=tensor(np.uint8([*range(n)] * 2)),
        nodes_featureids=[i % 4 for i in range(2 * n)],
        nodes_splits=tensor(np.array([0.1, 1, 2] * 5, dtype)[: 2 * n]),
        nodes_missing_value_tracks_true=[0] * n + [1] * n,
        nodes_truenodeids=[*range(n, 2 * n), *range(1, n + 1)],
        nodes_trueleafs=[0] * n + [1] * n,
        nodes_falsenodeids=[0] * n + [n + 1] * n,
        nodes_falseleafs=[1] * (2 * n),
        membership_values=tensor(np.array([0.1, 2, np.nan, 1, 3, np.nan], dtype)),
        leaf_targetids=[i % 2 for i in range(n + 2)],
        leaf_weights=tensor(np.arange(1, n + 3).astype(dtype)),
    )
    kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    ends = (
        [onnx.helper.make_tensor_value_info(s, kind, [None, w])] for s, w in [("X", 4), ("Y", 2)]
    )
    versions = [onnx.helper.make_opsetid("ai.onnx.ml", 5), onnx.helper.make_opsetid("", 21)]
    graph = onnx.helper.make_graph([node], "trees", *ends)
    return onnx.helper.make_model(graph, opset_imports=versions, ir_version=10)


@pytest.mark.parametrize(("dtype", "aggregate"), [(np.float32, 1), (np.float64, 0)])
def test_onnx_routes_rows_as_its_runtime_does(dtype, aggregate):
    graph, cells = every_test(dtype, aggregate), [0, 0.1, 0.1 + 1e-12, 1, 1 - 1e-12, 2, 3, np.nan]
    rows = np.random.default_rng(0).choice(cells, (300, 4))
    check(graph, functools.partial(run_onnx, graph), rows, tolerance=1e-6)


def test_onnx_files_that_cannot_be_read(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(every_test(np.float32).SerializeToString()[:-40])
    with pytest.raises(cx.CuexplainError, match="corrupt or truncated"):
        cx.TreeExplainer(path, X)
    with pytest.raises(TypeError, match="takes the MAX"):
        cx.TreeExplainer(every_test(np.float32, 3), X)
    with pytest.raises(ValueError, match="needs background rows"):
        cx.TreeExplainer(every_test(np.float32))
    scaled = make_pipeline(StandardScaler(), catalog.rf()).fit(X, Y)
    with pytest.raises(TypeError, match="first pass through a Scaler"):
        cx.TreeExplainer(to_onnx(scaled, path), X)
