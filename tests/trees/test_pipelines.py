import numpy as np
import pandas as pd
import pytest
from sklearn import preprocessing as prep
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline, make_union

from cuexplain import TreeExplainer
from tests.trees import catalog
from tests.trees import enumeration as exact
from tests.trees.enumeration import assert_close


def raw_frame():
    table, y = catalog.frame()
    table["c"] = table["c"].astype(object).where(np.arange(len(table)) % 9 > 0, np.nan)
    table.loc[::7, "a"] = np.nan
    return table, y


def encoders(sparse_threshold=0):
    return make_column_transformer(
        (
            make_pipeline(
                SimpleImputer(strategy="most_frequent"), prep.OneHotEncoder(drop="first")
            ),
            ["c"],
        ),
        (
            make_pipeline(SimpleImputer(add_indicator=True), prep.StandardScaler(copy=False)),
            ["d", "a"],
        ),
        remainder="passthrough",
        sparse_threshold=sparse_threshold,
    )


def expansions():
    numbers = make_union(
        prep.KBinsDiscretizer(3, strategy="uniform"),
        prep.SplineTransformer(),
        prep.FunctionTransformer(np.tanh),
    )
    return make_column_transformer(
        (numbers, ["b", "d"]), (prep.OrdinalEncoder(encoded_missing_value=-1), ["c"])
    )


PIPELINES = {
    "dense": lambda: make_pipeline(encoders(), catalog.gb(n_estimators=12)),
    "sparse": lambda: make_pipeline(encoders(1), catalog.xgb(n_estimators=12)),
    "selected": lambda: make_pipeline(
        expansions(), "passthrough", SelectKBest(f_regression, k=9), catalog.rf()
    ),
    "frames": lambda: make_pipeline(
        make_column_transformer(
            (prep.RobustScaler(), ["d", "b"]), remainder="passthrough"
        ).set_output(transform="pandas"),
        catalog.hgb(categorical_features=["remainder__c"]),
    ),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_values_are_for_the_original_columns(name, device):
    table, y = raw_frame()
    model = PIPELINES[name]().fit(table, y)
    X, background = table[:8], table[-5:]
    worth = exact.background_game(model.predict, X, background, range(4))
    result = TreeExplainer(model, background, device=device)(X.iloc[:, ::-1])
    assert result.feature_names == list("dcba")
    assert_close(result.values[:, ::-1], exact.shapley(worth), 2e-6)
    pd.testing.assert_frame_equal(table, raw_frame()[0])


def test_a_one_hot_block_is_one_player_without_a_background():
    table, y = raw_frame()
    model = PIPELINES["dense"]().fit(table, y)
    groups = {"a": [6, 7], "c": range(5)}
    inner = TreeExplainer(model[-1], groups=groups).shap_values(model[0].transform(table))
    assert_close(TreeExplainer(model).shap_values(table), inner[:, [2, 3, 0, 1]], 1e-12)


def test_a_search_stands_for_its_best_pipeline():
    X, y = catalog.data()
    pipeline = make_pipeline(prep.StandardScaler(copy=False), catalog.rf())
    search = GridSearchCV(pipeline, {"randomforestregressor__max_depth": [1, 4]}, cv=2).fit(
        X.copy(), y
    )
    result = TreeExplainer(search)(X)
    np.testing.assert_array_equal(X, catalog.data()[0])
    assert_close(result.values.sum(axis=1) + result.base_values, search.predict(X), 1e-12)


@pytest.mark.parametrize("step", [PCA(), KNNImputer(), prep.Normalizer()])
def test_steps_that_may_mix_columns_are_refused(step):
    model = make_pipeline(step, catalog.rf()).fit(*catalog.data())
    with pytest.raises(
        TypeError, match=rf"{type(step).__name__} may mix columns.*cuexplain\.Explainer"
    ):
        TreeExplainer(model)
