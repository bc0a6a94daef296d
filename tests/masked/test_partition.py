import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestRegressor

import cuexplain as cx
from cuexplain import CuexplainError, maskers
from cuexplain.core.device import to_host
from cuexplain.data.hierarchy import cluster_columns
from tests.masked.games import Recorded, linkage_of, mean_steps, orders_of

RNG = np.random.default_rng(0)
X = RNG.normal(size=(12, 6))
TREES = [((4, (0, 5)), (2, (3, 1))), (0, (1, (2, (3, (4, 5))))), ((((5, 1), 3), 0), (2, 4))]


def model(rows):
    return np.tanh(rows[:, 0] * rows[:, 1] + rows[:, 2] * rows[:, 3] * rows[:, 0]) + rows[:, 4]


def owen(function, row, background, tree):
    return mean_steps(
        lambda kept: function(np.where(kept, row, background)).mean(), orders_of(tree)
    )


@pytest.mark.parametrize("tree", TREES)
def test_values_are_the_mean_over_orders_that_keep_clusters_together(tree, device):
    background = X[2:].copy()
    background[::2, 1], background[3, 1:] = X[0, 1], X[0, 1:]  # games with fewer players
    masker = maskers.Partition(background, clustering=linkage_of(tree))
    e = cx.PartitionExplainer(model, masker, device=device)(X[:2])
    for row, values in zip(X, to_host(e.values), strict=False):
        np.testing.assert_allclose(values, owen(model, row, background, tree), atol=1e-12)
    assert not e.error_std.any()


def test_sampled_values_are_unbiased_and_keep_to_the_budget(device):
    tree, background = TREES[1], X[1:2].copy()
    background[0, 2] = X[0, 2]
    counted = Recorded(model)
    masker = maskers.Partition(background.repeat(400, axis=0), clustering=linkage_of(tree))
    explainer = cx.PartitionExplainer(counted, masker, max_evals=30, device=device)
    counted.batches.clear()
    e, truth = explainer(X[:1]), owen(model, X[0], background, tree)
    assert counted.count <= 400 * 31
    assert e.error_std[0, 0] > 0
    assert (abs(e.values[0] - truth) <= 4 * e.error_std[0] + 1e-12).all()
    assert e.values[0, 5] == pytest.approx(0, abs=1e-12)


def test_the_hierarchy_follows_names_and_groups():
    frame = pd.DataFrame(X, columns=list("abcdef"))
    forest = RandomForestRegressor(3, random_state=0).fit(frame, model(X))
    mirrored = frame.iloc[:, ::-1]
    masker = maskers.Partition(mirrored, clustering=linkage_of(TREES[0]))
    e = cx.Explainer(forest, masker)(mirrored[:1])

    def predict(rows):
        return forest.predict(pd.DataFrame(rows[:, ::-1], columns=frame.columns))

    assert e.method == "partition"
    truth = owen(predict, X[0, ::-1], X[:, ::-1], TREES[0])
    np.testing.assert_allclose(e.values[0], truth, atol=1e-9)

    masker = maskers.Partition(X, clustering=linkage_of(TREES[0]))
    explainer = cx.PartitionExplainer(model, masker, groups={"pair": [0, 5]})
    truth = mean_steps(
        lambda kept: model(np.where([*kept, kept[0]], X[0], X)).mean(),
        orders_of(((4, 0), (2, (3, 1)))),
    )
    np.testing.assert_allclose(pickle.loads(pickle.dumps(explainer)).shap_values(X[0]), truth)


def test_alike_columns_of_any_kind_are_joined_first():
    x, y = RNG.normal(size=(2, 200))
    frame = pd.DataFrame({"x": x, "y": y, "flat": 1.0, "z": -np.exp(x)})
    frame["sign"] = np.where(y > 0, "up", "down")
    frame.loc[0, "z"] = np.nan
    assert cluster_columns(frame)[:2, :2].tolist() == [[0, 3], [1, 4]]
    assert cx.PartitionExplainer(lambda rows: rows[:, 0], X[:, :1])(X[:1, :1]).values[
        0, 0
    ] == pytest.approx(X[0, 0] - X[:, 0].mean())


@pytest.mark.parametrize("clustering", ["nearness", np.zeros((5, 4)), np.zeros((2, 4))])
def test_a_bad_clustering_is_refused(clustering):
    with pytest.raises(CuexplainError, match=r"nearness|linkage matrix"):
        maskers.Partition(X, clustering=clustering)
