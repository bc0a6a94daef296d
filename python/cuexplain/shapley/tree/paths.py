"""Path-dependent values: an unknown feature sends a row both ways, as the training data went."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from cuexplain import kernels
from cuexplain.core.batching import MIB, thread_count
from cuexplain.core.device import Array
from cuexplain.core.memo import Memo
from cuexplain.kernels.cpu import subtrees
from cuexplain.kernels.cpu.fill import PATH_KERNELS, fill_by_sweep
from cuexplain.kernels.cpu.tables import Tables, lay_out, look_up
from cuexplain.kernels.quadrature import plan_passes, ranges_within
from cuexplain.kernels.thresholds import TILE
from cuexplain.kernels.trees import Trees
from cuexplain.models.compiled import CPU_STEP_CYCLES, CompiledModel
from cuexplain.shapley.tree.game import Emit, Game, Job, Stage

# Past this, another pass over the rows costs little beside the look-ups, so memory is not worth it.
_MOST_TABLE_BYTES = 256 * MIB


class PathGame(Game):
    """The sweep, or on the CPU tables for the trees that repay them, in ``budget`` bytes."""

    def __init__(self, model: CompiledModel, trees: Trees, budget: int = _MOST_TABLE_BYTES) -> None:
        super().__init__(model, trees)
        self.budget = min(budget, _MOST_TABLE_BYTES)
        self._cuts, self._kept = Memo(2), Memo(1)

    def base_values(self, y: Array | None) -> np.ndarray:
        return self.intercept  # type: ignore[no-any-return]

    def row_steps(self, n_rows: int) -> float:
        return len(self.trees.splits)

    def cpu_cycles(self, job: Job) -> float | None:
        if (cut := self._cut(job)) is None:
            return None
        starts, is_tabled = self.trees.starts, cut.table_bytes(self.trees) > 0
        swept = np.diff(starts) * CPU_STEP_CYCLES * (4 if job.interactions else 1)
        return float(np.where(is_tabled, cut.cycles[starts[:-1]], swept).sum())

    def stages(self, job: Job, n_rows: int) -> Iterator[Stage]:
        cut = self._cut(job)
        if cut is not None and cut.table_bytes(self.trees).sum() > self.budget:
            job = dataclasses.replace(job, n_rows=n_rows)
            cut = self._cut(job)
        if cut is None:
            if not job.device.is_gpu and n_rows >= TILE:  # fewer would get no tables anyway
                PATH_KERNELS.do_without(self._sweep_cycles(job, n_rows))
            yield self._sweep_stage(job, None)
            return
        sizes, shares = cut.table_bytes(self.trees), np.diff(self.trees.starts) / len(cut.size)
        if not sizes.all():
            share = float(shares[sizes == 0].sum())
            yield dataclasses.replace(self._sweep_stage(job, sizes == 0), share=share)
        for some in ranges_within(sizes, self.budget):
            if share := float(shares[some] @ (sizes[some] > 0)):
                yield dataclasses.replace(self._table_stage(job, cut, some), share=share)

    def _sweep_cycles(self, job: Job, n_rows: int) -> int:
        return n_rows * len(self.trees.splits) * (10 if job.interactions else 4)

    def _cut(self, job: Job) -> subtrees.Cut | None:
        trees, n_rows = self.trees, job.planned_rows
        cycles = self._sweep_cycles(job, n_rows)
        if job.device.is_gpu or not subtrees.repays_planning(trees, cycles, PATH_KERNELS):
            return None
        return self._cuts.get(
            (n_rows, job.interactions, job.weighting, job.dtype),
            lambda: subtrees.cut_for_paths(
                trees, self.pairs(job), n_rows, job.weighting, job.dtype, self.budget
            ),
        )

    def _sweep_stage(self, job: Job, chosen: np.ndarray | None) -> Stage:
        twin, trees, pairs = kernels.twin("sweep", job.device), self.trees, self.pairs(job)
        lanes = twin.points_per_pass()
        passes = self.memo.get(
            (lanes, job.weighting, None if chosen is None else chosen.tobytes()),
            lambda: plan_passes(trees, lanes, job.weighting, chosen),
        )

        def run(ranks: Array, n_rows: int, threads: int, y: Any, emit: Emit) -> Array:
            credit, sums = twin.sweep(trees, passes, pairs, ranks, n_rows, job.dtype, threads)
            emit(credit, None)
            return sums

        steps = int(passes.work[-1]) // 4 * (trees.depth // 2 + 1 if pairs else 1)
        return Stage(run, self.credit_bytes(job), steps)

    def _table_stage(self, job: Job, cut: subtrees.Cut, some: slice) -> Stage:
        trees, pairs = self.trees, self.pairs(job)

        def build() -> tuple[Tables, np.ndarray]:
            tables = lay_out(trees, pairs, cut, some)
            return tables, fill_by_sweep(
                trees, pairs, tables, job.weighting, thread_count(job.n_jobs)
            )

        key = (job.planned_rows, job.interactions, job.weighting, job.dtype, some.start)
        tables, cells = self._kept.get(key, build)

        def run(ranks: Array, n_rows: int, threads: int, y: Any, emit: Emit) -> Array:
            credit, sums = look_up(trees, tables, cells, ranks, n_rows, threads)
            emit(credit, None)
            return sums

        return Stage(run, self.credit_bytes(job), tables.steps)
