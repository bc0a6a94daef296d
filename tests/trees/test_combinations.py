"""Features made from several columns, against enumeration and CatBoost's own values."""

import dataclasses
import functools
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import VotingRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures

import cuexplain
from cuexplain import Background, TreeExplainer
from cuexplain.models import mixes
from cuexplain.models.inputs import Combination, Inputs
from cuexplain.models.links import Link
from cuexplain.models.readers import catboost_statistics
from cuexplain.shapley.tree import combined
from tests.trees import catalog
from tests.trees import enumeration as exact
from tests.trees.catalog import raw_predict
from tests.trees.enumeration import assert_close, precision

COLUMNS = 5
SETS = [(1, 2), (0, 4), (1, 2), (2, 3, 4), (0, 1, 3, 4)]  # column 4 is in no other feature
KINDS = [
    *("Borders:TargetBorderCount=3", "Buckets:TargetBorderCount=3:Prior=0.3"),
    *("BinarizedTargetMeanValue:TargetBorderCount=5", "Counter:Prior=40"),
]
CATEGORIES = ["home", "job", "flag", "town"]


class Sums(Inputs):
    """The first four columns, and then the sum of each of ``SETS`` modulo 7."""

    def matrix(self, table, features):
        return table.device.put(features_of(table.on_host().numbers())), features


def features_of(X):
    with np.errstate(invalid="ignore"):
        return np.column_stack([X[:, :4], *(X[:, list(own)].sum(axis=1) % 7 for own in SETS)])


def hand_built(seed, n_rows=5, n_background=7, n_outputs=2, link=None, credited=False):
    rng = np.random.default_rng(seed)
    plain = exact.random_ensemble(rng, 4 + len(SETS), 5, n_outputs, link)
    inputs = Sums.plain(
        COLUMNS,
        None,
        feature_column=np.array([0, 1, 2, 3, *(own[0] for own in SETS)]),
        combinations={4 + i: Combination(own, own * credited) for i, own in enumerate(SETS)},
    )

    def predict(rows):
        return exact.path_mean(plain, features_of(rows), np.ones(4 + len(SETS), bool))

    X, background = (exact.awkward_rows(rng, n, COLUMNS) for n in (n_rows, n_background))
    return dataclasses.replace(plain, inputs=inputs), predict, X, background


@pytest.mark.parametrize("seed", range(4))
def test_a_background_gives_the_exact_values_of_the_columns(seed, device):
    ensemble, predict, X, background = hand_built(seed, n_background=[1, 7, 64, 70][seed])
    weights = np.random.default_rng(0).random(len(background))
    worth = exact.background_game(predict, X, background, range(COLUMNS), weights)
    explainer = TreeExplainer(ensemble, Background(background, weights), device=device)
    assert_close(explainer.shap_values(X), exact.shapley(worth), precision(device))
    assert_close(explainer.expected_value, worth[0, 0], 1e-12)
    assert_close(explainer.banzhaf_values(X), exact.shapley(worth, True), precision(device))
    want = exact.interactions(worth)
    assert_close(explainer.shap_interaction_values(X), want, precision(device))
    got = explainer.shap_interaction_values(X, method="shapley-taylor")
    assert_close(got, exact.taylor(worth), precision(device))
    assert_close(explainer.mean_abs_interactions(X).values, abs(want).mean(0), precision(device))


@pytest.mark.parametrize("player_of", [[0, 1, 1, 2, 3], [0, 1, 2, 2, 0], [0, 0, 0, 0, 0]])
def test_groups_are_players(player_of):
    ensemble, predict, X, background = hand_built(1)
    groups = {f"g{p}": np.flatnonzero(np.equal(player_of, p)).tolist() for p in player_of}
    worth = exact.background_game(predict, X, background, player_of)
    explainer = TreeExplainer(ensemble, background, groups=groups)
    assert_close(explainer.shap_interaction_values(X), exact.interactions(worth), 1e-10)


def test_many_rows_threads_and_small_batches_change_nothing(monkeypatch):
    ensemble, predict, X, background = hand_built(2, n_rows=140, n_background=9)
    want = exact.shapley(exact.background_game(predict, X, background, range(COLUMNS)))
    assert_close(TreeExplainer(ensemble, background, n_jobs=2).shap_values(X), want, 1e-10)
    monkeypatch.setattr(combined, "_MIXES_BYTES", 1000)
    monkeypatch.setattr(mixes, "CELLS", 100)
    assert_close(TreeExplainer(ensemble, background).shap_values(X[:3]), want[:3], 1e-10)


def test_probabilities_rescale_each_background_rows_values(device):
    ensemble, predict, X, background = hand_built(3, n_outputs=1, link=Link("logistic"))
    offsets = np.arange(len(X)) / 2
    games = exact.pair_games(predict, X, background, range(COLUMNS))
    games += offsets[:, None, None]
    change, tangent = games[-1] - games[0], expit(games[0]) * expit(-games[0])
    slope = np.divide(expit(games[-1]) - expit(games[0]), change, tangent, where=abs(change) > 1e-9)
    explainer = TreeExplainer(ensemble, background, "probability", device=device)
    got = explainer.shap_values(X, base_margin=offsets)
    assert_close(got, exact.shapley((games * slope).mean(axis=2)), 1e-8)

    ensemble, predict, X, background = hand_built(3, n_outputs=3, link=Link("softmax"))
    result = TreeExplainer(ensemble, background, "probability", device=device)(X)
    assert_close(result.values.sum(axis=1) + result.base_values, softmax(predict(X), axis=1), 1e-10)


def test_without_a_background_a_combination_shares_its_value_evenly(device):
    ensemble, _, X, _ = hand_built(0, credited=True)
    worth = exact.path_game(ensemble, features_of(X), [0, 1, 2, 3, 4, 5, 4, 6, 7])
    shares = np.zeros((8, COLUMNS))
    for player, own in enumerate([(0,), (1,), (2,), (3,), *dict.fromkeys(SETS)]):
        shares[player, list(own)] = 1 / len(own)
    explainer, want = TreeExplainer(ensemble, device=device), shares.T @ exact.shapley(worth)
    assert_close(explainer.shap_values(X), want, precision(device))
    pairs = np.einsum(
        "pi,rpqk,qj->rijk", shares, exact.interactions(worth) * (1 - np.eye(8))[..., None], shares
    )
    pairs[:, range(COLUMNS), range(COLUMNS)] += want - pairs.sum(axis=2)
    assert_close(explainer.shap_interaction_values(X), pairs, precision(device))


@functools.cache
def default_catboost(name):
    rng, n = np.random.default_rng(0), 600
    codes = rng.integers([4, 3, 2, 5], size=(n, 4))
    X = pd.DataFrame(codes.astype(str), columns=CATEGORIES).astype({"job": "category", "town": int})
    X.insert(1, "pay", rng.choice([-2, -1, 1, 2, np.nan], n))
    X["age"] = rng.choice([1.0, -np.inf] if name == "infinite" else [1.0, 0.1, -1.3], n)
    y = 4 * ((codes[:, 0] + codes[:, 1]) % 2) + 5 * ((codes[:, 3] + codes[:, 2]) % 2)
    y = y + 6 * ((codes[:, 0] + (X["pay"] > 0) + (X["age"] > 0)) % 2) + rng.normal(size=n)
    kind, target, options = {
        "binary": ("Classifier", y > 7, {"nan_mode": "Max"}),
        "classes": ("Classifier", np.digitize(y, [5, 10]), {}),
        "uncertainty": ("Regressor", y, {"loss_function": "RMSEWithUncertainty"}),
        "statistics": ("Regressor", y, dict.fromkeys(["simple_ctr", "combinations_ctr"], KINDS)),
        "lossguide": ("Regressor", y, {"grow_policy": "Lossguide"}),
    }.get(name, ("Regressor", y, {}))
    options |= {"iterations": 25, "depth": 5, "max_ctr_complexity": 4, "cat_features": CATEGORIES}
    model = catalog.cat(kind, **options).fit(X, target)
    X = X[:12].copy()
    X.loc[0, "home"] = "never seen"
    return model, X


def own_values(model, X, kind="ShapValues"):
    pool = pytest.importorskip("catboost").Pool(X, cat_features=CATEGORIES)
    values = model.get_feature_importance(pool, type=kind, thread_count=1)
    return np.moveaxis(values, 1, -1) if len(getattr(model, "classes_", ())) > 2 else values


@pytest.mark.parametrize("name", ["real", "binary", "classes", "statistics", "infinite"])
def test_path_dependent_values_are_catboosts_own(name, device):
    model, X = default_catboost(name)
    explainer, want = TreeExplainer(model, device=device), own_values(model, X)
    assert explainer.ensemble.combinations
    result = explainer(X.iloc[:, ::-1])
    assert_close(result.values[:, ::-1], want[:, :-1], 2e-6)
    assert_close(result.base_values, want[:, -1], 2e-6, scale=1)


def test_path_dependent_interactions_are_catboosts_own():
    model, X = default_catboost("real")
    want = own_values(model, X, "ShapInteractionValues")[:, :-1, :-1]
    # Its diagonal leaves out what a column gets from two players that it is in, so does not add up.
    want[:, range(6), range(6)] += own_values(model, X)[:, :-1] - want.sum(axis=2)
    assert_close(TreeExplainer(model).shap_interaction_values(X), want, 2e-6)


def test_the_samples_combine_numbers_and_one_hot_values():
    combinations = TreeExplainer(default_catboost("real")[0]).ensemble.combinations.values()
    uncredited = {c for each in combinations for c in set(each.columns) - set(each.credited)}
    assert uncredited == {1, 3, 5}


@pytest.mark.parametrize(
    "name", ["real", "binary", "classes", "uncertainty", "lossguide", "infinite"]
)
def test_default_catboost_against_a_background(name):
    model, X = default_catboost(name)
    X, background = X[:4], X[4:]
    worth = exact.background_game(functools.partial(raw_predict, model), X, background, range(6))
    explainer = pickle.loads(pickle.dumps(TreeExplainer(model, background)))
    assert_close(explainer.shap_values(X.iloc[:, ::-1])[:, ::-1], exact.shapley(worth), 1e-9)
    assert_close(explainer.shap_interaction_values(X), exact.interactions(worth), 1e-9)
    result = TreeExplainer(model)(X)
    assert_close(result.values.sum(axis=1) + result.base_values, worth[-1], 1e-9)


def test_the_first_rounds_and_sparse_results_of_default_catboost():
    model, X = default_catboost("real")
    worth = exact.background_game(lambda rows: model.predict(rows, ntree_end=9), X, X[:3], range(6))
    got = TreeExplainer(model, X[:3]).shap_values(X, tree_limit=9, sparse=True)
    assert_close(got.toarray(), exact.shapley(worth), 1e-9)


def test_default_catboost_from_a_file_and_through_explainer(tmp_path):
    model, X = default_catboost("real")
    want = TreeExplainer(model, X).shap_values(X)
    model.save_model(str(tmp_path / "model.cbm"))
    assert_close(TreeExplainer(tmp_path / "model.cbm", X).shap_values(X), want, 1e-12)
    explainer = cuexplain.Explainer(model, X)
    assert explainer.method == "tree"
    assert_close(explainer.shap_values(X), want, 1e-12)
    pool = pytest.importorskip("catboost").Pool(X, cat_features=CATEGORIES)
    with pytest.raises(TypeError, match="does not give its values back"):
        TreeExplainer(model, X).shap_values(pool)


def with_ratio(rows):
    return rows.assign(ratio=rows["a"] / (1 + rows["b"].abs()), both=rows["d"] * (rows["c"] == "u"))


def numbers_through(step, model):
    return make_pipeline(make_column_transformer((step, ["a", "b", "d"])), model)


PIPELINES = {
    "ratio": lambda: make_pipeline(FunctionTransformer(with_ratio), catalog.lgb(num_leaves=20)),
    "polynomial": lambda: numbers_through(PolynomialFeatures(3), catalog.rf()),
    "components": lambda: numbers_through(PCA(), catalog.hgb()),
    "vote": lambda: VotingRegressor(
        [("a", PIPELINES["ratio"]()), ("b", numbers_through(PolynomialFeatures(3), Ridge()))]
    ),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipelines_features_of_a_few_columns(name, device):
    table, y = catalog.frame()
    model = PIPELINES[name]().fit(table, y + 5 * with_ratio(table)["ratio"])
    X, background = table[:3], table[3:9]
    worth = exact.background_game(model.predict, X, background, range(4))
    explainer = cuexplain.Explainer(model, background, device=device)
    assert_close(explainer.shap_values(X), exact.shapley(worth), precision(device))
    assert explainer.method == "tree" and explainer.ensemble.combinations
    got = explainer.shap_interaction_values(X.iloc[:, ::-1])[:, ::-1, ::-1]
    assert_close(got, exact.interactions(worth), precision(device))
    assert_close(explainer.banzhaf_values(X), exact.shapley(worth, True), precision(device))
    got = explainer.shap_interaction_values(X, method="shapley-taylor")
    assert_close(got, exact.taylor(worth), precision(device))


def test_a_linear_model_of_products_with_groups(device):
    X, y = catalog.data()
    model, weights = make_pipeline(PolynomialFeatures(3), Ridge()).fit(X, y), [1, 2, 3, 4]
    worth = exact.background_game(model.predict, X[:3], X[3:7], [0, 1, 2, 1], weights)
    options = {"groups": {"pair": [1, 3]}, "device": device}
    explainer = cuexplain.Explainer(model, Background(X[3:7], weights), **options)
    assert_close(explainer.shap_values(X[:3]), exact.shapley(worth), 1e-10)
    assert explainer.method == "linear"


def test_a_mixing_pipeline_needs_a_background():
    table, _ = catalog.frame()
    with pytest.raises(TypeError, match="mixes columns, so it needs background rows"):
        TreeExplainer(PIPELINES["ratio"]().fit(table, with_ratio(table)["ratio"]))(table)


def test_default_catboost_in_a_pipeline_or_a_list():
    (model, X), other = default_catboost("real"), default_catboost("lossguide")[0]
    turned = X.iloc[:, ::-1]
    chosen = make_column_transformer(("passthrough", list(X)), verbose_feature_names_out=False)
    known = make_pipeline(chosen.set_output(transform="pandas").fit(turned), model)
    unknown = make_pipeline(FunctionTransformer(lambda rows: rows[list(X)]).fit(turned), model)
    assert_close(TreeExplainer(known).shap_values(X), TreeExplainer(model).shap_values(X), 1e-12)
    want = TreeExplainer(model, X).shap_values(X)
    for pipeline in known, unknown:
        assert_close(TreeExplainer(pipeline, X).shap_values(X), want, 1e-12)
    for data in None, X:
        want = np.mean([TreeExplainer(each, data).shap_values(X) for each in (other, model)], 0)
        assert_close(TreeExplainer([other, model], data).shap_values(X), want, 1e-12)


def test_methods_that_need_one_column_a_feature_call_the_model():
    model, X = default_catboost("real")
    for method in (
        lambda given: cuexplain.partial_dependence(given, X, "job").average,
        lambda given: (
            cuexplain.permutation_importance(given, X, np.arange(12), scoring="r2").importances
        ),
        lambda given: cuexplain.KernelExplainer(given, X[:3]).shap_values(X[3:5]),
    ):
        assert_close(method(model), method(lambda rows: model.predict(rows)), 1e-9)


def test_names_that_collide_or_are_no_text_get_catboosts_hashes(monkeypatch):
    pytest.importorskip("catboost")
    monkeypatch.setattr(catboost_statistics, "_known_hashes", {})
    names = ["a", b"a", b"\xff\xfe", "\xe9", "", "111524", "47220"]
    want = [3489901818, 3489901818, 634347824, 468052468, 797982799, 1651280859, 1651280859]
    assert catboost_statistics.hashes(names).view(np.uint32).tolist() == want
