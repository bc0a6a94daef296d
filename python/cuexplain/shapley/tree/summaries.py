"""Results for wide models that never hold every cell: mean interactions, and sparse values."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from cuexplain.core.batching import MIB, Advance, allocate_result, batches
from cuexplain.core.device import Array, Device, to_host
from cuexplain.core.errors import InputError
from cuexplain.data.frames import make_frame
from cuexplain.data.table import Table
from cuexplain.models.compiled import result_device
from cuexplain.models.inputs import rows_from
from cuexplain.shapley.tree.engine import Engine

_BATCH_BYTES = 64 * MIB


def _compact_batches(
    table: Table, y: Any, engine: Engine, check: Callable[..., None] | None, advance: Advance
) -> Iterator[Array]:
    """Batches of rows of a compact engine's cells."""
    side, width = result_device(table, engine.job.device), len(engine.cells)
    for some in batches(table.n_rows, _BATCH_BYTES // (8 * width + 1)):
        with side.active(), rows_from(some.start):
            out = side.xp.zeros((some.stop - some.start, width))
            engine.fill(table.rows(some), None if y is None else y[some], out, check, advance)
        yield out


def sparse_values(
    table: Table, y: Any, engine: Engine, check: Callable[..., None] | None, advance: Advance
) -> list[Any]:
    """For each output, a ``csr_array`` of (rows, players) that stores no zeros."""
    from scipy import sparse

    engine, (n_players, n_outputs) = dataclasses.replace(engine, compact=True), engine.shape
    players = (engine.cells[::n_outputs] // n_outputs).astype(np.int32)
    dtype = engine.job.dtype or np.float64
    parts = [[sparse.csr_array((0, n_players), dtype=dtype)] for _ in range(n_outputs)]
    for out in map(to_host, _compact_batches(table, y, engine, check, advance)):
        for output, mine in enumerate(parts):
            values = np.ascontiguousarray(out[:, output::n_outputs], dtype).ravel()
            starts = np.arange(len(out) + 1, dtype=np.int32) * np.int32(len(players))
            part = sparse.csr_array(
                (values, np.tile(players, len(out)), starts), (len(out), n_players)
            )
            part.eliminate_zeros()
            mine.append(part)
    return [mine[1] if len(mine) == 2 else sparse.vstack(mine, "csr") for mine in parts]


@dataclasses.dataclass
class MeanAbs:
    """The mean absolute value, by output, of the cells of the matrix that the trees can reach."""

    cells: np.ndarray
    means: np.ndarray

    @staticmethod
    def over(
        table: Table, y: Any, engine: Engine, check: Callable[..., None] | None, advance: Advance
    ) -> MeanAbs:
        if not table.n_rows:
            raise InputError("X has no rows, so its interactions have no mean.")
        engine, n_outputs = dataclasses.replace(engine, compact=True), engine.shape[1]
        total = np.zeros(len(engine.cells))
        for out in _compact_batches(table, y, engine, check, advance):
            with (side := Device.of(out)).active():
                total += to_host(side.xp.abs(out, out=out).sum(axis=0))
        means = total.reshape(-1, n_outputs) / table.n_rows
        return MeanAbs(engine.cells[::n_outputs] // n_outputs, means)

    def matrix(self, n_players: int) -> np.ndarray:
        n_outputs = self.means.shape[1]
        matrix = allocate_result((n_players, n_players, n_outputs), advice="Use top_interactions.")
        matrix.reshape(-1, n_outputs)[self.cells] = self.means
        return matrix[..., 0] if n_outputs == 1 else matrix  # type: ignore[no-any-return]

    def strongest(self, names: list[str], k: int) -> Any:
        first, second = np.divmod(self.cells, len(names))
        strength = np.where(first < second, self.means.mean(axis=1), 0)
        top = np.argsort(-strength, kind="stable")[: min(k, int(np.count_nonzero(strength)))]
        features, partners = ([names[p] for p in side[top]] for side in (first, second))
        return make_frame({"feature": features, "partner": partners, "mean_abs": strength[top]})
