import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from cuexplain import CuexplainError
from cuexplain.data.features import Features
from cuexplain.data.players import Players
from cuexplain.data.schema import Schema
from cuexplain.data.table import as_table

pl = pytest.importorskip("polars")
pa = pytest.importorskip("pyarrow")


def awkward_frame():
    return pd.DataFrame(
        {
            "float": [1.5, np.nan, 3.0],
            "single": np.array([0.1, 0.2, 0.3], np.float32),
            "int": [1, 2, 3],
            "identifier": [2**60 + 1, 2**60 + 2, 5],
            "flag": [True, False, True],
            "nullable": pd.array([1, None, 3], "Int32"),
            "nullable flag": pd.array([True, None, False], "boolean"),
            "text": pd.array(["b", None, "é"], "string"),
            "category": pd.Categorical(["y", "x", None], ["z", "y", "x"]),
            "time": pd.to_datetime(["2020-01-01", None, "2021-05-06"]),
            "zoned": pd.to_datetime(["2020-01-01", None, "2021-05-06"]).tz_localize("Asia/Tokyo"),
            "precise": pd.to_datetime([1700000000000000001, 1700000000000000002, 3]),
            "span": pd.to_timedelta([1, None, 3], unit="D"),
        }
    )


def round_trip(native, rows):
    table = as_table(native)
    schema = pickle.loads(pickle.dumps(Schema.of(table)))
    return schema.decode(schema.encode(table)[rows])


def test_pandas_rows_come_back_with_their_dtypes():
    frame = awkward_frame().assign(objects=pd.Series(["a", np.nan, "b"], dtype=object))
    want = frame.iloc[[2, 1, 1, 0]].reset_index(drop=True)
    pd.testing.assert_frame_equal(round_trip(frame, [2, 1, 1, 0]), want)


def test_polars_rows_come_back_with_their_dtypes():
    frame = pl.from_pandas(awkward_frame()).with_columns(
        enum=pl.Series(["b", None, "a"], dtype=pl.Enum(["c", "b", "a"])),
        date=pl.col("time").dt.date(),
    )
    got = round_trip(frame, [2, 1, 0])
    assert got.schema == frame.schema
    assert got.equals(frame[[2, 1, 0]])


def test_arrow_rows_come_back_with_their_dtypes():
    table = pa.Table.from_pandas(awkward_frame())
    got = round_trip(pa.concat_tables([table, table]), [2, 1, 3])
    assert got.schema.types == table.schema.types
    assert got.to_pylist() == table.take([2, 1, 0]).to_pylist()


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, bool, object])
def test_arrays_come_back_with_their_dtype(dtype):
    array = np.array([[1, 0], [0, 1]], dtype)
    got = round_trip(array, [1, 0])
    assert got.dtype == dtype
    np.testing.assert_array_equal(got, array[::-1])


def test_sparse_rows_come_back_sparse():
    got = round_trip(scipy.sparse.csc_array(np.eye(3)), [2, 0])
    np.testing.assert_array_equal(got.toarray(), np.eye(3)[[2, 0]])


def test_a_value_that_the_dtype_cannot_hold_is_kept():
    schema = Schema.of(as_table(pd.DataFrame({"a": [1], "b": pd.array([1], "Int8")})))
    assert schema.decode(np.array([[2.5, 300.0]])).to_numpy().tolist() == [[2.5, 300.0]]


def test_levels_are_matched_by_name_and_new_ones_are_added():
    first = as_table(pd.DataFrame({"c": pd.Categorical(["a", "b"])}))
    second = as_table(pl.DataFrame({"c": ["new", "b"]}))
    schema = Schema.of(first).widened(second)
    assert schema.encode(second).ravel().tolist() == [2, 1]
    assert schema.decode(np.array([[2.0], [0.0]]))["c"].tolist() == ["new", "a"]


def test_a_long_integer_is_never_rounded_silently():
    schema = Schema.of(as_table(np.array([[0]])))
    with pytest.raises(CuexplainError, match=r"past 2\*\*53"):
        schema.encode(as_table(np.array([[2**60 + 1]])))


def test_times_in_another_unit_are_converted():
    times = pd.DataFrame({"t": pd.to_datetime(["2020-01-01"])})
    schema = Schema.of(as_table(times.astype("M8[s]")))
    assert schema.encode(as_table(times.astype("M8[ns]")))[0, 0] == 1577836800


def test_device_arrays_stay_on_the_device(cupy):
    got = round_trip(cupy.asarray(np.eye(2, dtype=np.float32)), [1])
    assert got.get().tolist() == [[0, 1]]


def test_columns_are_matched_by_name():
    table = as_table(pd.DataFrame(columns=["c", "a", "b"]))
    assert Features("abc", 3).order(table).tolist() == [1, 2, 0]
    with pytest.raises(CuexplainError, match="lacks 'd' and has surplus 'c'"):
        Features("abd", 3).order(table)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "'a' repeats"),
        (np.zeros((2, 2, 2)), "shape"),
        ([[1, 2], [3]], "same number"),
        ("rows.csv", "not str"),
        (pl.LazyFrame({"a": [1]}), "lazy"),
        ([[1.0, "high"]], "numeric but holds 'high'"),
        (np.ones((1, 1), complex), "complex"),
    ],
)
def test_bad_tables_name_their_fault(data, message):
    with pytest.raises(CuexplainError, match=message):
        as_table(data).numbers()


def test_players_follow_the_callers_column_order():
    players = Players.of(["a", "b", "c"], {"ends": ["a", 2]})
    seen, ours = players.seen_from(np.array([1, 0, 2]))
    assert (players.names, seen.names, ours.tolist()) == (["ends", "b"], ["b", "ends"], [1, 0])
    assert seen.of_column.tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"g": ["a"], "h": ["a"]}, "in groups"),
        ({"g": []}, "empty"),
        ({"g": ["z"]}, "no column 'z'"),
        ({"b": ["a"]}, "named as a column"),
    ],
)
def test_bad_groups_name_their_fault(groups, message):
    with pytest.raises(CuexplainError, match=message):
        Players.of(["a", "b"], groups)


def test_an_integer_that_is_both_a_label_and_another_position_is_refused():
    with pytest.raises(CuexplainError, match="labels as text"):
        Players.of(["1", "2", "3"], {"g": [1, 2]})
    assert Players.of(["1", "2", "3"], {"g": ["1", "2"]}).of_column.tolist() == [0, 0, 1]
    assert Players.of(["0", "1", "2"], {"g": [1, 2]}).of_column.tolist() == [0, 1, 1]
    with pytest.raises(CuexplainError, match="must list column names"):
        Players.of(["a"], {"g": None})


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_a_long_integer_beside_a_gap_keeps_its_digits(library):
    cells, module = [2**60 + 3, None, 2**60 + 1], pytest.importorskip(library)
    column = pd.array(cells, "Int64") if library == "pandas" else cells
    table = as_table(
        getattr(module, "table" if library == "pyarrow" else "DataFrame")({"id": column})
    )
    schema = Schema.of(table)
    assert as_table(schema.decode(schema.encode(table))).frame.to_arrow()["id"].to_pylist() == cells
