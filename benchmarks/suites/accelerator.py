"""Unchanged shap code with and without the accelerator, constructors included."""

from __future__ import annotations

import logging
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import lightgbm
import pandas as pd
import shap
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge

from benchmarks import data
from benchmarks.harness import Result, check_agreement, timed
from cuexplain import accel

SCRIPT = """
import pickle, sys, time
import shap

with open(sys.argv[1], "rb") as file:
    model, X = pickle.load(file)
start = time.perf_counter()
values = shap.TreeExplainer(model).shap_values(X)
print(time.perf_counter() - start)
"""


def _compare(case: str, work: Callable[[], Any], target: float, tolerance: float = 1e-4) -> Result:
    theirs, wanted = timed(work, budget=0)
    accel.install()
    try:
        work()
        ours, found = timed(work)
    finally:
        accel.uninstall()
    check_agreement(found, wanted, tolerance)
    return Result(case, "shap", ours, theirs, target=target)


def _in_new_processes(case: str, model: Any, X: Any) -> Result:
    """The first call in a process also loads the kernels."""
    with tempfile.TemporaryDirectory() as folder:
        script, job = Path(folder, "script.py"), Path(folder, "job.pickle")
        script.write_text(SCRIPT)
        job.write_bytes(pickle.dumps((model, X)))
        ours, theirs = (
            float(subprocess.check_output([sys.executable, *flags, script, job]))
            for flags in (["-m", "cuexplain.accel"], [])
        )
    return Result(case, "shap", ours, theirs, target=25)


def run(quick: bool = False) -> Iterator[Result]:
    logging.getLogger("shap").setLevel(logging.ERROR)
    n_rows, n_trees, few = (100, 5, 2) if quick else (5000, 300, 20)
    X, y = data.synthetic(4 * n_rows, 20)
    X = pd.DataFrame(X, dtype=float).add_prefix("x")
    rows = X[:n_rows]
    booster = lightgbm.LGBMRegressor(num_leaves=95, n_estimators=n_trees, verbose=-1).fit(X, y)
    forest = RandomForestRegressor(10, max_depth=10, random_state=0).fit(rows, y[:n_rows])
    ridge = Ridge().fit(X, y)

    case = f"LightGBM, {n_trees} trees of 95 leaves, {n_rows:,} rows"
    yield _compare(case, lambda: shap.TreeExplainer(booster).shap_values(rows), 25)
    yield _in_new_processes(f"{case}, first call in a process", booster, rows)
    yield _compare(
        f"The same against a background, {n_rows // 5:,} rows",
        lambda: shap.Explainer(booster, X)(rows[: n_rows // 5], check_additivity=False).values,
        target=25,
        tolerance=0.05,  # shap rounds the thresholds to float32, and so misroutes a few rows
    )
    yield _compare(
        f"Random forest, depth 10, {n_rows:,} rows", lambda: shap.Explainer(forest)(rows).values, 10
    )
    yield _compare(
        f"KernelExplainer on a function, {few} rows",
        lambda: shap.KernelExplainer(lambda Z: Z @ ridge.coef_, X[:100]).shap_values(
            rows[:few], l1_reg=False, silent=True
        ),
        target=3,
    )
    yield _compare(
        f"PermutationExplainer on a function, {few} rows",
        lambda: shap.Explainer(lambda Z: ridge.predict(Z), X)(rows[:few], silent=True).values,
        target=1,
    )
    yield _compare(
        f"LinearExplainer, {n_rows:,} rows", lambda: shap.Explainer(ridge, X)(rows).values, 3
    )
