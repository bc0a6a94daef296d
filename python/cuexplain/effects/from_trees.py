"""Partial dependence from trees and linear terms: a row meets each once for the whole grid."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cuexplain.core.batching import Advance, allocate_result, batches, run_threads, thread_count
from cuexplain.data.table import as_table
from cuexplain.effects.grids import Axis
from cuexplain.effects.model_on_table import ModelOnTable
from cuexplain.kernels.cpu.ranks import WORD, sum_trees
from cuexplain.kernels.cpu.variants import as_rows, as_words
from cuexplain.kernels.thresholds import TILE
from cuexplain.models.ranked import RankedRows
from cuexplain.models.returned import as_matrix
from cuexplain.models.structures import trees_of

_CURVE_CELLS = 2**17  # of one task, so that the link finds them in the cache
_COUNTED_TILES = 256  # enough to repay a task's array of counts, few enough for Ctrl-C
_MOST_GRID_CELLS = 2**24  # of one tile's curves; past this, the model is called in batches
_ROW_TREES_WORTH_A_THREAD = 500_000


class TreeCurves:
    """Serves any of ``axes``, alone or in pairs, from one reading of the model and the rows."""

    def __init__(self, setup: ModelOnTable, rows: RankedRows) -> None:
        self._rows, self._kept, self._weights = rows, setup.kept, setup.weights
        self._n_outputs = setup.kept(rows.head(rows.composite.margins(setup.first_row))).size
        is_small = rows.n_rows * len(rows.trees.output) < _ROW_TREES_WORTH_A_THREAD
        is_alone = is_small or rows.composite.calls_model  # only ever on the caller's thread
        self._threads = 1 if is_alone else thread_count(rows.n_jobs)
        self._own_counts: np.ndarray | None = None
        self._grid_ranks = np.zeros((0, 0), np.uint32)
        self._grid_terms = np.zeros((0, 0, 0))

    @staticmethod
    def of(setup: ModelOnTable, axes: Sequence[Axis]) -> TreeCurves | None:
        """None unless the trees give the very response that the model would."""
        if setup.mixer.device.is_gpu:
            return None
        try:
            return TreeCurves._read(setup, axes)
        except ValueError:
            if trees_of(setup.predictor.model.structure()):
                raise
            return None  # it rejects the rows as they are, but the grid may fill their gaps

    @staticmethod
    def _read(setup: ModelOnTable, axes: Sequence[Axis]) -> TreeCurves | None:
        columns = np.unique([axis.position for axis in axes])
        rows = RankedRows.of(setup.predictor, setup.table, columns, setup.mixer.n_jobs)
        n_points = max(len(axis.points) for axis in axes)
        if rows and n_points * max(TILE * len(rows.offset), setup.mixer.width) > _MOST_GRID_CELLS:
            return None
        curves = rows and TreeCurves(setup, rows)
        return curves if curves and curves._rank_grids(setup, axes) else None

    def _rank_grids(self, setup: ModelOnTable, axes: Sequence[Axis]) -> bool:
        """Whether the trees also agree with the model on the grids.

        Each feature depends on one column, so one small table can hold every grid.
        """
        count, mixer = max(len(axis.points) for axis in axes), setup.mixer
        first_row = mixer.encode(setup.first_row).astype(np.float64)
        matrix = np.repeat(first_row, count, axis=0)
        for axis in axes:
            matrix[:, axis.position] = np.resize(axis.points, count)
        table = as_table(mixer.schema.decode(matrix))
        table.names = setup.table.names
        if not self._rows.composite.agrees(table):
            return False
        ranks = self._rows.rank(table)
        self._grid_ranks = ranks.transpose(1, 0, 2).reshape(ranks.shape[1], len(ranks) * TILE)
        if (linear := self._rows.composite.linear) and self._rows.terms is not None:
            self._grid_terms = linear.terms_of(table, self._rows.columns)
        return True

    def __call__(
        self, axes: Sequence[Axis], keeps_rows: bool, advance: Advance
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The mean as (*grid, outputs), and if asked each row as (rows, *grid, outputs)."""
        rows, shape = self._rows, (*(len(axis.points) for axis in axes), self._n_outputs)
        each = allocate_result((rows.n_rows, *shape)) if keeps_rows else None
        rest = None  # the linear terms of the columns that stay as they are
        if rows.terms is not None:
            stays = ~np.isin([*rows.columns, -1], [axis.position for axis in axes])
            rest = stays.astype(np.float64) @ rows.terms
        if len(axes) == 1:
            return self._along(axes[0], rows.ranks, rest, each, advance), each
        average, ranks = np.empty(shape), rows.ranks.copy()
        held = np.flatnonzero(rows.column_of_feature == axes[1].position)
        for point in range(shape[1]):
            ranks[:, held] = self._grid_ranks[held, point, None]
            terms = None if rest is None else rest + self._terms_along(axes[1])[point]
            part = None if each is None else each[:, :, point]
            average[:, point] = self._along(axes[0], ranks, terms, part, advance)
        return average, each

    def _terms_along(self, axis: Axis) -> np.ndarray:
        """(points, margins)."""
        place = np.searchsorted(self._rows.columns, axis.position)
        return self._grid_terms[: len(axis.points), place]

    def _along(
        self,
        axis: Axis,
        ranks: np.ndarray,
        terms: np.ndarray | None,
        each: np.ndarray | None,
        advance: Advance,
    ) -> np.ndarray:
        """``terms`` are the (rows, margins) that the other columns' linear terms add."""
        rows, walker, n_points = self._rows, self._rows.walker, len(axis.points)
        is_varied = rows.column_of_feature == axis.position
        # Without trees there are no kernels to wait for.
        plan = walker.plan(is_varied, self._grid_ranks[:, :n_points]) if len(is_varied) else None
        fair_share = -(-len(ranks) // self._threads)
        offsets = np.tile(rows.offset, (n_points, 1))
        if terms is not None:
            offsets += self._terms_along(axis)

        def count_of(tiles: slice) -> int:
            return min(tiles.stop * TILE, rows.n_rows) - tiles.start * TILE

        def leaf_counts(varied: bool) -> np.ndarray:
            def count(tiles: slice) -> np.ndarray:
                return walker.leaf_counts(ranks[tiles], count_of(tiles), plan if varied else None)

            return self._sum(count, batches(len(ranks), min(_COUNTED_TILES, fair_share)))

        if each is None and not rows.steps and self._weights is None:
            if plan is not None:
                if ranks is not rows.ranks:
                    own = leaf_counts(False)
                elif (own := self._own_counts) is None:  # type: ignore[assignment]
                    own = self._own_counts = leaf_counts(False)
                offsets += walker.grid_sums(plan, leaf_counts(True), own) / rows.n_rows
            advance(rows.n_rows * n_points)
            return self._kept(offsets if terms is None else offsets + terms.mean(axis=0))

        def margins_of(tiles: slice, count: int) -> np.ndarray:
            """(words, margins, points, WORD), less the offsets."""
            first: Any = 0 if terms is None else terms[tiles.start * TILE :][:count]
            if plan is None:
                return as_words(first)[:, :, None].repeat(n_points, axis=2)
            at_first = ranks[tiles].copy()
            at_first[:, is_varied] = self._grid_ranks[is_varied, :1]
            first = first + sum_trees(rows.trees, at_first, count)
            return walker.grid_rows(plan, ranks[tiles], first)

        def total(tiles: slice) -> np.ndarray:
            margins = margins_of(tiles, count := count_of(tiles))
            margins += offsets.T[:, :, None]
            outputs = self._kept(rows.head(margins.transpose(0, 2, 3, 1)))
            outputs[-1, :, (count - 1) % WORD + 1 :] = 0  # (words, points, WORD, outputs)
            if each is not None:
                each[tiles.start * TILE :][:count] = as_rows(outputs.swapaxes(2, 3), count)
            advance(count * n_points)
            if self._weights is not None:
                weights = np.zeros(len(outputs) * WORD)
                weights[:count] = self._weights[tiles.start * TILE :][:count]
                outputs = outputs * weights.reshape(-1, 1, WORD, 1)
            return outputs.sum(axis=0).sum(axis=1)

        size = min(_CURVE_CELLS // (TILE * n_points * len(rows.offset)), fair_share)
        with np.errstate(over="ignore"):
            sums = self._sum(total, batches(len(ranks), size))
        return as_matrix(sums, n_points) / rows.n_rows  # type: ignore[no-any-return]

    def _sum(self, work: Callable[[slice], np.ndarray], tasks: list[slice]) -> np.ndarray:
        """The sum of the tasks' arrays, of which few are alive at once."""
        total = work(tasks[0])
        at_once = self._threads * max(1, _CURVE_CELLS // max(total.size, 1))
        for wave in batches(len(tasks) - 1, at_once):
            for part in run_threads(work, tasks[1:][wave], self._threads):
                total += part
        return total
