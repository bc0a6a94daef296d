"""Interventional values: an unknown feature takes its value from a background row."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cuexplain import kernels
from cuexplain.core.batching import (
    BRIEF_STEPS,
    CELLS,
    MIB,
    allocate_result,
    batches,
    progress,
    run_threads,
    thread_count,
)
from cuexplain.core.device import Array, array_module, to_host
from cuexplain.core.memo import Memo
from cuexplain.data.table import Table
from cuexplain.kernels.cpu import subtrees
from cuexplain.kernels.cpu.fill import BACKGROUND_KERNELS
from cuexplain.kernels.cpu.patterns import apply_ready, make_ready
from cuexplain.kernels.cpu.ranks import sum_trees
from cuexplain.kernels.cuda import background as cuda_background
from cuexplain.kernels.patterns import Piece, collect_patterns, plan_pieces
from cuexplain.kernels.thresholds import TILE
from cuexplain.kernels.trees import Trees
from cuexplain.models.compiled import CompiledModel
from cuexplain.models.links import Target
from cuexplain.shapley.tree.game import Emit, Game, Job, Stage
from cuexplain.shapley.tree.secants import LowRankSecants, factor_secants

_STEPS_WORTH_THREADS = 2e6
_PAIR_BYTES = 32 * MIB  # of the rows-by-background arrays behind a base value
_MOST_ROWS_EARNED = 65_536  # small calls would gain nothing from larger tables
_SECANT_CYCLES = 150  # for one pair of rows
_FACTORING_CYCLES = 3e7
_ROWS_WORTH_FLOAT32 = 256


@dataclass
class _Plan:
    pieces: list[Piece]
    cut: subtrees.Cut | None  # which subtrees get tables on the CPU
    secants: LowRankSecants | None
    row_cycles: float  # for one term
    signature: Hashable  # equal for plans that can share what has been prepared

    @property
    def n_terms(self) -> int:
        return 1 if self.secants is None else len(self.secants.pivots)

    @functools.cached_property
    def is_all_tabled(self) -> bool:
        return self.cut is not None and not self.cut.has_untabled.any()


@dataclass
class _Prepared:
    """``apply(term, ranks, n_rows, row_weights, threads)`` gives credit, and the tabled leaves."""

    apply: Callable[..., tuple[Array, Array | None]]
    steps: int


def _gpu_dtype(job: Job, target: Target | None) -> np.dtype:
    """float32 only where it saves time. A target's terms cancel each other's leading digits."""
    if target is not None or job.n_rows < _ROWS_WORTH_FLOAT32:
        return np.dtype(np.float64)
    return np.dtype(job.dtype or np.float32)


def rank_background(model: CompiledModel, table: Table, n_jobs: int | None) -> np.ndarray:
    """The ranks of all rows, on the host, from where either device collects their patterns."""
    shape = (-(-table.n_rows // TILE), len(model.edges.features), TILE)
    kept = np.zeros(shape, np.uint32)

    def keep(rows: slice, ranks: Array, threads: int, unused: Array) -> None:
        first = rows.start // TILE
        kept[first : first + len(ranks), :, : ranks.shape[2]] = to_host(ranks)

    model.run(table, keep, [table.device.xp.zeros((table.n_rows, 0))], table.device, 0, 0, n_jobs)
    return kept


def _sum_background(trees: Trees, ranks: np.ndarray, n_rows: int, n_jobs: int | None) -> np.ndarray:
    sums = allocate_result((n_rows, trees.n_outputs), advice="Pass a smaller background.")

    def some(tiles: slice) -> None:
        count = min(n_rows, tiles.stop * TILE) - tiles.start * TILE
        sums[tiles.start * TILE :][:count] = sum_trees(trees, ranks[tiles], count)

    tile_steps = 8 * TILE * (trees.depth + 1) * (len(trees.output) + 1)
    most_tiles = CELLS // (TILE * trees.n_outputs + 1)
    parts = batches(len(ranks), min(int(BRIEF_STEPS / 4 / tile_steps), most_tiles))
    run_threads(some, parts, n_jobs)
    return sums  # type: ignore[no-any-return]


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
        self._mean = weights @ sums + self.intercept
        self.margins = np.add(sums, self.intercept, out=sums)
        if target is not None and not target.is_loss:
            parts = batches(len(weights), CELLS // trees.n_outputs)
            means = [weights[part] @ target.value(self.margins[part], None) for part in parts]
            self._mean = np.sum(means, axis=0)
        self._rows_seen = self._rows_earned = 0
        self._plans, self._kept = Memo(2), Memo(1)

    def base_values(self, y: Array | None) -> np.ndarray:
        if y is None or self.target is None:
            return self._mean  # type: ignore[no-any-return]
        labels, which = np.unique(to_host(y), axis=0, return_inverse=True)
        means = np.empty((len(labels), 1 if self.target.is_loss else self.trees.n_outputs))
        for some in batches(len(labels), _PAIR_BYTES // self.margins.nbytes):
            means[some] = self.weights @ self.target.value(self.margins[None], labels[some, None])
        return means[which.ravel()]

    def row_steps(self, n_rows: int) -> float:
        has_tables = self.target is None and self.trees.depth < n_rows.bit_length()
        return len(self.trees.splits) * (2 if has_tables else 8 + len(self.weights) / 8)

    def cpu_cycles(self, job: Job) -> float | None:
        if not len(self.trees.output):
            return None
        plan = self._plan(job, max(self._rows_earned, job.planned_rows))
        return None if plan.cut is None else plan.row_cycles * plan.n_terms

    def stages(self, job: Job, n_rows: int) -> Iterator[Stage]:
        if not len(self.trees.output):
            yield Stage(lambda ranks, n_rows, *rest: self._sums(job, ranks, n_rows), 8, 1)
            return
        # Counting rows over all calls, in powers of four, lets a stream of small calls earn tables
        # without rebuilding them often.
        self._rows_seen += n_rows
        seen = min(1 << (self._rows_seen.bit_length() - 1) // 2 * 2, _MOST_ROWS_EARNED)
        earned = self._rows_earned = max(self._rows_earned, job.planned_rows, seen)
        # On a GPU tables are quick to fill, and a repeated call must give the same bits.
        plan = self._plan(job, job.planned_rows if job.device.is_gpu else earned)
        if plan.cut is None and plan.signature != "apart" and not job.device.is_gpu:
            BACKGROUND_KERNELS.do_without(n_rows * plan.row_cycles * plan.n_terms)
        if len(plan.pieces) > 1:
            plan = self._plan(job, replace(job, n_rows=n_rows).planned_rows)
        if len(plan.pieces) == 1:
            key = (
                plan.signature,
                plan.is_all_tabled,
                job.interactions,
                job.weighting,
                job.device,
                job.device.is_gpu and _gpu_dtype(job, self.target),
                os.getpid(),
            )
            prepared = self._kept.get(key, lambda: self._prepare(job, plan, plan.pieces[0]))
            yield self._stage(job, plan, plan.pieces[0], prepared)
            return
        self._kept = Memo(1)
        for piece in plan.pieces:
            yield self._stage(job, plan, piece, self._prepare(job, plan, piece))

    def _plan(self, job: Job, n_rows: int) -> _Plan:
        """The cheapest way to explain ``n_rows``: each pair of rows weighed apart, or in terms."""

        def choose() -> _Plan:
            trees, n_background = self.trees, len(self.weights)
            if self.target is None:
                return self._plan_terms(job, n_rows, None)
            pairs_cycles = subtrees.list_cycles(trees, n_background, job.interactions, False).sum()
            apart = n_rows * (pairs_cycles + _SECANT_CYCLES * n_background)
            if apart > 3 * _FACTORING_CYCLES and (secants := self._secants()) is not None:
                plan = self._plan_terms(job, n_rows, secants)
                collecting = n_background * len(trees.splits)
                if (
                    len(secants.pivots) * (n_rows * plan.row_cycles + collecting)
                    < apart - _FACTORING_CYCLES
                ):
                    return plan
            pieces = plan_pieces(trees, n_background, 0, job.interactions, True, self.budget)
            return _Plan(list(pieces), None, None, pairs_cycles, "apart")

        key = (n_rows, job.interactions, job.device.is_gpu, BACKGROUND_KERNELS.are_due())
        return self._plans.get(key, choose)

    def _secants(self) -> LowRankSecants | None:
        target = self.target
        assert target is not None
        return self.memo.get(
            "secants", lambda: factor_secants(target, self.margins, self.weights, self.magnitude)
        )

    def _plan_terms(self, job: Job, n_rows: int, secants: LowRankSecants | None) -> _Plan:
        trees, n_background, pairs = self.trees, len(self.weights), self.pairs(job)
        terms = 1 if secants is None else len(secants.pivots)
        listed = subtrees.list_cycles(trees, n_background, job.interactions, True)
        cycles = listed.sum()
        cut, sizes, table_bits = None, None, 0
        if subtrees.repays_planning(trees, n_rows * terms * cycles, BACKGROUND_KERNELS):
            budget = self.budget // (2 * terms)  # the other half is for the lists
            cut = subtrees.cut_for_background(trees, pairs, n_rows, terms, listed, budget)
            cycles, sizes = cut.cycles[trees.starts[:-1]].sum(), cut.table_bytes(trees)
        if job.device.is_gpu:  # a split's table repays itself from about two rows for each key
            cut, sizes, table_bits = None, None, min(n_rows.bit_length() - 2, trees.depth + 1)
        limits = (job.interactions, False, self.budget, terms, sizes)
        pieces = list(plan_pieces(trees, n_background, max(table_bits, 0), *limits))
        return _Plan(pieces, cut, secants, cycles, (terms, cut is None, pieces[0].n_bytes))

    def _prepare(self, job: Job, plan: _Plan, piece: Piece) -> _Prepared:
        trees, pairs = self.trees, self.pairs(job)
        weights = self.weights if plan.secants is None else plan.secants.weights
        n_background = piece.rows.stop - piece.rows.start
        if not job.device.is_gpu:
            steps = len(piece.capacity) * n_background + piece.n_bytes
            threads = thread_count(job.n_jobs) if steps > _STEPS_WORTH_THREADS else 1
            patterns = collect_patterns(
                trees, piece, self.ranks, weights, job.interactions, job.weighting, threads
            )
            ready = make_ready(trees, pairs, patterns, plan.cut, job.weighting, threads)
            return _Prepared(functools.partial(apply_ready, trees, pairs, ready), ready.steps)
        background = (self.ranks, np.atleast_2d(weights))
        with job.device.active(), progress(n_background, unit="background rows") as advance:
            real = _gpu_dtype(job, self.target)
            on_gpu = cuda_background.make_ready(
                trees, pairs, piece, background, job.weighting, real, job.device, advance
            )

        def apply(term: int, ranks: Array, n_rows: int, apart: Any, threads: int) -> Any:
            return cuda_background.apply_ready(trees, on_gpu, term, ranks, n_rows, apart), None

        return _Prepared(apply, on_gpu.steps * (trees.depth // 2 + 1 if pairs else 1))

    def _sums(self, job: Job, ranks: Array, n_rows: int) -> Array:
        return kernels.twin("ranks", job.device).sum_trees(self.trees, ranks, n_rows)

    def _stage(self, job: Job, plan: _Plan, piece: Piece, prepared: _Prepared) -> Stage:
        trees, target, secants, put = self.trees, self.target, plan.secants, job.device.put
        n_background, is_first = piece.rows.stop - piece.rows.start, piece is plan.pieces[0]

        def run(ranks: Array, n_rows: int, threads: int, y: Any, emit: Emit) -> Array | None:
            credit, sums = prepared.apply(0, ranks, n_rows, None, threads)
            emit(credit, None)
            if plan.is_all_tabled:
                return sums if piece.rows.start == 0 else None
            return self._sums(job, ranks, n_rows) if is_first else None

        def rescale(ranks: Array, n_rows: int, threads: int, y: Any, emit: Emit) -> Array | None:
            assert target is not None
            sums = self._sums(job, ranks, n_rows)
            ours = (sums + put(self.intercept))[:, None]
            theirs = put(self.margins[piece.rows] if secants is None else secants.pivots)[None]
            for output, slopes in target.slopes(
                ours, theirs, None if y is None else put(y)[:, None]
            ):
                if secants is None:
                    weights = put(slopes.transpose(2, 0, 1) * put(self.weights[piece.rows]))
                    emit(prepared.apply(0, ranks, n_rows, weights, threads)[0], output)
                else:
                    emit(_sum_terms(prepared, slopes[..., 0], ranks, threads), output)
            return sums if is_first else None

        row_bytes, steps = self.credit_bytes(job), prepared.steps
        if secants is not None:
            row_bytes, steps = 2 * row_bytes + 64 * len(secants.pivots), steps * len(secants.pivots)
        elif target is not None:
            row_bytes += 64 * n_background * trees.n_outputs
            steps *= 4 * trees.n_outputs
        share = len(piece.capacity) / len(trees.splits) * n_background / len(self.weights)
        return Stage(run if target is None else rescale, row_bytes, steps, share)


def _sum_terms(prepared: _Prepared, slopes: Array, ranks: Array, threads: int) -> Array:
    """The credit of all terms, each times its column of ``slopes`` (rows, terms)."""
    (n_rows, terms), (tiles, _, width) = slopes.shape, ranks.shape
    factors = array_module(slopes).zeros((terms, tiles * width))
    factors[:, :n_rows] = slopes.T
    total = None
    for term in range(terms):
        credit = prepared.apply(term, ranks, n_rows, None, threads)[0]
        credit *= factors[term].reshape(tiles, 1, width)
        if total is None:
            total = credit
        else:
            total += credit
    return total
