"""A composite with the ranks of a whole table, for methods that vary a few columns at a time."""

from __future__ import annotations

import functools

import numpy as np

from cuexplain.core.batching import MIB, batches, run_threads
from cuexplain.core.device import CPU
from cuexplain.data.table import SparseTable, Table
from cuexplain.kernels.cpu.ranks import rank_rows
from cuexplain.kernels.cpu.simd import aligned_zeros
from cuexplain.kernels.cpu.variants import Walker
from cuexplain.kernels.thresholds import TILE
from cuexplain.kernels.trees import no_trees
from cuexplain.models import heads
from cuexplain.models.composite import Composite, decompose
from cuexplain.models.inputs import rows_from
from cuexplain.models.predictor import Predictor

_CELLS_RANKED_AT_ONCE = 2**21
_MOST_TERM_BYTES = 128 * MIB  # or else as many as the table has in float64


class RankedRows:
    """A model's trees and linear terms, on host rows whose columns are in the model's order.

    Attributes
    ----------
    ranks
        (tiles, features, TILE), for the features that are split on.
    steps
        The head. Of two classes' probabilities it may give only the second's.
    columns
        Those that will vary.
    offset
        What the margins add to the sums of the trees' leaves and of :attr:`terms`.
    """

    def __init__(
        self, composite: Composite, table: Table, columns: np.ndarray, n_jobs: int | None
    ) -> None:
        self.columns = columns
        self.composite, self._table, self.n_rows = composite, table, table.n_rows
        compiled, intercept = composite.compiled, composite.intercept
        self.trees = no_trees(len(intercept)) if compiled is None else compiled.trees()
        self.steps, self.n_jobs = composite.positive_steps, n_jobs
        self.walker = Walker(self.trees)
        self.offset = intercept + self.trees.expected
        self.magnitude = float((abs(intercept) + self.trees.magnitude).max())
        self.ranks = self.rank(table)

    @staticmethod
    def of(
        predictor: Predictor, table: Table, columns: np.ndarray, n_jobs: int | None
    ) -> RankedRows | None:
        """None if the model has to be called instead."""
        if table.device.is_gpu or (composite := decompose(predictor, table)) is None:
            return None
        n_features = 0 if composite.compiled is None else len(composite.compiled.edges.features)
        if 16 * n_features * table.n_rows > CPU.free_bytes():
            return None
        if (linear := composite.linear) is None:
            return RankedRows(composite, table, columns, n_jobs) if n_features else None
        row_bytes, most = 8 * len(columns) * linear.n_outputs, _MOST_TERM_BYTES / table.n_rows
        fits = row_bytes <= max(most, 8 * table.n_columns) and not isinstance(table, SparseTable)
        return RankedRows(composite, table, columns, n_jobs) if fits else None

    @property
    def column_of_feature(self) -> np.ndarray:
        """The column behind each feature that is split on."""
        return self.composite.structure.inputs.feature_column[self.trees.edges.features]  # type: ignore[no-any-return]

    @functools.cached_property
    def terms(self) -> np.ndarray | None:
        """(rows, columns + 1, margins): the linear terms of :attr:`columns` and of the rest."""
        linear = self.composite.linear
        return None if linear is None else linear.terms_of(self._table, self.columns)

    def head(self, margins: np.ndarray) -> np.ndarray:
        return heads.apply(self.steps, margins)  # type: ignore[no-any-return]

    def rank(self, table: Table) -> np.ndarray:
        """The ranks of any rows with the same columns."""
        edges, inputs = self.trees.edges, self.composite.structure.inputs
        ranks = aligned_zeros((-(-table.n_rows // TILE), len(edges.features), TILE), np.uint32)
        if not len(edges.features):
            return ranks

        def fill(tiles: slice) -> None:
            rows = slice(tiles.start * TILE, tiles.stop * TILE)
            part = table if len(ranks[tiles]) == len(ranks) else table.rows(rows)
            with rows_from(rows.start):
                found = rank_rows(edges, *inputs.matrix(part, edges.features))
            ranks[tiles, :, : found.shape[2]] = found

        width = TILE * (len(edges.features) + inputs.extra_columns)
        run_threads(fill, batches(len(ranks), _CELLS_RANKED_AT_ONCE // width), self.n_jobs)
        return ranks
