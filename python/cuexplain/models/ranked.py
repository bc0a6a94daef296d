"""A tree model with the ranks of a whole table, for methods that vary a few columns at a time."""

from __future__ import annotations

import numpy as np

from cuexplain.core.batching import batches, run_threads
from cuexplain.core.device import CPU
from cuexplain.data.table import Table
from cuexplain.kernels.cpu.ranks import rank_rows
from cuexplain.kernels.cpu.simd import aligned_zeros
from cuexplain.kernels.cpu.variants import Walker
from cuexplain.kernels.thresholds import TILE
from cuexplain.models.inputs import rows_from
from cuexplain.models.links import Link
from cuexplain.models.model import Model
from cuexplain.models.predictor import Predictor
from cuexplain.models.verification import tree_link

_CELLS_RANKED_AT_ONCE = 2**21


class RankedRows:
    """A model's trees, and the ranks of host rows whose columns are in the model's order.

    Attributes
    ----------
    ranks
        (tiles, features, TILE), for the features that are split on.
    link
        Turns the margins into the output that was asked for.
    """

    def __init__(self, model: Model, link: Link, table: Table, n_jobs: int | None) -> None:
        self.ensemble, self.trees = model.trees(), model.compiled.trees()
        self.link, self.n_rows, self.n_jobs = link, table.n_rows, n_jobs
        self.walker = Walker(self.trees)
        self.offset = self.ensemble.intercept + self.trees.expected
        self.magnitude = float((abs(self.ensemble.intercept) + self.trees.magnitude).max())
        self.ranks = self.rank(table)

    @property
    def column_of_feature(self) -> np.ndarray:
        """The column behind each feature that is split on."""
        return self.ensemble.inputs.feature_column[self.trees.edges.features]  # type: ignore[no-any-return]

    @staticmethod
    def of(predictor: Predictor, table: Table, n_jobs: int | None) -> RankedRows | None:
        """None if the model has to be called instead."""
        if table.device.is_gpu or (link := tree_link(predictor, table)) is None:
            return None
        n_features = len(predictor.model.compiled.edges.features)
        if not n_features or 16 * n_features * table.n_rows > CPU.free_bytes():
            return None
        return RankedRows(predictor.model, link, table, n_jobs)

    def rank(self, table: Table) -> np.ndarray:
        """The ranks of any rows with the same columns."""
        edges, inputs = self.trees.edges, self.ensemble.inputs
        ranks = aligned_zeros((-(-table.n_rows // TILE), len(edges.features), TILE), np.uint32)

        def fill(tiles: slice) -> None:
            rows = slice(tiles.start * TILE, tiles.stop * TILE)
            part = table if len(ranks[tiles]) == len(ranks) else table.rows(rows)
            with rows_from(rows.start):
                found = rank_rows(edges, *inputs.matrix(part, edges.features))
            ranks[tiles, :, : found.shape[2]] = found

        width = TILE * (len(edges.features) + inputs.extra_columns)
        run_threads(fill, batches(len(ranks), _CELLS_RANKED_AT_ONCE // width), self.n_jobs)
        return ranks


def as_rows(words: np.ndarray, n_rows: int) -> np.ndarray:
    """A kernel's (words, ..., WORD) as (rows, ...)."""
    return np.moveaxis(words, -1, 1).reshape(-1, *words.shape[1:-1])[:n_rows]
