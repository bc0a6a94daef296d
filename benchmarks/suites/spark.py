"""Spark on one core, against the same rows in one process and a pandas UDF around shap.

Spark's times include reading its cached frame and discarding the result. The UDF gets a twentieth
of the rows. The last figure is Spark's own cost: the same columns in and out, with no explaining.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from typing import Any

import pandas as pd

import cuexplain
from benchmarks import data
from benchmarks.harness import Result, timed


def local_session() -> Any:
    """On one core. It stops at the end of a ``with``."""
    from pyspark.sql import SparkSession

    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    settings = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
    settings["spark.driver.memory"] = "2g"
    spark = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
    spark.sparkContext.setLogLevel("OFF")
    return spark


def discard(result: Any) -> None:
    result.write.format("noop").mode("overwrite").save()


def run(quick: bool = False) -> Iterator[Result]:
    import shap
    import xgboost
    from pyspark.sql import functions

    spark = local_session()
    n_rows, names = 2000 if quick else 1_000_000, [f"x{column}" for column in range(16)]
    X, y = data.synthetic(20_000, len(names))
    columns = [functions.randn(seed).cast("float").alias(name) for seed, name in enumerate(names)]
    frame = spark.range(n_rows, numPartitions=1).select("id", *columns).cache()
    few = frame.limit(n_rows // 20).cache()
    rows = frame.select(names).toArrow().to_pandas()
    schema = ", ".join(["id long", *(f"{name} double" for name in names)])

    def seconds(result: Any) -> float:
        return timed(lambda: discard(result()), 0)[0]

    for trees, depth in ((100, 6), (300, 8))[: 2 - quick]:
        model = xgboost.XGBRegressor(n_estimators=trees, max_depth=depth, n_jobs=1)
        model.fit(pd.DataFrame(X, columns=names), y)

        def ours(part: Any = frame, model: Any = model) -> Any:
            return cuexplain.spark.shap_values(cuexplain.TreeExplainer(model), part, "id")

        def udf(batches: Iterator[pd.DataFrame], model: Any = model) -> Iterator[pd.DataFrame]:
            explainer = shap.TreeExplainer(model)
            for batch in batches:
                values = pd.DataFrame(explainer.shap_values(batch[names]), columns=names)
                yield values.astype(float).assign(id=batch["id"].to_numpy())[["id", *names]]

        def alone(model: Any = model) -> Any:
            return cuexplain.TreeExplainer(model, n_jobs=1).shap_values(rows)

        seconds(lambda: ours(few))  # start the worker and load the kernels
        cuexplain.TreeExplainer(model).shap_values(rows[: n_rows // 20])
        case, on_spark = f"XGBoost {trees} x depth {depth}, {n_rows:,} rows", seconds(ours)
        yield Result(case, "one process", on_spark, timed(alone, 0)[0], 0.7)
        if depth == 6:
            theirs = 20 * seconds(lambda: few.mapInPandas(udf, schema))
            yield Result(case, "a UDF around shap", on_spark, theirs, 20)
            doubles = frame.select("id", *(frame[name].cast("double") for name in names))
            idle = seconds(lambda part=doubles: part.mapInArrow(lambda batches: batches, schema))
            yield Result(case, "a UDF that does nothing", on_spark, idle)
    spark.stop()
