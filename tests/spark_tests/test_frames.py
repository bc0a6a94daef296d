import os
import signal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier

import cuexplain as cx
from tests.trees.enumeration import assert_close

RNG = np.random.default_rng(0)
X = pd.DataFrame({"net.pay": RNG.normal(size=150), "a `b`": RNG.integers(0, 9, 150)})
X["job"] = pd.Categorical(RNG.choice(["cook", "nurse", "pilot"], 150))
X.loc[::11, "net.pay"] = np.nan
Y = np.where((X["net.pay"] > 0) ^ (X.job == "cook"), "yes", "no")
MODEL = HistGradientBoostingClassifier(max_iter=4, min_samples_leaf=5).fit(X, Y)


@pytest.fixture(scope="module")
def frame(spark):
    rows = X.astype({"job": str}).assign(id=2**60 + np.arange(150), other="x").iloc[:, ::-1]
    return spark.createDataFrame(rows).repartition(3).cache()


def collected(frame):
    return frame.toPandas().sort_values("id", ignore_index=True)


def jobs_so_far(spark):
    return spark.sparkContext._jsc.sc().dagScheduler().numTotalJobs()


@pytest.mark.parametrize("data", [None, X[:5]], ids=["paths", "background"])
def test_values_are_lazy_and_those_of_one_process(spark, frame, data):
    explainer, before = cx.TreeExplainer(MODEL, data), jobs_so_far(spark)
    values = cx.spark.shap_values(explainer, frame, keep=["id", "job"])
    assert jobs_so_far(spark) == before
    found = collected(values)
    assert list(found) == ["id", "job_value", *X, "base_value"]
    assert found.id.tolist() == [2**60 + row for row in range(150)]
    assert found.job_value.tolist() == X.job.tolist()
    assert_close(found[list(X)].to_numpy(), explainer.shap_values(X), 1e-12)
    assert (found.base_value == explainer.expected_value).all()


def test_several_outputs_and_a_model_without_names(spark, frame):
    numbers = X.iloc[:, :2].to_numpy()
    explainer = cx.TreeExplainer(RandomForestClassifier(2, max_depth=3).fit(numbers, Y))
    rows = frame.select("`net.pay`", "id", "`a ``b```")
    found = collected(cx.spark.shap_values(explainer, rows, "id"))
    assert list(found)[1:3] == ["net.pay:no", "net.pay:yes"] and list(found)[-1] == "base_value:yes"
    assert_close(
        found.iloc[:, 1:5].to_numpy(), explainer.shap_values(numbers).reshape(-1, 4), 1e-12
    )


def test_reason_codes_and_the_summary(frame):
    explainer, options = cx.TreeExplainer(MODEL), {"toward": "yes", "codes": {"job": "J1"}}
    found = collected(cx.spark.reason_codes(explainer, frame, "id", 2, **options))
    assert found.decision.tolist() == MODEL.predict(X).tolist()
    wanted = cx.reason_codes(explainer(X), 2, **options)
    for column in wanted:
        pd.testing.assert_series_equal(
            found[column], wanted[column], check_dtype=False, check_categorical=False
        )
    pd.testing.assert_frame_equal(cx.spark.summary(explainer, frame), explainer(X).summary())


@pytest.mark.parametrize("data", [None, X[:5]], ids=["paths", "background"])
def test_a_wrong_frame_raises_before_any_job(spark, frame, data):
    explainer, before = cx.TreeExplainer(MODEL, data), jobs_so_far(spark)
    for rows, keep, message in [
        (frame.drop("job"), (), "lacks 'job'"),
        (frame, ["key"], "lacks 'key'"),
        (frame.withColumn("net.pay", frame.other), (), "'net.pay' is of type string"),
        (frame.withColumn("job", frame.id), (), "'job' is of type bigint"),
        (X, (), "Pass a Spark DataFrame"),
    ]:
        with pytest.raises(cx.CuexplainError, match=message):
            cx.spark.shap_values(explainer, rows, keep)
    assert jobs_so_far(spark) == before


class Fatal:
    """Logs each process that unpickles it, and kills the first worker that calls it twice."""

    def __init__(self, folder):
        self.folder, self.calls, self.driver = folder, 0, os.getpid()

    def __setstate__(self, state):
        vars(self).update(state)
        with Path(self.folder, "loads").open("a") as file:
            file.write(f"{os.getpid()}\n")

    def __call__(self, rows):
        self.calls += os.getpid() != self.driver
        if self.calls > 4 and not (mark := Path(self.folder, "killed")).exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return 2.0 * rows["a `b`"]


def test_a_killed_worker_loses_no_row_and_repeats_none(frame, tmp_path):
    model = Fatal(tmp_path)
    explainer = cx.Explainer(model, X[["a `b`"]][:1])
    found = collected(cx.spark.shap_values(explainer, frame, "id"))
    assert (tmp_path / "killed").exists()
    assert found["a `b`"].tolist() == (2.0 * (X["a `b`"] - X["a `b`"][0])).tolist()
    loads = (tmp_path / "loads").read_text().split()
    assert len(loads) == len(set(loads)) == 2


def test_a_task_uses_the_gpu_that_spark_gave_it(cupy):
    def context(*addresses):
        given = {"gpu": SimpleNamespace(addresses=addresses)} if addresses else {}
        return SimpleNamespace(resources=lambda: given)

    last = cupy.cuda.runtime.getDeviceCount() - 1
    assert cx.spark._given_gpu(context(str(last))).gpu == last
    assert cx.spark._given_gpu(context("99")).gpu == 0
    assert not cx.spark._given_gpu(context()).is_gpu
