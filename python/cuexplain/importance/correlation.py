"""Groups of columns that carry the same information."""

from __future__ import annotations

import collections
import itertools
import numbers
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.stats import rankdata

from cuexplain.core.batching import allocate_result, batches
from cuexplain.core.errors import InputError
from cuexplain.data.rows import whole_table

_LEAST_SHARED_ROWS = 10  # fewer rows with both values known would correlate by chance
_COLUMNS_AT_ONCE = 512
_NAMES_JOINED = 3


def correlated_groups(X: Any, threshold: float = 0.8) -> dict[str, list[Any]]:
    """Groups for ``groups=``, such that no two columns left apart reach ``threshold``.

    Two numeric columns are compared by the size of Spearman's correlation, a numeric and a
    categorical one by the correlation ratio of the ranks, and two categorical ones by Cramér's V.
    The last two are corrected for the number of categories. Missing numbers are skipped pair by
    pair, and a missing category is a category.

    Returns
    -------
    dict
        ``{"a + b": ["a", "b"]}``, with positions for a table without names. Columns that stand
        alone are left out.
    """
    if not isinstance(threshold, numbers.Real) or not 0 < float(threshold) <= 1:
        raise InputError(f"threshold must be above 0 and at most 1, not {threshold!r}.")
    table, least = whole_table(X).on_host(), float(threshold) - 1e-12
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
    ranks = ranks[: len(numeric)]
    component = _components(ranks, np.array(numeric, np.intp), codes, least)
    groups: dict[str, list[Any]] = {}
    labels, taken = table.labels, set(table.labels)
    by_component = collections.defaultdict(list)
    for position, which in enumerate(component.tolist()):
        by_component[which].append(position)
    for members in (members for members in by_component.values() if len(members) > 1):
        name = " + ".join(labels[at] for at in members[:_NAMES_JOINED])
        name += f" + {len(members) - _NAMES_JOINED} more" * (len(members) > _NAMES_JOINED)
        while name in taken or name in groups:
            name += " (group)"
        groups[name] = [table.label(at) for at in members]
    return groups


def _components(
    ranks: np.ndarray, numeric: np.ndarray, codes: dict[int, np.ndarray], least: float
) -> np.ndarray:
    """Each column's group, joined as links are found: there may be too many links to keep."""
    component = np.arange(len(numeric) + len(codes))
    blocks = batches(len(numeric), _COLUMNS_AT_ONCE)
    for first, second in itertools.combinations_with_replacement(blocks, 2):
        ours, theirs = component[numeric[first]], component[numeric[second]]
        if (is_apart := ours[:, None] != theirs).any():
            down, across = np.nonzero(is_apart & (_spearman(ranks[first], ranks[second]) >= least))
            component = _joined(component, ours[down], theirs[across])
    row_of = dict(zip(numeric.tolist(), ranks, strict=True))
    for position, labels in codes.items():
        linked = {component[position]}
        for other in np.flatnonzero(component != component[position]).tolist():
            if component[other] in linked or (other in codes and other < position):
                continue
            measure, cells = (_cramer, codes) if other in codes else (_correlation_ratio, row_of)
            if measure(labels, cells[other]) >= least:
                linked.add(component[other])
        component[np.isin(component, list(linked))] = component[position]
    return component


def _joined(component: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    links = csr_array((np.ones(len(first), bool), (first, second)), shape=(len(component),) * 2)
    return connected_components(links, directed=False)[1][component]


def _spearman(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Absolute correlations between two (columns, rows) of centred ranks, which may have gaps."""
    with np.errstate(invalid="ignore", divide="ignore"):
        norms = [np.sqrt(np.einsum("ij,ij->i", ranks, ranks)) for ranks in (first, second)]
        if not any(np.isnan(norm).any() for norm in norms):
            return abs(first @ second.T) / np.outer(*norms)
        sums = np.zeros((6, len(first), len(second)))
        for rows in batches(first.shape[1], _COLUMNS_AT_ONCE**2 // max(sums.shape[1:])):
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


def _correlation_ratio(labels: np.ndarray, ranks: np.ndarray) -> float:
    labels, ranks = labels[ranks == ranks], ranks[ranks == ranks]
    counts, total = np.bincount(labels), ranks @ ranks
    spare = len(ranks) - np.count_nonzero(counts)
    if not total or spare < len(ranks) / 2:  # nearly an identifier, which explains anything
        return 0.0
    within = total - (np.bincount(labels, ranks) ** 2 / np.maximum(counts, 1)).sum()
    return max(0.0, 1 - within / total * (len(ranks) - 1) / spare) ** 0.5


def _cramer(first: np.ndarray, second: np.ndarray) -> float:
    down, across, count = np.bincount(first), np.bincount(second), len(first)
    sizes = np.array([len(down), len(across)]) - 1.0
    if not sizes.all() or sizes.max() >= count / 2:
        return 0.0
    cells, seen = np.unique(first * len(across) + second, return_counts=True)
    shared = (seen**2 / (down[cells // len(across)] * across[cells % len(across)])).sum() - 1
    shared -= sizes.prod() / (count - 1)
    return float(max(0.0, shared) / (sizes - sizes**2 / (count - 1)).min()) ** 0.5
