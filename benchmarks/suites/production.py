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
    yield from _wide(XGBClassifier, quick)
    yield from _reason_codes(quick)


def _wide(classifier: Any, quick: bool) -> Iterator[Result]:
    import pandas as pd

    rng, n_rows, count = np.random.default_rng(0), 200 if quick else 5000, 3 if quick else 50
    X = pd.DataFrame(rng.normal(size=(n_rows, 160))).add_prefix("number ")
    levels = [f"level {level}" for level in range(20)]
    labels = {f"category {i}": pd.Categorical(rng.choice(levels, n_rows)) for i in range(40)}
    X = pd.concat([X, pd.DataFrame(labels)], axis=1)
    y = X["number 0"] + X["category 0"].cat.codes % 2 + rng.normal(size=n_rows) > 0.5
    model = classifier(n_estimators=3 if quick else 100, enable_categorical=True, n_jobs=1)
    explainer = cuexplain.TreeExplainer(model.fit(X, y), n_jobs=1)
    rounds = [[X[i : i + 1] for i in range(r * count, (r + 1) * count)] for r in range(4)]
    predict = _per_row(model.predict, rounds)[0]
    for case, timeout in (("technical", None), ("technical, timeout", 5)):
        pipeline = cuexplain.ExplanationPipeline(explainer, timeout=timeout)
        yield Result(
            f"One uncached row of 160 numbers and 40 categories, XGBoost: {case}",
            "predict + 1 ms",
            _per_row(pipeline.explain, rounds)[0],
            predict + 1e-3,
            target=1,
        )


def _reason_codes(quick: bool) -> Iterator[Result]:
    values = np.random.default_rng(0).normal(size=(1000 if quick else 1_000_000, 30))
    explanation, names = cuexplain.Explanation(values), np.array([f"R{i}" for i in range(30)])
    codes = dict(enumerate(names.tolist()))
    ours, table = timed(lambda: cuexplain.reason_codes(explanation, toward="higher", codes=codes))
    theirs, wanted = timed(lambda: names[np.argsort(-values, axis=1)[:, :4]])
    assert (table["reason_1"] == wanted[:, 0]).all()
    case = f"Four reason codes for {len(values):,} rows of 30 features, as a frame"
    yield Result(case, "a bare NumPy argsort", ours, theirs)


def _per_row(call: Any, rounds: list[list[Any]]) -> tuple[float, Any]:
    """Each round has rows of its own, so that none is cached. The first only warms up."""
    runs = [timed(lambda rows=rows: [call(row) for row in rows], most=1) for rows in rounds]
    return min(seconds for seconds, _ in runs[1:]) / len(rounds[0]), runs[-1][1]


def _compare(kind: str, model: Any, X: Any, count: int) -> Iterator[Result]:
    explainer = cuexplain.TreeExplainer(model, n_jobs=1)
    rounds = [[X[i : i + 1] for i in range(r * count, (r + 1) * count)] for r in range(4)]

    bare, values = _per_row(explainer.shap_values, rounds)
    predict, _ = _per_row(model.predict, rounds)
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
            ours, results = _per_row(
                lambda row, p=pipeline, a=audience: p.explain(row, a)[0], rounds
            )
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
