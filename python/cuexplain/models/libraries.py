"""Telling libraries' models apart, and calling them, without importing any library."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from cuexplain.core.errors import ModelError
from cuexplain.data.table import Table, match_columns

# The boosters' wrappers also descend from scikit-learn's classes, so it comes last.
_LIBRARIES = ("xgboost", "lightgbm", "catboost", "cuml", "treelite", "torch", "sklearn")


def library_of(model: Any) -> str | None:
    roots = {cls.__module__.partition(".")[0] for cls in type(model).__mro__}
    return next((library for library in _LIBRARIES if library in roots), None)


def is_a(model: Any, *class_names: str) -> bool:
    return any(cls.__name__ in class_names for cls in type(model).__mro__)


def fitted_model(model: Any) -> Any:
    """The model behind a search or a frozen wrapper. Raises if it has not been fitted."""
    if is_a(model, "FrozenEstimator"):
        return fitted_model(model.estimator)
    if is_a(model, "BaseSearchCV") and hasattr(model, "cv_results_"):
        if not hasattr(model, "best_estimator_"):
            raise ModelError("This search kept no best estimator. Fit it with refit=True.")
        return fitted_model(model.best_estimator_)
    if not _is_fitted(model):
        raise ModelError(f"This {type(model).__name__} is not fitted. Call its fit method first.")
    return model


def _is_fitted(model: Any) -> bool:
    if library_of(model) == "catboost":
        return bool(model.is_fitted())
    if library_of(model) not in ("xgboost", "lightgbm", "sklearn") or is_a(model, "Booster"):
        return True
    if not type(model).__module__.startswith(_LIBRARIES) and library_of(model) == "sklearn":
        return True  # a user's own estimator need not follow the trailing-underscore rule
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    try:
        check_is_fitted(model)
    except NotFittedError:
        return False
    return True


def column_names(model: Any) -> tuple[str, ...] | None:
    """The names of the columns that ``model`` was trained on, if it kept any."""
    library = library_of(model)
    if library == "lightgbm":
        return lightgbm_names(getattr(model, "booster_", model).feature_name())
    if library == "catboost":
        names = model.feature_names_
    elif library == "xgboost" and is_a(model, "Booster"):
        names = model.feature_names
    else:
        names = getattr(model, "feature_names_in_", None)
    return None if names is None or not len(names) else tuple(map(str, names))


def lightgbm_names(names: list[str]) -> tuple[str, ...] | None:
    invented = all(name == f"Column_{position}" for position, name in enumerate(names))
    return None if invented else tuple(names)


def spelled_as(names: Sequence[str], wanted: Iterable[str]) -> tuple[str, ...]:
    """A model's ``names``, with ``a_b`` as ``a b`` where that is wanted: LightGBM drops spaces."""
    own = set(wanted)
    spelled = {name.replace(" ", "_"): name for name in own.difference(names)}
    return tuple(name if name in own else spelled.get(name, name) for name in names)


def match_model_columns(
    table: Table, names: tuple[str, ...] | None, count: int, what: str = "X"
) -> Any:
    if names is not None and table.names is not None and names != table.names:
        # XGBoost joins the levels of a pandas MultiIndex with spaces.
        tuples = [key for key in getattr(table, "keys", ()) if isinstance(key, tuple)]
        whole = {" ".join(map(str, key)): str(key) for key in tuples}
        names = spelled_as([whole.get(name, name) for name in names], table.names)
    return match_columns(table, names, count, "the model", what)


def class_labels(model: Any) -> list[Any] | None:
    """The labels of a classifier with one target, else None."""
    classes = getattr(model, "classes_", None)
    if classes is None or not len(classes) or (hasattr(classes[0], "shape") and classes[0].shape):
        return None
    return list(classes.tolist() if hasattr(classes, "tolist") else classes)


def scores_pairs(model: Any) -> bool:
    """Whether its ``decision_function`` has a column for each pair of classes."""
    if is_a(model, "Pipeline"):
        return scores_pairs(fitted_model(model[-1]))
    return getattr(model, "decision_function_shape", None) == "ovo"


def booster_output(model: Any, rows: Any, *, raw: bool) -> Any:
    """An XGBoost, LightGBM or CatBoost model's margin if ``raw``, else what ``predict`` gives."""
    library = library_of(model)
    if library == "catboost":
        as_it_is = not raw or is_a(model, "CatBoostRanker")
        return model.predict(rows, **{} if as_it_is else {"prediction_type": "RawFormulaVal"})
    if library == "lightgbm":
        output = model.predict(rows, raw_score=raw)
        booster = getattr(model, "booster_", model)
        if raw and _averages_trees(
            booster
        ):  # its raw score is the sum, though predict uses the mean
            best = booster.best_iteration
            return output / (best if best > 0 else booster.current_iteration())
        return output
    if is_a(model, "Booster"):
        xgboost = sys.modules["xgboost"]
        if not isinstance(rows, xgboost.DMatrix):
            rows = xgboost.DMatrix(rows, enable_categorical=True)
        return model.predict(rows, output_margin=raw, validate_features=False)
    return model.predict(rows, output_margin=raw, validate_features=False)


def booster_objective(booster: Any) -> str:
    if library_of(booster) == "xgboost":
        return str(json.loads(booster.save_config())["learner"]["objective"]["name"])
    found = re.search(r"^objective=(\S+)", booster.model_to_string(num_iteration=1), re.M)
    return found[1] if found else "custom"


def _averages_trees(booster: Any) -> bool:
    return "\naverage_output" in booster.model_to_string(num_iteration=1)
