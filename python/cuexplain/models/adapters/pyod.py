"""PyOD's isolation forest, which is scikit-learn's with the sign of its score turned."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.data.table import Table
from cuexplain.models.adapters import as_model
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.heads import Affine
from cuexplain.models.libraries import is_a
from cuexplain.models.links import Link
from cuexplain.models.model import Decomposition, Model
from cuexplain.models.output import Output


def adapt(candidate: Any) -> Model | None:
    return IsolationForest(candidate) if is_a(candidate, "IForest") else None


class IsolationForest(Model):
    libraries = ("pyod",)

    def __init__(self, estimator: Any) -> None:
        super().__init__(estimator)
        if not hasattr(estimator, "detector_"):
            raise self.not_fitted()

    @property
    def _forest(self) -> Model:
        return as_model(self.estimator.detector_)

    @property
    def n_columns(self) -> int | None:
        return self._forest.n_columns

    def takes_device_arrays(self, data_on_gpu: bool) -> bool:
        return False

    def read(self) -> Ensemble:
        return self._forest.trees()

    def margins(self, table: Table) -> np.ndarray:
        return self._forest.margins(table)

    def margin_output(self, count: int) -> Output:
        return self._forest.margin_output(count)

    def output(self, method: str, count: int) -> Output:
        is_score = method == "decision_function"
        return Output("outlier score", count) if is_score else super().output(method, count)

    def link_to(self, method: str) -> Link | None:
        return None

    def decomposition(self, method: str) -> Decomposition:
        if method != "decision_function":
            return super().decomposition(method)
        return self.trees(), (*self._forest.decomposition(method)[1], Affine(-np.eye(1)))
