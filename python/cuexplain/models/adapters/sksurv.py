"""scikit-survival's trees, forests and boosters, whose risk scores are sums."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from cuexplain.models.adapters.sklearn import Estimator
from cuexplain.models.libraries import is_a
from cuexplain.models.linear import read_linear
from cuexplain.models.links import Link
from cuexplain.models.model import Model
from cuexplain.models.readers import sklearn as reader
from cuexplain.models.structures import Structure

_FORESTS = ("SurvivalTree", "_BaseSurvivalForest")
_BOOSTERS = ("GradientBoostingSurvivalAnalysis", "ComponentwiseGradientBoostingSurvivalAnalysis")


def adapt(candidate: Any) -> Model | None:
    return Survival(candidate) if is_a(candidate, *_FORESTS, *_BOOSTERS) else None


class Survival(Estimator):
    libraries = ("sksurv", "sklearn")
    is_regressor = True

    def read(self) -> Structure:
        model = self.estimator
        if is_a(model, *_FORESTS):
            members = getattr(model, "estimators_", [model])
            parts = [reader.Part(own.tree_, _risks(own) / len(members)) for own in members]
            return reader.join(model, parts, Link())
        link = Link() if model.loss == "coxph" else Link("exp")  # the others predict a time
        if hasattr(model, "coef_"):
            return dataclasses.replace(read_linear((model.coef_[1:], model.coef_[0])), link=link)
        trees = reader.read(model)
        if hasattr(model, "_scale"):  # dropout leaves each tree a weight
            scales = np.repeat(model._scale[trees.tree_round], np.diff(trees.nodes.starts))
            trees.nodes.value *= scales[:, None]
        return dataclasses.replace(trees, link=link)


def _risks(member: Any) -> np.ndarray:
    """A node's risk is its cumulative hazard, summed over the times of events."""
    hazards = member.tree_.value[:, :, 0]
    return hazards if member.low_memory else (hazards @ member.is_event_time_)[:, None]  # type: ignore[no-any-return]
