import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from cuexplain import Explanation
from cuexplain.data.players import Players
from cuexplain.data.table import as_table

VALUES = np.arange(12.0).reshape(3, 2, 2) - 4


@pytest.fixture
def explanation():
    frame = pd.DataFrame({"income": [1.0, 2.0, 3.0], "job": ["a", None, "b"]}, index=[7, 8, 9])
    players = Players.of(frame.columns)
    base = np.array([0.25, 0.75])
    return Explanation.of(as_table(frame), players, VALUES, base, output_names=["no", "yes"])


def test_slices_keep_every_part_in_step(explanation):
    row = explanation[2, :, "yes"]
    assert (row.values.tolist(), row.base_values, row.index) == ([5, 7], 0.75, 9)
    assert (row.data.tolist(), row.output_names) == ([3.0, "b"], "yes")
    job = explanation[[2, 0], "job"]
    assert (job.feature_names, job.data.tolist(), job.shape) == ("job", ["b", "a"], (2, 2))
    assert explanation[..., 1].base_values.tolist() == [0.75] * 3
    assert explanation[np.array([True, False, True])].index.tolist() == [7, 9]
    assert explanation[0, "job", 0].data == "a"
    assert len(list(explanation)) == 3


def test_reductions_and_frames(explanation):
    np.testing.assert_array_equal(explanation.abs.mean(0).values, abs(VALUES).mean(0))
    frame = explanation.to_frame()
    assert frame.columns.tolist() == ["income:no", "income:yes", "job:no", "job:yes"]
    assert frame.loc[9, "job:no"] == 6
    summary = explanation[..., 1].summary()
    assert summary["feature"].tolist() == ["job", "income"]
    assert summary["mean"].tolist() == [3, 1]


def test_data_is_a_copy():
    rows = np.ones((2, 2))
    result = Explanation(np.zeros((2, 2)), 0.0, rows)
    rows[:] = 5
    assert result.data.sum() == 4


def test_sparse_data_stays_sparse_until_one_row_is_taken():
    result = Explanation(np.zeros((2, 2)), 0.0, scipy.sparse.csr_array(np.eye(2)))
    assert scipy.sparse.issparse(result.data)
    assert result[1].data.tolist() == result[:, 1].data.tolist() == [0, 1]


def test_device_results_stay_on_the_device(cupy):
    table = as_table(cupy.asarray(np.ones((3, 2))))
    result = Explanation.of(table, Players.of(table.labels), VALUES, np.zeros(2))
    assert result[1:, 0, 1].abs.values.get().tolist() == [1, 5]
    assert result.to_host().values.tolist() == VALUES.tolist()


def test_a_series_as_the_index_is_taken_by_position():
    labels = pd.Series(["x", "y", "z"], index=[2, 1, 0])
    assert Explanation(np.ones((3, 2)), index=labels)[[0, 2]].to_frame().index.tolist() == [
        "x",
        "z",
    ]


def test_a_pickled_slice_holds_only_its_own_rows():
    index = pd.MultiIndex.from_arrays([["ada", "secret label"], [1, 2]])
    rows = pd.DataFrame({"job": ["cook", "secret job"], "pay": [1.0, 2.0]}, index)
    stored = pickle.dumps(Explanation([[1.0, 2.0], [3.0, 4.0]], 0.0, rows)[:1])
    assert b"secret" not in stored
    assert pickle.loads(stored).data.tolist() == [["cook", 1.0]]
