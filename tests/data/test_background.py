import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import cuexplain as cx
from cuexplain.data.background import as_background

ROWS = np.arange(600.0).reshape(300, 2)


def test_weights_are_shares_and_rows_are_copied():
    rows = ROWS[:3].copy()
    background = cx.Background(rows, [2, 0, 6])
    rows[:] = -1
    np.testing.assert_array_equal(background.data, ROWS[:3])
    np.testing.assert_allclose(background.weights, [0.25, 0, 0.75])
    np.testing.assert_allclose(cx.Background(ROWS[:2], [1e308, 1e308]).weights, 0.5)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1], "shape"),
        ([1, -1], "negative"),
        ([0, 0], "zero"),
        ([1, np.nan], "finite"),
        (["a", "b"], "numbers"),
    ],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(cx.CuexplainError, match=message):
        cx.Background(ROWS[:2], weights)


def test_a_background_is_needed_once_and_not_empty():
    for data, masker, message in [
        (None, None, "needs"),
        (ROWS, ROWS, "both"),
        (ROWS[:0], None, "empty"),
    ]:
        with pytest.raises(cx.CuexplainError, match=message):
            as_background(data, masker)


@pytest.mark.parametrize("kind", [np.asarray, pd.DataFrame, sparse.csr_matrix])
def test_sample_draws_distinct_whole_rows(kind):
    drawn = cx.sample(kind(ROWS), 50)
    rows = cx.Background(drawn).table.numbers()
    assert type(drawn) is type(kind(ROWS)) and len(set(rows[:, 0])) == 50
    np.testing.assert_array_equal(rows, cx.sample(ROWS, 50))
    np.testing.assert_array_equal(rows[:, 1], rows[:, 0] + 1)
    assert (rows != cx.sample(ROWS, 50, random_state=1)).any()


def test_sample_of_more_than_there_is_gives_everything(cupy):
    np.testing.assert_array_equal(cx.sample(cupy.asarray(ROWS), 1000).get(), ROWS)


def test_independent_keeps_every_row_unless_asked_and_weights_follow_their_rows():
    assert len(as_background(None, cx.maskers.Independent(ROWS))) == 300
    masker = cx.maskers.Independent(cx.Background(ROWS, ROWS[:, 1]), max_samples=20)
    assert len(masker) == 20
    np.testing.assert_allclose(masker.weights, masker.data[:, 1] / masker.data[:, 1].sum())


def test_weights_stay_with_their_rows_without_a_seed():
    weighted = cx.Background(ROWS, ROWS[:, 1])
    some = cx.maskers.Independent(weighted, 5, random_state=None)
    np.testing.assert_allclose(some.weights, some.data[:, 1] / some.data[:, 1].sum())


@pytest.mark.parametrize("summarise", [cx.sample, cx.kmeans])
def test_a_bad_seed_is_named(summarise):
    with pytest.raises(cx.CuexplainError, match="random_state"):
        summarise(ROWS, 3, random_state=-1)
