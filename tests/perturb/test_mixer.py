import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from cuexplain.core.device import is_device_array, to_host
from cuexplain.core.errors import InputError
from cuexplain.core.table import as_table
from cuexplain.models.predictor import Predictor
from cuexplain.perturb import mixer as mixing
from cuexplain.perturb.mixer import Mixer


def mixer_of(model, data, device="auto", **options):
    return Mixer(Predictor(model, **options), as_table(data), device)


@pytest.fixture(params=[7, 1000])
def batch_rows(request, monkeypatch):
    for limit in ("_CPU_BATCH", "_GPU_BATCH"):
        monkeypatch.setattr(mixing, limit, (2**20, request.param))
    return request.param


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_mixed_rows_are_those_of_numpy_where(device, batch_rows, dtype):
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(11, 5)).astype(dtype), rng.normal(size=(4, 5)).astype(dtype)
    masks, others, weights = rng.random((11, 5)) < 0.5, rng.integers(4, size=11), rng.random(11)

    def echo(rows):
        assert rows.dtype == dtype and isinstance(rows, np.ndarray) and len(rows) <= batch_rows
        return rows

    mixer = mixer_of(echo, first, device)
    crossed = np.where(masks, first[:, None], second[others])
    check = np.testing.assert_array_equal
    check(to_host(mixer.predict(first)), first)
    check(to_host(mixer.cross(first, second, masks, others)), crossed)
    check(to_host(mixer.cross(first, second, masks[0])), np.where(masks[0], first[:, None], second))
    paired = mixer.paired(first, second, masks, second_rows=others)
    check(to_host(paired), np.where(masks, first, second[others]))
    paired = mixer.paired(first[:1], second, masks[0], second_rows=others)
    check(to_host(paired), np.where(masks[0], first[0], second[others]))
    mean = mixer.cross_mean(first, second, masks, others, weights)
    np.testing.assert_allclose(to_host(mean), np.average(crossed, 0, weights))


def test_threads_build_the_same_rows():
    rng = np.random.default_rng(0)
    first, masks = rng.normal(size=(201, 40)), rng.random((201, 40)) < 0.5
    mixer = Mixer(Predictor(lambda rows: rows), as_table(first), n_jobs=3)
    assert (mixer.cross(first, first, masks) == np.where(masks, first[:, None], first)).all()


@pytest.mark.parametrize("kind", [np.asarray, pd.DataFrame])
def test_a_gpu_model_gets_rows_that_never_left_the_device(cupy, kind):
    data = np.arange(12.0).reshape(4, 3)

    def total(rows):
        assert is_device_array(rows)
        return rows.sum(axis=1)

    mixer = mixer_of(total, kind(data), is_gpu_model=True)
    getattr(cupy, "downloaded", []).clear()
    predictions = mixer.cross(data, data, np.array([True, False, False]))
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
    mixer.cross(mixer.encode(as_table(X)), mixer.encode(as_table(data)), np.array([1, 0, 0]))
    pd.testing.assert_frame_equal(seen[0], data.assign(town="new"))


def test_narrowed_sparse_rows_come_back_whole_with_their_stored_zeros():
    data = scipy.sparse.csr_matrix(([1.0, 0.0, 3.0], [5, 70, 900], [0, 2, 3]), shape=(2, 1000))
    mixer = mixer_of(len, data).narrowed(np.array([5, 70, 900]))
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
        mixer_of(len, data).cross(data, data, np.ones(2), np.array([2]))
