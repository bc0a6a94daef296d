"""DeepSHAP against shap's, and integrated gradients against Captum's, on a tabular MLP."""

from __future__ import annotations

import importlib.util
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

import cuexplain
from benchmarks import data
from benchmarks.harness import Result, timed

_CAPTUM_BATCH = 4096  # without a batch size its memory grows with rows times steps


def _installed(*libraries: str) -> bool:
    return all(map(importlib.util.find_spec, libraries))


def _trained_mlp(n_rows: int, width: int, activation: str = "ReLU") -> tuple[Any, Any, Any]:
    """A module, rows to explain and 100 background rows."""
    import torch
    from torch import nn

    X, y = (torch.tensor(a, dtype=torch.float32) for a in data.synthetic(n_rows + 1100, 30))
    torch.manual_seed(0)
    bend = getattr(nn, activation)
    module = nn.Sequential(
        nn.Linear(30, width), bend(), nn.Linear(width, width), bend(), nn.Linear(width, 1)
    )
    optimizer = torch.optim.Adam(module.parameters(), 3e-3)
    for _ in range(60):
        optimizer.zero_grad()
        (module(X[:1000])[:, 0] - y[:1000]).square().mean().backward()
        optimizer.step()
    return module.eval(), X[1100:], X[1000:1100]


def _deep(module: Any, rows: Any, background: Any, budget: float) -> tuple[float, np.ndarray]:
    def work(X: Any = rows) -> np.ndarray:
        return cuexplain.DeepExplainer(module, background, n_jobs=1)(X).to_host().values

    work(rows[:2])
    return timed(work, budget)


def _integrated(module: Any, rows: Any, baseline: Any, budget: float, **options: Any) -> Any:
    explainer = cuexplain.IntegratedGradients
    return timed(lambda: explainer(module, baseline, n_jobs=1, **options)(rows).to_host(), budget)


def _agree(ours: np.ndarray, theirs: np.ndarray, tolerance: float) -> None:
    difference = abs(ours - theirs).sum() / abs(theirs).sum()
    assert difference < tolerance, f"The values differ by {difference:.1e} of their size."


def _against_shap(module: Any, rows: Any, background: Any, name: str, budget: float) -> Result:
    import shap

    ours, values = _deep(module, rows, background, budget)
    with warnings.catch_warnings(action="ignore"):
        theirs, peer = timed(
            lambda: shap.DeepExplainer(module, background).shap_values(rows), budget
        )
    _agree(values, peer[..., 0], 1e-3)
    return Result(f"DeepSHAP, {name}, {len(rows)} rows, 100 background", "shap", ours, theirs, 2)


def _against_captum(module: Any, rows: Any, name: str, budget: float) -> Iterator[Result]:
    from captum.attr import IntegratedGradients

    baseline = rows.new_zeros(1, rows.shape[1])

    def captum(steps: int, X: Any = rows) -> tuple[np.ndarray, np.ndarray]:
        values, errors = IntegratedGradients(module).attribute(
            X,
            baseline,
            target=0,
            n_steps=steps,
            internal_batch_size=max(_CAPTUM_BATCH, len(X)),
            return_convergence_delta=True,
        )
        return values.numpy(), errors.numpy()

    case = f"Integrated gradients, {name}, {len(rows)} rows"
    ours, result = _integrated(module, rows, baseline, budget, steps=50)
    theirs, (values, _) = timed(lambda: captum(50), budget)
    _agree(result.values, values, 1e-3)
    yield Result(f"{case}, 50 steps", "captum", ours, theirs, 1)

    # Captum gets, for free, the fewest steps whose mean completeness error is as small as ours.
    ours, result = _integrated(module, rows, baseline, budget)
    error = abs(result.completeness_error[:200]).mean()
    ladder = np.unique(np.geomspace(2, 1024, 46).round().astype(int)).tolist()
    steps = next((n for n in ladder if abs(captum(n, rows[:200])[1]).mean() <= error), ladder[-1])
    theirs, (values, _) = timed(lambda: captum(steps), budget)
    _agree(result.values, values, 2e-2)
    note = f"mean completeness error {error:.1e}; Captum needs {steps} steps"
    yield Result(f"{case}, refined", "captum", ours, theirs, 1, note=note)


def run(quick: bool = False) -> Iterator[Result]:
    if not _installed("torch"):
        return
    n_rows, width, budget = (20, 32, 0.0) if quick else (1000, 128, 2.0)
    for activation in ("ReLU", "Tanh"):
        module, rows, background = _trained_mlp(n_rows, width, activation)
        name = f"{activation} MLP 30-{width}-{width}-1"
        if _installed("shap"):
            yield _against_shap(module, rows, background, name, budget)
        if _installed("captum"):
            yield from _against_captum(module, rows, name, budget)


def run_gpu(quick: bool = False) -> Iterator[Result]:
    """The same module on the GPU and on one CPU thread, and shap on the GPU if it is installed."""
    if not _installed("torch") or not importlib.import_module("torch").cuda.is_available():
        return
    n_rows, width, budget = (50, 32, 0.0) if quick else (4000, 256, 1.0)
    module, rows, background = _trained_mlp(n_rows, width)
    name = f"ReLU MLP 30-{width}-{width}-1"
    deep_cpu, deep_values = _deep(module, rows, background, budget)
    path_cpu, path_result = _integrated(module, rows, background[:1], budget, steps=50)

    module, rows, background = module.cuda(), rows.cuda(), background.cuda()
    seconds, values = _deep(module, rows, background, budget)
    _agree(values, deep_values, 1e-4)
    peer = "cuexplain on one CPU thread"
    yield Result(f"DeepSHAP, {name}, {n_rows} rows, 100 background", peer, seconds, deep_cpu)
    _integrated(module, rows[:2], background[:1], 0, steps=50)
    seconds, result = _integrated(module, rows, background[:1], budget, steps=50)
    _agree(result.values, path_result.values, 1e-3)
    yield Result(f"Integrated gradients, {name}, {n_rows} rows, 50 steps", peer, seconds, path_cpu)
    if _installed("shap"):
        yield _against_shap(module, rows[:500], background, name, budget)
