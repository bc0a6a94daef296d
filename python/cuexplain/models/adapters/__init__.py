"""One adapter for each library, found by the library's name.

The module ``adapters/NAME.py`` serves the classes of the package ``NAME`` and their subclasses.
Its ``adapt(candidate)`` returns a ``Model``, or None if the object is not a model that it knows.
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
from types import ModuleType
from typing import Any

from cuexplain.core.errors import UnsupportedModelError
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.libraries import library_root, predicts
from cuexplain.models.model import Function, Model


def as_model(given: Any) -> Model:
    """A fitted estimator or booster, one of its methods, a torch module, a function of rows, the
    path of a model file, ``(coef, intercept)``, or a list of models, behind the one interface."""
    from cuexplain.models import combinations, stored

    if isinstance(given, Model):
        return given
    if isinstance(given, (str, os.PathLike, Ensemble)):
        return stored.StoredTrees(given)
    if isinstance(given, (list, tuple)) and all(map(_is_model, given)):
        return combinations.Mean(given, given)
    if (model := _adapted(given)) is not None:
        return model
    if callable(given) and not isinstance(given, type):
        model, name = _adapted(getattr(given, "__self__", None)), getattr(given, "__name__", "")
        if model is None or getattr(model.estimator, name, None) != given:
            return Function(given)
        model.bind(given)
        return model
    if (isinstance(given, tuple) and len(given) == 2) or hasattr(given, "coef_"):
        return stored.StoredCoefficients(given)
    raise UnsupportedModelError(
        f"Cannot call a {type(given).__name__}. Pass a fitted model or a function of rows."
    )


def _is_model(candidate: Any) -> bool:
    return predicts(candidate) or callable(candidate) or isinstance(candidate, (str, os.PathLike))


def _adapted(candidate: Any) -> Model | None:
    for adapter in _adapters_of(type(candidate)):  # type: ignore[arg-type]
        if (model := adapter.adapt(candidate)) is not None:
            return model  # type: ignore[no-any-return]
    return Model(candidate) if predicts(candidate) else None


@functools.lru_cache(maxsize=64)
def _adapters_of(cls: type) -> list[ModuleType]:
    # Other libraries' estimators also descend from scikit-learn's classes, so it comes last.
    libraries = sorted(dict.fromkeys(map(library_root, cls.__mro__)), key="sklearn".__eq__)
    names = [f"{__name__}.{library}" for library in libraries if library.isidentifier()]
    return [importlib.import_module(name) for name in names if importlib.util.find_spec(name)]
