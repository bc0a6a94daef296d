"""TreeSHAP on many rows, on wide models and against large backgrounds

Constructors and the filling of tables are included. A peer explains enough rows to fill a fraction
of a second. The suite uses only what version 0.1 had, so it also times an earlier release that is
put first on ``PYTHONPATH``. With ``BENCHMARK_EARLIER`` set to that release's ``python`` folder,
each case also runs there, in a process of its own, and is compared with it.
"""

from __future__ import annotations

import functools
import inspect
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

import cuexplain
from benchmarks import data
from benchmarks import tree_models as models
from benchmarks.harness import Result, check_agreement, per_row, timed
from benchmarks.suites.trees import numbers, title

_CHILD = (
    "import pickle, sys; from benchmarks.suites.tables import row_time; "
    "model, X, n_rows, options = pickle.load(sys.stdin.buffer); "
    "print(row_time(model, X, n_rows, **options))"
)


def row_time(model: Any, X: Any, n_rows: int, **options: Any) -> float:
    """Microseconds a row, in one call on ``n_rows``."""
    explain, rows = models.ours(model, **options), X[np.arange(n_rows) % X.shape[0]]
    explain(rows[: min(n_rows, 2100)])  # compiles, or loads, what so many rows need
    return 1e6 * timed(functools.partial(explain, rows), 1.2)[0] / n_rows


def against_earlier(
    case: str, ours: float, target: float | None, *job: Any, **options: Any
) -> Iterator[Result]:
    if folder := os.environ.get("BENCHMARK_EARLIER"):
        path = os.pathsep.join([folder, os.path.dirname(os.path.dirname(data.__file__))])
        done = subprocess.run(
            [sys.executable, "-c", _CHILD],
            input=pickle.dumps((*job, options)),
            env=os.environ | {"PYTHONPATH": path},
            stdout=subprocess.PIPE,
            check=True,
        )
        yield Result(case, "the earlier release", ours, float(done.stdout), target, "µs/row")


def boosted(quick: bool) -> Iterator[Result]:
    shrink, fill = (200, 0.01) if quick else (1, 0.2)
    for source, depth, n_rows in [
        ("flights", 6, 400_000),
        ("flights", 8, 400_000),
        (32, 6, 400_000),
        (100, 6, 100_000),
        (500, 6, 40_000),
    ][: 3 if quick else None]:
        n_rows //= shrink
        X, y = (
            data.synthetic(n_rows, source) if isinstance(source, int) else numbers("flights", quick)
        )
        kept = min(50_000, 1_500_000 // X.shape[1])
        model = models.fit("XGBoost", X[:kept], y[:kept], 5 if quick else 100, depth)
        name = source if source == "flights" else f"{source} features"
        case, is_narrow = f"{title('XGBoost', name, 100, depth)}, {n_rows:,} rows", X.shape[1] <= 32
        ours, peer = row_time(model, X, n_rows), models.library("XGBoost", model)
        check_agreement(models.ours(model)(X[:4200])[:64], peer(X[:64]))
        theirs, alone = per_row(peer, X, fill), ours
        yield Result(case, "XGBoost", ours, theirs, 100 if is_narrow else None, "µs/row")
        # The earlier release's time is proportional to the rows, so it gets fewer.
        earlier, target = (model, X[:100_000], min(n_rows, 100_000)), 3 if is_narrow else 1.5
        yield from against_earlier(case, ours, target, *earlier)
        if source == "flights" or source == 32:
            label, ours = f"{case}: 100 background rows", row_time(model, X, n_rows, data=X[-100:])
            yield Result(label, "XGBoost, with no background", ours, theirs, 100, "µs/row")
            yield from against_earlier(label, ours, target, *earlier, data=X[-100:])
        if (source, depth) == ("flights", 6):
            two = row_time(model, X, n_rows, n_jobs=2)
            yield Result(f"{case}: two threads", "one thread", two, alone, 1.8, "µs/row")
        if depth == 6 and X.shape[1] <= 32:
            job = (model, X[:20_000], n_rows // 20)
            label = f"{title('XGBoost', name, 100, depth)}, {job[2]:,} rows: interactions"
            ours = row_time(*job, interactions=True)
            peer = models.library("XGBoost", model, interactions=True)
            yield Result(label, "XGBoost", ours, per_row(peer, X, fill, 2), None, "µs/row")
            yield from against_earlier(label, ours, 1.5, *job, interactions=True)


def forest(quick: bool) -> Iterator[Result]:
    X, y = numbers("loans", quick)
    model = models.fit("Random forest", X, y, 1 if quick else 10, None)
    for member in model:  # shap rounds them so, and would otherwise explain another model
        member.tree_.threshold[:] = member.tree_.threshold.astype(np.float32)
    peer = models.shap(model, X[-100:])
    check_agreement(models.ours(model, X[-100:])(X[:300])[:4], peer(X[:4]))
    theirs = per_row(peer, X, 0.01 if quick else 0.5, 4)
    for n_rows in (100,) if quick else (1000, 10_000):
        case = f"{title('Random forest', 'loans', 10, None)}, {n_rows:,} rows: 100 background rows"
        yield Result(case, "shap", row_time(model, X, n_rows, data=X[-100:]), theirs, 25, "µs/row")


def links(quick: bool) -> Iterator[Result]:
    X, y = numbers("flights", quick)
    X, y, trees, n_rows = X[:30_000], y[:30_000], 5 if quick else 100, 200 if quick else 5000
    classifier = models.fit("XGBoost", X, y > 15, trees, 6)
    counts = models.fit("XGBoost", X, np.maximum(y, 0.0), trees, 6, objective="count:poisson")

    def seconds(model: Any, output: str, size: int) -> float:
        def explain(rows: int) -> Any:
            explainer = cuexplain.TreeExplainer(model, X[-size:], output, n_jobs=1, device="cpu")
            return explainer.shap_values(X[:rows], y[:rows] > 15 if output == "log_loss" else None)

        explain(8)
        return timed(functools.partial(explain, n_rows), 0.8)[0]

    for name, model, output, size in [
        ("probability", classifier, "probability", 100),
        ("probability", classifier, "probability", 1000),
        ("log loss", classifier, "log_loss", 100),
        ("log link", counts, "predict", 100),
    ][: 1 if quick else None]:
        small, large = (seconds(model, output, rows) for rows in (size, 10 * size))
        case = f"{title('XGBoost', 'flights', 100, 6)}, {n_rows:,} rows: {name}"
        peer = f"2.5 times the time with {size:,}"
        yield Result(f"{case}, {10 * size:,} background rows", peer, large, 2.5 * small, 1)


def sparse(quick: bool) -> Iterator[Result]:
    dense, y = data.synthetic(300 if quick else 3000, 2000, seed=13)
    X = scipy.sparse.csr_matrix(dense * (abs(dense) > 2.3))
    model, n_rows = models.fit("XGBoost", X, y, 5 if quick else 50, 6), 300 if quick else 30_000
    case, rows = (
        f"XGBoost 50 x depth 6, 2,000 sparse features, {n_rows:,} rows",
        X[np.arange(n_rows) % len(y)],
    )
    theirs = per_row(models.library("XGBoost", model), X, 0.01 if quick else 0.3)
    yield Result(case, "XGBoost", row_time(model, X, n_rows), theirs, 5, "µs/row")
    if "sparse" in inspect.signature(cuexplain.TreeExplainer.shap_values).parameters:
        seconds = timed(
            lambda: cuexplain.TreeExplainer(model, n_jobs=1, device="cpu").shap_values(
                rows, sparse=True
            )
        )[0]
        yield Result(
            f"{case}: sparse result", "XGBoost", 1e6 * seconds / n_rows, theirs, 5, "µs/row"
        )


def run(quick: bool = False) -> Iterator[Result]:
    for part in (boosted, forest, links, sparse):
        yield from part(quick)
