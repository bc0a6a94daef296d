import datetime
import decimal
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from cuexplain import CuexplainError, Explanation
from cuexplain.core.files import replacing
from cuexplain.explain import storage

parquet = pytest.importorskip("pyarrow.parquet")
VERSION_1 = Path(__file__).parents[1] / "fixtures" / "explanation_v1.parquet"


def counting(*shape):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape) / 8


def rich():
    """The explanation in the version 1 fixture."""
    data = pd.DataFrame(
        {
            "income": [1.5, np.nan, np.inf],
            "job": ["nurse", None, "看護師"],
            "grade": pd.Categorical([3, 1, 3], [1, 2, 3]),
            "band": pd.cut([1, 5, 9], [0, 4, 10]),
            "mixed": [decimal.Decimal("1.10"), "x", datetime.date(2020, 1, 2)],
            "opened": np.array(["2020-01-01", "NaT", "2021-05-05"], "M8[s]"),
            "seen": (np.array([1, 2, 3]) + 1_700_000_000 * 10**9).astype("M8[ns]"),
            "id": [2**60 + 1, 2**60 + 2, 5],
            "base_value": [True, False, True],
        }
    )
    data.index = pd.MultiIndex.from_arrays([[7, 7, 8], ["a", "b", "a"]], names=["bank", None])
    return Explanation(
        counting(3, 9, 2),
        counting(3, 2),
        data,
        output_names=[np.int64(4), False],
        error_std=counting(3, 9, 2) / 2,
        scores=counting(3, 2) + 1,
        completeness_error=counting(3, 2) - 1,
        method="kernel",
        scale="probability",
        background_size=40,
    )


def assert_same(found, expected):
    for name in vars(expected).keys() - {"encoded", "fields"} | {"data"}:
        one, other = getattr(found, name), getattr(expected, name)
        assert type(one) is type(other), name
        if isinstance(other, pd.Index):
            pd.testing.assert_index_equal(one, other, exact=True)
        elif sparse.issparse(other):
            np.testing.assert_array_equal(one.toarray(), other.toarray(), strict=True)
        elif isinstance(other, np.ndarray) and other.dtype != object:
            np.testing.assert_array_equal(one, other, strict=True)
        else:
            assert repr(one) == repr(other), name


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.parquet"


def round_trip(explanation, path):
    explanation.save(path)
    loaded = Explanation.load(path)
    assert_same(loaded, explanation)
    return loaded


S = np.s_


@pytest.mark.parametrize(
    "key",
    [
        S[:],
        0,
        S[:0],
        S[::-2],
        S[:, "job"],
        S[:, "opened"],
        S[..., 1],
        S[:, :0],
        S[2, 1, 0],
        S[1, 0],
    ],
    ids=str,
)
def test_slices_come_back_whole(key, path):
    round_trip(rich()[key], path)


@pytest.mark.parametrize(
    "make",
    [
        lambda: rich().abs.mean(0),
        lambda: rich().sum(1),
        lambda: rich().max(None),
        lambda: Explanation(counting(4, 3, 3).astype(np.float32), 0.5, counting(4, 3)),
        lambda: Explanation(counting(4, 3, 3, 2), counting(2))[:, 1],
        lambda: Explanation(counting(4, 3, 3, 2), counting(2))[:, :, 1],
        lambda: Explanation(counting(2, 3000), 1.0, counting(2, 3000)),
        lambda: Explanation(counting(2, 3000), 1.0, counting(2, 3000))[:0],
        lambda: Explanation(counting(2, 3), feature_names=["a", "a", "A"], index=["x", "y"]),
        lambda: Explanation(counting(2, 3), feature_names=[1, (2, "b"), None], index=np.arange(2)),
        lambda: Explanation(counting(3, 4), 0, sparse.csr_matrix(np.eye(3, 4, 2, np.float32))),
        lambda: Explanation(counting(3, 4), 0, sparse.csr_array(np.eye(3, 4, 9)))[1:],
        lambda: Explanation(
            counting(2, 3, 4, 5),
            0,
            counting(2, 3, 4, 5),
            axes=["row", "feature", "position", "position"],
        ),
    ],
)
def test_every_shape_comes_back_whole(make, path):
    round_trip(make(), path)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(9, 0, -3, name="n"),
        pd.Index(["a", None, "c"]),
        pd.Index(["a", "b", "c"], dtype=object),
        pd.Index([1, "1", (1, 2)], tupleize_cols=False),
        pd.Index([1, None, 2**60 + 1], dtype="Int64"),
        pd.Index([0.5, np.nan, 2]),
        pd.date_range("2024-03-30", periods=3, tz="Europe/Paris", unit="s"),
        pd.to_timedelta([1, None, 3], unit="s"),
        pd.period_range("2024-01", periods=3, freq="M"),
        pd.interval_range(0, 3),
        pd.CategoricalIndex([2, 1, 2], [3, 2, 1], ordered=True),
    ],
    ids=lambda index: str(index.dtype),
)
def test_every_index_comes_back_whole(index, path):
    explanation = Explanation(counting(3, 2), index=index)
    round_trip(explanation, path)
    round_trip(explanation[2], path)


def test_device_arrays_come_back_on_the_host(cupy, path):
    explanation = Explanation(cupy.asarray(counting(3, 2)), cupy.ones(3), cupy.ones((3, 2)))
    explanation.save(path)
    assert_same(Explanation.load(path), explanation.to_host())


def test_version_1_stays_readable():
    assert_same(Explanation.load(VERSION_1), rich())


def test_other_tools_see_an_ordinary_table(path):
    rich()[..., 1].save(path)
    table = parquet.read_table(path).to_pydict()
    assert table["income"] == [0.125, 2.375, 4.625]
    assert table["base_value_"] == [0.125, 0.375, 0.625]  # a feature has the plain name
    assert table["data.job"] == ["nurse", None, "看護師"]
    assert table["data.opened"][:2] == [datetime.datetime(2020, 1, 1), None]
    assert table["index.bank"] == [7, 7, 8]


def test_a_slice_holds_no_text_from_other_rows(path):
    loaded = round_trip(rich()[2], path)
    assert b"nurse" not in path.read_bytes()
    assert loaded.fields[2].levels.tolist() == [1, 2, 3]


def test_foreign_and_newer_files_are_named(path, monkeypatch):
    path.write_text("a,b\n1,2\n")
    with pytest.raises(CuexplainError, match="not a Parquet file"):
        Explanation.load(path)
    pd.DataFrame({"a": [1]}).to_parquet(path)
    with pytest.raises(CuexplainError, match="not a saved explanation"):
        Explanation.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT_VERSION", 2)
        rich().save(path)
    with pytest.raises(CuexplainError, match=r"version 2.*Upgrade"):
        Explanation.load(path)


def test_damage_is_refused_or_harmless(path):
    explanation = Explanation(counting(5, 2), 1.0, index=pd.Index(list("abcde")))
    explanation.save(path)
    whole, refused = path.read_bytes(), 0
    for position in range(0, len(whole), 7):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 4]) + whole[position + 1 :])
        try:
            assert_same(Explanation.load(path), explanation)
        except CuexplainError:
            refused += 1
    assert refused > 100
    path.write_bytes(whole[:-20])
    with pytest.raises(CuexplainError, match="damaged"):
        Explanation.load(path)


def test_a_label_that_needs_pickle_is_refused(path):
    with pytest.raises(CuexplainError, match="without pickle"):
        Explanation(counting(1, 1, 2), output_names=[object(), 1]).save(path)
    assert not path.exists()


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(path):
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert path.read_text() == "old" and list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="POSIX permissions")
def test_new_files_get_usual_permissions_and_replaced_ones_keep_theirs(path):
    usual, link = path.with_name("usual"), path.with_name("link")
    usual.touch()
    rich().save(path)
    assert path.stat().st_mode == usual.stat().st_mode
    path.chmod(0o600)
    link.symlink_to(path)
    rich()[:1].save(link)
    assert path.stat().st_mode & 0o777 == 0o600 and len(Explanation.load(path)) == 1


def test_a_target_that_cannot_be_a_file_is_named(tmp_path):
    with pytest.raises(IsADirectoryError, match="is a folder"):
        rich().save(tmp_path)
    with pytest.raises(FileNotFoundError, match="no folder"):
        rich().save(tmp_path / "absent" / "saved.parquet")
