"""Each library's rules, with that library's own predictions and SHAP values as the truth."""

import functools
import pickle

import numpy as np
import pytest
from sklearn.base import is_classifier

from cuexplain import TreeExplainer
from tests.trees import catalog
from tests.trees import enumeration as exact
from tests.trees.catalog import CASES, raw_predict
from tests.trees.enumeration import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


def tolerance(name, device="cpu"):
    """XGBoost predicts in float32, and CatBoost's JSON and SHAP keep about eight digits."""
    return 2e-6 if device != "cpu" or name.startswith(("xgb", "cat")) else 1e-10


@functools.cache
def background_truth(name):
    model, X = CASES[name]()
    background = exact.take(X, np.arange(X.shape[0])[-6:])
    return background, exact.background_game(
        functools.partial(raw_predict, model), X, background, range(4)
    )


@pytest.mark.parametrize("name", CASES)
def test_rows_are_routed_as_the_library_routes_them(name, device):
    model, X = CASES[name]()
    background, worth = background_truth(name)
    close = functools.partial(
        assert_close, tolerance=tolerance(name, device), scale=abs(worth).max()
    )
    result = TreeExplainer(model, device=device)(X)
    close(result.values.sum(axis=1) + result.base_values, worth[-1])
    explainer = pickle.loads(pickle.dumps(TreeExplainer(model, background, device=device)))
    close(explainer.shap_values(X), exact.shapley(worth))
    close(explainer.expected_value, worth[0, 0])


def own_values(name, model, X):
    """As (rows, outputs, columns and the base value)."""
    if name.startswith("xgb"):
        rows = pytest.importorskip("xgboost").DMatrix(X, enable_categorical=True)
        values = model.get_booster().predict(rows, pred_contribs=True)
    elif name.startswith("lgb"):
        values = model.predict(X, pred_contrib=True)
    elif name.startswith("cat"):
        pool = pytest.importorskip("catboost").Pool(X, cat_features=model.get_cat_feature_indices())
        values = model.get_feature_importance(pool, type="ShapValues")
    else:
        if name == "iso_weighted":  # under scikit-learn 1.7, shap fails its own additivity check
            pytest.importorskip("sklearn", "1.8")
        result = pytest.importorskip("shap").TreeExplainer(model)(X)
        values = np.moveaxis(np.concatenate([result.values, result.base_values[:, None]], 1), 1, -1)
    return values.reshape(len(X), -1, 5)


@pytest.mark.parametrize(
    "name",
    [
        *(f"{library}_weighted" for library in ("xgb", "lgb", "cat", "rf", "gb", "hgb", "iso")),
        *(f"{library}_classes" for library in ("xgb", "lgb", "cat", "rf", "hgb")),
        *("xgb_many_categories", "xgb_pruned", "lgb_many_categories", "lgb_zero_as_missing"),
        *("cat_empty_leaves", "cat_one_hot", "cat_lossguide"),
    ],
)
def test_cover_and_split_order_give_the_librarys_own_values(name, device):
    model, X = CASES[name]()
    want, result = own_values(name, model, X), TreeExplainer(model, device=device)(X)
    scale = abs(want).max()
    assert_close(result.values, want[..., :-1].transpose(0, 2, 1), tolerance(name, device), scale)
    assert_close(result.base_values, want[..., -1], tolerance(name, device), scale)


@pytest.mark.parametrize(
    "name",
    [n for n in CASES if n.endswith(("binary", "classes", "poisson", "tweedie", "exponential"))]
    + ["lgb_sigmoid", "lgb_one_against_all", "lgb_square_root", "xgb_cox"],
)
def test_probabilities_add_up_to_the_models_own(name):
    model, X = CASES[name]()
    result = TreeExplainer(model, X[-6:], "probability")(X)
    want = model.predict_proba(X) if hasattr(model, "predict_proba") else model.predict(X)
    want = want[:, 1] if result.values.ndim < want.ndim + 1 else want
    assert_close(result.values.sum(axis=1) + result.base_values, want, tolerance(name))


@pytest.mark.parametrize("name", ["xgb_binary", "lgb_classes", "rf_binary", "rf_classes"])
def test_log_loss_adds_up_to_the_models_own(name):
    model, X = CASES[name]()
    assert is_classifier(model)
    y = model.predict(X[::-1])
    result = TreeExplainer(model, X[-6:], "log_loss")(X, y)
    want = -np.log(np.maximum(model.predict_proba(X)[range(len(X)), y], 1e-15))
    assert_close(result.values.sum(axis=1) + result.base_values, want, tolerance(name))


def test_a_one_against_all_loss_says_what_it_sums():
    model, X = CASES["lgb_one_against_all"]()
    y = model.predict(X[::-1])
    result = TreeExplainer(model, X[-6:], "log_loss")(X, y)
    chances = model.predict_proba(X)
    want = -np.log(np.where(np.eye(3)[y], chances, 1 - chances)).sum(axis=1)
    assert_close(result.values.sum(axis=1) + result.base_values, want, 1e-10)
    assert result.scale == "rescaled log loss, summed over classes, each against the rest"


def test_binary_probabilities_equal_shaps():
    model, X = CASES["lgb_binary"]()
    theirs = pytest.importorskip("shap").TreeExplainer(model, X[8:], model_output="probability")
    assert_close(
        TreeExplainer(model, X[8:], "probability").shap_values(X), theirs.shap_values(X), 1e-5
    )


def test_a_forest_with_several_targets_explains_every_class_of_each():
    X, y = catalog.data("several")
    model = catalog.rf("Classifier").fit(X, np.c_[y[:, 0] > 1, np.digitize(y[:, 1], [4, 6])])
    result = TreeExplainer(model)(X[:9])
    assert_close(
        result.values.sum(axis=1) + result.base_values, np.hstack(model.predict_proba(X[:9])), 1e-12
    )


def test_a_kind_of_split_that_scikit_learn_may_add_is_refused():
    model = pickle.loads(pickle.dumps(CASES["tree_set_splits"]()[0]))
    model.tree_.split_kind[0] = 3
    with pytest.raises(TypeError, match="kind of split that cuexplain does not know, 3"):
        TreeExplainer(model)


def test_category_names_outside_ascii():
    """Older XGBoost garbles them, and then only the categories of training are safe."""
    table, y = catalog.frame(["é", "a", "b", "日本", "ü"])
    model = catalog.xgb().fit(table, y)
    explainer = TreeExplainer(model)
    result = explainer(table)
    assert_close(result.values.sum(axis=1) + result.base_values, raw_predict(model, table), 2e-6)
    reordered = table.assign(c=table["c"].cat.reorder_categories(["a", "b", "é", "ü", "日本"]))
    if explainer.ensemble.inputs.cut_names:
        with pytest.raises(ValueError, match="garbled"):
            explainer.shap_values(reordered)
    else:
        assert_close(explainer.shap_values(reordered), result.values, 0)


def test_a_base_margin_or_baseline_moves_each_rows_base_value():
    xgboost, catboost = pytest.importorskip("xgboost"), pytest.importorskip("catboost")
    model, X = CASES["xgb_classes"]()
    rows = xgboost.DMatrix(X, base_margin=X[:, :3])
    result = TreeExplainer(model.get_booster())(rows)
    want = model.get_booster().predict(rows, output_margin=True)
    assert_close(result.values.sum(axis=1) + result.base_values, want, 2e-6)
    model, X = CASES["cat_weighted"]()
    pool = catboost.Pool(X, baseline=X[:, 0])
    result = TreeExplainer(model)(pool)
    assert_close(result.values.sum(axis=1) + result.base_values, model.predict(pool), 2e-6)


def test_a_dmatrix_is_recoded_by_name():
    model, X = CASES["xgb_categories"]()
    rows = pytest.importorskip("xgboost").DMatrix(X, enable_categorical=True)
    assert_close(TreeExplainer(model).shap_values(rows), TreeExplainer(model).shap_values(X), 0)


@functools.cache
def combining_catboost(**options):
    table, y = catalog.frame()
    table["d"] = (np.arange(len(table)) % 4).astype(str)
    y = y + 8 * ((table["c"].cat.codes + table["d"].astype(int)) % 2)
    options |= {"iterations": 20, "depth": 4, "cat_features": ["c", "d"], "max_ctr_complexity": 4}
    return catalog.cat(**options).fit(table, y), table


@pytest.mark.parametrize("name", ["cat_one_hot", "cat_statistics", "cat_depthwise_statistics"])
def test_a_pool_with_categories_explains_as_its_frame_does(name):
    model, X = CASES[name]()
    X = X.assign(a=X["a"].where(np.arange(len(X)) % 5 > 0)).iloc[:, ::-1]
    pool = pytest.importorskip("catboost").Pool(X, cat_features=["c"])
    result = TreeExplainer(model)(pool)
    assert_close(result.values, TreeExplainer(model).shap_values(X), 0)
    assert list(result.feature_names) == list(X)
    want = TreeExplainer(model, X).shap_values(X)
    assert_close(TreeExplainer(model, pool).shap_values(pool), want, 1e-12)


def test_a_pool_with_groups_infinities_or_combined_columns():
    catboost, (table, y) = pytest.importorskip("catboost"), catalog.frame()
    table.loc[y < 0, "a"] = -np.inf
    table.loc[y >= 0, "a"] = 1.0
    pool = catboost.Pool(table, y > 0, cat_features=["c"], group_id=np.arange(300) // 30)
    model = catalog.cat("Ranker", loss_function="QueryRMSE").fit(pool)
    assert model.get_borders()[0] == [-np.inf]
    assert_close(TreeExplainer(model).shap_values(pool), TreeExplainer(model).shap_values(table), 0)
    model, table = combining_catboost()
    got = TreeExplainer(model).shap_values(catboost.Pool(table[:9], cat_features=["c", "d"]))
    assert_close(got, own_values("cat", model, table[:9])[:, 0, :-1], 1e-12)
    with pytest.raises(ValueError, match="whether 'd' holds categories"):
        TreeExplainer(model)(catboost.Pool(table.assign(d=1.0), cat_features=["c"]))


def test_classes_that_catboost_never_saw_are_left_out():
    X, y = catalog.data("classes")
    options = {"loss_function": "MultiClass", "class_names": list("dbca")}
    model = catalog.cat("Classifier", **options).fit(X, np.array(list("acd"))[y])
    result = TreeExplainer(model, X[:6], "probability")(X[:9])
    assert list(result.output_names) == list("dca")
    want = model.predict_proba(X[:9])[:, [0, 2, 3]]
    assert_close(result.values.sum(axis=1) + result.base_values, want, 1e-7)


def test_lightgbm_keeps_other_whitespace_in_names():
    table, y = catalog.frame()
    table.columns = ["net price\xa0EUR", "a\tb c", "\u3000wide", "x=1"]
    model = catalog.lgb().fit(table, y)
    result = TreeExplainer(model)(table.iloc[:9, ::-1])
    assert_close(result.values[:, ::-1], own_values("lgb", model, table[:9])[:, 0, :-1], 1e-10)


@pytest.mark.parametrize(
    "name",
    [
        "rf_classes",
        "rf_targets",
        "rf_nan",
        "gb_classes",
        "xgb_codes",
        "xgb_float64_thresholds",
        "lgb_classes",
    ],
)
def test_treelite_models(name, device):
    treelite = pytest.importorskip("treelite")
    model, X = CASES[name]()
    if name.startswith("xgb"):
        imported = treelite.frontend.from_xgboost(model.get_booster())
    elif name.startswith("lgb"):
        imported = treelite.frontend.from_lightgbm(model.booster_)
    else:
        imported = treelite.sklearn.import_model(model)
    background, worth = background_truth(name)
    explainer = pickle.loads(pickle.dumps(TreeExplainer(imported, background, device=device)))
    assert_close(explainer.shap_values(X), exact.shapley(worth), 2e-6, abs(worth).max())
    if not name.startswith("lgb"):  # Treelite's cover is the hessian, and LightGBM's the count
        assert_close(
            TreeExplainer(imported, device=device).shap_values(X),
            TreeExplainer(model).shap_values(X),
            2e-6,
        )


def test_a_cuml_forest_is_read_through_treelite():
    treelite = pytest.importorskip("treelite")
    model, X = CASES["rf_binary"]()
    members = {"__module__": "cuml.ensemble", "classes_": np.array([3, 7])}
    members["as_treelite"] = lambda self: treelite.sklearn.import_model(model)
    members["predict"] = members["predict_proba"] = lambda self, rows: model.predict_proba(rows)
    result = TreeExplainer(type("RandomForestClassifier", (), members)())(X)
    assert (result.output_names, result.scale) == ([3, 7], "probability")
    assert_close(result.values, TreeExplainer(model).shap_values(X), 1e-12)
