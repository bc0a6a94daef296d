"""Holds our reading of a model against the model itself."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from cuexplain.core.device import Array, to_host
from cuexplain.core.errors import AdditivityError
from cuexplain.data.table import Table
from cuexplain.models.ensemble import Ensemble

_ROWS_CHECKED = 32
_ALWAYS_FROM_ROWS = 4096  # here a call to the model's predict is lost in the work


class LiveCheck:
    """Compares margins on a few explained rows with the live model's own.

    A model's ``predict`` can cost far more than explaining one row. So among small calls, only the
    first with each kind of input is checked, and then the 2nd, 4th, 8th and so on.
    """

    def __init__(self, ensemble: Ensemble) -> None:
        self._ensemble = ensemble
        self._calls: dict[Any, int] = {}
        self._is_broken = False  # then every call is checked, so that a retry cannot slip past

    def __call__(self, table: Table, margins: Array, magnitude: float, slack: float) -> None:
        """``margins`` are ours for ``table``, to within ``slack`` times ``magnitude``."""
        ensemble = self._ensemble
        if ensemble.own_margins is None or not self._is_due(table):
            return
        chosen = np.unique(
            np.linspace(0, table.n_rows - 1, min(table.n_rows, _ROWS_CHECKED)).astype(np.intp)
        )
        rows = (table if len(chosen) == table.n_rows else table.rows(chosen)).on_host()
        own = to_host(on_fresh_thread(ensemble.own_margins, rows)).astype(np.float64)
        ours = to_host(margins[chosen])
        error = np.abs(own.reshape(len(chosen), -1)[:, : ours.shape[1]] - ours).max(axis=1)
        additions = 16 + 4 * np.sqrt(ensemble.nodes.n_trees)
        if not error.max() <= (ensemble.precision * additions + slack) * magnitude:
            self._is_broken, worst = True, int(error.argmax())
            raise AdditivityError(
                f"The values of row {chosen[worst]} add up to {ours[worst]}, but the model itself "
                f"predicts {own[worst]}. If the model changed after the explainer was made, make "
                "a new one. Otherwise this version of its library routes rows by a rule that "
                "cuexplain does not know: use KernelExplainer, and please report it."
            )

    def _is_due(self, table: Table) -> bool:
        if table.n_rows >= _ALWAYS_FROM_ROWS or self._is_broken:
            return True
        kind = (type(table.native), getattr(table.native, "dtype", None), table.has_missing())
        self._calls[kind] = calls = self._calls.get(kind, 0) + 1
        return calls & (calls - 1) == 0


def on_fresh_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    """After ``fork``, OpenMP hangs on a thread that used it before; a new thread has a new pool."""
    with ThreadPoolExecutor(1, thread_name_prefix="cuexplain") as pool:
        return pool.submit(function, *arguments).result()
