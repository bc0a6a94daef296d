"""Groups of columns that carry the same information."""

from __future__ import annotations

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
_CELLS_AT_ONCE = 2**21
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
    pairs = [(numeric[a], numeric[b]) for a, b in _correlated_ranks(ranks, least)]
    for position, labels in codes.items():
        ratios = (_correlation_ratio(labels, ranked) for ranked in ranks)
        pairs += [(position, at) for at, r in zip(numeric, ratios, strict=True) if r >= least]
    pairs += [
        (a, b) for a, b in itertools.combinations(codes, 2) if _cramer(codes[a], codes[b]) >= least
    ]
    ends = tuple(np.array(pairs, np.intp).reshape(-1, 2).T)
    links = csr_array((np.ones(len(pairs)), ends), shape=(table.n_columns,) * 2)
    component = connected_components(links, directed=False)[1]
    groups: dict[str, list[Any]] = {}
    labels, taken = table.labels, set(table.labels)
    for which in np.flatnonzero(np.bincount(component) > 1):
        members = np.flatnonzero(component == which)
        name = " + ".join(labels[at] for at in members[:_NAMES_JOINED])
        name += f" + {len(members) - _NAMES_JOINED} more" * (len(members) > _NAMES_JOINED)
        while name in taken or name in groups:
            name += " (group)"
        groups[name] = [table.label(at) for at in members]
    return groups


def _correlated_ranks(ranks: np.ndarray, least: float) -> list[list[int]]:
    """The pairs among (columns, rows) of centred ranks that correlate where both are known."""
    is_known = ranks == ranks
    has_gaps, pairs = not is_known.all(), []
    if has_gaps:
        known, ranks = is_known.astype(np.float64), np.nan_to_num(ranks)
        squared = ranks**2
    norms = np.sqrt(np.einsum("ij,ij->i", ranks, ranks))
    for part in batches(len(ranks), _CELLS_AT_ONCE // max(1, len(ranks))):
        products = ranks[part] @ ranks.T
        with np.errstate(invalid="ignore", divide="ignore"):
            if has_gaps:
                count = known[part] @ known.T
                ours, theirs = ranks[part] @ known.T, known[part] @ ranks.T
                spread = _spread(squared[part] @ known.T, ours, count)
                spread *= _spread(known[part] @ squared.T, theirs, count)
                size = abs(products - ours * theirs / count) / np.sqrt(spread)
                size[count < min(_LEAST_SHARED_ROWS, ranks.shape[1])] = 0
            else:
                size = abs(products) / np.outer(norms[part], norms)
        pairs += (np.argwhere(size >= least) + np.array([part.start, 0])).tolist()
    return pairs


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
