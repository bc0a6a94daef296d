"""An ensemble that is ready to run on either device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cuexplain import kernels
from cuexplain.core.batching import Advance, allocate_result, thread_count
from cuexplain.core.costs import Cost
from cuexplain.core.device import Array, Device, choose_device
from cuexplain.core.memo import Memo
from cuexplain.data.table import Table
from cuexplain.kernels.nodes import Nodes
from cuexplain.kernels.thresholds import TILE, rank_tests
from cuexplain.kernels.trees import Trees, compile_trees
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.inputs import rows_from

_CPU_HERTZ = 3e9
# For one step, which is one split for one row.
CPU_STEP_CYCLES = 3.0  # on one core
_GPU_CYCLES = 1.5  # on one multiprocessor, simulated, for deep trees
_MODEL_BYTES = 128  # to upload for each split
_FEW_STEPS = 1e7  # no GPU repays these, and counting the cores would slow a first call


class CompiledModel:
    """Every table given to a method here must be in the model's column order."""

    def __init__(self, ensemble: Ensemble) -> None:
        self.ensemble = ensemble
        self.tests = rank_tests(ensemble.nodes, ensemble.inputs.missing_range)
        self.edges = self.tests.edges
        self._compiled = Memo(4)

    def trees(
        self,
        player_of_column: np.ndarray | None = None,
        rounds: int | None = None,
        without_last_output: bool = False,
    ) -> Trees:
        """The trees of the first ``rounds`` rounds. By default every column is its own player."""
        player = self.ensemble.inputs.feature_column  # which probing may still change
        player = player if player_of_column is None else player_of_column[player]

        def build() -> Trees:
            return self.compile(self.ensemble.nodes, player, rounds, without_last_output)

        return self._compiled.get((player.tobytes(), rounds, without_last_output), build)

    def compile(
        self,
        nodes: Nodes,
        player_of_feature: np.ndarray,
        rounds: int | None,
        without_last_output: bool,
    ) -> Trees:
        """As :meth:`trees`, for the ensemble's nodes or a copy of them with other leaf values."""
        ensemble = self.ensemble
        output = ensemble.tree_output
        output = output if rounds is None else np.where(ensemble.tree_round < rounds, output, -1)
        n_outputs = ensemble.n_outputs - without_last_output
        return compile_trees(nodes, self.tests, player_of_feature, output, n_outputs)

    def choose_device(
        self,
        request: str,
        table: Table,
        row_steps: float,
        n_jobs: int | None,
        dtype: Any = None,
        cpu_cycles: Callable[[], float | None] = lambda: None,
    ) -> Device:
        """Resolve ``device=`` for a job of ``row_steps`` a row, with arithmetic in ``dtype``.

        ``cpu_cycles`` gives a row's cost on the CPU, if that has a faster way than those steps.
        """
        steps, repays = table.n_rows * row_steps, False
        if request == "auto" and not table.device.is_gpu and steps > _FEW_STEPS:
            row_bytes = 4 * len(self.edges.features) + 8 * table.n_columns * self.ensemble.n_outputs
            cycles = cpu_cycles() or row_steps * CPU_STEP_CYCLES
            repays = Cost(
                cpu_seconds=table.n_rows * cycles / _CPU_HERTZ / thread_count(n_jobs),
                gpu_cycles=max(table.n_rows, TILE) * row_steps * _GPU_CYCLES,
                moved_bytes=table.n_rows * row_bytes + row_steps * _MODEL_BYTES,
                is_float64=dtype is not None and np.dtype(dtype) == np.float64,
            ).repays_transfer()
        return choose_device(request, table.device, repays_transfer=repays)

    def run(
        self,
        table: Table,
        work: Callable[..., None],
        results: Sequence[Array],
        device: Device,
        row_bytes: int,
        row_steps: int,
        n_jobs: int | None,
        advance: Advance = lambda rows: None,
        are_zero: bool = False,
    ) -> None:
        """Call ``work(rows, ranks, threads, *results_of_those_rows)`` for each chunk of rows.

        ``work`` runs on ``device`` and adds to the results. The estimates are for its own share.
        ``are_zero`` promises that the results hold only zeros, which saves a pass over them.
        """
        inputs, features = self.ensemble.inputs, self.edges.features
        rank_rows = kernels.twin("ranks", device).rank_rows

        def load(rows: slice) -> tuple[Array, np.ndarray]:
            is_whole = rows.stop - rows.start == table.n_rows
            with table.device.active(), rows_from(rows.start):
                return inputs.matrix(table if is_whole else table.rows(rows), features)

        def rank_and_work(rows: slice, matrix: Array, columns: np.ndarray, *rest: Any) -> None:
            work(rows, rank_rows(self.edges, matrix, columns), *rest)

        row_bytes += 12 * len(features) + 8 * inputs.extra_columns
        row_steps += 8 * len(features)
        with device.active():
            run_chunks = kernels.twin("chunks", device).run_chunks
            run_chunks(
                load, rank_and_work, results, row_bytes, row_steps, n_jobs, advance, are_zero
            )

    def margins(
        self,
        table: Table,
        device: str = "auto",
        n_jobs: int | None = None,
        trees: Trees | None = None,
    ) -> Array:
        """The model's margins as (rows, outputs), on ``table``'s device."""
        chosen = self.trees() if trees is None else trees
        steps = 4 * int(chosen.players_on_path.sum())
        where = self.choose_device(device, table, steps, n_jobs)
        sum_trees = kernels.twin("ranks", where).sum_trees
        margins = allocate_result(
            (table.n_rows, chosen.n_outputs), device=result_device(table, where)
        )

        def work(rows: slice, ranks: Array, threads: int, out: Array) -> None:
            out += sum_trees(chosen, ranks, len(out))

        self.run(table, work, [margins], where, 8 * chosen.n_outputs, steps, n_jobs, are_zero=True)
        with Device.of(margins).active():
            start = self.ensemble.intercept[: chosen.n_outputs] + chosen.expected
            margins += Device.of(margins).put(start)
        return table.device.put(margins)


def result_device(table: Table, device: Device) -> Device:
    """Where to gather a result: on the working GPU for device data, else on the host."""
    return device if table.device.is_gpu else table.device
