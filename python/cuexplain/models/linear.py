"""A linear model's coefficients, whichever library fitted them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core.device import to_host
from cuexplain.core.errors import ModelError, UnsupportedModelError
from cuexplain.data.table import Table
from cuexplain.models import libraries


@dataclass(frozen=True)
class Linear:
    """``rows @ coef + intercept``, with ``coef`` of shape (columns, outputs)."""

    coef: np.ndarray
    intercept: np.ndarray
    column_names: tuple[str, ...] | None = None
    output_names: list[Any] | None = None
    scale: str = "model output"

    def coef_for(self, table: Table, what: str = "the background") -> np.ndarray:
        """The coefficients in the order of ``table``'s columns."""
        order = libraries.match_model_columns(table, self.column_names, len(self.coef), what)
        return self.coef if order is None else self.coef[np.argsort(order)]


def read_linear(model: Any) -> Linear:
    """Read an estimator with ``coef_`` and ``intercept_``, or a pair of the two."""
    if isinstance(model, tuple) and len(model) == 2:
        return Linear(*_arrays(*model))
    model = libraries.fitted_model(model)
    name = type(model).__name__
    is_booster = libraries.library_of(model) in ("xgboost", "lightgbm", "catboost")
    if is_booster or not (hasattr(model, "coef_") and hasattr(model, "intercept_")):
        raise UnsupportedModelError(
            f"A {name} is not a linear model with coef_ and intercept_. Use Explainer, which "
            "picks a method, or pass (coef, intercept)."
        )
    coef, intercept = _arrays(model.coef_, model.intercept_)
    classes = libraries.class_labels(model)
    if libraries.is_a(model, "SVC", "NuSVC") and classes is not None and len(classes) > 2:
        raise UnsupportedModelError(
            f"A multiclass {name} has coefficients for pairs of classes, which vote. "
            "Use Explainer, or fit a LinearSVC."
        )
    if libraries.is_a(model, "_PLS"):  # these centre their rows first
        intercept = intercept - model._x_mean @ coef
    if libraries.is_a(model, "SGDOneClassSVM"):
        intercept = -_numbers(model.offset_).ravel()
    has_margin = hasattr(model, "decision_function") or _has_link(model)
    return Linear(
        coef,
        intercept,
        libraries.column_names(model),
        classes if classes is not None and len(classes) == coef.shape[1] else None,
        "margin" if has_margin else "model output",
    )


def _has_link(model: Any) -> bool:
    link = getattr(getattr(model, "_base_loss", None), "link", None)
    return link is not None and not libraries.is_a(link, "IdentityLink")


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
