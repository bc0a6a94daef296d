"""Shapley values of a linear model, in closed form."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from cuexplain.core.batching import allocate_result
from cuexplain.core.device import choose_device, manages_device
from cuexplain.core.errors import AdditivityError, UnsupportedModelError, check_choice
from cuexplain.data.background import as_background
from cuexplain.data.features import Aligned
from cuexplain.data.players import Groups
from cuexplain.data.table import Table
from cuexplain.explain.base import Attributions, BaseExplainer
from cuexplain.explain.explanation import Explanation
from cuexplain.models.adapters import as_model
from cuexplain.models.probing import probe
from cuexplain.models.verification import LiveCheck
from cuexplain.models.witnesses import witness_rows
from cuexplain.shapley.linear_terms import LinearTerms

_ROWS_CHECKED = 32


class LinearExplainer(BaseExplainer):
    """Exact interventional Shapley values of a linear model: ``coef * (x - background mean)``.

    A classifier is explained in its margin, and a generalised linear model before its link.

    Parameters
    ----------
    model : object
        A fitted scikit-learn or cuML linear model, a column-wise pipeline that ends in one, or a
        pair ``(coef, intercept)``.
    data : table or Background, optional
        Background rows, which stand in for unknown features. Required, unless given as ``masker``.
    feature_names : list of str, optional
        Names to show for the columns.
    masker : table, Background or masker, optional
        Another name for ``data``, as in shap.
    groups : dict, optional
        ``{"name": [columns]}``: columns that count as one feature.
    feature_perturbation : str or None, default="interventional"
        Only ``"interventional"`` is offered, and None means the same.
    device : str, default="auto"
        Where to compute. ``"auto"`` is where the rows are.
    dtype : float type, optional
        ``float32`` or ``float64`` (the default), for the results.
    n_jobs, random_state, is_gpu_model, silent
        Accepted so that explainers can be swapped. A closed form needs none of them.

    Attributes
    ----------
    expected_value : float or numpy.ndarray
        The mean margin over the background.

    Raises
    ------
    UnsupportedModelError
        If the model does not predict by its ``coef_`` and ``intercept_``.

    Examples
    --------
    >>> import cuexplain
    >>> explainer = cuexplain.LinearExplainer(([2.0, -1.0], 0.5), [[0.0, 0.0], [2.0, 2.0]])
    >>> explainer.shap_values([[3.0, 2.0]])
    array([[ 4., -1.]])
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
        self._linear = linear = adapter.linear()
        self._terms = LinearTerms(linear, self._data, background.weights)
        self._expected = self._terms.expected
        self.output = adapter.margin_output(len(self._expected))
        self._live_check = LiveCheck(adapter)
        try:
            self._check(LiveCheck(adapter), self._data)
        except AdditivityError as error:
            raise UnsupportedModelError(
                f"This {adapter.name} does not predict by its coef_ and intercept_. Use Explainer, "
                "which picks a method, or pass (coef, intercept)."
            ) from error

    @property
    def mean(self) -> np.ndarray:
        """The weighted mean of each of the background's columns, or of a pipeline's features."""
        assert self.background is not None
        if self._linear.inputs.is_transformed:
            return self._terms.mean
        return self._terms.mean[self.features.align(self.background.table).columns]

    def _check(self, check: LiveCheck, table: Table) -> None:
        if table.n_rows > _ROWS_CHECKED:
            table = table.rows(witness_rows(table, scan=not table.device.is_gpu))
        margins, linear = self._linear.margins(table), self._linear
        usual = abs(self._terms.mean) @ abs(linear.coef) + abs(linear.intercept)
        check(table, margins, float(usual.max()) + 16 * float(abs(margins).max(initial=0)), 0)

    def outputs(self, rows: Aligned) -> np.ndarray:
        try:
            return super().outputs(rows)
        except Exception:
            self._linear.margins(rows.table)  # names the column
            raise

    def shap_values(self, X: Any, silent: bool = False, as_list: bool = False) -> Any:
        """Compute the Shapley values as a plain array.

        Parameters
        ----------
        X : table
            The rows to explain.
        silent : bool, default=False
            Has no effect, since there is no progress bar.
        as_list : bool, default=False
            Whether to give several outputs as a list of arrays, as older versions of shap did.

        Returns
        -------
        array
            (rows, features), with a last axis for outputs if there are several.
        """
        return self._values(X, as_list)

    def __call__(self, X: Any, silent: bool = False) -> Explanation:
        """Explain the rows of ``X``.

        Parameters
        ----------
        X : table
            The rows to explain.
        silent : bool, default=False
            Has no effect, since there is no progress bar.

        Returns
        -------
        Explanation
            The Shapley values, with the base values and the rows.
        """
        return self._explanation(X)

    def _explain(self, rows: Aligned, **options: Any) -> Attributions:
        table, device = rows.table, choose_device(self.device, rows.table.device)
        probe(self._linear, table, self._data, may_combine=True)
        shape = (table.n_rows, len(rows.players), self._linear.n_outputs)
        values = allocate_result(shape, device=device)
        self._terms.add(values, table, rows.players.of_column)
        self._check(self._live_check, table)
        return Attributions(values)
