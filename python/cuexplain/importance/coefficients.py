"""A linear model's coefficients on one scale."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core.device import Array, to_host
from cuexplain.core.errors import InputError
from cuexplain.data.rows import labels_for, whole_table
from cuexplain.data.table import SparseTable, Table, as_table
from cuexplain.importance.pipelines import names_after, split_pipeline
from cuexplain.importance.result import Importance
from cuexplain.models import libraries
from cuexplain.models.linear import read_linear
from cuexplain.models.readers.live import for_sklearn


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Coefficients(Importance):
    """Arrays are (features,), or (features, outputs) for a model with several outputs.

    ``importances_mean`` is ``standardized``, or its mean size over several outputs.

    Attributes
    ----------
    coef, standardized
        The change of the margin for one unit of a feature, and for one standard deviation.
    odds_ratios, odds_ratios_per_unit
        For a logistic model, the factor on the odds for one standard deviation and for one unit;
        else None. With several classes, divide two classes' factors for the odds between them.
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
    model
        A fitted model with ``coef_`` and ``intercept_``, or a pipeline that ends in one. A
        pipeline's features are those that its last step sees.
    X
        The rows whose standard deviations set the scale.
    """
    table = whole_table(X)
    put, (steps, final) = table.device.put, split_pipeline(model)
    linear = read_linear(final)
    if steps:
        table, labels = _transformed(table, steps), names_after(steps, final, len(linear.coef))
    else:
        labels = labels_for(table, linear.column_names)
    coef = linear.coef_for(table, "X")
    deviations = _deviations(table)
    if not np.isfinite(deviations).all():
        name = labels[int(np.isfinite(deviations).argmin())]
        raise InputError(f"Column {name!r} holds NaN or infinity. Fill it in as for training.")
    standardized = coef * deviations[:, None]
    sizes = abs(standardized).mean(axis=1)
    if is_single := coef.shape[1] == 1:
        coef, standardized = coef[:, 0], standardized[:, 0]
    is_logistic = getattr(final, "loss", None) == "log_loss" or libraries.is_a(
        final, "LogisticRegression", "LogisticRegressionCV"
    )
    unit = "log-odds" if is_logistic else linear.scale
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
            output_names=linear.output_names,
        )


def _transformed(table: Table, steps: list[Any]) -> Table:
    names = libraries.column_names(steps[0])
    count = getattr(steps[0], "n_features_in_", table.n_columns)
    order = libraries.match_model_columns(table, names, count)
    rows = for_sklearn((table if order is None else table.select(order)).copy(), names)
    for step in steps:
        rows = step.transform(rows)
    return as_table(rows)


def _deviations(table: Table) -> np.ndarray:
    if isinstance(table, SparseTable):
        from sklearn.utils.sparsefuncs import mean_variance_axis

        return np.sqrt(mean_variance_axis(table.native.astype(np.float64), 0)[1])
    with table.device.active(), np.errstate(invalid="ignore"):
        return to_host(table.numbers().std(axis=0, dtype=np.float64))
