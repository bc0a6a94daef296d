"""Ranks, the sweep and the scatter for a few rows, on working memory that outlasts the call.

For one row, making the kernels' arrays takes several times as long as running them.
"""

from __future__ import annotations

import numpy as np

from cuexplain.kernels.cpu.ranks import rank_into
from cuexplain.kernels.cpu.scatter import scatter_into, scatter_scratch
from cuexplain.kernels.cpu.simd import aligned_zeros
from cuexplain.kernels.cpu.sweep_few import few_scratch, sweep_few
from cuexplain.kernels.layout import Layout
from cuexplain.kernels.quadrature import Passes
from cuexplain.kernels.thresholds import TILE
from cuexplain.kernels.trees import Trees

MOST_ROWS = 32  # the narrowest tile


class Workspace:
    """Serves one thread at a time. The result has ``n_outputs``, which may exceed the trees'."""

    def __init__(self, trees: Trees, passes: Passes, n_outputs: int) -> None:
        self._edges, n_features = trees.edges, len(trees.edges.features)
        self._values = np.empty(2 * TILE)
        self._ranks = aligned_zeros((1, n_features, MOST_ROWS), np.uint32)
        self._model = (trees.splits, trees.category_bits, passes.records, passes.rules)
        self._scratch = few_scratch(trees, passes)
        self._buffer = scatter_scratch(n_outputs)
        # One array, so that one call clears the credit, the sums and the totals.
        first_total = trees.n_slots + trees.n_outputs
        self._results = results = aligned_zeros((first_total + n_outputs, MOST_ROWS), np.float64)
        self._parts = results[None, None, : trees.n_slots]
        self._credit, self._sums = self._parts[0], results[None, trees.n_slots : first_total]
        self._totals = results[first_total:].reshape(MOST_ROWS, n_outputs)
        self._sums_by_row = self._sums[0].T

    def explain(
        self, matrix: np.ndarray, columns: np.ndarray, layout: Layout, out: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Add the values to the flat rows ``out``.

        Returns the sums of leaves and of values, as (rows, outputs). The next call overwrites them.
        """
        n_rows = len(matrix)
        self._results.fill(0)
        self._ranks.fill(0)
        rank_into(self._edges, matrix, columns, self._values, self._ranks)
        sweep_few(*self._model, self._ranks, n_rows, self._scratch, self._credit, self._sums)
        totals = self._totals[:n_rows]
        scatter_into(self._parts, layout, self._buffer, out, totals)
        return self._sums_by_row[:n_rows], totals
