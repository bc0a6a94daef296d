"""imbalanced-learn's pipeline and ensembles, whose samplers do nothing when it predicts."""

from __future__ import annotations

from typing import Any

from cuexplain.models.adapters import sklearn
from cuexplain.models.libraries import is_a, predicts
from cuexplain.models.model import Model


def adapt(candidate: Any) -> Model | None:
    if is_a(candidate, "BaseEnsemble"):
        return Resampled(candidate)
    return Pipeline(candidate) if is_a(candidate, "Pipeline") and predicts(candidate) else None


class Pipeline(sklearn.Pipeline):
    libraries = ("imblearn", "sklearn")


class Resampled(sklearn.Estimator):
    libraries = ("imblearn", "sklearn")
