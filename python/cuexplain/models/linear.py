"""A linear model's coefficients, whichever library fitted them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core.device import to_host
from cuexplain.core.errors import ModelError, UnsupportedModelError
from cuexplain.data.table import SparseTable, Table
from cuexplain.models.libraries import is_a
from cuexplain.models.links import Link


@dataclass(frozen=True)
class Linear:
    """A model whose margin is ``rows @ coef + intercept``; ``coef`` is (columns, outputs)."""

    coef: np.ndarray
    intercept: np.ndarray
    link: Link
    precision: float  # the rounding of the live model's own margins

    def margins(self, table: Table) -> np.ndarray:
        """(rows, outputs) for a table in the model's column order."""
        rows = table.native if isinstance(table, SparseTable) else to_host(table.numbers())
        return rows @ self.coef + self.intercept  # type: ignore[no-any-return]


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
    return Linear(coef, intercept, _link(model, coef.shape[1]), float(np.finfo(np.float32).eps))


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
