import os
import signal
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier

import cuexplain
from cuexplain.core.errors import InputError, InputTypeError
from cuexplain.dask import shap_values, summary
from cuexplain.explain.jobs import Shared

da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
# Workers cannot import a test module, so its classes travel whole.
pytest.importorskip("cloudpickle").register_pickle_by_value(sys.modules[__name__])

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(240, 4)), columns=list("abcd"), index=np.arange(240) * 3 + 7)
y = X.a * X.b + X.c


@pytest.fixture(scope="module")
def boosted():
    return cuexplain.TreeExplainer(GradientBoostingRegressor(n_estimators=10).fit(X, y))


@pytest.fixture(scope="module")
def forest():
    labels = np.array(["low", "mid", "top"])[np.digitize(y, [-0.5, 0.5])]
    return cuexplain.TreeExplainer(RandomForestClassifier(5, max_depth=4).fit(X, labels))


class Watched:
    """Logs each unpickling and call. With ``dies``, the fourth call kills its own process."""

    def __init__(self, explainer, folder, dies=False):
        self.inner, self.folder, self.dies = explainer, folder, dies

    def log(self, name):
        with Path(self.folder, name).open("a") as file:
            file.write(f"{os.getpid()}\n")
        return len(Path(self.folder, name).read_text().split())

    def __setstate__(self, state):
        vars(self).update(state)
        self.log("loads")

    def __call__(self, rows):
        return self.inner(rows)

    def shap_values(self, rows, **options):
        if self.log("calls") >= 4 and self.dies and not Path(self.folder, "deaths").exists():
            self.log("deaths")
            os.kill(os.getpid(), signal.SIGKILL)
        return self.inner.shap_values(rows, **options)


def test_frame_keeps_partitions_index_and_column_order(client, boosted):
    frame = dd.from_pandas(X[list("dbca")], npartitions=5)
    values = shap_values(boosted, frame)
    assert values.divisions == frame.divisions
    pd.testing.assert_frame_equal(values.compute(), boosted(X[list("dbca")]).to_frame())


def test_array_with_several_outputs_and_split_columns(client, forest):
    array = da.from_array(X.to_numpy(), chunks=((100, 0, 140), (3, 1)))
    values = shap_values(forest, array)
    assert values.chunks == ((100, 0, 140), (4,), (3,))
    assert_allclose(values.compute(), forest.shap_values(X), atol=1e-12)


def test_function_matches_its_closed_form(client):
    background = X[:10]
    explainer = cuexplain.KernelExplainer(lambda rows: 2 * rows.a + rows.c**2, background)
    values = shap_values(explainer, dd.from_pandas(X, npartitions=3)).compute()
    assert_allclose(values.a, 2 * (X.a - background.a.mean()), atol=1e-9)
    assert_allclose(values.c, X.c**2 - (background.c**2).mean(), atol=1e-9)
    assert_allclose(values[["b", "d"]], 0, atol=1e-9)


def test_sampled_values_do_not_depend_on_partitions():
    rows = rng.normal(size=(12, 14))
    explainer = cuexplain.KernelExplainer(lambda x: np.sin(x.sum(axis=1)), rows[:3])
    values = shap_values(explainer, da.from_array(rows, chunks=(5, 14)), nsamples=100)
    assert_allclose(values.compute(), explainer.shap_values(rows, nsamples=100), atol=1e-10)


def test_is_lazy_and_unpickled_once_on_each_worker(client, boosted, tmp_path):
    values = shap_values(Watched(boosted, tmp_path), dd.from_pandas(X, npartitions=24))
    assert not list(tmp_path.iterdir())
    values.compute()
    calls = (tmp_path / "calls").read_text().split()
    assert len(calls) == 24
    assert sorted((tmp_path / "loads").read_text().split()) == sorted(set(calls))
    assert str(os.getpid()) not in calls


@pytest.mark.parametrize("kind", ["frame", "array"])
def test_summary_weighs_uneven_partitions(client, forest, kind):
    frame = dd.from_pandas(X, npartitions=12)
    frame, rows = frame[frame.a > 1.6], X[X.a > 1.6]
    found = summary(forest, frame if kind == "frame" else frame.to_dask_array())
    pd.testing.assert_frame_equal(found, forest(rows).summary())


def test_tasks_use_one_thread_unless_told_otherwise(boosted):
    assert Shared(boosted).open().n_jobs == 1
    assert boosted.n_jobs is None
    assert Shared(cuexplain.TreeExplainer(boosted.model, n_jobs=3)).open().n_jobs == 3
    assert Shared(cuexplain.Explainer(lambda r: r.a, X[:3])).open().explainer._mixer.n_jobs == 1


def test_partitions_with_other_columns(client, boosted):
    def frame(second):
        return dd.from_map(lambda part: part, [X[:9], second], meta=X[:0], enforce_metadata=False)

    reordered = shap_values(boosted, frame(X[9:][list("cdab")])).compute()
    assert_allclose(reordered, boosted.shap_values(X), atol=1e-12)
    with pytest.raises(InputError, match=r"columns differ.*'d'"):
        shap_values(boosted, frame(X[9:].drop(columns="d"))).compute()


def test_categories_numbered_by_each_partition():
    lightgbm = pytest.importorskip("lightgbm")
    rows = X.assign(d=np.repeat(["z", "x", "y"], 80))
    typed, target = rows.astype({"d": "category"}), y + 3 * (rows.d == "x")
    frame = dd.from_pandas(rows, npartitions=3).astype({"d": "category"})
    model = lightgbm.LGBMRegressor(n_estimators=5, verbose=-1, n_jobs=1)
    by_name = cuexplain.TreeExplainer(model.fit(typed, target))
    assert_allclose(shap_values(by_name, frame).compute(), by_name.shap_values(typed), atol=1e-12)
    by_code = cuexplain.TreeExplainer(model.fit(typed.assign(d=typed.d.cat.codes), target))
    with pytest.raises(InputError, match="set_categories"):
        shap_values(by_code, frame)


def test_bad_arguments_fail_before_any_work(boosted):
    frame = dd.from_pandas(X, npartitions=2)
    with pytest.raises(InputTypeError, match="Dask array or frame"):
        shap_values(boosted, X)
    with pytest.raises(InputTypeError, match="Pass an explainer"):
        shap_values(boosted.model, frame)
    with pytest.raises(InputError, match="lacks 'd'"):
        shap_values(boosted, frame[list("abc")])
    with pytest.raises(InputError, match="number of columns"):
        shap_values(boosted, frame.a)
    with pytest.raises(InputError, match="no rows"):
        summary(boosted, frame[frame.a > 99])


def test_every_row_arrives_though_a_worker_is_killed(client, boosted, tmp_path):
    watched = Watched(boosted, tmp_path, dies=True)
    values = shap_values(watched, dd.from_pandas(X, npartitions=12)).compute()
    assert (tmp_path / "deaths").exists()
    pd.testing.assert_frame_equal(values, boosted(X).to_frame())
