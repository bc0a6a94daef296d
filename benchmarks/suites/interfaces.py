"""The same jobs through each interface, on data that nothing was tuned on

Each is against the same job on a pandas frame from Python, with one thread that explains. The
command line's time is a whole process, from file to file. Dask and Spark start from rows in memory,
in partitions of 250,000, on a worker that is already running. The note gives both times for 1,000
rows.
"""

from __future__ import annotations

import contextlib
import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

import cuexplain
from benchmarks.harness import Result, installed, timed
from benchmarks.pages import figure
from benchmarks.suites import cli, methods, spark

Jobs = dict[tuple[str, str], Callable[[], Any]]  # by interface and job
_PARTITION_ROWS = 250_000


def from_python(make: Callable[[], Any], rows: pd.DataFrame) -> dict[str, Callable[[], Any]]:
    return {
        "values": lambda: make().shap_values(rows),
        "summary": lambda: make()(rows).summary(),
        "reasons": lambda: cuexplain.ExplanationPipeline(make()).reason_codes(rows),
    }


def accelerated(model: Any, rows: pd.DataFrame) -> Jobs:
    import shap

    def values() -> Any:
        cuexplain.accel.install()
        try:
            return shap.TreeExplainer(model).shap_values(rows)
        finally:
            cuexplain.accel.uninstall()

    return {("Accelerator", "values"): values}


def from_command_line(model: Any, background: Any, rows: pd.DataFrame, folder: Path) -> Jobs:
    folder.mkdir()
    if background is None:
        saved, options = folder / "model.txt", []
        model.booster_.save_model(saved)
    else:
        saved, options = folder / "model.joblib", ["--allow-pickle"]
        joblib.dump(model, saved)
        background.to_parquet(folder / "background.parquet")
        options += ["--background", str(folder / "background.parquet")]
    rows.to_parquet(folder / "rows.parquet")
    rows.to_csv(folder / "rows.csv", index=False)

    def command(suffix: str, *more: str) -> Callable[[], Any]:
        files = saved, folder / f"rows{suffix}", folder / f"out{suffix}"
        return functools.partial(cli.explain, *files, *options, *more)

    return {
        ("Command line, Parquet", "values"): command(".parquet"),
        ("Command line, Parquet", "reasons"): command(".parquet", "--top", "4", "--no-values"),
        ("Command line, CSV", "values"): command(".csv"),
    }


def on_dask(make: Callable[[], Any], rows: pd.DataFrame) -> Jobs:
    import dask
    import dask.dataframe as dd

    dask.config.set(scheduler="synchronous")
    frame = dd.from_pandas(rows, chunksize=_PARTITION_ROWS)
    return {
        ("Dask", "values"): lambda: cuexplain.dask.shap_values(make(), frame).compute(),
        ("Dask", "summary"): lambda: cuexplain.dask.summary(make(), frame),
    }


def on_spark(session: Any, make: Callable[[], Any], rows: pd.DataFrame, folder: Path) -> Jobs:
    parts = -(-len(rows) // _PARTITION_ROWS)
    frame = session.read.parquet(str(folder / "rows.parquet")).repartition(parts).cache()
    frame.count()
    few = frame.limit(_PARTITION_ROWS // 5)
    spark.discard(cuexplain.spark.reason_codes(make(), few))  # Spark stops an idle worker
    return {
        ("Spark", "values"): lambda: spark.discard(cuexplain.spark.shap_values(make(), frame)),
        ("Spark", "summary"): lambda: cuexplain.spark.summary(make(), frame),
        ("Spark", "reasons"): lambda: spark.discard(cuexplain.spark.reason_codes(make(), frame)),
    }


def seconds(
    model: Any, X: pd.DataFrame, n_rows: int, session: Any, folder: Path, budget: float
) -> dict[tuple[str, str], tuple[float, float]]:
    """Each job's time, and that from Python."""
    rows = X.iloc[np.arange(n_rows) % len(X)].reset_index(drop=True)
    background = None if hasattr(model, "booster_") else X[-100:]
    make = functools.partial(cuexplain.Explainer, model, background, n_jobs=1, silent=True)
    own = {job: timed(work, budget)[0] for job, work in from_python(make, rows).items()}

    def interfaces() -> Iterator[Jobs]:
        if background is None and installed("shap"):
            yield accelerated(model, rows)
        yield from_command_line(model, background, rows, folder)
        if installed("dask"):
            yield on_dask(make, rows)
        if session:
            yield on_spark(session, make, rows, folder)

    jobs = (job for interface in interfaces() for job in interface.items())
    return {key: (timed(work, budget)[0], own[key[1]]) for key, work in jobs}


def run(quick: bool = False) -> Iterator[Result]:
    with contextlib.ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        session = stack.enter_context(spark.local_session()) if installed("pyspark") else None
        for nth, (case, model, X, _) in enumerate(methods.cases(quick)):
            sizes = (1000,) if quick else (1000, 1_000_000)
            found = [
                seconds(model, X, n, session, root / f"{nth}-{n}", 3 * (not quick)) for n in sizes
            ]
            for (interface, job), times in found[-1].items():
                few = " against ".join(map(figure, found[0][interface, job]))
                title = f"{interface}: {job}, {case}, {sizes[-1]:,} rows"
                yield Result(title, "Python", *times, note=f"{few} s")
