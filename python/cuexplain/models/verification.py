"""Checks that a model's trees or coefficients, as we read them, give what the model gives."""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from cuexplain.core.device import Array, to_host
from cuexplain.core.errors import AdditivityError
from cuexplain.data.table import FrameTable, Table
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.links import Link
from cuexplain.models.model import Model
from cuexplain.models.predictor import Predictor
from cuexplain.models.returned import as_matrix
from cuexplain.models.structures import Structure
from cuexplain.models.witnesses import witness_rows

Result = TypeVar("Result")

_ALWAYS_FROM_ROWS = 4096  # here a call to the model's predict is lost in the work
_LINK_TOLERANCE = 1e-5  # of the largest output: above float32 rounding, below any other link
_FIRST_PROCESS = os.getpid()


def rounding(structure: Structure, magnitude: float, slack: float = 1e-12) -> float:
    """How far the live model's margins may be from ours. Ours err by ``slack`` at most.

    Both are relative to ``magnitude``, the largest sum of absolute terms.
    """
    n_terms = structure.nodes.n_trees if isinstance(structure, Ensemble) else len(structure.coef)
    return float((structure.precision * (16 + 4 * np.sqrt(n_terms)) + slack) * magnitude)


class LiveCheck:
    """Raises ``AdditivityError`` unless our margins are the live model's on some of the rows.

    A model's ``predict`` can cost far more than explaining one row. So among small calls, only the
    first with each kind of input is checked, and then the 2nd, 4th, 8th and so on.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._calls: dict[Any, int] = {}
        self._has_failed = False  # then every call is checked, so that a retry cannot slip past

    def __call__(self, table: Table, margins: Array, magnitude: float, slack: float) -> None:
        """``margins`` are ours for ``table``, to within ``slack`` times ``magnitude``."""
        if self.is_due(table):
            self.compare(table, margins, magnitude, slack)

    def compare(self, table: Table, margins: Array, magnitude: float, slack: float) -> None:
        """The check itself, for a call that :meth:`is_due`."""
        failed_before, self._has_failed = self._has_failed, True
        chosen = _witnesses(self._model, table, margins)
        rows = table if len(chosen) == table.n_rows else table.rows(chosen)
        own, ours = fork_safe(self._model.margins, rows.on_host()), to_host(margins[chosen])
        structure = self._model.required_structure()
        if isinstance(structure, Ensemble) and structure.linear:  # the margins are the trees' alone
            terms = structure.linear.margins(rows)
            ours, magnitude = ours + terms, magnitude + float(abs(terms).max())
        errors = _errors(ours, own)
        if not errors.max() <= rounding(structure, magnitude, slack):
            worst = int(errors.argmax())
            raise AdditivityError(
                f"The values of row {chosen[worst]} add up to {ours[worst]}, but the model itself "
                f"predicts {own[worst]}. If the model changed after the explainer was made, make "
                "a new one. Otherwise it predicts by a rule that cuexplain does not know: use "
                "KernelExplainer, and please report it."
            )
        self._has_failed = failed_before

    def is_due(self, table: Table) -> bool:
        """Counts one call, and says whether to check it."""
        n_rows = table.n_rows
        if not (self._model.is_live and n_rows):
            return False
        if n_rows >= _ALWAYS_FROM_ROWS or self._has_failed:
            return True
        dtype = None if isinstance(table, FrameTable) else table.native.dtype
        kind = (type(table.native), dtype, table.has_missing())
        self._calls[kind] = calls = self._calls.get(kind, 0) + 1
        return calls & (calls - 1) == 0


def _witnesses(model: Model, table: Table, margins: Array) -> np.ndarray:
    trees = model.structure()
    has_sets = isinstance(trees, Ensemble) and len(trees.nodes.listing_nodes) > 0
    return witness_rows(table, margins, scan=has_sets or not table.device.is_gpu)


def _errors(ours: np.ndarray, own: np.ndarray) -> np.ndarray:
    """A forest's last class may be missing from ``ours``, since it follows from the others."""
    if not 0 <= own.shape[1] - ours.shape[1] <= 1:
        return np.full(len(own), np.inf)
    return np.abs(own[:, : ours.shape[1]] - ours).max(axis=1)  # type: ignore[no-any-return]


def margin_link(predictor: Predictor, rows: Table) -> Link | None:
    """How the live model's margins become the predictor's output, if they do on host ``rows``."""
    model, method = predictor.model, predictor.method
    link = model.link_to(method)
    if link is None or method == "margin":
        return link
    ours = link(model.margins(rows))
    own = as_matrix(predictor.unchecked(model.rows_for(rows.copy())), rows.n_rows, on_host=True)
    own = own[:, 1:] if (ours.shape[1], own.shape[1]) == (1, 2) else own
    agrees = ours.shape == own.shape and abs(ours - own).max() <= _LINK_TOLERANCE * abs(own).max()
    return link if agrees else None


def fork_safe(function: Callable[..., Result], *arguments: Any) -> Result:
    """After ``fork``, OpenMP hangs on a thread that used it before; a new thread has a new pool."""
    if os.getpid() == _FIRST_PROCESS:
        return function(*arguments)
    with ThreadPoolExecutor(1, thread_name_prefix="cuexplain") as pool:
        return pool.submit(function, *arguments).result()
