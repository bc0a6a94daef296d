"""One reader for each library. Each gives an :class:`Ensemble`."""

from __future__ import annotations

import importlib
import os
from typing import Any

from cuexplain.core.errors import UnsupportedModelError
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.libraries import fitted_model, is_a, library_of

_READERS = {
    "xgboost": "xgboost",
    "lightgbm": "lightgbm",
    "catboost": "catboost",
    "sklearn": "sklearn",
    "treelite": "treelite",
    "cuml": "treelite",
}


def read_ensemble(model: Any, *, allow_own_values: bool = False) -> Ensemble:
    """Read a fitted tree model, a column-wise pipeline that ends in one, or a model file.

    Raises ``UnsupportedModelError`` for anything that is not a sum of trees with constant leaves
    and one-column splits; see ``Ensemble.own_values`` for the exception.
    """
    if isinstance(model, Ensemble):
        return model
    if isinstance(model, (str, os.PathLike)):
        reader = "files"
    else:
        model = fitted_model(model)
        reader = (
            "pipeline" if is_a(model, "Pipeline") else _READERS.get(library_of(model) or "", "")
        )
        if not reader:
            raise unsupported(model, "it is not a tree model of a library that cuexplain reads")
    try:
        ensemble: Ensemble = importlib.import_module(f"{__name__}.{reader}").read(model)
    except KeyError as error:
        reason = f"this version of its library stores it without {error}; please report that"
        raise unsupported(model, reason) from error
    if ensemble.own_values is not None and not allow_own_values:
        raise unsupported(
            model,
            "some of its splits combine several columns (CatBoost's default; "
            "max_ctr_complexity=1 turns that off)",
        )
    return ensemble


def unsupported(model: Any, reason: str) -> UnsupportedModelError:
    name = (
        "model" if model is None or isinstance(model, (str, os.PathLike)) else type(model).__name__
    )
    return UnsupportedModelError(
        f"This {name} cannot be explained from its trees: {reason}. "
        "Use cuexplain.Explainer(model, background), which takes any model."
    )
