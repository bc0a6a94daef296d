import numpy as np
import pandas as pd
import pytest

from cuexplain import CuexplainError, accumulated_local_effects, partial_dependence
from examples.credit_data import make_credit


def test_small_case_by_hand(device):
    X = np.array([[0, 1], [1, 3], [2, 10], [2, 20], [np.nan, 99]])
    effect = accumulated_local_effects(lambda x: x[:, 0] * x[:, 1], X, 0, device=device)
    assert effect.grid.tolist() == [0, 1, 2]
    np.testing.assert_allclose(effect.average, np.array([0, 2, 17]) - 9)


def test_stays_near_the_data_where_partial_dependence_does_not():
    X = make_credit(2000)[0]

    def model(rows):  # wild only where spending is far from what income implies
        gap = abs((rows["income"] - 60) / 15 - (rows["spending"] - 30) / 7)
        return 2 * rows["income"] + 1000 * (gap > 2.5)

    effect = accumulated_local_effects(model, X, "income")
    np.testing.assert_allclose(effect.average, 2 * (effect.grid - X["income"].mean()), atol=1e-9)
    assert np.diff(partial_dependence(model, X, "income").average).min() < 0


def test_categories_step_between_those_that_are_alike():
    size = {"a": 0.0, "b": 10.0, "c": 5.0, None: 15.0}
    X = pd.DataFrame({"kind": pd.Series([*size] * 3, dtype=object), "size": [*size.values()] * 3})

    def model(rows):
        usual = rows["kind"].fillna("none").map({**size, "none": 15.0})
        assert (abs(usual - rows["size"]) <= 5).all()
        return np.c_[usual, rows["size"]]

    effect = accumulated_local_effects(model, X, "kind")
    assert effect.grid.tolist() == [*size]
    np.testing.assert_allclose(effect.average, np.c_[[-7.5, 2.5, -2.5, 7.5], np.zeros(4)])


def test_ordered_categories_keep_their_order():
    X = pd.DataFrame({"grade": pd.Categorical([*"abc"], ordered=True), "x": [0.0, 9.0, 1.0]})
    effect = accumulated_local_effects(lambda r: r["grade"].cat.codes * r["x"], X, "grade")
    np.testing.assert_allclose(np.diff(effect.average), [4.5, 5])


@pytest.mark.parametrize("categorical", [(), [0]])
def test_device_data(cupy, categorical):
    X = np.random.default_rng(0).integers(0, 4, (50, 2)).astype(float)
    effect = accumulated_local_effects(
        lambda x: 3 * x[:, 0] + x[:, 1], cupy.asarray(X), 0, categorical=categorical
    )
    np.testing.assert_allclose(effect.average.get(), 3 * (np.arange(4) - X[:, 0].mean()))


def test_constant_column_and_empty_bin():
    X = np.array([[1.0, 0], [1.0, 9]])
    assert accumulated_local_effects(lambda x: x[:, 0], X, 0).average.tolist() == [0]
    with pytest.raises(CuexplainError, match=r"from 1\.0 to 2\.0"):
        accumulated_local_effects(lambda x: x[:, 1], X, 1, grid=[0, 1, 2, 9])
