"""Drawing and saving plots of a million rows. shap gets fewer where it cannot cope."""

from __future__ import annotations

import io
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import cuexplain
from benchmarks import data
from benchmarks.harness import Result, timed

_ALLOWED_SECONDS = 5.0


def _saved(draw: Callable[[Any, Any], Any], plots: Any, explanation: Any) -> list[str]:
    """Draw and rasterise one plot, and return its row labels."""
    from matplotlib import pyplot

    with warnings.catch_warnings(action="ignore"):
        draw(plots, explanation)
        pyplot.savefig(io.BytesIO(), format="png", dpi=100)
    labels = [label.get_text() for label in pyplot.gcf().axes[0].get_yticklabels()]
    pyplot.close("all")
    return labels


def run(quick: bool = False) -> Iterator[Result]:
    if not find_spec("matplotlib"):
        return
    import matplotlib

    matplotlib.use("Agg")
    n_rows = 500 if quick else 1_000_000
    X, _ = data.synthetic(n_rows, 20)
    values = (np.sin(X) + X * np.roll(X, 1, axis=1) / 2) / np.sqrt(1 + np.arange(20))
    whole = cuexplain.Explanation(values, 0.0, X)
    # Each plot, and the rows on which shap is compared; None if its call differs or is absent.
    cases: dict[str, tuple[Callable[[Any, Any], Any], int | None]] = {
        "bar": (lambda p, e: p.bar(e, show=False), 1_000_000),
        "beeswarm": (lambda p, e: p.beeswarm(e, show=False), 100_000),
        "scatter": (lambda p, e: p.scatter(e[:, 0], color=e[:, 19], show=False), 1_000_000),
        "violin": (lambda p, e: p.violin(e, max_display=10, show=False), 100_000),
        "heatmap": (lambda p, e: p.heatmap(e, show=False), 2000),
        "histogram": (lambda p, e: p.histogram(e, show=False), None),
        "decision": (lambda p, e: p.decision(e, show=False), None),
        "force": (lambda p, e: p.force(e, show=False), None),
    }
    for name, (draw, peer_rows) in list(cases.items())[: 2 if quick else None]:
        ours, labels = timed(partial(_saved, draw, cuexplain.plots, whole), 5, 1 if quick else 2)
        yield Result(f"{name}, {n_rows:,} x 20", "time allowed", ours, _ALLOWED_SECONDS, 1.0)
        if peer_rows is None or not find_spec("shap"):
            continue
        import shap

        part = whole[:peer_rows]
        if len(part) < n_rows:
            ours, labels = timed(partial(_saved, draw, cuexplain.plots, part), most=2)
        theirs, their_labels = timed(partial(_saved, draw, shap.plots, part.to_shap()), most=1)
        if name == "bar":
            assert labels[:9] == their_labels[:9], "the features are ranked differently"
        note = "" if name == "bar" else "shap draws every row"
        yield Result(f"{name}, {len(part):,} x 20", "shap", ours, theirs, note=note)
    with tempfile.TemporaryDirectory() as folder:
        seconds, _ = timed(partial(cuexplain.report, whole, Path(folder, "report.html")), most=1)
    yield Result(f"report, {n_rows:,} x 20", "time allowed", seconds, 2 * _ALLOWED_SECONDS, 1.0)
