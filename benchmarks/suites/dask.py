"""Two Dask workers against one, and data of ten times a worker's memory limit."""

from __future__ import annotations

import importlib.util
import math
import tempfile
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

import cuexplain
from benchmarks import data
from benchmarks.harness import Result, timed

N_COLUMNS = 12
MEMORY_LIMIT = 600 * 2**20  # of which a worker's libraries take about half


def cluster(folder: str, n_workers: int, memory_limit: int = 0) -> Any:
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        memory_limit=memory_limit,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=folder,
        silence_logs=40,
    )


def rows(n_chunks: int, chunk_rows: int) -> Any:
    """Made on the workers, so that no process ever holds them all."""
    import dask.array as da

    shape = (n_chunks * chunk_rows, N_COLUMNS)
    return da.random.default_rng(0).uniform(-2, 2, shape, chunks=(chunk_rows, N_COLUMNS))


def tree_explainer(n_trees: int, depth: int) -> Any:
    model = HistGradientBoostingRegressor(
        max_iter=n_trees, max_depth=depth, max_leaf_nodes=None, early_stopping=False
    )
    return cuexplain.TreeExplainer(model.fit(*data.synthetic(10_000, N_COLUMNS)), device="cpu")


def scaling(quick: bool) -> Result:
    explainer = tree_explainer(10 if quick else 100, 6)
    X = rows(4, 500) if quick else rows(32, 100_000)
    seconds, means = [], []
    with tempfile.TemporaryDirectory() as folder, cluster(folder, 2) as running:
        client = running.get_client()
        summarise = partial(cuexplain.dask.summary, explainer, X)
        summarise()  # each worker loads its libraries and kernels
        for n_workers in (2, 1):
            client.retire_workers(list(client.nthreads())[n_workers:], close_workers=True)
            assert len(client.nthreads()) == n_workers
            best, found = timed(summarise, budget=0)
            seconds.append(best)
            means.append(found["mean_abs"])
        client.close()
    np.testing.assert_allclose(*means)
    return Result(f"Dask, {len(X):,} rows, two workers", "one worker", seconds[0], seconds[1], 1.7)


def beyond_memory(quick: bool) -> Result:
    explainer, chunk_rows = tree_explainer(5, 3), 100_000
    X = rows(
        2 if quick else math.ceil(10 * MEMORY_LIMIT / (8 * N_COLUMNS * chunk_rows)), chunk_rows
    )
    first = explainer(X.blocks[0].compute()).summary().set_index("feature")["mean_abs"]
    with (
        tempfile.TemporaryDirectory() as folder,
        cluster(folder, 2, MEMORY_LIMIT) as running,
        running.get_client() as client,
    ):
        workers = client.nthreads().keys()
        found = cuexplain.dask.summary(explainer, X).set_index("feature")["mean_abs"]
        assert client.nthreads().keys() == workers, "a worker ran out of memory"
    np.testing.assert_allclose(found[first.index], first, rtol=0.05)
    case = f"Dask, {len(X):,} rows: a worker's memory limit"
    return Result(case, "the data", MEMORY_LIMIT / 2**20, X.nbytes / 2**20, 10, "MiB", "completes")


def run(quick: bool = False) -> Iterator[Result]:
    if importlib.util.find_spec("distributed"):
        yield scaling(quick)
        yield beyond_memory(quick)
