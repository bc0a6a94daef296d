"""Path-dependent TreeSHAP

Each side explains enough rows to fill a second, constructor included. Woodelf is taken at the
better of two large sizes, since its tables pay off late. On the later models that takes minutes, so
it needs ``--large``. So do 1,000 trees of depth 16, which take us seconds to read, and where we
explain 2,048 rows.
"""

from __future__ import annotations

import functools
import importlib.metadata
import json
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

import cuexplain
from benchmarks import data
from benchmarks import tree_models as models
from benchmarks.harness import Result, check_agreement, installed, per_row, timed

# Family, data, trees, size, and the least lead over the library's own code (for forests, shap's).
CASES = [
    ("XGBoost", "flights", 10, 3, 5),
    ("XGBoost", "flights", 100, 6, 25),
    ("XGBoost", "flights", 100, 8, 25),
    ("XGBoost", "loans", 200, 8, 25),
    ("XGBoost", "flights", 100, 10, 25),
    ("LightGBM", "flights", 100, 127, 40),
    ("Random forest", "loans", 20, None, 80),
]
LARGE = ("XGBoost", "flights", 1000, 16, 25)


def title(family: str, source: str, trees: int, size: int | None) -> str:
    shape = f"{size} leaves" if family == "LightGBM" else f"depth {size}" if size else "full depth"
    return f"{family} {trees} x {shape}, {source}"


def numbers(source: str, quick: bool) -> tuple[np.ndarray, np.ndarray]:
    frame, y = getattr(data, source)()
    kept = slice(2000 if quick else None)
    return data.as_numbers(frame)[kept], y[kept]


def compare(
    family: str, source: str, trees: int, size: int | None, target: float, quick: bool
) -> Iterator[Result]:
    """Against the library's own code first."""
    fill = 0.02 if quick else 1.0
    X, y = numbers(source, quick)
    model, case = models.fit(family, X, y, trees, size), title(family, source, trees, size)
    explain = models.ours(model)
    want, is_large = explain(X[:16]), trees >= 1000
    # Timed anew beside each peer, since a shared machine's speed drifts.
    ours = functools.partial(per_row, explain, X, fill, 2048 if is_large else 16)
    peers: dict[str, Any] = {}
    if family != "Random forest":
        peers[family] = models.library(family, model), target
    peers["shap"] = models.shap(model), target if family == "Random forest" else 5
    for name, (peer, least) in peers.items():
        check_agreement(want, peer(X[:16]))
        yield Result(case, name, ours(), per_row(peer, X, fill), least, "µs/row")
    is_quick_for_woodelf = (family, source, trees, size, target) in CASES[:3]
    is_asked = is_quick_for_woodelf or os.environ.get("BENCHMARK_LARGE")
    if installed("woodelf") and is_asked and not is_large:
        peer = models.woodelf(model)
        sizes = [500] if quick else [200, 1000] if size is None else [50_000, 300_000]
        theirs = min(per_row(peer, X, 0, n) for n in sizes)
        yield Result(case, "Woodelf", ours(), theirs, 5, "µs/row")


def default_catboost(quick: bool) -> Result:
    from catboost import CatBoostRegressor, Pool

    X, y = (part[: 500 if quick else 50_000] for part in data.flights())
    text, quiet = list(X.select_dtypes("category")), {"verbose": 0, "allow_writing_files": False}
    size = {"iterations": 20 if quick else 300, "max_ctr_complexity": 4}  # the default from 200 on
    model = CatBoostRegressor(cat_features=text, **size, **quiet).fit(X[:10_000], y[:10_000])

    def peer(rows: Any) -> np.ndarray:
        pool = Pool(rows, cat_features=text, thread_count=1)
        return model.get_feature_importance(pool, type="ShapValues", thread_count=1)[:, :-1]

    def ours(rows: Any) -> np.ndarray:
        return cuexplain.TreeExplainer(model, device="cpu", n_jobs=1, silent=True).shap_values(rows)

    check_agreement(ours(X[:50]), peer(X[:50]), 1e-6)
    times = (timed(functools.partial(side, X), 0)[0] for side in (ours, peer))
    return Result("CatBoost with combined categories, 50,000 rows", "CatBoost", *times, 10)


def run(quick: bool = False) -> Iterator[Result]:
    for case in CASES[:2] if quick else CASES + [LARGE] * bool(os.environ.get("BENCHMARK_LARGE")):
        yield from compare(*case, quick)
    if installed("catboost"):
        X, y = numbers("flights", quick)
        model = models.fit("CatBoost", X, y, 20 if quick else 300, 6)
        explain, peer = models.ours(model), models.library("CatBoost", model)
        check_agreement(explain(X[:2000]), peer(X[:2000]))
        times = (timed(functools.partial(side, X[:50_000]))[0] for side in (explain, peer))
        yield Result("CatBoost 300 x depth 6, flights, 50,000 rows", "CatBoost", *times, 10)
        yield default_catboost(quick)


def assert_on_gpu(model: Any) -> None:
    """XGBoost falls back to the CPU with only a warning."""
    config = json.loads(model.get_booster().save_config())
    assert config["learner"]["generic_param"]["device"].startswith("cuda"), "XGBoost is on the CPU"


def has_shap_cuda() -> bool:
    backends = importlib.metadata.entry_points(group="shap.tree_backends")
    return installed("shap") and "cuda" in backends.names


def gpu_model(shape: int | str, quick: bool) -> tuple[str, str, Any, np.ndarray]:
    """A title, family, model and rows, for a depth, ``"leaf-wise"`` or ``"forest"``.

    scikit-learn alone can fit each. XGBoost is taken where it is installed, for its GPU code.
    """
    X, y = data.synthetic(1000 if quick else 200_000, 30)
    trees, family = 3 if quick else 100, "HistGradientBoosting"
    if shape == "forest":
        family, trees = "Random forest", 2 if quick else 20
        model = models.fit(family, X[:8000], y[:8000], trees, None, n_jobs=-1)
        return title(family, "synthetic", trees, None), family, model, X
    if isinstance(shape, str):
        model = models.fit(family, X[:50_000], y[:50_000], trees, None, max_leaf_nodes=127)
        return f"{family} {trees} x 127 leaves, synthetic", family, model, X
    if installed("xgboost"):
        family = "XGBoost"
        model = models.fit(family, X, y, trees, shape, device="cuda")
    else:
        model = models.fit(family, X[:50_000], y[:50_000], trees, shape, min_samples_leaf=1)
    return title(family, "synthetic", trees, shape), family, model, X


def run_gpu(quick: bool = False) -> Iterator[Result]:
    import cupy

    budget = 0 if quick else 1
    for shape in (6, 8, "leaf-wise", "forest"):
        case, family, model, X = gpu_model(shape, quick)
        n_rows = 500 if quick else 200_000 if shape == "forest" else 1_000_000
        explain, rows = models.ours(model, device="cuda", n_jobs=None), data.repeated(X, n_rows)
        want = models.ours(model)(X[:256])
        check_agreement(want, explain(X[:256]), 2e-6)
        ours = 1e6 * timed(functools.partial(explain, rows), budget)[0] / n_rows
        cpu = per_row(models.ours(model, n_jobs=None), X, 0.3 * budget)
        yield Result(case, "cuexplain on all CPU cores", ours, cpu, 1, "µs/row")

        ready = cuexplain.TreeExplainer(model, device="cuda")
        seconds = timed(functools.partial(ready.shap_values, cupy.asarray(rows)), budget)[0]
        steps = n_rows * int((ready.ensemble.nodes.left >= 0).sum())
        note = f"{steps / seconds:.2g} split-rows a second"
        yield Result(
            f"{case}, device rows", "3e11 split-rows a second", seconds, steps / 3e11, 1, note=note
        )
        if family == "XGBoost":
            peer = models.library(family, model)
            check_agreement(want, peer(X[:256]))
            assert_on_gpu(model)
            yield Result(
                case, "XGBoost on the GPU", ours, per_row(peer, X, most=n_rows), 10, "µs/row"
            )
        if has_shap_cuda():
            peer = models.shap(model, gpu=True)
            check_agreement(want, peer(X[:256]))
            yield Result(case, "shap-cuda", ours, per_row(peer, X, most=n_rows), 10, "µs/row")
