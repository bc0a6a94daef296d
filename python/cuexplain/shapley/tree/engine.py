"""Runs a game over a table, and checks that the values add up."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from cuexplain import kernels
from cuexplain.core.batching import MIB, Advance, batches
from cuexplain.core.device import Array, Device, array_module, to_host
from cuexplain.core.errors import AdditivityError
from cuexplain.data.table import Table
from cuexplain.kernels.layout import Layout, Sharing, plan_layout
from cuexplain.models.inputs import rows_from
from cuexplain.models.links import Target
from cuexplain.shapley.tree.game import Game, Job, Stage

_SLAB_BYTES = 16 * MIB  # of each per-row array that the checks need
# Relative to the largest sum that the trees can give.
_TOLERANCE = {np.dtype(np.float64): 1e-11, np.dtype(np.float32): 2e-5}


@dataclasses.dataclass
class Engine:
    """Fills flat rows of (players, outputs) or (players, players, outputs).

    ``places`` gives the place of each of the game's players in the result, if it is not their own
    order. With ``compact``, a row has only the cells in :attr:`cells`.
    """

    game: Game
    job: Job
    target: Target | None
    shape: tuple[int, int]
    places: np.ndarray | None
    compact: bool = False

    def layout(self, output: int | None) -> Layout:
        places = None if self.places is None else self.places.tobytes()
        key = ("layout", self.job.interactions, self.compact, places)
        layouts: dict[Any, Layout] = self.game.memo.get(key, dict)
        if output not in layouts:
            layout = self._plan(output)
            if self.compact:
                layout.cells = np.searchsorted(self.cells, layout.cells)
            layouts.setdefault(output, layout)  # another thread's may be in use on a GPU
        return layouts[output]

    def _plan(self, output: int | None) -> Layout:
        trees, pairs = self.game.trees, self.game.pairs(self.job)
        player, sharing = trees.slot_player, self.game.sharing or Sharing.among(self.shape[0])
        if self.places is not None:
            sharing = dataclasses.replace(sharing, players=self.places[sharing.players])
        outputs = trees.slot_output if output is None else np.full_like(player, output)
        is_complement = trees.n_outputs < self.shape[1]
        members = None if pairs is None else pairs.members
        return plan_layout(player, outputs, self.shape, members, is_complement, sharing)

    @functools.cached_property
    def cells(self) -> np.ndarray:
        """Every cell that can be other than zero, with all outputs of each."""
        n_outputs = self.shape[1]
        used = np.unique(self._plan(0).cells // n_outputs)
        return (used[:, None] * n_outputs + np.arange(n_outputs)).ravel()

    def fill(
        self,
        table: Table,
        y: np.ndarray | None,
        out: Array,
        check_margins: Callable[[Table, Array, float, float], None] | None,
        advance: Advance,
    ) -> None:
        """``out`` must hold zeros. ``check_margins`` turns on the additivity check."""
        n_outputs, side = self.game.trees.n_outputs, Device.of(out)
        for slab in batches(table.n_rows, _SLAB_BYTES // (8 * max(n_outputs, self.shape[1]))):
            n_rows = slab.stop - slab.start
            rows = table if n_rows == table.n_rows else table.rows(slab)
            labels = None if y is None else y[slab]
            with side.active(), rows_from(slab.start):
                totals, sums = (
                    side.xp.zeros((n_rows, self.shape[1])),
                    side.xp.zeros((n_rows, n_outputs)),
                )
                is_first = True
                for stage in self.game.stages(self.job, n_rows):
                    self._run(stage, rows, labels, (out[slab], totals, sums), advance, is_first)
                    is_first = False
                    del stage  # its tables must go before the next stage's come
                if check_margins is not None:
                    margins = sums + side.put(self.game.intercept)
                    magnitude = self.check_sums(margins, totals, labels, slab.start)
                    check_margins(rows, margins, magnitude, self.tolerance() / 10)

    def _run(
        self,
        stage: Stage,
        table: Table,
        y: Any,
        results: tuple[Array, ...],
        advance: Advance,
        is_first: bool,
    ) -> None:
        job, scatter = self.job, kernels.twin("scatter", self.job.device).scatter

        def work(
            rows: slice, ranks: Array, threads: int, out: Array, totals: Array, sums: Array
        ) -> None:
            def emit(credit: Array, output: int | None) -> None:
                scatter(credit, self.layout(output), out, totals)

            labels, own = (
                None if y is None else y[rows],
                [table.rows(rows)] if stage.needs_rows else [],
            )
            found = stage.run(ranks, len(out), threads, labels, emit, *own)
            if found is not None:
                sums += found

        def advance_share(rows: int) -> None:
            advance(rows if stage.share == 1 else rows * stage.share)  # type: ignore[arg-type]

        costs = (stage.row_bytes, stage.row_steps)
        self.game.model.run(
            table, work, results, job.device, *costs, job.n_jobs, advance_share, is_first
        )

    def tolerance(self) -> float:
        default = np.float32 if self.job.device.is_gpu else np.float64
        return _TOLERANCE[np.dtype(self.job.dtype or default)]

    def check_sums(self, margins: Array, totals: Array, y: Any, first_row: int) -> float:
        """Returns the size of the margins, against which rounding is judged."""
        game, put = self.game, Device.of(margins).put
        magnitude = scale = game.magnitude
        if self.job.weighting != "shapley":  # these do not add up
            return magnitude
        wanted, base = margins, put(game.base_values(y))
        if self.target is not None:
            wanted = self.target.value(margins, None if y is None else put(y))
            scale = (
                100
                * max(float(abs(wanted).max()), float(abs(base).max()), 1.0)
                * max(magnitude, 1.0)
            )
        error = abs(totals[:, : wanted.shape[1]] + base - wanted)
        if not error.max() <= self.tolerance() * scale:
            row = int(array_module(error).nan_to_num(error, nan=np.inf).max(axis=1).argmax())
            raise AdditivityError(
                f"Row {first_row + row}'s values miss the model's output {to_host(wanted[row])} "
                f"by {to_host(error[row])}, which is more than rounding. Try dtype='float64' and "
                "device='cpu', and please report it."
            )
        return magnitude
