"""Path-dependent values of a few host rows, with all that can be decided once decided once."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from cuexplain.data.table import Table
from cuexplain.kernels.cpu.few_rows import MOST_ROWS, Workspace
from cuexplain.kernels.cpu.steps import LANES
from cuexplain.kernels.cpu.sweep import FEW_ROWS
from cuexplain.kernels.quadrature import plan_passes
from cuexplain.models.verification import LiveCheck
from cuexplain.shapley.tree.engine import Engine

_MOST_SPLITS = 100_000  # past this, threads gain more than the engine's planning costs
_SPARE_STEPS = 16_000  # taking rows one at a time may waste these, for the planning that it saves


class SmallCalls:
    """Runs the engine's kernels and checks without its chunks, for up to ``most_rows`` rows."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._game = engine, engine.game
        self._passes = plan_passes(self._game.trees, LANES, engine.job.weighting)
        self._layout, self._tolerance = engine.layout(None), engine.tolerance()
        self._inputs, self._features = (
            self._game.model.ensemble.inputs,
            self._game.model.edges.features,
        )
        self._idle: list[Workspace] = []
        splits = int(self._passes.records["size"].sum())
        affordable = min(max(_SPARE_STEPS // max(splits, 1), FEW_ROWS), MOST_ROWS)
        self.most_rows = affordable if splits <= _MOST_SPLITS else 0

    def values(self, table: Table, live_check: LiveCheck | None) -> np.ndarray:
        """(rows, players, outputs). Without ``live_check`` nothing is checked."""
        game, shape = self._game, self._engine.shape
        matrix, columns = self._inputs.matrix(table, self._features)
        out = np.zeros((len(matrix), shape[0] * shape[1]))
        try:
            workspace = self._idle.pop()  # atomic, so no two threads get the same one
        except IndexError:
            workspace = Workspace(game.trees, self._passes, shape[1])
        sums, totals = workspace.explain(matrix, columns, self._layout, out)
        if live_check is not None:
            limit = self._tolerance * game.magnitude
            if not _are_within(sums.tolist(), totals.tolist(), limit.__ge__):
                self._engine.check_sums(sums + game.intercept, totals, None, 0)
            if live_check.is_due(table):
                margins = sums + game.intercept
                live_check.compare(table, margins, game.magnitude, self._tolerance / 10)
        self._idle.append(workspace)
        return out.reshape(-1, *shape)


def _are_within(ours: list, theirs: list, is_small: Callable[[float], bool]) -> bool:
    """NumPy would take longer to start on so few numbers. NaN is within nothing."""
    for row, other in zip(ours, theirs, strict=True):
        if not all(map(is_small, map(abs, map(operator.sub, row, other)))):
            return False
    return True
