"""Interventional values: an unknown feature takes its value from a background row."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from cuexplain import kernels
from cuexplain.core.batching import BRIEF_STEPS, MIB, batches, run_threads, thread_count
from cuexplain.core.device import Array, to_host
from cuexplain.core.memo import Memo
from cuexplain.data.table import Table
from cuexplain.kernels.cpu.ranks import sum_trees
from cuexplain.kernels.patterns import Patterns, Piece, collect_patterns, plan_pieces
from cuexplain.kernels.thresholds import TILE
from cuexplain.kernels.trees import Trees
from cuexplain.models.compiled import CompiledModel
from cuexplain.models.links import Target
from cuexplain.shapley.tree.game import Emit, Game, Job, Stage

_STEPS_WORTH_THREADS = 2e6
_PAIR_BYTES = 32 * MIB  # of the rows-by-background arrays behind a base value


def rank_background(model: CompiledModel, table: Table, n_jobs: int | None) -> np.ndarray:
    """The ranks of all rows, on the host, where their patterns are collected for either device."""
    shape = (-(-table.n_rows // TILE), len(model.edges.features), TILE)
    kept = np.zeros(shape, np.uint32)

    def keep(rows: slice, ranks: Array, threads: int, unused: Array) -> None:
        first = rows.start // TILE
        kept[first : first + len(ranks), :, : ranks.shape[2]] = to_host(ranks)

    model.run(table, keep, [table.device.xp.zeros((table.n_rows, 0))], table.device, 0, 0, n_jobs)
    return kept


def _sum_background(trees: Trees, ranks: np.ndarray, n_rows: int, n_jobs: int | None) -> np.ndarray:
    def some(tiles: slice) -> np.ndarray:
        count = min(n_rows, tiles.stop * TILE) - tiles.start * TILE
        return sum_trees(trees, ranks[tiles], count)

    tile_steps = 8 * TILE * (trees.depth + 1) * (len(trees.output) + 1)
    parts = batches(len(ranks), int(BRIEF_STEPS / 4 / tile_steps))
    return np.concatenate(run_threads(some, parts, n_jobs))


class BackgroundGame(Game):
    """Values of the margin, or with a ``target`` each background row's values rescaled to it."""

    def __init__(
        self,
        model: CompiledModel,
        trees: Trees,
        ranks: np.ndarray,
        weights: np.ndarray,
        target: Target | None,
        budget: int,
        n_jobs: int | None,
    ) -> None:
        super().__init__(model, trees)
        self.ranks, self.weights, self.target, self.budget = ranks, weights, target, budget
        sums = _sum_background(trees, ranks, len(weights), n_jobs)
        self.margins = sums + self.intercept
        self._mean = weights @ sums + self.intercept
        if target is not None and not target.is_loss:
            self._mean = weights @ target.value(self.margins, None)
        self._rows_seen = 0
        self._kept = Memo(1)

    def base_values(self, y: Array | None) -> np.ndarray:
        if y is None or self.target is None:
            return self._mean  # type: ignore[no-any-return]
        labels, which = np.unique(to_host(y), axis=0, return_inverse=True)
        means = np.empty((len(labels), 1))
        for some in batches(len(labels), _PAIR_BYTES // self.margins.nbytes):
            means[some] = self.weights @ self.target.value(self.margins[None], labels[some, None])
        return means[which.ravel()]

    def row_steps(self, n_rows: int) -> float:
        has_tables = self.target is None and self.trees.depth < n_rows.bit_length()
        return len(self.trees.splits) * (2 if has_tables else 8 + len(self.weights) / 8)

    def stages(self, job: Job) -> Iterator[Stage]:
        # A table repays itself from about two rows for each key. Counting rows over all calls, in
        # powers of four, lets a stream of small calls earn tables without rebuilding them often.
        self._rows_seen += job.n_rows
        own_bits = max(0, job.n_rows.bit_length() - 2)
        earned = max(own_bits, (self._rows_seen.bit_length() - 2) // 2 * 2)
        earned = 0 if self.target else min(earned, self.trees.depth + 1)
        pieces = self.memo.get((earned, job.interactions), lambda: self._plan(job, earned))
        if len(pieces) == 1:
            key = (pieces[0].n_bytes, job.interactions, job.banzhaf, job.device, os.getpid())
            yield self._stage(
                job, pieces[0], *self._kept.get(key, lambda: self._prepare(job, pieces[0])), True
            )
            return
        self._kept = Memo(1)
        if not pieces:
            yield Stage(lambda ranks, n_rows, *rest: self._sums(job, ranks, n_rows), 8, 1)
        for nth, piece in enumerate(pieces if earned <= own_bits else self._plan(job, own_bits)):
            yield self._stage(job, piece, *self._prepare(job, piece), nth == 0)

    def _plan(self, job: Job, table_bits: int) -> list[Piece]:
        apart = self.target is not None
        return list(
            plan_pieces(
                self.trees, len(self.weights), table_bits, job.interactions, apart, self.budget
            )
        )

    def _prepare(self, job: Job, piece: Piece) -> tuple[Patterns, Array]:
        steps = len(piece.capacity) * (piece.rows.stop - piece.rows.start) + piece.n_bytes
        threads = thread_count(job.n_jobs) if steps > _STEPS_WORTH_THREADS else 1
        patterns = collect_patterns(
            self.trees, piece, self.ranks, self.weights, job.interactions, job.banzhaf, threads
        )
        with job.device.active():
            return patterns, kernels.twin("patterns", job.device).fill_tables(
                self.trees, patterns, threads
            )

    def _sums(self, job: Job, ranks: Array, n_rows: int) -> Array:
        return kernels.twin("ranks", job.device).sum_trees(self.trees, ranks, n_rows)

    def _stage(
        self, job: Job, piece: Piece, patterns: Patterns, tables: Array, is_first: bool
    ) -> Stage:
        apply, pairs, target = (
            kernels.twin("patterns", job.device).apply_patterns,
            self.pairs(job),
            self.target,
        )
        trees, put = self.trees, job.device.put
        n_background = piece.rows.stop - piece.rows.start

        def run(ranks: Array, n_rows: int, threads: int, y: Any, emit: Emit) -> Array | None:
            sums = self._sums(job, ranks, n_rows) if is_first or target else None
            if target is None:
                emit(apply(trees, patterns, tables, pairs, ranks, n_rows, None, threads), None)
                return sums
            ours, theirs = (
                (sums + put(self.intercept))[:, None],
                put(self.margins[piece.rows])[None],
            )
            for output, slopes in target.slopes(
                ours, theirs, None if y is None else put(y)[:, None]
            ):
                weights = put(slopes.transpose(2, 0, 1) * put(self.weights[piece.rows]))
                emit(apply(trees, patterns, tables, pairs, ranks, n_rows, weights, threads), output)
            return sums if is_first else None

        pair_bytes = 64 * n_background * trees.n_outputs if target else 0
        steps = (
            patterns.steps
            * (trees.depth // 2 + 1 if pairs else 1)
            * (4 * trees.n_outputs if target else 1)
        )
        share = len(piece.capacity) / len(trees.splits) * n_background / len(self.weights)
        return Stage(run, self.credit_bytes(job) + pair_bytes, steps, share)
