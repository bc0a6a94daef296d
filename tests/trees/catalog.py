"""Small fitted models, one for each rule by which a library routes a row.

``CASES[name]()`` gives a model of four columns, and rows whose last six are ordinary.
"""

import functools
import inspect

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import ensemble, tree
from sklearn.base import is_classifier

CASES = {}


def data(target="real", fill=None):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 4)).astype(np.float32).astype(np.float64)
    y = 1 + X[:, 0] + X[:, 1] * X[:, 2] + (X[:, 3] > 0.3) + 0.2 * rng.normal(size=len(X))
    if fill is not None:
        holes = rng.random(X.shape) < 0.3
        X[holes], y = fill, y + holes @ [4.0, -4.0, 3.0, -3.0]
    targets = {"real": y, "positive": np.exp(y / 3), "constant": np.full(len(X), 3.0)}
    targets |= {"binary": (y > 2).astype(int), "classes": np.digitize(y, [0, 2.5])}
    return X, np.c_[y, 5 - X[:, 1]] if target == "several" else targets[target]


def frame(levels=("u", "v", "w", "x", "y", "z")):
    X, y = data()
    rng = np.random.default_rng(1)
    codes = rng.permutation(np.arange(len(X)) % len(levels))
    rows = pd.DataFrame(X, columns=list("abcd")).assign(c=pd.Categorical.from_codes(codes, levels))
    return rows, y + 4 * rng.normal(size=len(levels))[codes]


def xgb(kind="Regressor", **options):
    defaults = {"n_estimators": 4, "max_depth": 3, "n_jobs": 1, "enable_categorical": True}
    return getattr(pytest.importorskip("xgboost"), f"XGB{kind}")(**defaults | options)


def lgb(kind="Regressor", **options):
    defaults = {"n_estimators": 4, "num_leaves": 8, "min_child_samples": 3, "learning_rate": 0.3}
    defaults |= {"min_data_per_group": 1, "cat_smooth": 1, "n_jobs": 1, "verbose": -1}
    return getattr(pytest.importorskip("lightgbm"), f"LGBM{kind}")(**defaults | options)


def cat(kind="Regressor", **options):
    defaults = {"iterations": 4, "depth": 3, "learning_rate": 0.3, "thread_count": 1}
    defaults |= {"verbose": 0, "allow_writing_files": False}
    return getattr(pytest.importorskip("catboost"), f"CatBoost{kind}")(**defaults | options)


def sklearn(family, **defaults):
    def make(kind="Regressor", **options):
        name = family if family == "IsolationForest" else family + kind
        return (getattr(ensemble, name, None) or getattr(tree, name))(
            random_state=0, **defaults | options
        )

    return make


rf = sklearn("RandomForest", n_estimators=4, max_depth=4)
gb = sklearn("GradientBoosting", n_estimators=4)
hgb = sklearn(
    "HistGradientBoosting", max_iter=4, max_depth=3, min_samples_leaf=3, learning_rate=0.3
)
iso = sklearn("IsolationForest", n_estimators=4, max_samples=32)
ada, bag = sklearn("AdaBoost", n_estimators=4), sklearn("Bagging", n_estimators=4)


def raw_predict(model, X):
    """The library's own margin."""
    library = type(model).__module__.partition(".")[0]
    if library == "xgboost":
        if hasattr(model, "get_booster"):
            return model.predict(X, output_margin=True)
        return model.inplace_predict(X, predict_type="margin")
    if library == "lightgbm":
        is_forest = getattr(model, "boosting_type", None) == "rf"
        return model.predict(X, raw_score=not is_forest)
    if library == "catboost":
        predict = pytest.importorskip("catboost").CatBoost.predict
        return predict(model, X, prediction_type="RawFormulaVal", thread_count=1)
    if isinstance(model, ensemble.IsolationForest):
        n = model.max_samples_
        return (
            -np.log2(-model.score_samples(X)) * 2 * (np.log(n - 1) + np.euler_gamma - (n - 1) / n)
        )
    if isinstance(model, ensemble.HistGradientBoostingRegressor):
        return np.log(model.predict(X)) if model.loss == "poisson" else model.predict(X)
    if hasattr(model, "decision_function"):
        return model.decision_function(X)
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)


def add(name, build, *arguments, **options):
    CASES[name] = functools.cache(functools.partial(build, *arguments, **options))


def poked(X, cells):
    rows = X[: len(cells)].copy()
    for row, (column, value) in zip(rows, cells, strict=True):
        row[column] = value
    return np.vstack([rows, X[-6:]])


def plain(make, target="real", weighted=False, **options):
    X, y = data(target)
    kind = "Classifier" if target in ("binary", "classes") else "Regressor"
    weights = {"sample_weight": np.exp(X[:, 1].clip(-2, 2))} if weighted else {}
    return make(options.pop("kind", kind), **options).fit(X, y, **weights), X[:16]


def special(make, values, fill=None, **options):
    X, y = data(fill=fill)
    return make(**options).fit(X, y), poked(X, [(j, v) for v in values for j in range(4)] * 2)


def on_thresholds(make, dtype):
    """Each side of where a library's answer changes, found by halving with its own predict."""
    X, y = data()
    model = make().fit(X, y)
    low, high = X[:24].astype(dtype), X[:24].astype(dtype)
    cells = np.arange(24), np.arange(24) % 4
    low[cells], high[cells] = -3, 3
    for _ in range(64):
        middle = (low + high) / 2
        same = (raw_predict(model, middle) == raw_predict(model, low))[:, None]
        low, high = np.where(same, middle, low), np.where(same, high, middle)
    return model, np.vstack([low, high])


def sparse(make):
    X, y = data(fill=0.0)
    return make().fit(scipy.sparse.csr_matrix(X), y), scipy.sparse.csr_matrix(X[:16])


def categorical(make, levels=tuple("uvwxyz"), unseen=None, missing=True, **options):
    """The rows list their categories in another order than training did."""
    table, y = frame(levels if isinstance(levels, pd.Index) else list(levels))
    model, rows = make(**options).fit(table, y), table.iloc[:24].copy()
    backwards = table["c"].cat.categories[::-1].copy(deep=True)  # XGBoost 3.2 ignores strides
    rows["c"] = rows["c"].cat.set_categories([*levels[::-1], unseen] if unseen else backwards)
    rows.iloc[:2, 2] = unseen or levels[0]
    if missing:
        rows.iloc[2:4, 2] = np.nan
    return model, rows


def unsigned_categories():
    pytest.importorskip("xgboost", "3.3", reason="XGBoost 3.2 cannot train on these categories")
    return categorical(xgb, pd.Index([7, 50667, 60311], dtype="uint16"))


def coded(make, fit=None, **options):
    table, y = frame()
    X = table.assign(c=table["c"].cat.codes).to_numpy(float, copy=True)
    X[X[:, 2] == 5, 2] = np.nan
    codes = [0, 1, 2, 3, 4, np.nan, -1, -3, 9, 300, -0.5, 0.5, 1.7, 2 - 1e-12]
    return make(**options).fit(X, y, **fit or {}), poked(X, [(2, code) for code in codes] * 2)


def stopped(make, fit=None, booster=False, **options):
    X, y = data()
    model = make(learning_rate=0.9, **options).fit(
        X[:50], y[:50], eval_set=[(X[50:], y[50:])], **fit or {}
    )
    return model.get_booster() if booster else model, X[:16]


def ranker(make):
    X, y = data("classes")
    groups = {"group_id": np.arange(300) // 30} if make is cat else {"group": [30] * 10}
    return make("Ranker").fit(X, y, **groups), X[:16]


def unreached_branches():
    X, y = data()
    xgboost = pytest.importorskip("xgboost")
    model = xgboost.train({"max_depth": 4}, xgboost.DMatrix(X, y), 4)
    refresh = {"process_type": "update", "updater": "refresh", "refresh_leaf": 0}
    return xgboost.train(refresh, xgboost.DMatrix(X[:5], y[:5]), 4, xgb_model=model), X[:16]


def large_integers():
    X, y = data()
    X = np.round(3 * X) + 2.0**26
    return lgb().fit(X, y), X[:16].astype(np.int64)


def ordered_categories():
    table, y = frame()
    table["c"] = table["c"].cat.as_ordered()
    table["a"] = pd.Categorical(np.where(table["a"] > 0, "high", "low"))
    return lgb().fit(table, y), table.iloc[:16]


def categories_beside_codes():
    """Only the integer column is split as categories; the category column is split as numbers."""
    table, y = frame([1, 2, 3, 4, 5])
    table["a"] = np.digitize(table["a"], [-1, 1]) + 1
    return lgb().fit(table, y + 5 * (table["a"] == 2), categorical_feature=["a"]), table.iloc[:16]


def set_splits(build, make, *arguments, **options):
    if "categorical_features" not in inspect.signature(tree.DecisionTreeRegressor).parameters:
        pytest.skip("scikit-learn's trees take categories from 1.10")
    return build(make, *arguments, **options)


def members_with_categories(make, target="real", member=tree.DecisionTreeRegressor, **options):
    """Each member encodes for itself. The rows hold categories that training did not see."""
    X, y = data(target)
    X = np.round(X * 2) * 0.3
    member = member(max_depth=4, categorical_features=[1], random_state=0)
    kind = "Regressor" if target == "real" else "Classifier"
    model = make(kind, **{"init" if make is gb else "estimator": member}, **options).fit(X, y)
    return model, poked(X, [(j, v) for j in range(4) for v in (0.3, -0.6, 0.31, 40.0)])


def none_as_a_category(make):
    table, y = frame()
    cells = table["c"].astype(object)
    table["c"] = cells.where(cells != "u", None).where(cells != "v", np.nan)
    return make(categorical_features=["c"]).fit(table, y), table.iloc[:40]


def infinite_borders(**options):
    X, y = data()
    cells = np.arange(len(X)) % 4
    X[:, 0] = np.array([-np.inf, np.nan, 1, np.inf])[cells]
    return cat(iterations=9, **options).fit(X, y + 4 * cells**2), X[:16]


def scaled_and_shifted():
    model, X = plain(cat)
    model.set_scale_and_bias(0.5, 7.0)
    return model, X


MANY = tuple(f"k{i}" for i in range(100))
for _name, _make in {
    "xgb": xgb,
    "lgb": lgb,
    "cat": cat,
    "rf": rf,
    "gb": gb,
    "hgb": hgb,
    "iso": iso,
}.items():
    add(f"{_name}_float32_thresholds", on_thresholds, _make, np.float32)
    add(f"{_name}_float64_thresholds", on_thresholds, _make, np.float64)
    add(f"{_name}_weighted", plain, _make, weighted=True)
    if _name != "gb":
        add(
            f"{_name}_nan",
            special,
            _make,
            [np.nan] + [np.inf, -np.inf] * (_name != "rf"),
            fill=np.nan,
        )
        add(f"{_name}_nan_unseen", special, _make, [np.nan])
    if _name != "hgb":
        add(f"{_name}_sparse", sparse, _make)
    if _name != "iso":
        add(f"{_name}_binary", plain, _make, "binary")
        add(f"{_name}_classes", plain, _make, "classes")
    if _name not in ("cat", "iso"):
        add(f"{_name}_lone_leaves", plain, _make, "constant")
for _name, _make in {
    "xgb": functools.partial(xgb, max_cat_to_onehot=1),
    "lgb": lgb,
    "hgb": hgb,
}.items():
    _rejects = _name == "xgb"
    add(f"{_name}_categories", categorical, _make, unseen=None if _rejects else "new")
    add(
        f"{_name}_integer_categories",
        categorical,
        _make,
        (9, 3, 40, 1),
        unseen=None if _rejects else 2,
    )
    add(f"{_name}_many_categories", categorical, _make, MANY)
for _name, _make in {"xgb": xgb, "lgb": lgb, "cat": cat}.items():
    add(f"{_name}_ranker", ranker, _make)

add("xgb_codes", coded, xgb, feature_types=list("qqcq"), max_cat_to_onehot=1)
add("xgb_one_hot", categorical, xgb, max_cat_to_onehot=10)
add("xgb_sentinel", special, xgb, [-999.0, -999.00001, np.nan], fill=-999.0, missing=-999.0)
add("xgb_dart", plain, xgb, booster="dart", rate_drop=0.5, one_drop=1)
add(
    "xgb_stopped",
    stopped,
    xgb,
    {"verbose": 0},
    n_estimators=40,
    early_stopping_rounds=4,
    num_parallel_tree=2,
)
add(
    "xgb_stopped_booster",
    stopped,
    xgb,
    {"verbose": 0},
    True,
    n_estimators=40,
    early_stopping_rounds=4,
)
add("xgb_forest", plain, xgb, "classes", kind="RFClassifier")
add("xgb_targets", plain, xgb, "several")
add("xgb_vector_leaves", plain, xgb, "classes", multi_strategy="multi_output_tree")
add("xgb_pruned", plain, xgb, tree_method="exact", gamma=15, max_depth=5, enable_categorical=False)
add("xgb_quantiles", plain, xgb, objective="reg:quantileerror", quantile_alpha=[0.2, 0.8])
add("xgb_unsigned_categories", unsigned_categories)
add("xgb_extreme_base_score", plain, xgb, "binary", base_score=1 - 1e-7)
add("xgb_poisson", plain, xgb, "positive", objective="count:poisson")
add("xgb_cox", plain, xgb, "positive", objective="survival:cox")
add("xgb_logitraw", plain, xgb, "binary", objective="binary:logitraw")
add("xgb_unreached_branches", unreached_branches)

add("lgb_codes", coded, lgb, {"categorical_feature": [2]})
add("lgb_ordered_categories", ordered_categories)
add("lgb_categories_beside_codes", categories_beside_codes)
add("lgb_zero_as_missing", special, lgb, [0.0, np.nan, 1e-36], fill=0.0, zero_as_missing=True)
add("lgb_nan_is_zero", special, lgb, [np.nan], fill=np.nan, use_missing=False)
add("lgb_tiny", special, lgb, [-float(np.float32(1e-35)), -1e-36, 1e-36, 2e-35], fill=0.0)
add("lgb_large_integers", large_integers)
add("lgb_dart", plain, lgb, boosting_type="dart", drop_rate=0.5, skip_drop=0)
add("lgb_forest", plain, lgb, boosting_type="rf", subsample=0.6, subsample_freq=1)
add("lgb_stopped", stopped, lgb, n_estimators=40, early_stopping_round=4)
add("lgb_sigmoid", plain, lgb, "binary", sigmoid=2.5)
add("lgb_one_against_all", plain, lgb, "classes", objective="multiclassova")
add("lgb_square_root", plain, lgb, "positive", reg_sqrt=True)
add("lgb_tweedie", plain, lgb, "positive", objective="tweedie")

_CATEGORIES = {"cat_features": ["c"], "missing": False, "unseen": "new"}
add("cat_nan_is_largest", special, cat, [np.nan], fill=np.nan, nan_mode="Max")
add("cat_one_hot", categorical, cat, one_hot_max_size=10, **_CATEGORIES)
add("cat_statistics", categorical, cat, MANY[:20], **_CATEGORIES)
add("cat_integer_statistics", categorical, cat, (9, 3, 40, 1), **_CATEGORIES | {"unseen": 2})
add("cat_depthwise_statistics", categorical, cat, MANY[:20], grow_policy="Depthwise", **_CATEGORIES)
add("cat_lossguide", plain, cat, "classes", grow_policy="Lossguide")
add("cat_lone_leaves", plain, cat, depth=0)
add("cat_empty_leaves", plain, cat, depth=7)
add("cat_targets", plain, cat, "several", loss_function="MultiRMSE")
add("cat_poisson", plain, cat, "positive", loss_function="Poisson")
add("cat_infinite_borders", infinite_borders)
add("cat_infinite_borders_nan_is_largest", infinite_borders, nan_mode="Max")
add("cat_scaled", scaled_and_shifted)

_STUMP = tree.DecisionTreeRegressor(max_depth=3, random_state=0)
add("hgb_codes", coded, hgb, categorical_features=[2])
add("hgb_poisson", plain, hgb, "positive", loss="poisson")
add("tree_classes", plain, sklearn("DecisionTree"), "classes")
add("extra_trees", plain, sklearn("ExtraTrees", n_estimators=3, max_depth=5))
add("rf_targets", plain, rf, "several")
add("gb_zero_init", plain, gb, init="zero")
add("gb_tree_init", plain, gb, init=_STUMP)
add("gb_exponential", plain, gb, "binary", loss="exponential")
add("gb_stopped", plain, gb, n_estimators=60, learning_rate=0.9, n_iter_no_change=2)
add("iso_some_columns", plain, iso, max_features=0.5, bootstrap=True)
add("ada_binary", plain, ada, "binary")
add("ada_classes", plain, ada, "classes")
add("bag_some_columns", plain, bag, estimator=_STUMP, max_features=0.75)
add("bag_repeated_columns", plain, bag, "classes", bootstrap_features=True, max_samples=6)

add("hgb_none_as_a_category", none_as_a_category, hgb)
add("rf_none_as_a_category", set_splits, none_as_a_category, rf)
for _name, _make in {
    "tree": sklearn("DecisionTree", max_depth=6),
    "extra_tree": sklearn("ExtraTree", max_depth=6),
    "rf": rf,
    "extra_trees": sklearn("ExtraTrees", n_estimators=3, max_depth=8),
}.items():
    _options = {"categorical_features": "from_dtype", "unseen": "new"}
    add(f"{_name}_set_splits", set_splits, categorical, _make, MANY[:40], **_options)
add("rf_codes_set_splits", set_splits, coded, rf, categorical_features=[2])
add("gb_init_set_splits", set_splits, members_with_categories, gb)
add("bag_set_splits", set_splits, members_with_categories, bag, max_features=3)
add(
    "ada_set_splits",
    set_splits,
    members_with_categories,
    ada,
    "classes",
    tree.ExtraTreeClassifier,
)
