"""scikit-learn's estimators that combine other models' outputs."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core.device import Array, array_module
from cuexplain.core.errors import UnsupportedModelError
from cuexplain.models import heads
from cuexplain.models.adapters import as_model
from cuexplain.models.adapters.sklearn import Estimator
from cuexplain.models.combinations import (
    Combination,
    Part,
    followed_by,
    mean_of,
    side_by_side,
    width_of,
)
from cuexplain.models.heads import Affine
from cuexplain.models.inputs import Inputs
from cuexplain.models.libraries import is_a, library_root
from cuexplain.models.linear import Linear
from cuexplain.models.links import Link
from cuexplain.models.model import Model
from cuexplain.models.structures import trees_of

_AFFINE_SCALERS = ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler")
_READ_FLOAT32 = ("BaseDecisionTree", "BaseForest", "BaseGradientBoosting", "XGBModel", "CatBoost")


class _Ensemble(Combination, Estimator):
    def member_estimators(self) -> Sequence[Any]:
        return [member for member in self.estimator.estimators_ if not isinstance(member, str)]

    def each(self, method: str) -> list[Part]:
        return [member.decomposition(method) for member in self.members]


def _second_class(part: Part) -> Part:
    """The second of two classes' probabilities, without computing the first."""
    structure, head = part
    if head and head[-1] is heads.BOTH_CLASSES:
        return structure, head[:-1]
    return followed_by(part, heads.SECOND_CLASS) if width_of(part) == 2 else part


def _may_be_votes(part: Part) -> bool:
    """Whether the outputs may be simple fractions, as a forest's or an isotonic curve's are."""
    structure, head = part
    is_curved = bool(head) and isinstance(head[0], Link)
    return trees_of(structure) is not None and (
        not is_curved or heads.has_step(head, heads.Interpolated)
    )


class Voting(_Ensemble):
    def combined(self, method: str) -> Part | None:
        voting = self.estimator
        weights = voting.weights
        if weights is not None:
            pairs = zip(voting.estimators, weights, strict=True)
            weights = [weight for (_, member), weight in pairs if member != "drop"]
        if method == "predict_proba" and len(self.classes or ()) == 2:
            chance = mean_of(list(map(_second_class, self.each(method))), weights)
            return followed_by(chance, heads.BOTH_CLASSES)
        return (
            mean_of(self.each(method), weights) if method in ("predict", "predict_proba") else None
        )


class MultiOutput(_Ensemble):
    def combined(self, method: str) -> Part:
        return side_by_side(self.each(method))


class OneVsRest(_Ensemble):
    def combined(self, method: str) -> Part | None:
        if method != "predict_proba":
            return side_by_side(self.each(method)) if method == "decision_function" else None
        chances = side_by_side(list(map(_second_class, self.each(method))))
        if len(self.members) == 1:
            return followed_by(chances, heads.BOTH_CLASSES)
        return chances if self.estimator.multilabel_ else followed_by(chances, heads.normalised)


class Stacking(_Ensemble):
    def combined(self, method: str) -> Part | None:
        stack, parts = self.estimator, []
        methods = [name for name in stack.stack_method_ if name != "drop"]
        for member, own in zip(self.members, methods, strict=True):
            part = member.decomposition(own)
            is_binary = own == "predict_proba" and len(self.classes or ()) == 2
            parts.append(_second_class(part) if is_binary else part)
        final = as_model(copy.deepcopy(stack.final_estimator_))
        try:
            last, head = final.decomposition(method)
        except UnsupportedModelError:
            last = None
        if not isinstance(last, Linear) or last.inputs.is_transformed:
            called = heads.Called(getattr(final.estimator, method))
            # Votes such as 3 in 10 meet a threshold or tie for a neighbour exactly, and then their
            # last bit decides, unless the final model rounds it away.
            is_safe = is_a(final.estimator, *_READ_FLOAT32) or not any(map(_may_be_votes, parts))
            return (
                followed_by(side_by_side(parts), called)
                if is_safe and not stack.passthrough
                else None
            )
        weights, width = last.coef, sum(map(width_of, parts))
        if stack.passthrough:  # the columns follow the members' outputs
            inputs = Inputs.plain(len(weights) - width, self.columns)
            zeros = np.zeros(last.n_outputs)
            parts.append((Linear(weights[width:], zeros, Link(), last.precision, inputs), ()))
            weights = np.vstack([weights[:width], np.eye(last.n_outputs)])
        return followed_by(side_by_side(parts), Affine(weights, last.intercept), *head)


class TransformedTarget(_Ensemble):
    def member_estimators(self) -> Sequence[Any]:
        return [self.estimator.regressor_]

    def combined(self, method: str) -> Part:
        transformer, (part,) = copy.deepcopy(self.estimator.transformer_), self.each(method)
        is_own = library_root(type(transformer)) == "sklearn"
        is_function = is_own and is_a(transformer, "FunctionTransformer")
        if is_function and transformer.inverse_func is np.exp:
            return followed_by(part, Link("exp"))
        inverse = heads.Called(transformer.inverse_transform)
        if (is_own and is_a(transformer, *_AFFINE_SCALERS)) or (
            is_function and not transformer.func
        ):
            width = width_of(part)
            intercept = inverse(np.zeros((1, width)))[0]
            unit = 1 + abs(intercept).max()  # large, so that the intercept costs no digits
            weights = (inverse(unit * np.eye(width)) - intercept) / unit
            return followed_by(part, Affine(weights, intercept))
        return followed_by(part, inverse)


class Calibrated(_Ensemble):
    def member_estimators(self) -> Sequence[Any]:
        return [fold.estimator for fold in self.estimator.calibrated_classifiers_]

    def combined(self, method: str) -> Part | None:
        folds, n_classes = self.estimator.calibrated_classifiers_, len(self.classes or ())
        if method != "predict_proba" or any(
            len(m.classes or ()) != n_classes for m in self.members
        ):
            return None
        mean = mean_of(list(map(_calibrated, folds, self.members)))
        return followed_by(mean, heads.BOTH_CLASSES) if n_classes == 2 else mean


def _calibrated(fold: Any, member: Model) -> Part:
    """One fold's probabilities; for two classes, the second's."""
    from sklearn import calibration

    is_binary = len(fold.classes) == 2
    # From 1.10 it prefers probabilities to margins, and takes their logits but for isotonic curves.
    takes_logits = hasattr(calibration, "_ensure_logits")
    methods = ["decision_function", "predict_proba"][:: -1 if takes_logits else 1]
    method = next(name for name in methods if hasattr(member.given, name))
    part, spread = member.decomposition(method), 2
    if method == "predict_proba":
        part = _second_class(part) if is_binary else part
        least = getattr(trees_of(part[0]), "precision", np.finfo(np.float64).eps)
        if fold.method == "temperature":
            logarithm = _Logarithm(least if takes_logits else 1e-12, of_odds=is_binary)
            part, spread = followed_by(part, logarithm), 1
        elif takes_logits and fold.method == "sigmoid":
            part = followed_by(part, _Logarithm(least, of_odds=True))
    if fold.method == "temperature":
        beta = float(fold.calibrators[0].beta_)
        link = Link("logistic", spread * beta) if is_binary else Link("softmax", beta)
        return followed_by(part, link)
    if fold.method == "sigmoid":
        slopes, shifts = np.array([(-own.a_, -own.b_) for own in fold.calibrators], float).T
        part = followed_by(part, Affine(np.diag(slopes), shifts), Link("logistic"))
    else:
        curves = tuple(
            (heads.Interpolated(*np.array([own.X_thresholds_, own.y_thresholds_], float)),)
            for own in fold.calibrators
        )
        part = followed_by(part, heads.SideBySide(curves, (1,) * len(curves)))
    return part if is_binary else followed_by(part, heads.normalised)


@dataclass(frozen=True)
class _Logarithm:
    """Of probabilities, or of their odds, once they are at least ``least`` from 0 and 1."""

    least: float
    of_odds: bool

    def __call__(self, chances: Array) -> Array:
        xp = array_module(chances)
        chances = xp.clip(chances, self.least, 1 - self.least)
        return xp.log(chances / (1 - chances) if self.of_odds else chances)


ADAPTERS: dict[str, type[_Ensemble]] = {
    "VotingClassifier": Voting,
    "VotingRegressor": Voting,
    "MultiOutputClassifier": MultiOutput,
    "MultiOutputRegressor": MultiOutput,
    "OneVsRestClassifier": OneVsRest,
    "StackingClassifier": Stacking,
    "StackingRegressor": Stacking,
    "TransformedTargetRegressor": TransformedTarget,
    "CalibratedClassifierCV": Calibrated,
}
