"""Shapley values of a linear model, in closed form."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from cuexplain.core.batching import allocate_result, batches, check_n_jobs
from cuexplain.core.device import Array, choose_device, to_host
from cuexplain.core.errors import InputError, check_choice
from cuexplain.data.background import as_background
from cuexplain.data.players import Groups
from cuexplain.data.table import SparseTable, Table
from cuexplain.explain.explanation import Explanation
from cuexplain.models.linear import read_linear
from cuexplain.shapley.background_explainer import CELLS, BackgroundExplainer


class LinearExplainer(BackgroundExplainer):
    """Exact interventional Shapley values of a linear model: ``coef * (x - background mean)``.

    A classifier is explained in its margin, and a generalised linear model before its link.

    Parameters
    ----------
    model
        A fitted scikit-learn or cuML linear model, or a pair ``(coef, intercept)``.
    data, masker, feature_names, groups, device, dtype
        As for ``KernelExplainer``. ``"auto"`` computes where the rows are.
    n_jobs, random_state, silent, is_gpu_model
        Accepted so that explainers can be swapped. A closed form needs none of them.
    """

    method = "linear"

    def __init__(
        self,
        model: Any,
        data: Any = None,
        feature_names: Sequence[Any] | None = None,
        *,
        masker: Any = None,
        groups: Groups = None,
        feature_perturbation: str | None = "interventional",
        device: str = "auto",
        dtype: Any = None,
        n_jobs: int | None = None,
        random_state: int | None = 0,
        is_gpu_model: bool | None = None,
        silent: bool = False,
    ) -> None:
        check_choice("feature_perturbation", feature_perturbation, ("interventional", None))
        check_n_jobs(n_jobs)
        choose_device(device)
        linear, background = read_linear(model), as_background(data, masker)
        super().__init__(model, background, linear.column_names, feature_names, groups, dtype)
        self._device, self._coef = device, linear.coef_for(background.table)
        self.mean = _mean(background.table, background.weights)
        self._expected = self.mean @ self._coef + linear.intercept
        self.scale, self._output_names = linear.scale, linear.output_names

    def shap_values(self, X: Any, silent: bool = False, as_list: bool = False) -> Any:
        """(rows, features), with a last axis of outputs (or a list, if ``as_list``) for several."""
        return self._values(X, as_list)

    def __call__(self, X: Any, silent: bool = False) -> Explanation:
        """The values of :meth:`shap_values` as an ``Explanation``."""
        return self._explanation(X)

    def _compute(self, table: Table, **options: Any) -> tuple[Array, None]:
        device, players = choose_device(self._device, table.device), self._players
        values = allocate_result((table.n_rows, len(players), self._coef.shape[1]), device=device)
        coef, mean = device.put(self._coef), device.put(self.mean)
        leaders = players.first_columns
        joined = np.setdiff1d(np.arange(table.n_columns), leaders)
        with device.active():
            for part in batches(table.n_rows, CELLS // self._coef.size):
                rows = device.put(table.rows(part).numbers())
                _check_finite(rows, table, "X")
                terms = (rows - mean)[:, :, None] * coef
                if not len(joined):
                    values[part] = terms
                    continue
                values[part] = terms[:, leaders]
                for player in np.unique(players.of_column[joined]).tolist():
                    others = joined[players.of_column[joined] == player]
                    values[part, player] += terms[:, others].sum(axis=1)
        return values, None


def _mean(table: Table, weights: np.ndarray) -> np.ndarray:
    if isinstance(table, SparseTable):
        mean = table.native.T @ weights
    else:
        mean = np.zeros(table.n_columns)
        with table.device.active():
            for part in batches(table.n_rows, CELLS // table.n_columns):
                mean += to_host(table.device.put(weights[part]) @ table.rows(part).numbers())
    _check_finite(mean[None], table, "the background")
    return mean


def _check_finite(rows: Array, table: Table, what: str) -> None:
    finite = to_host(np.isfinite(rows).all(axis=0))
    if not finite.all():
        raise InputError(
            f"Column {table.label(int(finite.argmin()))!r} of {what} has missing or infinite "
            "values, which a linear model cannot take. Fill them as you did for training."
        )
