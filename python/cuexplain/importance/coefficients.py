"""A linear model's coefficients on one scale."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core.device import Array, to_host
from cuexplain.core.errors import InputError
from cuexplain.data.features import Features
from cuexplain.data.rows import whole_table
from cuexplain.data.table import SparseTable, Table, as_table
from cuexplain.importance.result import Importance
from cuexplain.models.adapters import as_model


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Coefficients(Importance):
    """A linear model's coefficients, as an ``Importance`` with more attributes.

    Arrays are (features,), or (features, outputs) for a model with several outputs.
    ``importances_mean`` is ``standardized``, or its mean absolute value over several outputs.

    Attributes
    ----------
    coef, standardized : array
        The change of the margin for one unit of a feature, and for one standard deviation.
    odds_ratios, odds_ratios_per_unit : array or None
        For a logistic model, the factor on the odds for one standard deviation and for one unit;
        else None. With several classes, divide two classes' factors for the odds between them.
    output_names : list or None
        The name of each output, if there are several.
    """

    coef: Array
    standardized: Array
    odds_ratios: Array | None
    odds_ratios_per_unit: Array | None
    output_names: list[Any] | None

    def _columns(self) -> dict[str, Any]:
        columns = super()._columns()
        for title, values in (
            ("coef", self.coef),
            ("standardized", self.standardized),
            ("odds_ratio", self.odds_ratios),
            ("odds_ratio_per_unit", self.odds_ratios_per_unit),
        ):
            if values is not None and values.ndim == 1:
                columns[title] = values
            elif values is not None:
                for at, output in enumerate(self.output_names or range(values.shape[1])):
                    columns[f"{title}_{output}"] = values[:, at]
        return columns


def coefficients(model: Any, X: Any) -> Coefficients:
    """A linear model's coefficients per standard deviation, with odds ratios if it is logistic.

    Parameters
    ----------
    model : object
        A fitted model with ``coef_`` and ``intercept_``, or a pipeline that ends in one. A
        pipeline's features are those that its last step sees.
    X : table
        The rows whose standard deviations set the scale.

    Returns
    -------
    Coefficients
        With ``.coef``, ``.standardized`` and ``.odds_ratios``.

    Examples
    --------
    >>> import cuexplain
    >>> from sklearn.linear_model import LinearRegression
    >>> X = [[0.0], [4.0]]  # a standard deviation of 2
    >>> cuexplain.coefficients(LinearRegression().fit(X, [0, 12]), X).standardized.round(6)
    array([6.])
    """
    adapter, given = as_model(model), whole_table(X)
    put, final = given.device.put, adapter.final
    linear, rows = final.linear(), adapter.features(given, what="X").align(given)
    if adapter.steps:
        transformed = adapter.rows_for(rows.table)
        for step in adapter.steps:
            transformed = step.transform(transformed)
        table = as_table(transformed)
        labels, coef = Features(adapter.final_columns(), len(linear.coef)).labels, linear.coef
    else:
        table, labels, coef = given, rows.shown.names, rows.restore(linear.coef)
    deviations, output = _deviations(table), final.margin_output(coef.shape[1])
    if not np.isfinite(deviations).all():
        name = labels[int(np.isfinite(deviations).argmin())]
        raise InputError(f"Column {name!r} holds NaN or infinity. Fill it in as for training.")
    standardized = coef * deviations[:, None]
    sizes = abs(standardized).mean(axis=1)
    if is_single := coef.shape[1] == 1:
        coef, standardized = coef[:, 0], standardized[:, 0]
    is_logistic = output.gives_probabilities or getattr(final.estimator, "loss", None) == "log_loss"
    unit = "log-odds" if is_logistic and not is_single else output.scale
    with np.errstate(over="ignore"):
        return Coefficients(
            "standardized coefficients",
            f"{'' if is_single else 'mean absolute '}change in {unit} per standard deviation",
            labels,
            put(standardized if is_single else sizes),
            coef=put(coef),
            standardized=put(standardized),
            odds_ratios=put(np.exp(standardized)) if is_logistic else None,
            odds_ratios_per_unit=put(np.exp(coef)) if is_logistic else None,
            output_names=output.names,
        )


def _deviations(table: Table) -> np.ndarray:
    if isinstance(table, SparseTable):
        from sklearn.utils.sparsefuncs import mean_variance_axis

        return np.sqrt(mean_variance_axis(table.native.astype(np.float64), 0)[1])
    with table.device.active(), np.errstate(invalid="ignore"):
        return to_host(table.numbers().std(axis=0, dtype=np.float64))
