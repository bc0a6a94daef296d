"""A link's secants between all rows and all background rows, as a sum of a few products.

The secant of a smooth link is a smooth function of the two margins, so it has a low rank:
``slope(row, other) = sum(slope(row, pivot[k]) * share[k](other))``. Each term is then an ordinary
weighted background, and the work for each pair of rows is gone.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core.batching import batches
from cuexplain.models.links import EachMargin, Target
from cuexplain.models.offsets import WithOffsets

_SMOOTH_LINKS = ("logistic", "exp", "softplus", "identity")
_TOLERANCE = 1e-11  # of a secant, relative to the mean secant of its row
_MOST_TERMS = 32
_LARGEST_EXPONENT = 300  # farther margins are not sampled, as their exp would near overflow
_ROWS_AT_ONCE = 8192


@dataclass
class LowRankSecants:
    pivots: np.ndarray  # (terms, 1): margins
    weights: np.ndarray  # (terms, background rows), which may be negative


def factor_secants(
    target: Target, margins: np.ndarray, weights: np.ndarray, largest_margin: float
) -> LowRankSecants | None:
    """The terms for a background with these ``margins``; None if no few terms are exact."""
    if isinstance(target, WithOffsets) and target.link.kind == "exp":
        target = target.target  # an offset multiplies all of a row's secants alike
    is_smooth = isinstance(target, EachMargin) and target.link.kind in _SMOOTH_LINKS
    if not is_smooth or margins.shape[1] != 1:
        return None
    margins = margins[:, 0]
    rows, labels, others = _samples(target, margins, largest_margin)

    def slopes(which: Any, background: np.ndarray) -> np.ndarray:
        ours, y = rows[which, None, None], labels[which, None, None]
        return next(target.slopes(ours, background[None, :, None], y))[1][..., 0]  # type: ignore[no-any-return]

    with np.errstate(all="ignore"):
        secants = slopes(slice(None), others)
        mass = np.bincount(np.searchsorted(others, margins), weights, len(others))
        # A difference quotient has no more digits than the values behind it.
        rounding = abs(target.value(rows[:, None], labels[:, None])) / (others[1] - others[0])
        scale = abs(secants) @ mass[:, None] + 1e-3 * rounding
        secants /= scale
    crossings = _crossings(secants) if np.isfinite(secants).all() else None
    if crossings is None:
        return None
    chosen, pivots = crossings

    def shares(background: np.ndarray) -> np.ndarray:
        square = secants[np.ix_(chosen, pivots)]
        return np.linalg.solve(square, slopes(chosen, background) / scale[chosen])

    tried = np.quantile(margins, np.linspace(0, 1, 33))
    error = secants[:, pivots] @ shares(tried) - slopes(slice(None), tried) / scale
    if not abs(error).max() < 30 * _TOLERANCE:
        return None
    parts = [shares(margins[some]) for some in batches(len(margins), _ROWS_AT_ONCE)]
    return LowRankSecants(others[pivots, None], np.concatenate(parts, axis=1) * weights)


def _samples(
    target: Target, margins: np.ndarray, largest_margin: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Margins and labels that stand for any row, and margins that stand for the background.

    The rows lie between the others, since a secant over a tiny step is mostly rounding.
    """
    low, high, link = margins.min(), margins.max(), target.link
    step = max(1 / (8 * abs(link.scale)), (high - low) / 256)
    others = low + step * np.arange(-2, (high - low) / step + 3)
    if link.kind == "exp":
        largest_margin = min(largest_margin, _LARGEST_EXPONENT / abs(link.scale))
    beyond = np.geomspace(step / 2, 2 * largest_margin + step, 64)
    rows = np.concatenate([others[0] - beyond, others[:-1:2] + step / 2, others[-1] + beyond])
    # A loss's secant is linear in the label, so two labels stand for all.
    labels = others[[0, -1]] if link.kind == "identity" else np.arange(1.0 + target.is_loss)
    return np.tile(rows, len(labels)), np.repeat(labels, len(rows)), others


def _crossings(matrix: np.ndarray) -> tuple[list[int], list[int]] | None:
    """Rows and columns that span the matrix, by Gaussian elimination with full pivoting."""
    rest = matrix.copy()
    rows: list[int] = []
    columns: list[int] = []
    for _ in range(_MOST_TERMS + 1):
        row, column = divmod(int(abs(rest).argmax()), rest.shape[1])
        if abs(rest[row, column]) < _TOLERANCE:
            return (rows, columns) if rows else None
        rest -= np.outer(rest[:, column], rest[row] / rest[row, column])
        rows.append(row)
        columns.append(column)
    return None
