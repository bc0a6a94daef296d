"""Shapley values of a linear model, in closed form."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from cuexplain.core.batching import CELLS, allocate_result, batches
from cuexplain.core.device import Array, choose_device, manages_device, to_host
from cuexplain.core.errors import AdditivityError, InputError, UnsupportedModelError, check_choice
from cuexplain.data.background import as_background
from cuexplain.data.features import Aligned
from cuexplain.data.players import Groups
from cuexplain.data.table import SparseTable, Table
from cuexplain.explain.base import Attributions, BaseExplainer
from cuexplain.explain.explanation import Explanation
from cuexplain.models.adapters import as_model
from cuexplain.models.verification import LiveCheck

_ROWS_CHECKED = 256


class LinearExplainer(BaseExplainer):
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

    @manages_device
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
        adapter, background = as_model(model), as_background(data, masker)
        self._linear = linear = adapter.linear()
        super().__init__(
            adapter,
            background,
            feature_names=feature_names,
            groups=groups,
            device=device,
            dtype=dtype,
            n_jobs=n_jobs,
            silent=silent,
        )
        self._mean = _mean(self._data, background.weights)
        self._expected = self._mean @ linear.coef + linear.intercept
        self.output = adapter.margin_output(len(self._expected))
        self._live_check = LiveCheck(adapter)
        try:
            sample = self._data.rows(slice(None, None, -(-self._data.n_rows // _ROWS_CHECKED)))
            self._check(LiveCheck(adapter), sample, linear.margins(sample))
        except AdditivityError as error:
            raise UnsupportedModelError(
                f"This {adapter.name} does not predict by its coef_ and intercept_. Use Explainer, "
                "which picks a method, or pass (coef, intercept)."
            ) from error

    @property
    def mean(self) -> np.ndarray:
        """The weighted mean of each of the background's columns."""
        assert self.background is not None
        return self._mean[self.features.align(self.background.table).columns]

    def _check(self, check: LiveCheck, table: Table, margins: Array) -> None:
        usual = abs(self._mean) @ abs(self._linear.coef) + abs(self._linear.intercept)
        check(table, margins, float(usual.max()) + 16 * float(abs(margins).max()), 0)

    def outputs(self, rows: Aligned) -> np.ndarray:
        if not isinstance(rows.table, SparseTable):
            _check_finite(rows.table.numbers(), rows.table, "X")
        return super().outputs(rows)

    def shap_values(self, X: Any, silent: bool = False, as_list: bool = False) -> Any:
        """(rows, features), with a last axis of outputs (or a list, if ``as_list``) for several."""
        return self._values(X, as_list)

    def __call__(self, X: Any, silent: bool = False) -> Explanation:
        """The values of :meth:`shap_values` as an ``Explanation``."""
        return self._explanation(X)

    def _explain(self, rows: Aligned, **options: Any) -> Attributions:
        table, players, linear = rows.table, rows.players, self._linear
        device = choose_device(self.device, table.device)
        values = allocate_result((table.n_rows, len(players), linear.coef.shape[1]), device=device)
        coef, mean = device.put(linear.coef), device.put(self._mean)
        leaders = players.first_columns
        joined = np.setdiff1d(np.arange(table.n_columns), leaders)
        with device.active():
            for part in batches(table.n_rows, CELLS // linear.coef.size):
                numbers = device.put(table.rows(part).numbers())
                _check_finite(numbers, table, "X")
                terms = (numbers - mean)[:, :, None] * coef
                if not len(joined):
                    values[part] = terms
                    continue
                values[part] = terms[:, leaders]
                for player in np.unique(players.of_column[joined]).tolist():
                    others = joined[players.of_column[joined] == player]
                    values[part, player] += terms[:, others].sum(axis=1)
            if table.n_rows:
                step = slice(None, None, -(-table.n_rows // _ROWS_CHECKED))
                totals = values[step].sum(axis=1) + device.put(self._expected)
                self._check(self._live_check, table.rows(step) if step.step > 1 else table, totals)
        return Attributions(values)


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
