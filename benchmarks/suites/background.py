"""TreeSHAP with a background, and interactions

Constructors are included. shap explains enough rows to fill a second. Woodelf and cuexplain get
the same rows, whose number is in the note.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks import tree_models as models
from benchmarks.harness import Result, check_agreement, installed, per_row, timed
from benchmarks.suites.trees import gpu_model, has_shap_cuda, numbers, title


def compare(
    case: str,
    model: Any,
    X: np.ndarray,
    n_rows: int,
    background: Any,
    target: float,
    **options: Any,
) -> Iterator[Result]:
    interactions = options.get("interactions", False)
    explain, rows = models.ours(model, background, **options), data.repeated(X, n_rows)
    want = explain(X[:8])
    ours = 1e6 * timed(functools.partial(explain, rows), 2)[0] / n_rows
    note = f"{n_rows:,} rows"
    # With a background, shap gives zeros for interactions, and takes minutes a row for a big one.
    if background is None or (not interactions and len(background) <= 1000):
        peer = models.shap(model, background, **options)
        check_agreement(want[:2], peer(X[:2]))
        yield Result(case, "shap", ours, per_row(peer, X, start=2), target, "µs/row", note)
    if installed("woodelf") and "model_output" not in options:
        peer = models.woodelf(model, background, interactions)
        seconds, theirs = timed(functools.partial(peer, rows), 0)
        error = np.abs(theirs[:8] - want).max() / np.abs(want).max()
        note += "" if error < 1e-4 else f"; its values differ by {error:.0e}"
        yield Result(case, "Woodelf", ours, 1e6 * seconds / n_rows, target, "µs/row", note)


def run(quick: bool = False) -> Iterator[Result]:
    X, y = numbers("flights", quick)
    X = X + np.float32(0.25)  # off the thresholds, where shap sends a row the other way
    for depth in (3,) if quick else (6, 8, 10):
        model, case = (
            models.fit("XGBoost", X - 0.25, y, 100, depth),
            title("XGBoost", "flights", 100, depth),
        )
        n_rows = 500 if quick else 100_000
        for size in (100, 100_000):
            yield from compare(f"{case}: {size:,} background rows", model, X, n_rows, X[-size:], 5)
        if depth <= 8:
            yield from compare(
                f"{case}: interactions", model, X, n_rows // 2, None, 5, interactions=True
            )
            label = f"{case}: interactions, 100 background rows"
            yield from compare(label, model, X, n_rows // 2, X[-100:], 5, interactions=True)
        if depth <= 6:
            classifier = models.fit("XGBoost", X - 0.25, y > 15, 100, depth)
            label = f"{case}: probability, 100 background rows"
            yield from compare(
                label, classifier, X, n_rows // 20, X[-100:], 3, model_output="probability"
            )

    X, y = numbers("loans", quick)
    model, case = (
        models.fit("Random forest", X, y, 2 if quick else 20, None),
        title("Random forest", "loans", 20, None),
    )
    for member in model:  # shap rounds them so, and would otherwise explain another model
        member.tree_.threshold[:] = member.tree_.threshold.astype(np.float32)
    yield from compare(f"{case}: 100 background rows", model, X, 16 if quick else 1000, X[-100:], 5)
    yield from compare(
        f"{case}: interactions", model, X, 8 if quick else 256, None, 200, interactions=True
    )


def run_gpu(quick: bool = False) -> Iterator[Result]:
    n_rows, budget = (500, 0) if quick else (200_000, 1)
    case, _, model, X = gpu_model(8, quick)
    for label, background, interactions in [
        ("100 background rows", X[-100:], False),
        ("100,000 background rows", X[-100_000:], False),
        ("interactions", None, True),
        ("interactions, 100 background rows", X[-100:], True),
    ]:
        rows = X[: n_rows // (10 if interactions else 1)]
        sides = {
            d: models.ours(model, background, interactions, device=d, n_jobs=None)
            for d in ("cuda", "cpu")
        }
        check_agreement(sides["cpu"](X[:64]), sides["cuda"](X[:64]), 2e-6)
        ours, cpu = (
            1e6 * timed(functools.partial(side, rows), budget)[0] / len(rows)
            for side in sides.values()
        )
        yield Result(f"{case}: {label}", "cuexplain on all CPU cores", ours, cpu, 1, "µs/row")
        if has_shap_cuda() and (
            background is None or (len(background) == 100 and not interactions)
        ):
            theirs = per_row(
                models.shap(model, background, interactions, gpu=True), X, most=len(rows)
            )
            yield Result(f"{case}: {label}", "shap-cuda", ours, theirs, 10, "µs/row")
        if installed("woodelf") and not interactions:
            theirs = per_row(models.woodelf(model, background, gpu=True), X, 0, len(rows))
            yield Result(f"{case}: {label}", "Woodelf on the GPU", ours, theirs, 10, "µs/row")
