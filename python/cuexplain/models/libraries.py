"""Telling libraries' objects apart, and reading what they share, without importing any library."""

from __future__ import annotations

import functools
from typing import Any


def library_root(definition: Any) -> str:
    """The top package that defines a class or a function."""
    return str(getattr(definition, "__module__", None) or "").partition(".")[0]


def is_from(value: Any, library: str) -> bool:
    """Whether ``value`` is an instance of any class of ``library``."""
    return any(library_root(cls) == library for cls in type(value).__mro__)


def is_a(value: Any, *class_names: str) -> bool:
    return not _names_of_bases(type(value)).isdisjoint(class_names)  # type: ignore[arg-type]


@functools.lru_cache(maxsize=256)
def _names_of_bases(cls: type) -> frozenset[str]:
    return frozenset(base.__name__ for base in cls.__mro__)


def predicts(candidate: Any) -> bool:
    has_method = hasattr(candidate, "predict") or hasattr(candidate, "decision_function")
    return has_method and not isinstance(candidate, type)


def column_names(estimator: Any) -> tuple[str, ...] | None:
    """The names of the columns that an estimator was trained on, if it kept any."""
    names = getattr(estimator, "feature_names_in_", None)
    return None if names is None or not len(names) else tuple(map(str, names))


def class_labels(estimator: Any) -> list[Any] | None:
    """The labels of a classifier with one target, else None."""
    classes = getattr(estimator, "classes_", None)
    if classes is None or not len(classes) or (hasattr(classes[0], "shape") and classes[0].shape):
        return None
    return list(classes.tolist() if hasattr(classes, "tolist") else classes)


def reads_text(step: Any) -> bool:
    """Whether a step of a pipeline is, or begins with, one of scikit-learn's text vectorisers."""
    if is_a(step, "Pipeline"):
        return reads_text(step.steps[0][1])
    if is_a(step, "FeatureUnion"):
        return any(reads_text(part) for _, part in step.transformer_list)
    is_vectorizer = is_a(step, "CountVectorizer", "HashingVectorizer")
    return is_vectorizer and not callable(step.analyzer)  # its own analyzer may take anything
