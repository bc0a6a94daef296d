"""A scikit-learn scorer, split where possible into a call to the model and a metric."""

from __future__ import annotations

import math
import numbers
import types
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer, get_scorer_names

from cuexplain.core.device import to_host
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
from cuexplain.models import libraries
from cuexplain.models.predictor import Predictor


def on_host(values: Any) -> np.ndarray:
    """A vector or matrix of any library as a NumPy array."""
    if type(values).__module__.startswith("cudf"):
        return values.to_numpy()
    return to_host(values.detach().cpu() if hasattr(values, "detach") else values)


def per_row(values: Any, n_rows: int, what: str) -> np.ndarray:
    values = on_host(values)
    if values.shape[:1] != (n_rows,):
        raise InputError(
            f"There are {n_rows} rows but {what} has shape {values.shape}. Match them."
        )
    return values[:, 0] if values.shape[1:] == (1,) else values


def sklearn_seed(random_state: Any) -> int:
    """A seed that scikit-learn takes: the user's own if it is one, so that results agree."""
    drawn = seed_from(random_state) % 2**32
    is_taken = isinstance(random_state, numbers.Integral) and int(random_state) < 2**32
    return int(random_state) if is_taken else drawn


class Scoring:
    """Scores one model against ``y``; higher is better.

    Attributes
    ----------
    method
        The one method whose output decides the score, or None if the scorer must have the model.
    classes
        The labels that the output refers to, or None.
    """

    def __init__(
        self, predictor: Predictor, model: Any, scoring: Any, y: np.ndarray, weights: Any = None
    ) -> None:
        self.model, self._predictor, self._y, self._weights = model, predictor, y, weights
        self._options = {} if weights is None else {"sample_weight": weights}
        self.is_estimator = hasattr(model, "predict") and not libraries.is_a(model, "Booster")
        scoring = _default_scoring(model) if scoring is None else scoring
        self._scorer = None if scoring is None else check_scoring(scoring)
        self.name = scoring if isinstance(scoring, str) else "score"
        self.method, self.classes = None, predictor.classes
        self._quick: Metric | None = None
        self._is_first = True
        if self._scorer is None or type(self._scorer).__name__ != "_Scorer":
            return
        module = getattr(self._scorer._score_func, "__module__", None) or ""
        if module.startswith("sklearn.metrics") and self.classes is not None and y.ndim == 1:
            _check_labels(y, self.classes)
        wanted = self._scorer._response_method
        wanted = [wanted] if isinstance(wanted, str) else list(wanted)
        if not self.is_estimator:
            self.method = "predict_proba" if "predict_proba" in wanted else wanted[0]
            takes_labels = module.endswith("._classification")
            if self.classes is None and (takes_labels or self.method != "predict"):
                self.classes = np.unique(y).tolist()
        elif self.classes is not None or not hasattr(model, "classes_"):
            self.method = next((name for name in wanted if hasattr(model, name)), None)
            if self.method is None:
                raise UnsupportedModelError(
                    f"This scoring needs {wanted[0]}, which a {type(model).__name__} lacks. "
                    "Choose another."
                )

    def of_rows(self, rows: Any) -> float:
        if self.method is not None:
            return self.of_output(self.output(rows))
        if self._scorer is None:
            return _checked(self.model.score(rows, self._y, **self._options))
        return _checked(self._scorer(self.model, rows, self._y, **self._options))

    def output(self, rows: Any) -> np.ndarray:
        """What the model's ``method`` returns; a function's output is read as that."""
        assert self.method is not None
        if self.is_estimator:
            return on_host(getattr(self.model, self.method)(rows))
        output = on_host(self._predictor.unchecked(rows))
        output = output[:, 0] if output.shape[1:] == (1,) else output
        if self.method != "predict" and output.dtype.kind not in "fiub":
            raise ModelError("This scoring needs scores, not labels. Pass the model itself.")
        if self.classes is None or self.method == "decision_function":
            return output
        if self.method == "predict" and output.ndim == 1 and self._are_labels(output):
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

    def _are_labels(self, output: np.ndarray) -> bool:
        return output.dtype.kind != "f" or bool(np.isin(output, self.classes or []).all())

    def of_output(self, output: np.ndarray) -> float:
        assert self._scorer is not None
        assert self.method is not None
        if self._quick is not None:
            return _checked(self._scorer._sign * self._quick(output))
        answers = _Regressor() if self.classes is None else _Classifier(np.asarray(self.classes))

        def answer(self: Any, rows: Any) -> np.ndarray:
            return output

        answer.__name__ = self.method
        setattr(answers, self.method, types.MethodType(answer, answers))
        try:
            score = self._scorer(answers, None, self._y, **self._options)
        except ValueError as error:
            raise InputError(
                f"The scoring cannot compare y with the model's output. Check y, or choose "
                f"another scoring. It said: {error}"
            ) from error
        score = _checked(score)
        if self._is_first:
            self._is_first = False
            return self._adopt_quick_metric(output, score)
        return score

    def _adopt_quick_metric(self, output: np.ndarray, score: float) -> float:
        """Only after scikit-learn has checked the labels once, and only if it gets its answer."""
        scorer: Any = self._scorer
        function = scorer._score_func
        if scorer._kwargs or not getattr(function, "__module__", "").startswith("sklearn.metrics"):
            return score
        quick = quick_metric(function.__name__, self._y, self._weights, self.classes)
        if quick is not None:
            ours = float(scorer._sign * quick(output))
            if math.isclose(ours, score, rel_tol=1e-5, abs_tol=1e-9):
                self._quick = quick
                return ours
        return score


class _Regressor(RegressorMixin, BaseEstimator):
    """Stands in for a model whose output is already known."""


class _Classifier(ClassifierMixin, BaseEstimator):
    def __init__(self, classes_: np.ndarray) -> None:
        self.classes_ = classes_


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


def _default_scoring(model: Any) -> str | None:
    """The name of what ``model.score`` computes, or None if only the model knows."""
    if not hasattr(model, "score"):
        raise InputError(
            f"A {type(model).__name__} has no score method. Pass scoring=, such as 'r2' or "
            "'neg_log_loss'."
        )
    if type(model).__module__ == "sklearn.pipeline":
        return _default_scoring(model.steps[-1][1])
    by_class = {"CatBoostClassifier": "accuracy", "CatBoostRegressor": "r2"}
    by_method = {ClassifierMixin.score: "accuracy", RegressorMixin.score: "r2"}
    return by_method.get(getattr(type(model), "score", None)) or by_class.get(type(model).__name__)


def _checked(score: Any) -> float:
    if np.ndim(score) or isinstance(score, dict) or not math.isfinite(score):
        raise ModelError(
            f"The score is {score!r}, not one finite number. Check y and the model's output, "
            "or choose another scoring."
        )
    return float(score)
