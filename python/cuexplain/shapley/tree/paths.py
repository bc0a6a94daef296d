"""Path-dependent values: an unknown feature sends a row both ways, as the training data went."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from cuexplain import kernels
from cuexplain.core.device import Array
from cuexplain.kernels.cpu import oblivious
from cuexplain.kernels.quadrature import plan_passes
from cuexplain.kernels.trees import Trees
from cuexplain.shapley.tree.game import Emit, Game, Job, Stage


class PathGame(Game):
    def base_values(self, y: Array | None) -> np.ndarray:
        return self.intercept  # type: ignore[no-any-return]

    def row_steps(self, n_rows: int) -> float:
        return len(self.trees.splits)

    def stages(self, job: Job) -> Iterator[Stage]:
        twin, trees, pairs = kernels.twin("sweep", job.device), self.trees, self.pairs(job)
        lanes = twin.points_per_pass()
        passes = self.memo.get((lanes, job.banzhaf), lambda: plan_passes(trees, lanes, job.banzhaf))

        def sweep_stand_ins(stand_ins: Trees, ranks: Array, n_rows: int) -> Any:
            walks = plan_passes(stand_ins, lanes, job.banzhaf)
            return twin.sweep(stand_ins, walks, None, ranks, n_rows, None, 1)

        lookup = None
        if not (job.device.is_gpu or job.interactions) and oblivious.repays_lookup(
            trees, job.n_rows
        ):
            key = ("lookup", job.banzhaf)
            lookup = self.memo.get(key, lambda: oblivious.build_lookup(trees, sweep_stand_ins))

        def run(ranks: Array, n_rows: int, threads: int, y: Any, emit: Emit) -> Array:
            if lookup is None:
                credit, sums = twin.sweep(trees, passes, pairs, ranks, n_rows, job.dtype, threads)
            else:
                credit, sums = oblivious.look_up(trees, lookup, ranks, n_rows)
            emit(credit, None)
            return sums

        steps = int(passes.work[-1]) // 4 if lookup is None else len(lookup.slots)
        yield Stage(run, self.credit_bytes(job), steps * (trees.depth // 2 + 1 if pairs else 1))
