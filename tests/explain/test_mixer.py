import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from cuexplain.core.device import is_device_array, to_host
from cuexplain.core.errors import InputError
from cuexplain.data.table import as_table
from cuexplain.explain import mixer as mixing
from cuexplain.explain.mixer import Mixer
from cuexplain.models.predictor import Predictor


def mixer_of(model, data, device="auto", **options):
    return Mixer(Predictor(model, **options), as_table(data), device)


def crossing(mixer, first, second, masks):
    blocks = [to_host(block) for *_, block in mixer.cross_blocks(first, second, masks)]
    lines = np.concatenate([block.reshape(-1, block.shape[2]) for block in blocks])
    return lines.reshape(len(first), len(second), -1)


@pytest.fixture(params=[7, 1000])
def batch_rows(request, monkeypatch):
    for limit in ("_CPU_BATCH", "_GPU_BATCH"):
        monkeypatch.setattr(mixing, limit, (2**20, request.param))
    return request.param


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_mixed_rows_are_those_of_numpy_where(device, batch_rows, dtype):
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(11, 5)).astype(dtype), rng.normal(size=(4, 5)).astype(dtype)
    masks, others = rng.random((11, 5)) < 0.5, rng.integers(4, size=11)

    def echo(rows):
        assert rows.dtype == dtype and isinstance(rows, np.ndarray) and len(rows) <= batch_rows
        return rows

    mixer = mixer_of(echo, first, device)
    crossed = np.where(masks, first[:, None], second[others])
    check = np.testing.assert_array_equal
    check(to_host(mixer.predict(first)), first)
    check(crossing(mixer, first, second[others], masks), crossed)
    check(crossing(mixer, first, second, masks[0]), np.where(masks[0], first[:, None], second))
    paired = mixer.paired(second, first, masks, others)
    check(to_host(paired), np.where(masks, second[others], first))
    paired = mixer.paired(second, first[:1], masks[0], others)
    check(to_host(paired), np.where(masks[0], second[others], first[0]))


def test_threads_build_the_same_rows():
    rng = np.random.default_rng(0)
    first, masks = rng.normal(size=(201, 40)), rng.random((201, 40)) < 0.5
    mixer = Mixer(Predictor(lambda rows: rows), as_table(first), n_jobs=3)
    assert (crossing(mixer, first, first, masks) == np.where(masks, first[:, None], first)).all()


@pytest.mark.parametrize("kind", [np.asarray, pd.DataFrame])
def test_a_gpu_model_gets_rows_that_never_left_the_device(cupy, kind):
    data = np.arange(12.0).reshape(4, 3)

    def total(rows):
        assert is_device_array(rows)
        return rows.sum(axis=1)

    mixer = mixer_of(total, kind(data), is_gpu_model=True)
    getattr(cupy, "downloaded", []).clear()
    [(_, _, predictions)] = mixer.cross_blocks(data, data, np.array([True, False, False]))
    assert not getattr(cupy, "downloaded", [])
    assert (to_host(predictions)[..., 0] == data[:, :1] + data[:, 1:].sum(axis=1)).all()


def test_a_host_model_gets_host_rows_of_device_data(cupy):
    data = cupy.asarray(np.eye(3))
    mixer = mixer_of(lambda rows: np.asarray(rows)[:, 0], data, is_gpu_model=False)
    assert mixer.predict(mixer.encode(as_table(data))).ravel().tolist() == [1, 0, 0]


def test_frames_keep_their_dtypes_and_new_levels():
    data = pd.DataFrame({"town": ["a", None], "kind": pd.Categorical(["x", "y"]), "age": [1, 2]})
    X, seen = data.iloc[:1].assign(town="new"), []
    mixer = mixer_of(lambda rows: seen.append(rows) or rows["age"], data).widened(as_table(X))
    crossing(mixer, mixer.encode(as_table(X)), mixer.encode(as_table(data)), np.array([1, 0, 0]))
    pd.testing.assert_frame_equal(seen[0], data.assign(town="new"))


def test_narrowed_sparse_rows_come_back_whole_with_their_stored_zeros():
    data = scipy.sparse.csr_matrix(([1.0, 0.0, 3.0], [5, 70, 900], [0, 2, 3]), shape=(2, 1000))
    mixer, _ = mixer_of(len, data).narrowed(as_table(data))
    rows = mixer.model_rows(mixer.encode(as_table(data)))
    assert rows.shape == data.shape and rows.indptr.tolist() == [0, 2, 3]
    assert rows.indices.tolist() == [5, 70, 900] and rows.data.tolist() == [1, 0, 3]


def test_a_model_that_overwrites_its_rows_harms_nothing():
    def careless(rows):
        rows *= 2
        return rows

    data = np.ones((2, 2))
    assert (mixer_of(careless, data).predict(data) == 2).all() and (data == 1).all()


def test_positions_out_of_range_are_refused():
    data = np.ones((2, 2))
    with pytest.raises(InputError, match="from 0 to 1"):
        mixer_of(len, data).paired(data, data[:1], np.ones(2), np.array([2]))


def first_column(values, dtype, library="pandas"):
    if library == "polars":
        pl = pytest.importorskip("polars")
        return pl.DataFrame({"a": pl.Series(values, dtype=dtype and getattr(pl, dtype))})
    if library == "pandas on arrow":
        dtype = pd.ArrowDtype(pytest.importorskip("pyarrow").type_for_alias(dtype))
    frame = pd.DataFrame({"a": pd.Series(values, dtype=dtype)})
    return frame.to_numpy() if library == "numpy" else frame


def as_the_model_gets(rows, data):
    mixer = mixer_of(len, data).widened(as_table(rows))
    return mixer.model_rows(mixer.encode(as_table(rows)))


def cells(table):
    column = table[:, 0] if isinstance(table, np.ndarray) else table["a"]
    return str(column.dtype), [repr(cell) for cell in column]


@pytest.mark.parametrize(
    ("background", "values", "dtype", "library"),
    [
        (["x", None], ["y", None], object, "pandas"),
        (["x"], ["y", None], object, "numpy"),
        ([1.5], [None], object, "numpy"),
        ([2007], [2008, None], object, "pandas"),
        ([True, np.nan], [False, np.nan], object, "pandas"),
        ([None], ["y", None], object, "pandas"),
        ([None], ["y", None], "string", "pandas"),
        (["x", None], ["y", None], "string", "pandas on arrow"),
        ([None], ["y", None], "String", "polars"),
        ([1.0], [2.0, np.nan], "Float64", "polars"),
        ([1.0], [2.0, None], "Float64", "polars"),
    ],
)
def test_the_model_gets_the_very_cells_that_were_given(background, values, dtype, library):
    data, X = (first_column(column, dtype, library) for column in (background, values))
    assert cells(as_the_model_gets(data, data)) == cells(data)
    assert cells(as_the_model_gets(X, data)) == cells(X)


def test_a_background_column_without_values_takes_any():
    X = first_column(["y"], object)
    assert cells(as_the_model_gets(X, first_column([np.nan], float))) == cells(X)
    X = first_column([1.5], None, "polars")
    assert cells(as_the_model_gets(X, first_column([None], None, "polars"))) == cells(X)


def test_values_that_would_change_in_the_backgrounds_dtype_are_refused():
    time = pd.Timestamp("2020-01-01")
    for pair in itertools.permutations([5.0, time, time.tz_localize("UTC"), time - time], 2):
        with pytest.raises(InputError, match="the background's holds"):
            as_the_model_gets(*(first_column([cell], None) for cell in pair))
    with pytest.raises(InputError, match="cannot hold"):
        as_the_model_gets(*(first_column([cell], None, "polars") for cell in (1, "x")))
