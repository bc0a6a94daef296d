"""Binary trees over players, and the clustering of columns that gives one."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core.errors import InputError, TooLargeError
from cuexplain.data.rows import whole_table

_MOST_CLUSTERED = 10_000  # columns; the distances between them take 800 MB


def cluster_columns(X: Any, metric: str = "correlation", linkage: str = "complete") -> np.ndarray:
    """A SciPy linkage matrix that joins the most alike columns first.

    ``"correlation"`` is one less the strength of association, measured as ``correlated_groups``
    does, and takes categories and gaps. Any other ``metric`` is SciPy's, on numeric columns.
    """
    from scipy.cluster import hierarchy
    from scipy.spatial import distance

    from cuexplain.data.association import associations

    table = whole_table(X).on_host()
    if table.n_columns > _MOST_CLUSTERED:
        raise TooLargeError(
            f"There are {table.n_columns:,} columns to cluster, and the limit is "
            f"{_MOST_CLUSTERED:,}. Pass a linkage matrix of your own."
        )
    if table.n_columns == 1:
        return np.empty((0, 4))
    if metric == "correlation":
        distances = distance.squareform(1 - associations(table), checks=False)
    else:
        cells = np.ma.masked_invalid(table.numbers().T)
        columns = np.where(cells.mask, cells.mean(axis=1, keepdims=True).filled(0), cells.data)
        try:
            distances = distance.pdist(columns, metric)
        except (TypeError, ValueError) as error:
            raise InputError(f"Columns cannot be compared by {metric!r}: {error}") from error
        is_defined = np.isfinite(distances)  # the angle to a column of zeros is not
        distances[~is_defined] = distances[is_defined].max(initial=1)
    try:
        return hierarchy.linkage(distances, linkage)  # type: ignore[no-any-return]
    except ValueError as error:
        raise InputError(f"Columns cannot be joined by {linkage!r}: {error}") from error


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """A binary tree whose leaves, from left to right, are the players ``order``.

    Node ``k`` joins ``order[starts[k]:k + 1]`` with ``order[k + 1:stops[k]]``: there is one node
    for each gap between two neighbouring leaves.
    """

    order: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    @staticmethod
    def by_splitting(count: int, split: Callable[[int, int], int]) -> Hierarchy:
        """Players in their own order. ``split(start, stop)`` says where the second part begins."""
        starts, stops = [0] * (count - 1), [0] * (count - 1)
        pending = [(0, count)]
        while pending:
            start, stop = pending.pop()
            if stop - start > 1:
                middle = start + 1 if stop - start == 2 else split(start, stop)
                starts[middle - 1], stops[middle - 1] = start, stop
                pending += (start, middle), (middle, stop)
        return Hierarchy(np.arange(count), np.array(starts, np.intp), np.array(stops, np.intp))

    @staticmethod
    def of_points(points: np.ndarray) -> Hierarchy:
        """Cuts (players, dimensions) positions in two, again and again, across the longest side."""
        order = np.arange(len(points))

        def split(start: int, stop: int) -> int:
            own = points[order[start:stop]]
            along = own[:, np.ptp(own, axis=0).argmax()]
            ranks = np.argsort(along, kind="stable")
            order[start:stop], along = order[start:stop][ranks], along[ranks]
            # Points in a line, as in a grid, stay on one side.
            middle = int(np.searchsorted(along, along[len(along) // 2]))
            return start + (middle or len(along) // 2)

        tree = Hierarchy.by_splitting(len(points), split)
        return Hierarchy(order, tree.starts, tree.stops)

    @staticmethod
    def of_linkage(linkage: np.ndarray) -> Hierarchy:
        """From a valid SciPy linkage matrix."""
        count, children = len(linkage) + 1, linkage[:, :2].astype(np.intp).tolist()
        sizes = [1] * count
        for left, right in children:
            sizes.append(sizes[left] + sizes[right])
        firsts = np.zeros(len(sizes), np.intp)
        starts, stops = np.zeros((2, count - 1), np.intp)
        for cluster, (left, right) in reversed(list(enumerate(children, count))):
            firsts[left], firsts[right] = firsts[cluster], firsts[cluster] + sizes[left]
            node = firsts[right] - 1
            starts[node], stops[node] = firsts[cluster], firsts[cluster] + sizes[cluster]
        return Hierarchy(np.argsort(firsts[:count]), starts, stops)

    def __len__(self) -> int:
        return len(self.order)

    @property
    def middles(self) -> np.ndarray:
        """Where each node's second part begins."""
        return np.arange(1, len(self))

    @functools.cached_property
    def depths(self) -> np.ndarray:
        """How many ancestors each node has."""
        count = len(self)
        opened = np.bincount(self.starts, minlength=count)
        closed = np.bincount(self.stops - 1, minlength=count)
        return (opened - closed).cumsum()[:-1] - 1  # type: ignore[no-any-return]

    def middle(self, start: int, stop: int) -> int:
        """Where the second part begins in the node that spans these leaves."""
        return start + 1 + int(self.depths[start : stop - 1].argmin())

    def restricted(self, kept: np.ndarray) -> Hierarchy:
        """The tree of some players, in which ``kept[p]`` is numbered ``p``."""
        number = np.full(len(self), -1)
        number[kept] = np.arange(len(kept))
        leaves = number[self.order]
        before = np.concatenate([[0], np.cumsum(leaves >= 0)])
        starts, middles, stops = before[self.starts], before[self.middles], before[self.stops]
        joins = (starts < middles) & (middles < stops)
        return Hierarchy(leaves[leaves >= 0], starts[joins], stops[joins])

    def clusters(self, most: int) -> np.ndarray:
        """Each player's cluster, of at most ``most``, after splitting the largest nodes."""
        is_first = np.zeros(len(self), bool)
        is_first[np.argsort(self.starts - self.stops, kind="stable")[: most - 1] + 1] = True
        return is_first.cumsum()[np.argsort(self.order)]  # type: ignore[no-any-return]
