"""k-means backgrounds against ``shap.kmeans``: time, and how well the centres fit."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.datasets import make_blobs
from sklearn.metrics import pairwise_distances_argmin_min

import cuexplain
from benchmarks import data
from benchmarks.harness import Result, timed

K = 50


def inertia(X: np.ndarray, centres: np.ndarray) -> float:
    return float(np.mean(pairwise_distances_argmin_min(X, centres)[1] ** 2))


def run(quick: bool = False) -> Iterator[Result]:
    if not importlib.util.find_spec("shap"):
        return
    import shap

    n_rows = 3000 if quick else 100_000
    tables = {
        "no clusters": data.synthetic(n_rows, 20)[0],
        "50 clusters": make_blobs(n_rows, 20, centers=K, cluster_std=3, random_state=0)[0],
    }
    for name, X in tables.items():
        X = (X - X.mean(axis=0)) / X.std(axis=0)  # so that both minimise the same thing
        summarise = partial(cuexplain.kmeans, k=K, device="cpu", n_jobs=1)
        summarise(X[:500])
        our_time, ours = timed(partial(summarise, X))
        their_time, theirs = timed(partial(shap.kmeans, X, K))
        fits = inertia(X, ours.data), inertia(X, theirs.data)
        assert fits[0] < 1.03 * fits[1], fits
        case = f"kmeans, {n_rows:,} x 20, k = {K}, {name}"
        yield Result(case, "shap.kmeans", our_time, their_time, target=5)
        yield Result(f"{case}: inertia", "shap.kmeans", *fits, unit="per row")


def run_gpu(quick: bool = False) -> Iterator[Result]:
    X = data.synthetic(3000 if quick else 1_000_000, 20)[0]
    times, fits = [], []
    for device in ("cuda", "cpu"):
        cuexplain.kmeans(X[:500], K, device=device)
        seconds, background = timed(partial(cuexplain.kmeans, X, K, device=device))
        times.append(seconds)
        fits.append(inertia(X, background.data))
    assert abs(fits[0] / fits[1] - 1) < 0.01, fits
    yield Result(f"kmeans, {len(X):,} x 20, k = {K}", "cuexplain, CPU", times[0], times[1])
