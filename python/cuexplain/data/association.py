"""How strongly two columns of any kind go together, from 0 to 1."""

from __future__ import annotations

import numpy as np
from scipy.stats import rankdata

from cuexplain.core.batching import allocate_result, batches
from cuexplain.data.table import Table

COLUMNS_AT_ONCE = 512
_PRODUCTS_AT_ONCE = 2**31  # a fraction of a second, as Ctrl-C waits for them
_LEAST_SHARED_ROWS = 10  # fewer rows with both values known would correlate by chance


def ranks_and_codes(table: Table) -> tuple[np.ndarray, np.ndarray, dict[int, np.ndarray]]:
    """The numeric columns' centred ranks and positions, and each other column's codes."""
    ranks = allocate_result((table.n_columns, table.n_rows), advice="Pass a sample of the rows.")
    numeric: list[int] = []
    codes = {}
    for position in range(table.n_columns):
        column = table.column(position)
        if column.levels is None:
            ranked = rankdata(column.values, nan_policy="omit")
            ranks[len(numeric)] = ranked - (np.count_nonzero(ranked == ranked) + 1) / 2
            numeric.append(position)
        else:
            codes[position] = np.unique(column.values, return_inverse=True)[1]
    return ranks[: len(numeric)], np.array(numeric, np.intp), codes


def associations(table: Table) -> np.ndarray:
    """(columns, columns), by the measure that suits each pair. A constant column gets 0."""
    ranks, numeric, codes = ranks_and_codes(table)
    strength = np.zeros((table.n_columns, table.n_columns))
    if len(numeric):
        strength[np.ix_(numeric, numeric)] = np.nan_to_num(spearman(ranks, ranks))
    for position, labels in codes.items():
        strength[position, numeric] = [correlation_ratio(labels, row) for row in ranks]
        earlier = [other for other in codes if other < position]
        strength[position, earlier] = [cramer(labels, codes[other]) for other in earlier]
    return np.minimum(np.maximum(strength, strength.T), 1)


def spearman(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Absolute correlations between two (columns, rows) of centred ranks, which may have gaps."""
    with np.errstate(invalid="ignore", divide="ignore"):
        norms = [np.sqrt(np.einsum("ij,ij->i", ranks, ranks)) for ranks in (first, second)]
        if not any(np.isnan(norm).any() for norm in norms):
            products = np.zeros((len(first), len(second)))
            for rows in batches(first.shape[1], _PRODUCTS_AT_ONCE // max(products.size, 1)):
                products += first[:, rows] @ second[:, rows].T
            return abs(products) / np.outer(*norms)
        sums = np.zeros((6, len(first), len(second)))
        for rows in batches(first.shape[1], COLUMNS_AT_ONCE**2 // max(sums.shape[1:])):
            x, y = first[:, rows], second[:, rows].T
            has_x, has_y = (x == x).astype(np.float64), (y == y).astype(np.float64)
            x, y = np.nan_to_num(x), np.nan_to_num(y)
            factors = (has_x, has_y), (x, has_y), (has_x, y), (x**2, has_y), (has_x, y**2), (x, y)
            for total, (left, right) in zip(sums, factors, strict=True):
                total += left @ right
        count, x, y, xx, yy, xy = sums
        size = abs(xy - x * y / count) / np.sqrt(_spread(xx, x, count) * _spread(yy, y, count))
    return np.where(count < min(_LEAST_SHARED_ROWS, first.shape[1]), 0, size)


def _spread(squares: np.ndarray, sums: np.ndarray, count: np.ndarray) -> np.ndarray:
    spread = squares - sums**2 / count
    return np.where(spread > 1e-12 * squares, spread, np.nan)  # NaN for a constant


def correlation_ratio(labels: np.ndarray, ranks: np.ndarray) -> float:
    labels, ranks = labels[ranks == ranks], ranks[ranks == ranks]
    counts, total = np.bincount(labels), ranks @ ranks
    spare = len(ranks) - np.count_nonzero(counts)
    if not total or spare < len(ranks) / 2:  # nearly an identifier, which explains anything
        return 0.0
    within = total - (np.bincount(labels, ranks) ** 2 / np.maximum(counts, 1)).sum()
    return max(0.0, 1 - within / total * (len(ranks) - 1) / spare) ** 0.5


def cramer(first: np.ndarray, second: np.ndarray) -> float:
    down, across, count = np.bincount(first), np.bincount(second), len(first)
    sizes = np.array([len(down), len(across)]) - 1.0
    if not sizes.all() or sizes.max() >= count / 2:
        return 0.0
    cells, seen = np.unique(first * len(across) + second, return_counts=True)
    shared = (seen**2 / (down[cells // len(across)] * across[cells % len(across)])).sum() - 1
    shared -= sizes.prod() / (count - 1)
    return float(max(0.0, shared) / (sizes - sizes**2 / (count - 1)).min()) ** 0.5
