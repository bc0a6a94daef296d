"""Permutation importance against scikit-learn's, with the same shuffles."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn import inspection
from sklearn.linear_model import Ridge

import cuexplain
from benchmarks import data
from benchmarks.harness import Result, timed
from benchmarks.suites.effects import boosted_models, other_models


def _compare(case: str, model: Any, X: Any, y: Any, scoring: str, target: float) -> Result:
    options = {"scoring": scoring, "n_repeats": 5, "random_state": 0, "n_jobs": 1}
    ours = partial(cuexplain.permutation_importance, model, device="cpu", **options)
    ours(X[:200], y[:200])
    our_time, found = timed(partial(ours, X, y))
    their_time, wanted = timed(partial(inspection.permutation_importance, model, X, y, **options))
    np.testing.assert_allclose(found.importances, wanted.importances, atol=1e-4 + 2 / len(y))
    title = f"Permutation importance by {scoring}, {case}"
    return Result(title, "scikit-learn", our_time, their_time, target=target)


def run(quick: bool = False) -> Iterator[Result]:
    for case, model, X, y in boosted_models(quick):
        for scoring in ("accuracy", "roc_auc") if "classifier" in case else ("r2",):
            yield _compare(case, model, X, y, scoring, target=3)
    for case, model, X, y, lead in other_models(quick):
        yield _compare(case, model, X, y, "accuracy" if y.dtype == bool else "r2", min(lead, 3))
    X, y = data.synthetic(500 if quick else 20_000, 20)
    frame = pd.DataFrame(X).add_prefix("x")
    for name, rows in ("ridge on an array", X), ("ridge on a frame", frame):
        yield _compare(f"{name}, {len(X):,} rows", Ridge().fit(rows, y), rows, y, "r2", target=1)
