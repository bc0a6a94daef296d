"""What ExplanationPipeline adds to one row, beside a bare ``shap_values`` and ``predict``."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import cuexplain
from benchmarks import data
from benchmarks.harness import Result, timed


def run(quick: bool = False) -> Iterator[Result]:
    try:
        from xgboost import XGBClassifier
    except ImportError:
        return
    frame, delay = data.flights()
    frame, late = frame[: 2_000 if quick else 50_000], delay[: 2_000 if quick else 50_000] > 15
    for kind, X in (("array", data.as_numbers(frame)), ("frame", frame)):
        model = XGBClassifier(n_estimators=100, max_depth=6, enable_categorical=True, n_jobs=1)
        model.fit(X, late)
        yield from _compare(kind, model, X, 10 if quick else 300)


def _compare(kind: str, model: Any, X: Any, count: int) -> Iterator[Result]:
    explainer = cuexplain.TreeExplainer(model, n_jobs=1)
    rounds = [[X[i : i + 1] for i in range(r * count, (r + 1) * count)] for r in range(4)]

    def per_row(call: Any) -> tuple[float, Any]:
        """Each round has rows of its own, so that none is cached. The first only warms up."""
        runs = [timed(lambda rows=rows: [call(row) for row in rows], most=1) for rows in rounds]
        return min(seconds for seconds, _ in runs[1:]) / count, runs[-1][1]

    bare, values = per_row(explainer.shap_values)
    predict, _ = per_row(model.predict)
    with tempfile.TemporaryDirectory() as folder:
        cases = {
            "technical": {},
            "business": {"reference": X[:1000]},
            "technical, timeout": {"timeout": 5},
            "technical, SQLite": {"cache": Path(folder, "cache.db")},
        }
        for case, options in cases.items():
            pipeline = cuexplain.ExplanationPipeline(explainer, **options)
            audience = case.partition(",")[0]
            ours, results = per_row(lambda row, p=pipeline, a=audience: p.explain(row, a)[0])
            assert not any(result["fallback"] for result in results)
            if audience == "technical":
                found = [[f["contribution"] for f in result["features"]] for result in results]
                np.testing.assert_allclose(found, np.vstack(values), atol=1e-12)
            yield Result(
                f"One uncached row of a flights {kind}, XGBoost 100 x depth 6: {case}",
                "2 x shap_values + predict",
                ours,
                2 * bare + predict,
                target=1,
            )
