import cProfile
import doctest
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression

import cuexplain as shap
from cuexplain.core.device import is_device_array, to_host
from tests.trees import enumeration as exact

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(300, 3)), columns=["a", "b c", "d"])
Y = X["a"] * X["b c"] + X["d"]
WEIGHTS = np.array([1.0, -2.0, 3.0])
LINEAR_VALUES = ((X[20:23] - X[:20].mean()) * WEIGHTS).to_numpy()
FOREST = RandomForestRegressor(3, max_depth=3, random_state=0).fit(X, Y)


@pytest.mark.parametrize("kind", ["series", "list", "tuple", "array", "polars", "arrow", "text"])
def test_sample_draws_elements_of_a_flat_collection(kind):
    numbers = list(range(300))
    flat = {
        "series": lambda: pd.Series(numbers, index=numbers[::-1]),
        "list": lambda: numbers,
        "tuple": lambda: tuple(numbers),
        "array": lambda: np.array(numbers),
        "polars": lambda: pytest.importorskip("polars").Series(numbers),
        "arrow": lambda: pytest.importorskip("pyarrow").array(numbers),
        "text": lambda: list(map(str, numbers)),
    }[kind]()
    drawn = shap.utils.sample(flat, 7)
    assert type(drawn) is (list if kind == "tuple" else type(flat))
    assert np.asarray(drawn).astype(int).tolist() == shap.sample(X, 7).index.tolist()


RENAMED = LinearRegression().fit(X.set_axis(["a", "b_c", "d"], axis=1), X @ WEIGHTS)
WRITTEN_FOR_ARRAYS = {
    "indexes": lambda Z: Z[:, 0] - 2 * Z[:, 1] + 3 * Z[:, 2],
    "reshapes": lambda Z: Z.reshape(-1, 3) @ WEIGHTS,
    "loops": lambda Z: np.array([row @ WEIGHTS for row in Z]),
    "transposes": lambda Z: Z.T[0] - 2 * Z.T[1] + 3 * Z.T[2],
    "renames all": lambda Z: (pd.DataFrame(Z, columns=list("xyz")) * WEIGHTS).sum(axis=1),
    "renames one": lambda Z: (pd.DataFrame(Z, columns=list("ayd")) * WEIGHTS).sum(axis=1),
    "renames for a model": lambda Z: RENAMED.predict(pd.DataFrame(Z, columns=["a", "b_c", "d"])),
}


@pytest.mark.parametrize("name", WRITTEN_FOR_ARRAYS)
def test_a_function_written_for_arrays_gets_arrays(name):
    explanation = shap.KernelExplainer(WRITTEN_FOR_ARRAYS[name], X[:20])(X[20:23].iloc[:, ::-1])
    np.testing.assert_allclose(explanation.values[:, ::-1], LINEAR_VALUES, atol=1e-10)
    assert explanation.feature_names == list(X)[::-1]


def test_a_function_written_for_frames_sees_nothing_else():
    seen = set()

    def function(rows):
        seen.add((type(rows), tuple(rows)))
        return pd.DataFrame(rows, columns=["d", "b c", "a"]).to_numpy() @ WEIGHTS[::-1]

    with cProfile.Profile():
        profiler = sys.getprofile()
        values = shap.ExactExplainer(function, X[:20]).shap_values(X[20:23])
        assert sys.getprofile() is profiler
    np.testing.assert_allclose(values, LINEAR_VALUES, atol=1e-10)
    assert seen == {(pd.DataFrame, tuple(X))}


def test_a_frame_that_the_function_cannot_use_is_an_error():
    with pytest.raises(ValueError, match="feature names"):
        shap.KernelExplainer(lambda Z: RENAMED.predict(Z), X[:20])
    with pytest.raises(KeyError, match="e"):
        shap.KernelExplainer(lambda Z: Z["e"], X[:20])
    with pytest.raises(shap.CuexplainError, match="'y', which the background lacks"):
        shap.KernelExplainer(lambda Z: pd.DataFrame(Z, columns=list("ayd")).a + Z.d, X[:20])


def test_data_gives_the_cover_of_path_dependent_values(device):
    real = pytest.importorskip("shap")
    rows = X[:100] * 1.3 + 0.2
    model = RandomForestRegressor(3, max_depth=3, min_samples_leaf=30, random_state=0).fit(X, Y)
    theirs = real.TreeExplainer(model, rows, feature_perturbation="tree_path_dependent")
    ours = shap.Explainer(
        model, rows.iloc[:, ::-1], feature_perturbation="tree_path_dependent", device=device
    )
    np.testing.assert_allclose(ours.shap_values(X[:9]), theirs.shap_values(X[:9]), atol=1e-5)
    np.testing.assert_allclose(ours.expected_value, model.predict(rows).mean())
    assert ours.settings()["background"][0].shape == rows.shape  # so a cache tells them apart


def test_the_training_rows_give_the_training_cover_back():
    rows = X.assign(d=pd.Categorical(RNG.choice(list("pqrstu"), 300)), a=X["a"].where(X["d"] < 1))
    y = Y + rows["d"].isin(["q", "t"]) * 3
    model = HistGradientBoostingRegressor(max_iter=4, max_depth=4).fit(rows, y)
    twice = shap.Background(pd.concat([rows, rows[:9]]), [0.5] * 9 + [1] * 291 + [0.5] * 9)
    recounted = shap.TreeExplainer(model, twice, feature_perturbation="tree_path_dependent")
    np.testing.assert_allclose(
        recounted.shap_values(rows), shap.TreeExplainer(model).shap_values(rows), atol=1e-12
    )
    few = shap.TreeExplainer(model, rows[:2], feature_perturbation="tree_path_dependent")
    np.testing.assert_allclose(few.expected_value, model.predict(rows[:2]).mean())
    np.testing.assert_allclose(
        few.shap_values(rows).sum(1) + few.expected_value, model.predict(rows)
    )


def test_shaps_attributes_and_keywords():
    explainer = shap.Explainer(FOREST, X[:20])
    assert isinstance(explainer, shap.explainers.Tree)
    assert isinstance(explainer.data, np.ndarray) and shap.GPUTreeExplainer(FOREST).data is None
    np.testing.assert_array_equal(explainer.data, X[:20])
    assert explainer.expected_value.round(2) == round(FOREST.predict(X[:20]).mean(), 2)
    for each in explainer, explainer.explainer:
        values = each.shap_values(X[:3], approximate=False, check_additivity=False)
        np.testing.assert_array_equal(each(X[:3], approximate=False).values, values)
        with pytest.raises(shap.CuexplainError, match="approximate"):
            each.shap_values(X[:3], approximate=True)


def test_links_and_output_names():
    model = LogisticRegression().fit(X, Y > 0)
    explainer = shap.Explainer(
        model.predict_proba, X[:1], link=shap.links.logit, output_names=["no", "yes"]
    )
    explanation = explainer(X[1:4])[:, :, "yes"]
    np.testing.assert_allclose(explanation.values, (X[1:4] - X.iloc[0]) * model.coef_[0])
    assert shap.links.logit.inverse(shap.links.logit(0.2)) == pytest.approx(0.2)


@pytest.mark.parametrize("kind", [shap.KernelExplainer, shap.PermutationExplainer])
def test_output_type_says_where_values_are(kind, cupy):
    rows, options = X[20:23].to_numpy(), {"is_gpu_model": False, "verbose": False}
    for output_type, given in ("cupy", rows), ("numpy", cupy.asarray(rows)):
        explainer = kind(
            model=lambda Z: Z @ WEIGHTS, data=X[:20].to_numpy(), output_type=output_type, **options
        )
        values = explainer.shap_values(given)
        assert is_device_array(values) == (output_type == "cupy")
        np.testing.assert_allclose(to_host(values), LINEAR_VALUES, atol=1e-10)


def test_shapley_taylor_values_of_any_function(device):
    def function(Z):
        return np.column_stack([Z[:, :4].prod(axis=1), np.sin(Z.sum(axis=1))])

    rows, background = RNG.integers(1, 4, (2, 3, 5)).astype(float)
    explainer = shap.ExactExplainer(function, background, device=device)
    wanted = exact.taylor(exact.background_game(function, rows, background, range(5)))
    found = explainer.shap_interaction_values(rows, method="shapley-taylor")
    np.testing.assert_allclose(found, wanted, atol=1e-10)
    with pytest.raises(shap.CuexplainError, match="method must be one of"):
        explainer.shap_interaction_values(rows, method="taylor")


def test_hclust_joins_the_columns_that_say_the_same_about_the_label():
    wide = X.assign(square=X["d"] ** 3, side=np.where(X["a"] > 0, "up", "down"))
    tree = shap.utils.hclust(wide, wide["d"] + np.sign(wide["a"]))
    assert {tuple(join) for join in tree[:2, :2]} == {(2, 3), (0, 4)}
    assert tree[1, 2] < 0.1 < 0.7 < tree[2, 2]
    assert shap.utils.hclust(X.assign(twice=2 * X["a"]))[0, :2].tolist() == [0, 3]


def test_interactions_are_ranked_from_values():
    explanation = shap.ExactExplainer(lambda Z: Z.a * Z["b c"] + Z.d, X[:5])(X)
    assert shap.approximate_interactions("a", explanation.values, X).tolist() == [1, 2, 0]
    assert shap.utils.potential_interactions(explanation[:, "b c"], explanation)[0] == 0


def test_datasets_are_shaps():
    real = pytest.importorskip("shap")
    assert shap.datasets.diabetes is real.datasets.diabetes


def test_docstring_examples():
    assert doctest.testmod(shap.utils)[0] == 0
