"""Small jobs, start-up and scaling of TreeExplainer"""

from __future__ import annotations

import contextlib
import functools
import os
import resource
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import cuexplain
from benchmarks import data
from benchmarks import tree_models as models
from benchmarks.harness import Result, timed

_START = """
import numpy, xgboost, {0}
model = xgboost.Booster(model_file="model.ubj")
{0}.TreeExplainer(model).shap_values(numpy.load("rows.npy"))
"""
_START_FROM_FILE = """
import numpy, {0}
{0}.TreeExplainer("model.ubj").shap_values(numpy.load("rows.npy"))
"""


def mean_time(work: Any, calls: int) -> float:
    """A mean, so that the calls which check against the live model count."""
    work()
    return timed(lambda: [work() for _ in range(calls)])[0] / calls


@contextlib.contextmanager
def memory_cap(more_bytes: int) -> Iterator[None]:
    """Has Linux refuse any allocation past this much more than the process holds now."""
    before = resource.getrlimit(resource.RLIMIT_DATA)
    held = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (held + more_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def run(quick: bool = False) -> Iterator[Result]:
    import pandas
    import polars
    import shap

    frame, y = (part[: 2000 if quick else 100_000] for part in data.flights())
    X = data.as_numbers(frame)
    model = models.fit("XGBoost", X, y, 100, 6)
    ready, peer = cuexplain.TreeExplainer(model, n_jobs=1), models.library("XGBoost", model)
    times = (
        1e6 * mean_time(functools.partial(side, X[:1]), 200) for side in (ready.shap_values, peer)
    )
    yield Result("One row on a ready explainer, XGBoost 100 x depth 6", "XGBoost", *times, 10, "µs")

    stumps = models.fit("LightGBM", X, y, 200, 2)
    explainers = (cuexplain.TreeExplainer(stumps, n_jobs=1), shap.TreeExplainer(stumps))
    for kind, row in {"an array": X[:1], "a frame": pandas.DataFrame(X[:1])}.items():
        times = (1e6 * mean_time(functools.partial(e.shap_values, row), 200) for e in explainers)
        yield Result(f"One row of {kind}, 200 LightGBM stumps", "shap", *times, 1, "µs")

    loans, rate = data.loans()
    for family in ("XGBoost", "LightGBM"):
        fitted = models.fit(family, loans, rate, 100, 6 if family == "XGBoost" else 31)
        sides = (
            cuexplain.TreeExplainer(fitted, n_jobs=1).shap_values,
            models.library(family, fitted),
        )
        times = (1e6 * mean_time(functools.partial(side, loans[:1]), 200) for side in sides)
        yield Result(
            f"One row of a frame, {loans.shape[1]} columns with categories", family, *times, 2, "µs"
        )

    with tempfile.TemporaryDirectory() as folder:
        model.save_model(Path(folder, "model.ubj"))
        np.save(Path(folder, "rows.npy"), X[:100])

        def start(package: str, program: str = _START, **variables: str) -> None:
            command = [sys.executable, "-c", program.format(package)]
            subprocess.run(command, cwd=folder, env=os.environ | variables, check=True)

        start("cuexplain")  # fills the cache of compiled kernels
        ours, theirs = (
            timed(functools.partial(start, name), 5)[0] for name in ("cuexplain", "shap")
        )
        yield Result("New process: import, load a model, explain 100 rows", "shap", ours, theirs, 2)
        ours = timed(functools.partial(start, "cuexplain", _START_FROM_FILE), 3)[0]
        yield Result("The same from the file's path, without XGBoost", "shap", ours, theirs, 2)
        first = timed(functools.partial(start, "cuexplain", NUMBA_CACHE_DIR=folder), 0)[0]
        yield Result("New process with nothing compiled yet", "limit", first, 10, 1)

    native = models.fit("XGBoost", frame, y, 100, 6)
    explain = cuexplain.TreeExplainer(native, n_jobs=1).shap_values
    codes = frame.assign(
        **{name: frame[name].cat.codes for name in frame.select_dtypes("category")}
    )
    as_array = timed(functools.partial(explain, codes.to_numpy(np.float64)))[0]
    for name, rows in {"pandas": frame, "polars": polars.from_pandas(frame)}.items():
        seconds = timed(functools.partial(explain, rows))[0]
        yield Result(
            f"A {name} frame with categories",
            "the same rows as an array",
            seconds,
            as_array,
            1 / 1.3,
        )

    large = models.fit("XGBoost", X, y, 100 if quick else 1000, 8)
    times = (timed(functools.partial(side.TreeExplainer, large))[0] for side in (cuexplain, shap))
    yield Result("Constructor, XGBoost 1,000 x depth 8", "shap", *times, 2)
    forest = models.fit("Random forest", X, y + np.random.default_rng(0).random(len(y)), 16, None)
    nodes = sum(member.tree_.node_count for member in forest)
    seconds = timed(functools.partial(cuexplain.TreeExplainer, forest))[0]
    yield Result(f"Constructor, a forest of {nodes:,} nodes", "limit", seconds, 1, 1)

    small = models.fit("XGBoost", X, y, 10 if quick else 100, 8)
    many = data.repeated(X, 10 * len(X))
    for what, (less, more) in {
        "rows": [functools.partial(models.ours(model), rows) for rows in (X, many)],
        "trees": [functools.partial(models.ours(m), X[:20_000]) for m in (small, large)],
        "background": [
            functools.partial(models.ours(model, rows), X[:20_000]) for rows in (X, many)
        ],
    }.items():
        yield Result(
            f"Ten times the {what}", "eleven times the time", timed(more)[0], 11 * timed(less)[0], 1
        )

    rows = data.repeated(X, 40 * len(X))
    for what, explain, some, limit in [
        (f"{len(rows):,} rows", models.ours(model, n_jobs=None), rows, 256),
        (
            "1,000 x depth 8, a background of 100,000, a budget of 64 MiB",
            models.ours(large, X, memory_budget=64 * 2**20, n_jobs=None),
            X[:20_000],
            256 + 64,
        ),
    ]:
        with memory_cap(8 * some.size + limit * 2**20):
            tracemalloc.start()
            result_bytes = explain(some).nbytes
            working = (tracemalloc.get_traced_memory()[1] - result_bytes) / 2**20
            tracemalloc.stop()
        note = "completes with the limit enforced"
        yield Result(f"Working memory, {what}", "limit", working, limit, 1, "MiB", note)
