"""A linear model's coefficients, whichever library fitted them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core.batching import CELLS, batches
from cuexplain.core.device import Array, array_module, to_host
from cuexplain.core.errors import InputError, ModelError, UnsupportedModelError
from cuexplain.data.table import Table
from cuexplain.models.inputs import Inputs, rows_from
from cuexplain.models.libraries import is_a
from cuexplain.models.links import Link


@dataclass(frozen=True)
class Linear:
    """A model whose margin is ``features @ coef + intercept``; ``coef`` is (features, outputs).

    ``inputs`` makes the features from the model's columns. Tables are in the model's order.
    """

    coef: np.ndarray
    intercept: np.ndarray
    link: Link
    precision: float  # the rounding of the live model's own margins
    inputs: Inputs

    @property
    def n_outputs(self) -> int:
        return len(self.intercept)

    def features(self, table: Table) -> Array:
        """(rows, features), which must be finite. They are on the host if steps made them."""
        numbers, places = self.inputs.matrix(table, np.arange(len(self.coef)))
        return (
            numbers
            if (np.diff(places) == 1).all() and numbers.shape[1] == len(places)
            else numbers[:, places]
        )

    def parts(self, table: Table) -> Iterator[tuple[slice, Array]]:
        """:meth:`features`, for a bounded number of rows at a time."""
        for part in batches(table.n_rows, CELLS // (self.coef.size + self.inputs.extra_columns)):
            with rows_from(part.start):
                rows = table if part.stop - part.start == table.n_rows else table.rows(part)
                yield part, self.features(rows)

    def margins(self, table: Table) -> np.ndarray:
        """(rows, outputs) on the host."""
        margins = np.tile(self.intercept, (table.n_rows, 1))
        for part, features in self.parts(table):
            margins[part] += to_host(features) @ self.coef
        return margins

    def terms(self, table: Table) -> np.ndarray:
        """(rows, columns, outputs) on the host: what each column adds to the intercept."""
        terms = np.zeros((table.n_rows, table.n_columns, self.n_outputs))
        for part, features in self.parts(table):
            add_by_owner(
                terms[part], to_host(features)[:, :, None] * self.coef, self.inputs.feature_column
            )
        return terms

    def terms_of(self, table: Table, columns: np.ndarray) -> np.ndarray:
        """As :meth:`terms` for some columns, and then for all the others together."""
        place_of = np.full(table.n_columns, len(columns))
        place_of[columns] = np.arange(len(columns))
        places = place_of[self.inputs.feature_column]
        ends = np.bincount(places, minlength=len(columns) + 1).cumsum()
        chosen = np.split(np.argsort(places, kind="stable"), ends[:-1])
        terms = np.empty((table.n_rows, len(chosen), self.n_outputs))
        for part, features in self.parts(table):
            for place, own in enumerate(chosen):
                terms[part, place] = to_host(features)[:, own] @ self.coef[own]
        return terms


def add_by_owner(totals: Array, terms: Array, owner: np.ndarray) -> None:
    """``totals[:, owner[j]] += terms[:, j]`` for every ``j``, on either device."""
    owners, first, counts = np.unique(owner, return_index=True, return_counts=True)
    if len(owners) == totals.shape[1] and (np.diff(owner) == 1).all():
        totals += terms
        return
    totals[:, owners[counts == 1]] += terms[:, first[counts == 1]]
    for shared in owners[counts > 1].tolist():
        totals[:, shared] += terms[:, np.flatnonzero(owner == shared)].sum(axis=1)


@dataclass
class _Columns(Inputs):
    """A linear model's own columns, which hold finite numbers."""

    def matrix(self, table: Table, features: np.ndarray) -> tuple[Array, np.ndarray]:
        with table.device.active():
            numbers = table.numbers()
            is_finite = to_host(array_module(numbers).isfinite(numbers).all(axis=0))
        if not is_finite.all():
            raise InputError(
                f"Column {table.label(int(is_finite.argmin()))!r} has missing or infinite values, "
                "which a linear model cannot take. Fill them as you did for training."
            )
        return numbers, features


def read_linear(model: Any) -> Linear:
    """Read an estimator with ``coef_`` and ``intercept_``, or a pair of the two."""
    is_pair = isinstance(model, tuple)
    coef, intercept = _arrays(*model) if is_pair else _arrays(model.coef_, model.intercept_)
    if is_a(model, "SVC", "NuSVC") and len(model.classes_) > 2:
        raise UnsupportedModelError(
            f"A multiclass {type(model).__name__} has coefficients for pairs of classes, which "
            "vote. Use Explainer, or fit a LinearSVC."
        )
    if is_a(model, "_PLS"):  # these centre their rows first
        intercept = intercept - model._x_mean @ coef
    if is_a(model, "SGDOneClassSVM"):
        intercept = -_numbers(model.offset_).ravel()
    # Any of these may have been fitted, and so may predict, in float32.
    precision, inputs = float(np.finfo(np.float32).eps), _Columns.plain(len(coef), None)
    return Linear(coef, intercept, _link(model, coef.shape[1]), precision, inputs)


def _link(model: Any, n_outputs: int) -> Link:
    is_logistic = is_a(model, "LogisticRegression")
    if n_outputs == 1 and (is_logistic or getattr(model, "loss", None) == "log_loss"):
        return Link("logistic")
    if is_logistic and getattr(model, "multi_class", None) != "ovr":
        return Link("none" if getattr(model, "solver", None) == "liblinear" else "softmax")
    if is_a(getattr(getattr(model, "_base_loss", None), "link", None), "LogLink"):
        return Link("exp")
    return Link("none" if hasattr(model, "decision_function") else "identity")


def _numbers(array: Any) -> np.ndarray:
    array = array.toarray() if hasattr(array, "toarray") else array
    return to_host(array.to_cupy() if hasattr(array, "to_cupy") else array).astype(np.float64)


def _arrays(coef: Any, intercept: Any) -> tuple[np.ndarray, np.ndarray]:
    try:
        coef, intercept = np.atleast_2d(_numbers(coef)), _numbers(intercept).ravel()
    except (TypeError, ValueError) as error:
        raise ModelError(f"coef and intercept must be arrays of numbers: {error}") from error
    if coef.ndim != 2 or not coef.size or len(intercept) not in (1, len(coef)):
        raise ModelError(
            f"coef must be (outputs, columns) with one intercept for each output, but their shapes "
            f"are {coef.shape} and {intercept.shape}."
        )
    if not (np.isfinite(coef).all() and np.isfinite(intercept).all()):
        raise ModelError("The model's coefficients hold NaN or infinity. Fit it again.")
    return np.ascontiguousarray(coef.T), np.broadcast_to(intercept, len(coef)).copy()
