"""Small jobs, start-up and scaling of TreeExplainer"""

from __future__ import annotations

import functools
import os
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


def mean_time(work: Any, calls: int) -> float:
    """A mean, so that the calls which check against the live model count."""
    work()
    return timed(lambda: [work() for _ in range(calls)])[0] / calls


def run(quick: bool = False) -> Iterator[Result]:
    import polars
    import shap

    frame, y = (part[: 2000 if quick else 100_000] for part in data.flights())
    X = data.as_numbers(frame)
    model = models.fit("XGBoost", X, y, 100, 6)
    ready, peer = cuexplain.TreeExplainer(model, n_jobs=1), models.library("XGBoost", model)
    times = (
        1e6 * mean_time(functools.partial(side, X[:1]), 200) for side in (ready.shap_values, peer)
    )
    yield Result("One row on a ready explainer, XGBoost 100 x depth 6", "XGBoost", *times, 2, "µs")

    with tempfile.TemporaryDirectory() as folder:
        model.save_model(Path(folder, "model.ubj"))
        np.save(Path(folder, "rows.npy"), X[:100])

        def start(package: str, **variables: str) -> None:
            command = [sys.executable, "-c", _START.format(package)]
            subprocess.run(command, cwd=folder, env=os.environ | variables, check=True)

        ours, theirs = (
            timed(functools.partial(start, name), 5)[0] for name in ("cuexplain", "shap")
        )
        yield Result("New process: import, load a model, explain 100 rows", "shap", ours, theirs, 1)
        first = timed(functools.partial(start, "cuexplain", NUMBA_CACHE_DIR=folder), 0)[0]
        yield Result("The same with nothing compiled yet", "limit", first, 10, 1)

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

    tracemalloc.start()
    values = cuexplain.TreeExplainer(model).shap_values(data.repeated(X, 40 * len(X)))
    working = (tracemalloc.get_traced_memory()[1] - values.nbytes - 40 * X.nbytes) / 2**20
    tracemalloc.stop()
    yield Result(f"Working memory for {len(values):,} rows", "limit", working, 256, 1, "MiB")
