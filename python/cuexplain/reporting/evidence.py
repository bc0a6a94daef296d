"""What a report is made from: an explanation, and the model and its rows if they are known."""

from __future__ import annotations

import dataclasses
import functools
import importlib.util
import inspect
import sys
import warnings
from typing import Any

import numpy as np

from cuexplain.core.errors import CuexplainError, InputError, require
from cuexplain.data.rows import per_row, row_weights, whole_table
from cuexplain.data.schema import Field, cell_values
from cuexplain.data.table import Table
from cuexplain.decisions.contributions import Contributions, positions_of
from cuexplain.explain.explanation import Explanation
from cuexplain.models.adapters import as_model
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.links import Link
from cuexplain.models.model import Model
from cuexplain.models.output import Output
from cuexplain.models.predictor import Predictor
from cuexplain.plots.inputs import mean_abs
from cuexplain.plots.thinning import sample_rows

_ROWS_CHECKED = 1000


class Evidence:
    """Checks the report's arguments before any drawing.

    Attributes
    ----------
    source, flat
        The explanation on the host; the same with rows, and with any interactions summed.
    table
        The rows on which ``model`` can be called, or None.
    predictions, output
        (rows, outputs), from the model if it can be called and else from the explanation's totals,
        and what they mean.
    """

    def __init__(self, source: Explanation, model: Any, data: Any, sample_weight: Any) -> None:
        if "position" in source.axes or "feature" not in source.axes:
            raise InputError(f"A report needs a table of features, not axes {source.axes}.")
        self.source, self.n_rows = source, source.size("row")
        self.flat = source
        if "partner" in source.axes:
            self.flat = source.sum(source.axes.index("partner"))
        self.weights = None
        if sample_weight is not None:
            self.weights = row_weights(self.by_row(sample_weight, "sample_weight"), self.n_rows)
        self.model = None if model is None else as_model(model)
        self.table: Table | None = None
        found = Contributions(self.flat)
        if not np.isfinite(mean_abs(source.values)).all():
            raise InputError("The explanation's values are not all finite. Drop those rows first.")
        self.totals = found.base + np.sum(
            source.values.reshape(self.n_rows, -1, found.output.count), 1, float
        )
        self.explained, self.labels = found.output, found.labels if found.has_labels else None
        self.predictions, self.output = self.totals, self.explained
        for link in (Link("logistic"), Link("exp")):
            if self.explained.unit.startswith(link.margin_unit):
                self.output = dataclasses.replace(self.explained, link=link)
        if self.model is not None:
            self._call(self.model, data)
        elif data is not None:
            raise InputError(
                "data is only for calling the model. Pass model= too, or leave it out."
            )

    def by_row(self, values: Any, what: str) -> np.ndarray:
        """One entry for each row. A Series with the same labels in another order is realigned."""
        index = self.source.index if "row" in self.source.axes else None
        order = positions_of(index, getattr(values, "index", None))
        values = per_row(values, self.n_rows, what)
        return values if order is None else values[order]

    def _call(self, model: Model, data: Any) -> None:
        try:
            table = whole_table(_rebuilt(self.flat, model) if data is None else data, "data")
            if table.n_rows != self.n_rows:
                raise InputError(
                    f"data has {table.n_rows:,} rows, and the explanation {self.n_rows:,}."
                )
            order = positions_of(self.source.index, table.index)
            table = (table if order is None else table.rows(order)).on_host()
            self.predictions, self.output = self._predict(table, "auto")
        except Exception as error:
            if data is not None:
                raise
            warnings.warn(
                f"The report has no effects, since the model does not take the rows that the "
                f"explanation holds ({error}). Pass the model's own rows as data=.",
                stacklevel=4,
            )
            return
        self.table = table

    def _predict(self, table: Table, response: str) -> tuple[np.ndarray, Output]:
        predictor = Predictor(self.model, response, False)
        model = predictor.model
        outputs = predictor(model.rows_for(model.features(table, what="data").align(table).table))
        return outputs, predictor.output(outputs.shape[1])

    def sample(self, count: int) -> tuple[Table, np.ndarray]:
        """Some rows of ``table``, and their positions."""
        assert self.table is not None
        rows = np.sort(sample_rows(self.n_rows, count))
        return self.table.rows(rows), rows

    @functools.cached_property
    def largest_gap(self) -> float | None:
        """How far the totals are from the model's output, if it has one on their scale."""
        if self.table is None or self.source.base_values is None:
            return None
        table, rows = self.sample(_ROWS_CHECKED)
        for response in ("raw", "auto"):
            try:
                outputs, output = self._predict(table, response)
            except CuexplainError:
                continue
            if output.unit == self.explained.unit.removeprefix("rescaled "):
                if self.labels and set(self.labels) <= set(output.labels):
                    outputs = outputs[:, [output.labels.index(label) for label in self.labels]]
                if outputs.shape == self.totals[rows].shape:
                    return float(abs(outputs - self.totals[rows]).max())
        return None


def _rebuilt(e: Explanation, model: Model) -> Any:
    """The explained rows, in a frame if the model or their kinds need one."""
    if e.encoded is None:
        raise InputError("it holds none")
    if e.fields is None:
        return e.encoded
    encoded = np.atleast_2d(e.encoded)
    is_plain = all(field.levels is None and field.time_dtype is None for field in e.fields)
    is_unnamed = e.feature_names[0] == Explanation([0.0]).feature_names[0] or (
        is_plain and model.columns is None and model.n_columns
    )
    if is_unnamed or not importlib.util.find_spec("pandas"):
        return np.array(np.atleast_2d(e.data))
    columns = map(_column, encoded.T, e.fields)
    return require("pandas").DataFrame(dict(zip(e.feature_names, columns, strict=True)))


def _column(numbers: np.ndarray, field: Field) -> Any:
    pandas, missing = require("pandas"), np.isnan(numbers)
    if field.kind == "category":
        codes = np.where(missing, -1, numbers).astype(np.intp)
        return pandas.Categorical.from_codes(codes, list(field.levels), field.is_ordered)  # type: ignore[arg-type]
    if field.levels is not None or field.time_dtype is not None:
        cells = cell_values(numbers[:, None], (field,))[:, 0]
        cells[missing] = field.gap[0] if field.gap else None
        return pandas.Series(cells.tolist(), dtype=field.time_dtype)
    whole = {"integer": np.int64, "boolean": bool}.get(field.kind)
    return numbers if whole is None or missing.any() else numbers.astype(whole)


def identity(model: Model) -> dict[str, str]:
    """What tells this model from another."""
    import joblib

    final = model.final
    library = type(final.estimator).__module__.partition(".")[0]
    version = getattr(sys.modules.get(library), "__version__", None)
    name = getattr(model.given, "__name__", "") if model.name == "function" else final.name
    found = {"Model": name + f", in a {model.name}" * (final is not model)}
    if version and library != "cuexplain":
        found["Library"] = f"{library} {version}"
    if (structure := final.structure()) is not None:
        parts = structure
        if isinstance(structure, Ensemble):
            found["Trees"], parts = f"{structure.nodes.n_trees:,}", structure.nodes  # type: ignore[assignment]
        arrays = [getattr(parts, field.name) for field in dataclasses.fields(parts)]
        arrays = [a for a in (*arrays, structure.intercept) if isinstance(a, np.ndarray)]
        what = "trees" if "Trees" in found else "coefficients"
        found[f"Fingerprint of the {what}"] = joblib.hash(arrays, "sha1")[:16]
    return found


def settings(model: Model) -> str:
    """The final estimator's simple parameters that are not at their defaults."""
    estimator = model.final.estimator
    if not hasattr(estimator, "get_params"):
        return ""
    defaults: dict[str, Any] = {}
    for owner in type(estimator).__mro__[::-1]:
        if inspect.isfunction(constructor := vars(owner).get("__init__")):
            defaults |= {k: p.default for k, p in inspect.signature(constructor).parameters.items()}
    given = estimator.get_params(deep=False).items()
    simple = [(k, v) for k, v in given if isinstance(v, (bool, int, float, str)) and v == v]
    return ", ".join(f"{k}={v!r}" for k, v in simple if v != defaults.get(k))
