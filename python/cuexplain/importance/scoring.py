"""A scikit-learn scorer, split where possible into a call to the model and a metric."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn import metrics
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.utils.multiclass import type_of_target

from cuexplain.core.errors import (
    InputError,
    InputTypeError,
    ModelError,
    UnsupportedModelError,
    listing,
)
from cuexplain.core.options import seed_from
from cuexplain.data.players import find_column
from cuexplain.importance.metrics import Metric, quick_metric
from cuexplain.models.model import Booster, Model
from cuexplain.models.predictor import Predictor
from cuexplain.models.returned import as_labels

_METHODS = ("predict", "predict_proba", "decision_function")


def sklearn_seed(random_state: Any) -> int:
    """A seed that scikit-learn takes: the user's own if it is one, so that results agree."""
    drawn = seed_from(random_state) % 2**32
    is_taken = isinstance(random_state, numbers.Integral) and int(random_state) < 2**32
    return int(random_state) if is_taken else drawn


class Scoring:
    """Scores one model against ``y``; higher is better.

    One of scikit-learn's scorers is handed a stand-in for the model, which tells what method it
    asks for, and then gives it outputs that were computed elsewhere.

    Attributes
    ----------
    method
        The one method whose output decides the score, or None if the scorer must have the model.
    classes
        The labels that the output refers to, or None.
    """

    def __init__(
        self, predictor: Predictor, scoring: Any, y: np.ndarray, weights: Any = None
    ) -> None:
        self._predictor, self._y, self._weights = predictor, y, weights
        self._model = model = predictor.model
        self._options = {} if weights is None else {"sample_weight": weights}
        self._is_estimator = not (model.bound_method or isinstance(model, Booster))
        scoring = _default_scoring(model) if scoring is None else scoring
        self._scorer = None if scoring is None else check_scoring(scoring)
        self.name = scoring if isinstance(scoring, str) else "score"
        self.method: str | None = None
        self.classes = model.classes if self._is_estimator else None
        self._quick: Metric | None = None
        self._is_first = True
        is_multi_target = model.classes is None and hasattr(model.given, "classes_")
        if not repr(self._scorer).startswith("make_scorer(") or is_multi_target:
            return
        metric = re.split(r"[(,)]", repr(self._scorer))[1]
        if model.classes is not None and y.ndim == 1 and hasattr(metrics, metric):
            _check_labels(y, model.classes)
        offered = list(filter(model.has, _METHODS)) if self._is_estimator else list(_METHODS)
        self.method = self._asked_of(offered if self._is_estimator else offered[:2])
        self.method = self.method or self._asked_of(offered)
        if self.method is None:
            raise UnsupportedModelError(
                f"This scoring needs {self._asked_of(_METHODS)}, which a {model.name} lacks. "
                "Choose another."
            )
        if self.method != "predict" and not self._is_estimator:
            self._assume_classes()

    def _assume_classes(self) -> None:
        self.classes = self._model.classes or np.unique(self._y).tolist()

    def _asked_of(self, methods: Sequence[str]) -> str | None:
        """Which of ``methods`` the scorer calls, or None if it needs another."""
        assert self._scorer is not None
        stand_in = _Classifier(np.unique(self._y) if self.classes is None else self.classes)
        try:
            self._scorer(_with_methods(stand_in, methods, None), None, self._y)
        except _Asked as asked:
            return str(asked)
        except AttributeError:
            return None
        except ValueError as error:
            raise _mismatch(error) from error
        return None

    @property
    def scores(self) -> Predictor | None:
        """The numeric output from which :meth:`from_scores` makes what the scorer asks for."""
        if self.method is None or not self._is_estimator:
            return None if self.method is None or self._predictor.gives_labels else self._predictor
        if not self._model.gives_labels(self.method):
            return self._predictor.calling(self.method)
        is_known = self._model.decides_by_score
        return self._predictor.calling(self._model.method_for("raw")) if is_known else None

    def from_scores(self, scores: np.ndarray) -> np.ndarray:
        """``scores`` are (rows, outputs), with only the second's for two classes."""
        if self._is_estimator and self._model.gives_labels(self.method or ""):
            raw = self._model.method_for("raw")
            winners = self._model.output(raw, scores.shape[1]).winners(scores)
            return np.take(self.classes or [], winners)
        if self._is_estimator and self.method == "predict_proba" and scores.shape[1] == 1:
            return np.hstack([1 - scores, scores])
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def output(self, rows: Any) -> np.ndarray:
        """What the model's ``method`` returns, or what a function or a booster does."""
        assert self.method is not None
        method = self.method if self._is_estimator else self._predictor.method
        return as_labels(self._model.call(method, rows), rows.shape[0])

    def of_rows(self, rows: Any) -> float:
        if self.method is not None:
            return self.of_output(self.output(rows))
        if self._scorer is None:
            return _checked(self._model.given.score(rows, self._y, **self._options))
        return _checked(self._scorer(self._model.given, rows, self._y, **self._options))

    def _as_asked(self, output: np.ndarray) -> np.ndarray:
        """A function's output as the method that the scorer asks for would give it."""
        if self.method != "predict" and output.dtype.kind not in "fiub":
            raise ModelError("This scoring needs scores, not labels. Pass the model itself.")
        if self.classes is None or self.method == "decision_function":
            return output
        are_labels = output.dtype.kind != "f" or np.isin(output, self.classes).all()
        if self.method == "predict" and output.ndim == 1 and are_labels:
            return output
        chances = np.c_[1 - output, output] if output.ndim == 1 else output
        if chances.shape[1] != len(self.classes):
            raise InputError(
                f"The model gives scores for {chances.shape[1]} classes but y has "
                f"{len(self.classes)}. Pass rows of every class, or a scoring function."
            )
        if self.method != "predict":
            return chances
        if output.ndim == 1 and chances.min() < 0:
            raise ModelError("This scoring needs labels or probabilities. Return one of those.")
        return np.asarray(self.classes)[chances.argmax(axis=1)]

    def of_output(self, given: np.ndarray) -> float:
        assert self._scorer is not None
        assert self.method is not None
        output = given if self._is_estimator else self._as_asked(given)
        if self._quick is not None:
            return _checked(self._quick(output))
        stand_in = _Regressor() if self.classes is None else _Classifier(self.classes)
        try:
            stand_in = _with_methods(stand_in, [self.method], output)
            score = self._scorer(stand_in, None, self._y, **self._options)
        except ValueError as error:
            is_discrete = self._y.ndim == 1 and type_of_target(self._y) != "continuous"
            if self._is_estimator or self.classes is not None or not is_discrete:
                raise _mismatch(error) from error
            self._assume_classes()  # the metric takes labels, and the function gave probabilities
            return self.of_output(given)
        score, is_first, self._is_first = _checked(score), self._is_first, False
        # Only after scikit-learn has checked the labels once, and only if it gets its answer.
        quick = is_first and quick_metric(self.name, self._y, self._weights, self.classes)
        if quick and math.isclose(ours := float(quick(output)), score, rel_tol=1e-5, abs_tol=1e-9):
            self._quick, score = quick, ours
        return score


class _Asked(Exception):
    """The scorer has called the method that this names."""


class _Regressor(RegressorMixin, BaseEstimator):
    """Stands in for a model whose output is already known."""


class _Classifier(ClassifierMixin, BaseEstimator):
    def __init__(self, classes_: Any) -> None:
        self.classes_ = np.asarray(classes_)


def _with_methods(stand_in: Any, names: Sequence[str], output: np.ndarray | None) -> Any:
    for name in names:

        def method(rows: Any, name: str = name) -> np.ndarray:
            if output is None:
                raise _Asked(name)
            return output

        method.__name__ = name
        setattr(stand_in, name, method)
    return stand_in


def _mismatch(error: ValueError) -> InputError:
    return InputError(
        "The scoring cannot compare y with the model's output. Check y, or choose another "
        f"scoring. It said: {error}"
    )


def check_scoring(scoring: Any) -> Any:
    if isinstance(scoring, str):
        find_column(get_scorer_names(), scoring, "scoring")
        return get_scorer(scoring)
    if not callable(scoring):
        raise InputTypeError(
            "scoring must be one scikit-learn scorer's name, or a function (model, X, y) -> score."
        )
    if type(scoring).__name__ == "function" and scoring.__module__.startswith("sklearn.metrics"):
        raise InputTypeError(f"{scoring.__name__} is a metric. Wrap it in sklearn's make_scorer.")
    return scoring


def _check_labels(y: np.ndarray, classes: list[Any]) -> None:
    """Otherwise accuracy is 0 for every shuffle, and a ranking metric may be upside down."""
    if set(classes).isdisjoint(y.tolist()):
        raise InputError(
            f"y holds {listing(dict.fromkeys(y.tolist()), 3)}, but the model's classes are "
            f"{listing(classes)}. Label y as for training."
        )


def _default_scoring(model: Model) -> str | None:
    """The name of what the model's ``score`` computes, or None if only the model knows."""
    given = model.given
    if not hasattr(given, "score"):
        raise InputError(
            f"A {type(given).__name__} has no score method. Pass scoring=, such as 'r2' or "
            "'neg_log_loss'."
        )
    while type(given).__module__ == "sklearn.pipeline":
        given = given[-1]
    by_class = {"CatBoostClassifier": "accuracy", "CatBoostRegressor": "r2"}
    by_method = {ClassifierMixin.score: "accuracy", RegressorMixin.score: "r2"}
    return by_method.get(getattr(type(given), "score", None)) or by_class.get(type(given).__name__)


def _checked(score: Any) -> float:
    if np.ndim(score) or isinstance(score, dict) or not math.isfinite(score):
        raise ModelError(
            f"The score is {score!r}, not one finite number. Check y and the model's output, "
            "or choose another scoring."
        )
    return float(score)
