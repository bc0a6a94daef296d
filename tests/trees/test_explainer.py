"""Shapes, tables, errors, and use from threads and processes."""

import copy
import multiprocessing
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.linear_model import LinearRegression

import cuexplain
from cuexplain import Background, CuexplainError, TreeExplainer
from cuexplain.core import device as devices
from tests.trees import catalog
from tests.trees import enumeration as exact
from tests.trees.catalog import CASES
from tests.trees.enumeration import assert_close, precision


@pytest.fixture(scope="module")
def named():
    X, y = catalog.data()
    table = pd.DataFrame(X, columns=["age", "net income", "debt", "term"])
    return catalog.rf(max_depth=7).fit(table, y), table


@pytest.mark.parametrize(("name", "outputs"), [("gb_binary", ()), ("rf_binary", (2,))])
@pytest.mark.parametrize("with_background", [False, True])
def test_shapes(name, outputs, with_background, device):
    model, X = CASES[name]()
    explainer = TreeExplainer(model, X if with_background else None, device=device)
    assert np.shape(explainer.expected_value) == outputs
    assert isinstance(explainer.expected_value, np.ndarray if outputs else float)
    for rows, leading in [(X, (16,)), (X[0], ()), (X[:0], (0,))]:
        assert explainer.shap_values(rows).shape == (*leading, 4, *outputs)
        result = explainer(rows, interactions=True)
        assert result.shape == (*leading, 4, 4, *outputs)
        assert np.shape(result.base_values) == (*leading, *outputs)


def test_columns_are_matched_by_name(named, device):
    model, table = named
    groups = {"money": ["net income", "debt"]}
    explainer = TreeExplainer(model, table.iloc[:9, [1, 0, 3, 2]], groups=groups, device=device)
    straight, mirrored = (
        explainer(rows, interactions=True) for rows in (table[:5], table.iloc[:5, ::-1])
    )
    assert mirrored.feature_names == ["term", "money", "age"]
    assert_close(mirrored.values[:, ::-1, ::-1], straight.values, 1e-12)
    assert_close(
        TreeExplainer(model, table[:9], groups=groups).shap_values(table[:5]),
        straight.values.sum(2),
        1e-12,
    )


def test_a_model_without_names_takes_them_from_the_background_or_the_rows(named):
    _, table = named
    model = catalog.rf().fit(table.to_numpy(), catalog.data()[1])
    explainer = TreeExplainer(model, table[:9])
    assert_close(
        explainer.shap_values(table.iloc[:, ::-1])[:, ::-1], explainer.shap_values(table), 1e-12
    )
    by_name = TreeExplainer(model, groups={"g": ["age", "debt"]}).shap_values(table)
    assert_close(
        by_name, TreeExplainer(model, groups={"g": [0, 2]}).shap_values(table.to_numpy()), 0
    )


def test_lightgbm_matches_names_with_spaces(named):
    _, table = named
    model = catalog.lgb().fit(table, catalog.data()[1])
    explainer = TreeExplainer(model, groups={"money": ["net income", "debt"]})
    assert_close(
        explainer.shap_values(table.iloc[:, ::-1])[:, ::-1], explainer.shap_values(table), 1e-12
    )


@pytest.mark.parametrize(
    "name", ["xgb_categories", "lgb_categories", "hgb_categories", "cat_statistics", "rf_nan"]
)
def test_every_kind_of_table_gives_the_same_values(name):
    pl, pa = pytest.importorskip("polars"), pytest.importorskip("pyarrow")
    model, X = CASES[name]()
    explainer = TreeExplainer(model)
    want, table = explainer.shap_values(X), pd.DataFrame(X).rename(columns=str)
    text = table.astype({"c": object}) if "c" in table else table
    kinds = [pl.from_pandas(table), pa.Table.from_pandas(table), pl.from_pandas(text), text]
    for rows in [
        *kinds,
        table.convert_dtypes(),
        text.to_numpy(object),
        text.to_numpy(object).tolist(),
    ]:
        assert_close(TreeExplainer(model).shap_values(rows), want, 1e-12)
    assert_close(explainer.shap_values(table.iloc[5]), want[5], 1e-12)


def test_array_layouts_and_dtypes(named, device):
    model, table = named
    X = table.to_numpy().round()
    explainer = TreeExplainer(model, device=device)
    want = explainer.shap_values(np.ascontiguousarray(X))
    strided = np.repeat(X, 2, axis=1)[:, ::2]
    for rows in (
        np.asfortranarray(X),
        strided,
        X.astype(np.int8),
        X.astype(np.float16),
        scipy.sparse.coo_array(X),
    ):
        assert_close(explainer.shap_values(rows), want, 0)


def test_xgboost_with_rows_that_it_misreads_or_renames():
    xgboost = pytest.importorskip("xgboost")
    X, y = catalog.data()
    table = pd.DataFrame(X, columns=pd.MultiIndex.from_product([["a", "b"], ["x", "y z"]]))
    model = xgboost.XGBRegressor(n_estimators=3).fit(table, y)
    want = TreeExplainer(model).shap_values(X)
    assert_close(TreeExplainer(model).shap_values(X.astype(">f8")), want, 0)
    assert_close(TreeExplainer(model).shap_values(scipy.sparse.csr_array(X)), want, 0)
    assert_close(TreeExplainer(model).shap_values(table.iloc[:, ::-1]), want[:, ::-1], 0)


def test_a_background_worked_through_in_brief_calls_gives_the_same(named, monkeypatch):
    model, table = named
    whole = TreeExplainer(model, table)
    want = whole.shap_values(table)
    for module in ("kernels.quadrature", "shapley.tree.interventional"):
        monkeypatch.setattr(f"cuexplain.{module}.BRIEF_STEPS", 100)
    explainer = TreeExplainer(model, table)
    assert_close(explainer.shap_values(table), want, 1e-14)
    assert explainer.expected_value == pytest.approx(whole.expected_value, abs=1e-14)


def test_wide_sparse_rows_are_never_made_dense():
    X = scipy.sparse.random_array((200, 200_000), density=1e-4, random_state=0, format="csr")
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)  # for SciPy 1.14
    model = catalog.rf(max_features=1000).fit(X, np.arange(200))
    explainer = TreeExplainer(model)
    explainer.shap_values(X[:9])
    tracemalloc.start()
    values = explainer.shap_values(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.05 * values.nbytes
    assert_close(values.sum(axis=1) + explainer.expected_value, model.predict(X), 1e-12)


@pytest.mark.parametrize("name", ["gb_binary", "rf_binary"])
@pytest.mark.parametrize("with_background", [False, True])
def test_sparse_results_are_the_dense_ones(name, with_background, device, monkeypatch):
    monkeypatch.setattr("cuexplain.shapley.tree.summaries._BATCH_BYTES", 400)
    model, X = CASES[name]()
    explainer = TreeExplainer(model, X[:1] if with_background else None, device=device)
    for rows, limit in [(X, None), (X[:3], 2), (X[:0], None)]:
        want = np.atleast_3d(explainer.shap_values(rows, tree_limit=limit))
        got = explainer.shap_values(rows, tree_limit=limit, sparse=True)
        assert isinstance(got, list) == (name == "rf_binary")
        for part, dense in zip(got if isinstance(got, list) else [got], want.T, strict=True):
            assert (part.format, part.shape) == ("csr", (len(rows), 4))
            assert part.data.all()
            assert_close(part.toarray(), dense.T, precision(device))


def test_sparse_results_follow_the_callers_columns(named):
    model, table = named
    explainer, shuffled = TreeExplainer(model, dtype="float32"), table.iloc[:9, [2, 0, 3, 1]]
    got = explainer.shap_values(shuffled, sparse=True)
    assert got.dtype == np.float32
    assert_close(got.toarray(), explainer.shap_values(shuffled), 1e-6)


def test_sparse_results_take_no_memory_for_unused_features():
    width = 200_000  # dense, these rows would take 32 GB
    stump = exact.ensemble_of([(width - 1, 0.5, True, (1, 0.0), (3, 1.0))], width)
    X = scipy.sparse.csr_array(([1.0], ([7], [width - 1])), (20_000, width))
    got = TreeExplainer(stump).shap_values(X, sparse=True)
    assert got.indices.tolist() == [width - 1] * 20_000
    assert_close(got.data, (np.arange(20_000) == 7) - 0.75, 1e-12)


def test_cells_past_two_to_the_32():
    """Only the pages that are written take memory."""
    from cuexplain.kernels.cpu.scatter import scatter
    from cuexplain.kernels.layout import plan_layout

    width = 2**26 + 1
    mapping = pytest.importorskip("mmap")
    flags = mapping.MAP_PRIVATE | mapping.MAP_ANONYMOUS | getattr(mapping, "MAP_NORESERVE", 0x4000)
    out = np.frombuffer(mapping.mmap(-1, 4 * 70 * width, flags), np.float32).reshape(70, width)
    layout = plan_layout(np.array([width - 1]), np.array([0]), (width, 1))
    scatter(np.arange(96.0).reshape(1, 1, 1, 96), layout, out, np.zeros((70, 1)))
    assert out.size > 2**32
    assert out[:, -1].tolist() == list(range(70))


@pytest.mark.parametrize("with_background", [False, True])
def test_batches_and_threads_change_nothing(named, with_background, monkeypatch):
    model, table = named
    monkeypatch.setattr("cuexplain.kernels.cpu.chunks._THREAD_STEPS", 1)
    monkeypatch.setattr("cuexplain.shapley.tree.engine._SLAB_BYTES", 8 * 1100)
    X = np.tile(table.to_numpy(), (5, 1))
    data = X[:50] if with_background else None
    want = TreeExplainer(model, data, n_jobs=1).shap_values(X[:300])
    explainer = TreeExplainer(model, data, n_jobs=3)
    assert_close(explainer.shap_values(X), np.tile(want, (5, 1)), 1e-13)
    sizes = [1, 2, 5, 33, 129, 300] * 3
    with ThreadPoolExecutor(4) as pool:
        for size, got in zip(
            sizes, pool.map(lambda n: explainer.shap_values(X[:n]), sizes), strict=True
        ):
            assert_close(got, want[:size], 1e-13)


@pytest.mark.parametrize("with_background", [False, True])
def test_device_rows_stay_on_the_device_and_repeat_bit_for_bit(named, with_background, cupy):
    model, table = named
    X = table.to_numpy()
    explainer = TreeExplainer(model, cupy.asarray(X[:20]) if with_background else None)
    first, second = (explainer.shap_values(cupy.asarray(X)) for _ in range(2))
    assert isinstance(first, cupy.ndarray)
    assert max(getattr(cupy, "downloaded", [0])) < X.nbytes / 2
    np.testing.assert_array_equal(first.get(), second.get())
    assert_close(first, explainer.shap_values(X), precision("cuda"))
    on_cpu = TreeExplainer(model, explainer.background, device="cpu")(cupy.asarray(X))
    assert isinstance(on_cpu.values, cupy.ndarray)
    assert_close(on_cpu.values, explainer.shap_values(X), 1e-12)


def test_host_rows_stream_through_a_small_gpu(named, cupy, monkeypatch):
    model, table = named
    monkeypatch.setattr("cuexplain.kernels.cuda.chunks._PINNED_BYTES", 20_000)
    monkeypatch.setattr("cuexplain.kernels.cuda.grid.SHARED_BYTES", 0)
    monkeypatch.setattr("cuexplain.kernels.cuda.grid._SPILL_BYTES", 1)
    got = TreeExplainer(model, device="cuda").shap_values(table)
    assert_close(got, TreeExplainer(model).shap_values(table), precision("cuda"))


def test_subnormal_values_keep_their_order(device):
    ensemble = exact.ensemble_of([(0, 1e-42, True, (1, 0.0), (1, 2.0))], 1)
    values = TreeExplainer(ensemble, device=device).shap_values(np.float32([[0], [1e-43], [1e-41]]))
    assert values.ravel().tolist() == [-1, -1, 1]


_FORK = """
import multiprocessing, numpy as np, cuexplain
from sklearn.ensemble import HistGradientBoostingRegressor
X = np.random.default_rng(0).normal(size=(5000, 4))
model = HistGradientBoostingRegressor(max_iter=20).fit(X, X[:, 0])
explainer = cuexplain.TreeExplainer(model, n_jobs=2)
want = explainer.shap_values(X)
def explain(_):
    return explainer.shap_values(X)
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert np.allclose(pool.apply_async(explain, [0]).get(60), want)
"""


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_works_after_fork_though_openmp_has_run(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    subprocess.run([sys.executable, "-c", _FORK], check=True)


def test_importing_needs_no_optional_library():
    optional = (
        "catboost cupy dask duckdb lightgbm matplotlib pandas polars pyarrow shap torch xgboost"
    )
    code = "import sys; from cuexplain import TreeExplainer\n"
    code += f"print(*sys.modules.keys() & {optional.split()})"
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.strip()
        == b""
    )


def test_tree_limit_explains_the_first_rounds():
    X, y = catalog.data("classes")
    short, long = (catalog.gb("Classifier", n_estimators=n).fit(X, y) for n in (2, 5))
    assert_close(
        TreeExplainer(long).shap_values(X, tree_limit=2), TreeExplainer(short).shap_values(X), 1e-12
    )


def test_later_changes_to_the_background_do_not_reach_the_explainer(named):
    model, table = named
    background = table.to_numpy()[:9].copy()
    explainer, want = (
        TreeExplainer(model, background),
        TreeExplainer(model, background).shap_values(table),
    )
    background[:] = 0
    assert_close(explainer.shap_values(table), want, 0)


def test_a_model_that_disagrees_with_our_reading_raises_every_time(named, device):
    model, table = copy.deepcopy(named)
    explainer = TreeExplainer(model, device=device)
    for member in model.estimators_:
        member.tree_.value[:] += 1e-3
    for _ in range(3):
        with pytest.raises(CuexplainError, match="the model itself predicts"):
            explainer.shap_values(table[:1])
    assert explainer.shap_values(table[:1], check_additivity=False).shape == (1, 4)


def test_repeated_single_rows_rarely_call_the_model(named, monkeypatch):
    model, table = copy.deepcopy(named)
    explainer, calls, predict = TreeExplainer(model), [], model.predict
    monkeypatch.setattr(model, "predict", lambda rows: calls.append(rows) or predict(rows))
    for row in table.to_numpy()[:100]:
        explainer.shap_values(row)
    assert len(calls) == 7
    explainer.shap_values(np.full(4, np.nan))
    assert len(calls) == 8


def test_values_that_miss_by_a_little_raise(named, device, monkeypatch):
    from cuexplain.kernels import quadrature

    rules = quadrature.gauss_rules
    slip = 1 + (1e-7 if device == "cpu" else 1e-3)
    monkeypatch.setattr(quadrature, "gauss_rules", lambda *a: rules(*a) * [[1], [slip]])
    with pytest.raises(CuexplainError, match="more than rounding"):
        TreeExplainer(named[0], device=device).shap_values(named[1])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: catalog.xgb(booster="gblinear", max_depth=None, enable_categorical=False),
            "gblinear",
        ),
        (lambda: catalog.lgb(linear_tree=True), "linear_tree"),
        (lambda: catalog.gb(init=LinearRegression()), "its init, a LinearRegression"),
        (lambda: catalog.bag(estimator=LinearRegression()), "members are LinearRegression"),
        (catalog.ada, "weighted median"),
        (LinearRegression, "not a sum of trees"),
    ],
)
def test_other_models_are_refused_with_a_way_forward(make, message):
    with pytest.raises(TypeError, match=rf"{message}.*cuexplain\.Explainer"):
        TreeExplainer(make().fit(*catalog.data()))


@pytest.mark.parametrize("make", [catalog.xgb, catalog.lgb, catalog.cat, catalog.rf, catalog.hgb])
def test_unfitted_models_are_refused(make):
    with pytest.raises(ValueError, match="not fitted"):
        TreeExplainer(make())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, t: TreeExplainer(len), "not a tree model"),
        (
            lambda m, t: TreeExplainer(m).shap_values(t.to_numpy()[:, :3]),
            "3 columns but the model has 4",
        ),
        (lambda m, t: TreeExplainer(m).shap_values(t.drop(columns="debt")), "lacks 'debt'"),
        (lambda m, t: TreeExplainer(m).shap_values(t.assign(id=1)), "surplus 'id'"),
        (lambda m, t: TreeExplainer(m).shap_values(t.assign(age="old")), "'age' must be numeric"),
        (lambda m, t: TreeExplainer(m).shap_values(t.assign(age=np.inf)), "'age' holds infinity"),
        (lambda m, t: TreeExplainer(m).shap_values(t, tree_limit=0), "tree_limit"),
        (lambda m, t: TreeExplainer(m, t[:0]), "background is empty"),
        (lambda m, t: TreeExplainer(m, t.drop(columns="debt")), "background.*lacks 'debt'"),
        (lambda m, t: TreeExplainer(m, Background(t[:2], [1, -1])), "negative"),
        (lambda m, t: TreeExplainer(m, t, "log_loss").shap_values(t), "needs the true labels"),
        (lambda m, t: TreeExplainer(m, t, "log_loss").shap_values(t, [1]), "one label for each"),
        (lambda m, t: TreeExplainer(m, t, "probability"), "has no probability"),
        (lambda m, t: TreeExplainer(m, model_output="log_loss"), "needs background"),
        (lambda m, t: TreeExplainer(m, model_output="odds"), "model_output must be"),
        (lambda m, t: TreeExplainer(m, feature_perturbation="interventional"), "needs background"),
        (lambda m, t: TreeExplainer(m, groups={"g": ["dept"]}), "Did you mean 'debt'"),
        (lambda m, t: TreeExplainer(m, device="tpu"), "device must be"),
        (lambda m, t: TreeExplainer(m, dtype="int8"), "dtype must be"),
        (lambda m, t: TreeExplainer(m, n_jobs=0), "n_jobs"),
        (
            lambda m, t: TreeExplainer(m).shap_values(np.broadcast_to(0.0, (10**12, 4))),
            "does not fit",
        ),
    ],
)
def test_bad_input_names_its_cause(named, call, message):
    with pytest.raises(CuexplainError, match=message) as caught:
        call(*named)
    assert isinstance(caught.value, (ValueError, TypeError))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("xgb_categories", "new", "'new', which the model rejects"),
        ("lgb_categories", 3, "3, which the model rejects"),
        ("cat_statistics", np.nan, "missing value, which CatBoost rejects"),
    ],
)
def test_a_category_that_the_library_rejects_is_named(name, value, message):
    model, X = CASES[name]()
    with pytest.raises(CuexplainError, match=message):
        TreeExplainer(model).shap_values(X.assign(c=value))


@pytest.mark.skipif(devices.gpu_problem() is None, reason="there is a GPU")
def test_cuda_without_a_gpu_says_what_is_missing(named):
    with pytest.raises(cuexplain.CuexplainError, match=r"CuPy|driver"):
        TreeExplainer(named[0], device="cuda")
