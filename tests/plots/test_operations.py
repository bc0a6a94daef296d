"""What shap's code does with an Explanation."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cuexplain import CuexplainError, Explanation
from cuexplain.data.schema import Field
from cuexplain.explain.trends import Trend


@pytest.fixture
def classes():
    values = np.random.default_rng(0).normal(size=(5, 2, 3))
    X = pd.DataFrame({"a": np.arange(5.0), "b": list("vwxyz")})
    return Explanation(values, [0.0, 1, 2], X, output_names=list("pqr"), scale="margin")


def test_arithmetic_moves_values_and_base_but_never_the_data(small):
    for result, values, base in (
        (small * 100, small.values * 100, 1000),
        (np.float64(2) * small, small.values * 2, 20),
        (1 - small, 1 - small.values, -9),
        (-small / 2, -small.values / 2, -5),
        (small + small[:, ::-1], small.values * 2, 20),
        (small - small.mean(0), small.values - small.values.mean(0), 0),
        (small * np.array([[1], [3]]), small.values * [[1], [3]], [10, 30]),
    ):
        assert_allclose(result.values, values)
        assert_allclose(result.base_values, base)
        assert result[0, "home"].data == "own"
    assert (small * [1, 2, 3]).base_values is None
    sampled = small.replaced(error_std=np.ones((2, 3)))
    assert_allclose((sampled * -2).error_std, 2)
    assert (sampled + sampled).error_std is None
    for other, cause in (
        (small.replaced(scale="probability"), "one scale"),
        (small[:1], "does not fit"),
        (small.replaced(feature_names=list("abc")), "Only one"),
        ([1, 2], "does not fit"),
    ):
        with pytest.raises(CuexplainError, match=cause):
            small + other


def test_numpy_functions(small):
    assert np.abs(small).mean(0).values.tolist() == [1, 3, 0.5]
    assert np.mean(abs(small), axis=0).tolist() == [1, 3, 0.5]
    assert np.concatenate([small, small]).shape == (4, 3)
    assert np.isfinite(small).all() and np.exp(small).scale == "exp of log-odds"


def test_arithmetic_stays_on_a_device(cupy):
    e = Explanation(cupy.asarray([[1.0, -2], [3, 4]]), 1.0)
    result = np.abs((e - e.mean(0)) * np.array([[1], [2]]))
    assert result.device.is_gpu and result.to_host().values.tolist() == [[1, 3], [2, 6]]


def test_orders(small):
    order = small.abs.mean(0).argsort
    assert order.tolist() == [2, 0, 1] and order.flip.values.tolist() == [1, 0, 2]
    assert small[:, order[-1]].feature_names == "income"
    assert small[:, order.flip[:2]].feature_names == ["income", "age"]
    assert Explanation.abs.max(0).apply(small).values.tolist() == [1, 4, 0.5]
    assert Explanation.min(0).apply(small).values.tolist() == small.values.min(0).tolist()
    assert Explanation.hclust().apply(small).tolist() == small.hclust().tolist()


@pytest.mark.parametrize("count", [30, 1500])
def test_hclust_puts_like_rows_together(count, monkeypatch):
    monkeypatch.setattr("cuexplain.explain.ordering._MOST_CLUSTERED", 100)
    rng = np.random.default_rng(0)
    kind = rng.integers(0, 3, count)
    order = Explanation(np.eye(3)[kind] + rng.normal(0, 0.05, (count, 3))).hclust()
    assert sorted(order) == list(range(count)) and np.count_nonzero(np.diff(kind[order])) == 2


def test_percentile_and_sample(classes):
    assert_allclose(classes.percentile(30, 0).values, np.percentile(classes.values, 30, 0))
    assert classes.percentile(30).values == np.percentile(classes.values, 30)
    assert classes[:, "a", 0].percentile(25).data == 1
    drawn = np.random.RandomState(3).choice(5, 2, replace=False)
    assert_array_equal(classes.sample(2, random_state=3).values, classes.values[drawn])


def test_cohorts():
    X = pd.DataFrame({"job": list("aabbcc"), "age": [1, 9, 1, 9, 1, np.nan]})
    e = Explanation(np.array([[0.0, 0, 9, 9, 0, 0], [0, 1, 0, 0, 0, 1]]).T, 0.0, X)
    found = {name: part.index.tolist() for name, part in e.cohorts(3).items()}
    assert found == {
        "job = b": [2, 3],
        "job != b & age < 5": [0, 4],
        "job != b & age >= 5 or missing": [1, 5],
    }
    means = e.cohorts(["y", "y", "x", "x", "y", None]).abs.mean(0)
    assert [(k, part.values[0]) for k, part in means.items()] == [("x", 9), ("y", 0), (None, 0)]
    with pytest.raises(CuexplainError, match="6 rows but cohorts"):
        e.cohorts([1, 2])


def test_assigning_values_and_data(classes):
    values = classes.values
    classes.values = classes.values[:, :, 1]
    classes.base_values = classes.base_values[:, 1]
    classes.data = pd.DataFrame({"b": list("VWXYZ"), "a": range(10, 15)})
    row = classes[2]
    assert (row.axes, row.base_values, row.data.tolist()) == (("feature",), 1, [12, "X"])
    assert_array_equal(row.values, values[2, :, 1])
    with pytest.raises(ValueError, match="read-only"):
        classes.data[0, 0] = 1
    with pytest.raises(CuexplainError, match="cannot replace"):
        classes.values = np.ones(7)


def test_display_data_follows_slices(classes):
    classes.display_data = np.array([[f"row {i}", "text"] for i in range(5)], object)
    assert classes[3, :, 1].display_data.tolist() == ["row 3", "text"]
    assert classes[3, "a"].data == 3 and b"row 4" not in pickle.dumps(classes[3])


def test_wrapping_an_explanation_renames_a_copy(small):
    renamed = Explanation(small, feature_names=list("abc"))
    assert renamed[0, "c"].data == "own" and small.feature_names[0] == "age"


def test_one_row_with_several_outputs(classes):
    for data, names in ((classes.data[0], None), (None, ["a", "b"])):
        row = Explanation(classes.values[0], [0, 1, 2], data, names)
        assert row.axes == ("feature", "output") and row[:, 2].base_values == 2


def test_each_rows_own_class(classes):
    best = (classes.values.sum(1) + classes.base_values).argmax(1)
    rows = np.arange(5)
    for e in (
        classes.predicted(),
        classes.predicted(np.take(list("pqr"), best)),
        classes[rows, :, best],
    ):
        assert_array_equal(e.values, classes.values[rows, :, best])
        assert_array_equal(e.base_values, best)
    assert classes[[0, 1], :, [0, 1]].shape == (2, 2, 2)
    assert classes[0, :, Explanation.argsort.flip[:1]].shape == (2, 1)


def test_weights_count_as_repeated_rows_and_relativities_multiply():
    values, weights = np.random.default_rng(0).normal(size=(30, 2)), np.arange(30) % 4
    e = Explanation(values, 1.0, scale="log of the prediction")
    pd.testing.assert_frame_equal(
        e.summary(sample_weight=weights, relativities=True),
        e[np.repeat(np.arange(30), weights)].summary(relativities=True),
    )
    assert_allclose(e.to_frame(relativities=True).prod(axis=1), np.exp(values.sum(1)))
    with pytest.raises(CuexplainError, match="log scale"):
        e.replaced(scale="probability").to_frame(relativities=True)


def test_directions():
    rng = np.random.default_rng(0)
    x = rng.normal(size=500)
    for values, words in (
        (x - 5, "higher values raise it"),  # whatever the sign of the mean
        (-1.0 * (x > 1.3), "higher values lower it"),
        (x**2, "both ways"),
        (rng.normal(size=500), "no steady direction"),
    ):
        assert Trend.of(x, Field("float"), values).direction == words


def test_notebooks_get_a_table(small, classes, binary):
    page = small.replaced(feature_names=["<b>x", "income", "home"])[0]._repr_html_()
    assert "&lt;b&gt;x" in page and "1500.5" in page and "total 13.50" in page
    assert "Showing output lost" in binary._repr_html_()
    assert "Showing output" in classes[0]._repr_html_() and small[:, 0]._repr_html_() is None


def test_a_categorys_order_is_kept_in_a_file(tmp_path):
    X = pd.DataFrame({"a": pd.Categorical(["x"], ordered=True), "b": pd.Categorical(["x"])})
    Explanation([[1.0, 2]], 0, X).save(tmp_path / "e.parquet")
    assert [f.is_ordered for f in Explanation.load(tmp_path / "e.parquet").fields] == [True, False]
