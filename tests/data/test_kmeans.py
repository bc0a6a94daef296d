import math
import pickle
import types

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs

import cuexplain as cx
from cuexplain.core.device import CPU, Device, to_host
from cuexplain.data import clustering
from cuexplain.data.kmeans import _shared_out, _Space, _sums


def labels_of(X, k, **options):
    return cx.kmeans_sampling(X, k, detailed=True, **options)[2]


def inertia(X, labels):
    return sum(((X[labels == c] - X[labels == c].mean(0)) ** 2).sum() for c in np.unique(labels))


def mixed(n=2000):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "income": np.where(rng.random(n) < 0.2, np.nan, rng.lognormal(10, 1, n)),
            "single": rng.random(n, np.float32),
            "children": rng.integers(0, 5, n),
            "region": pd.Categorical(rng.choice(list("nsew"), n, p=[0.6, 0.2, 0.1, 0.1])),
            "job": pd.Series(rng.choice(["nurse", "cook", None], n)),
            "owner": rng.random(n) < 0.3,
            "cars": pd.array(rng.choice([0, 1, 2, None], n), "Int64"),
            "opened": pd.to_datetime(1_700_000_000 * 10**9 + rng.integers(0, 10**16, n)),
            "account": [f"a{i}" for i in range(n)],
            "constant": 0.1,
            "unknown": np.nan,
        }
    )


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_matrix, sparse.csr_array])
def test_centres_are_cluster_means_snapped_to_the_nearest_value(kind):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(700, 7)) * (rng.random((700, 7)) < 0.6)
    X[:, 0] = 5 + rng.random(700)
    labels = labels_of(kind(X), 6)
    means = np.array([X[labels == c].mean(0) for c in range(6)])
    exact, snapped = cx.kmeans(kind(X), 6, round_values=False), cx.kmeans(kind(X), 6)
    assert type(snapped.data) is type(kind(X))
    np.testing.assert_allclose(exact.table.numbers(), means, atol=1e-13)
    nearest = np.take_along_axis(X, abs(X[None] - means[:, None]).argmin(1), 0)
    np.testing.assert_array_equal(snapped.table.numbers(), nearest)
    np.testing.assert_allclose(snapped.weights, np.bincount(labels) / 700)


@pytest.mark.parametrize("centers", [1, 20])
def test_inertia_is_level_with_scikit_learns_best_of_several(centers):
    X = make_blobs(6000, 9, centers=centers, random_state=0)[0]
    X = (X - X.mean(0)) / X.std(0)
    assert (
        inertia(X, labels_of(X, 20)) < 1.01 * KMeans(20, n_init=3, random_state=0).fit(X).inertia_
    )


def test_units_and_offsets_do_not_matter():
    X = make_blobs(500, 4, centers=5, random_state=2)[0]
    np.testing.assert_array_equal(
        labels_of(X, 5), labels_of(X * [1e200, 1, 1e-200, 1] + [0, 1.7e9, 0, 0], 5)
    )


def test_result_depends_on_the_seed_alone():
    X = np.random.default_rng(0).normal(size=(30_000, 20))
    one, two = (cx.kmeans(X, 40, False, n_jobs=n_jobs).data for n_jobs in (1, 3))
    np.testing.assert_array_equal(one, two)
    assert (labels_of(X[:500], 9) != labels_of(X[:500], 9, random_state=1)).any()


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_frames_keep_their_kind_dtypes_and_values(library):
    frame = X = mixed()
    if library != "pandas":
        pytest.importorskip("pyarrow")
        module = pytest.importorskip(library)
        X = module.from_pandas(frame) if library == "polars" else module.table(frame)
    data = cx.kmeans(X, 30).data
    assert type(data) is type(X) and len(data) == 30
    if library == "pandas":
        pd.testing.assert_series_equal(data.dtypes, frame.dtypes)
        pd.testing.assert_frame_equal(frame, mixed())
    else:
        assert data.schema == X.schema
        data = data.to_pandas()
    for name in frame:
        assert set(data[name].dropna()) <= set(frame[name].dropna())
    assert data["unknown"].isna().all()


def test_categories_and_missing_values_keep_their_shares():
    X = mixed()
    background = cx.kmeans(X, 40)
    for share in (lambda t: t.income.isna(), lambda t: t.region == "e", lambda t: t.owner):
        assert background.weights @ share(background.data) == pytest.approx(
            share(X).mean(), abs=0.03
        )


def test_a_state_that_is_a_minority_in_every_cluster_survives():
    labels = np.repeat(np.arange(5), 10)
    states = np.concatenate([np.arange(10) < count for count in (1, 2, 4, 2, 1)]).astype(int)
    assert _shared_out(states, labels, np.full(5, 10)).tolist() == [0, 0, 1, 0, 0]


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_matrix])
def test_few_distinct_rows_come_back_exactly(kind):
    rows = np.array([[0.1, 0], [np.nan, 0], [np.inf, 3], [-np.inf, 3], [0.7, 1]])
    counts = [9000, 3000, 1, 2, 1]  # the rare ones are easily left out of a sample
    background = cx.kmeans(kind(np.repeat(rows, counts, axis=0)), 12)
    found = dict(zip(map(str, background.table.numbers()), background.weights, strict=True))
    expected = dict(zip(map(str, rows), np.divide(counts, sum(counts)), strict=True))
    assert len(background) == 5 and found == pytest.approx(expected)


def test_rare_sparse_columns_do_not_use_up_the_clusters():
    rng = np.random.default_rng(0)
    topic = rng.integers(0, 4, 800)
    common = topic[:, None] * 12 + rng.integers(0, 12, (800, 10))
    words = np.hstack([common, rng.integers(48, 9000, (800, 5))]).ravel()
    X = sparse.csr_array((np.ones(len(words)), (np.repeat(np.arange(800), 15), words)))
    assert len(set(zip(labels_of(X, 4), topic, strict=True))) == 4


def test_every_level_of_a_long_category_is_told_apart():
    names = [f"shop {i}" for i in range(60)]
    assert sorted(cx.kmeans(pd.DataFrame({"s": names * 3}), 500).data["s"]) == sorted(names)


@pytest.mark.parametrize("X", [np.full((9, 3), 0.1), np.ones((1, 3), int), np.zeros((4, 2), "f")])
def test_a_constant_table_is_one_row(X):
    data = cx.kmeans(X, 3, round_values=False).data
    np.testing.assert_array_equal(data, X[:1], strict=True)
    np.testing.assert_array_equal(cx.kmeans(sparse.csr_matrix(X), 3).data.toarray(), X[:1])


def test_rows_past_the_memory_budget_are_still_counted(monkeypatch):
    monkeypatch.setattr(clustering, "_HELD_BYTES", 4 * 3 * 100)
    X, truth = make_blobs([700, 200, 150], 3, random_state=0, cluster_std=0.1)
    assert len(set(zip(labels_of(X, 3), truth, strict=True))) == 3


def test_an_emptied_cluster_is_started_again():
    points = np.array([[0, 1, 10, 11, 20]], np.float32)
    run = clustering.Clustering(lambda rows: points[:, rows], 5, CPU, np.random.default_rng(0), 1)
    centres = run._settled(points, np.array([[0], [12], [99]], np.float32), lambda done: None)[0]
    assert sorted(centres[:, 0]) == [0.5, 10.5, 20]


def test_cumls_form():
    X = pd.DataFrame({"a": [0.0, 0, 9], 7: [1, 1, 5]})
    summary, names, labels = cx.kmeans_sampling(X, 2, detailed=True)
    assert names == ["a", 7]
    np.testing.assert_array_equal(summary.iloc[labels], X)
    pd.testing.assert_frame_equal(cx.kmeans_sampling(X, 2), summary)
    assert cx.kmeans_sampling(X["a"], 2, detailed=True)[1] == ["a"]
    summary, names, _ = cx.kmeans_sampling(np.array([1.0, 1, 4]), 2, detailed=True)
    assert sorted(summary.tolist()) == [[1], [4]] and names == ["0"]


def test_result_pickles():
    background = cx.kmeans(mixed(100), 4)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(background)).data, background.data)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((5, 2), {"k": 0}, "k must be"),
        ((5, 2), {"k": 2.5}, "k must be"),
        ((0, 2), {"k": 2}, "empty"),
        ((5, 2), {"k": 2, "device": "tpu"}, "device must be"),
    ],
)
def test_bad_input_is_named(shape, options, message):
    with pytest.raises(cx.CuexplainError, match=message):
        cx.kmeans(np.ones(shape), **options)


def test_without_numba_cuda_auto_warns_and_cuda_says_what_is_missing(cupy, monkeypatch):
    def twin(name, device, real=clustering.twin):
        if device.is_gpu:
            raise AttributeError("module 'numpy' has no attribute 'row_stack'")
        return real(name, device)

    monkeypatch.setattr(clustering, "twin", twin)
    X = make_blobs(200, 3, random_state=0)[0]
    X[::7, 1] = np.nan
    advice = r"row_stack.*numba-cuda with numpy below 2\.5"
    with pytest.warns(cx.DeviceWarning, match=advice):
        found = cx.kmeans(cupy.asarray(X), 4)
    np.testing.assert_array_equal(found.data.get(), cx.kmeans(X, 4).data)
    with pytest.raises(cx.CuexplainError, match=advice):
        cx.kmeans(X, 4, device="cuda")


def test_sparse_rows_say_that_they_stay_on_the_cpu(cupy):
    with pytest.warns(cx.DeviceWarning, match="sparse") as caught:
        cx.kmeans(sparse.csr_matrix(np.eye(4)), 2, device="cuda")
    assert caught[0].filename == __file__


@pytest.fixture
def without_numba_cuda(cupy, monkeypatch):
    """The CPU's two kernels stand in for the GPU's, so that all around them runs on the device."""
    on_cpu, gpu = clustering.twin("kmeans", CPU), Device(0)
    kernels = types.SimpleNamespace(
        distances=lambda *arrays: gpu.put(on_cpu.distances(*map(to_host, arrays))),
        assign=lambda points, centres, n_jobs: [
            gpu.put(part) for part in on_cpu.assign(to_host(points), to_host(centres), n_jobs)
        ],
    )
    monkeypatch.setattr(clustering, "twin", lambda _, device: kernels if device.is_gpu else on_cpu)


@pytest.mark.parametrize("kind", ["C", "F", "frame"])
@pytest.mark.parametrize("fits", [True, False])
def test_host_rows_stay_on_the_gpu_if_they_fit(kind, fits, without_numba_cuda, monkeypatch):
    X = make_blobs(300, 3, centers=4, random_state=0)[0] * [1, 1e-30, 1e30]
    X[::7, 1] = np.nan
    if kind == "frame":
        X = pd.DataFrame(X, columns=list("abc")).assign(kind=np.where(X[:, 0] > 0, "u", "v"))
    else:
        X = np.asarray(X, order=kind)
    wanted = cx.kmeans_sampling(X, 4, round_values=False, detailed=True, device="cpu")
    sides, embed = set(), _Space.embed

    def watched(space, rows):
        sides.add(space.device)
        return embed(space, rows)

    monkeypatch.setattr(_Space, "embed", watched)
    monkeypatch.setattr(Device, "free_bytes", lambda device: 2**30 * fits)
    found = cx.kmeans_sampling(X, 4, round_values=False, detailed=True, device="cuda")
    assert sides == {Device(0) if fits else CPU}
    assert type(found[0]) is type(X)
    pd.testing.assert_frame_equal(
        pd.DataFrame(found[0]), pd.DataFrame(wanted[0]), rtol=1e-13, atol=0
    )
    np.testing.assert_array_equal(found[2], wanted[2])


def test_a_gpus_sums_do_not_depend_on_their_order(cupy):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=1000)
    values = rng.normal(size=1000) * 1e6**labels
    first, second = (
        _sums(cupy.asarray(values[order]), cupy.asarray(labels[order]), 3).get()
        for order in (np.arange(1000), rng.permutation(1000))
    )
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(
        first, [math.fsum(values[labels == c]) for c in range(3)], rtol=1e-15
    )
