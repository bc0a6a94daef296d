"""Groups of columns that carry the same information."""

from __future__ import annotations

import collections
import itertools
import numbers
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from cuexplain.core.batching import batches
from cuexplain.core.errors import InputError
from cuexplain.data.association import (
    COLUMNS_AT_ONCE,
    correlation_ratio,
    cramer,
    ranks_and_codes,
    spearman,
)
from cuexplain.data.rows import whole_table

_NAMES_JOINED = 3


def correlated_groups(X: Any, threshold: float = 0.8) -> dict[str, list[Any]]:
    """Group the columns that are strongly associated, for use as ``groups=``.

    Two numeric columns are compared by the size of Spearman's correlation, a numeric and a
    categorical one by the correlation ratio of the ranks, and two categorical ones by Cramér's V.
    The last two are corrected for the number of categories. Missing numbers are skipped pair by
    pair, and a missing category is a category.

    Parameters
    ----------
    X : table
        The rows on which to measure associations.
    threshold : float, default=0.8
        Two columns whose association is at least this high go in one group. Above 0, up to 1.

    Returns
    -------
    dict
        ``{"a + b": ["a", "b"]}``, with positions for a table without names. Columns that stand
        alone are left out.

    Examples
    --------
    >>> import pandas as pd, cuexplain
    >>> X = pd.DataFrame({"a": [1, 2, 3, 4], "b": [1, 4, 9, 16], "c": [1, 0, 0, 1]})
    >>> cuexplain.correlated_groups(X)
    {'a + b': ['a', 'b']}
    """
    if not isinstance(threshold, numbers.Real) or not 0 < float(threshold) <= 1:
        raise InputError(f"threshold must be above 0 and at most 1, not {threshold!r}.")
    table, least = whole_table(X).on_host(), float(threshold) - 1e-12
    component = _components(*ranks_and_codes(table), least)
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
    blocks = batches(len(numeric), COLUMNS_AT_ONCE)
    for first, second in itertools.combinations_with_replacement(blocks, 2):
        ours, theirs = component[numeric[first]], component[numeric[second]]
        if (is_apart := ours[:, None] != theirs).any():
            down, across = np.nonzero(is_apart & (spearman(ranks[first], ranks[second]) >= least))
            component = _joined(component, ours[down], theirs[across])
    row_of = dict(zip(numeric.tolist(), ranks, strict=True))
    for position, labels in codes.items():
        linked = {component[position]}
        for other in np.flatnonzero(component != component[position]).tolist():
            if component[other] in linked or (other in codes and other < position):
                continue
            measure, cells = (cramer, codes) if other in codes else (correlation_ratio, row_of)
            if measure(labels, cells[other]) >= least:
                linked.add(component[other])
        component[np.isin(component, list(linked))] = component[position]
    return component


def _joined(component: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    links = csr_array((np.ones(len(first), bool), (first, second)), shape=(len(component),) * 2)
    return connected_components(links, directed=False)[1][component]
