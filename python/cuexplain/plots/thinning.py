"""Fewer marks for many rows, chosen the same way every time."""

from __future__ import annotations

import numpy as np


def sample_rows(count: int, limit: int) -> np.ndarray:
    """Up to ``limit`` rows in random order, so that sorted data does not paint over itself."""
    return np.random.default_rng(0).choice(count, min(count, limit), replace=False)


def thinned(limit: int, *coordinates: np.ndarray) -> np.ndarray:
    """A sample of rows, then the extremes and a row for each patch that the sample leaves empty."""
    count = len(coordinates[0])
    rows = sample_rows(count, limit)
    if count <= limit:
        return rows
    # A patch is about the size of one dot.
    side = 200 if len(coordinates) == 1 else 70
    patch = np.zeros(count, np.intp)
    extra = []
    for values in coordinates:
        extra += [int(values.argmin()), int(values.argmax())]
        patch = patch * side + bins_of(values, side, values[extra[-2]], values[extra[-1]])
    member = np.full(side ** len(coordinates), -1)
    member[patch] = np.arange(count)
    member[patch[rows]] = -1
    return np.concatenate([rows, np.setdiff1d([*extra, *member[member >= 0]], rows)])


def bins_of(values: np.ndarray, count: int, low: float, high: float) -> np.ndarray:
    """Which of ``count`` equal bins from ``low`` to ``high`` each value falls in."""
    return np.minimum(((values - low) / ((high - low) or 1) * count).astype(np.intp), count - 1)


def run_means(columns: list[np.ndarray], order: np.ndarray, limit: int) -> np.ndarray:
    """Each column in ``order``, averaged over up to ``limit`` runs of neighbouring rows."""
    edges = np.linspace(0, len(order), min(limit, len(order)) + 1).round().astype(np.intp)
    return np.array([np.add.reduceat(c[order], edges[:-1]) for c in columns]) / np.diff(edges)
