"""LightGBM: a ``Booster``, and the scikit-learn wrappers around one."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from cuexplain.data.table import Table
from cuexplain.models.combinations import Mean
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.libraries import is_a
from cuexplain.models.links import Link
from cuexplain.models.model import Booster, Model
from cuexplain.models.readers import lightgbm as reader
from cuexplain.models.returned import as_matrix
from cuexplain.models.rows import for_booster

_ROWS_WORTH_THREADS = 1024


def adapt(candidate: Any) -> Model | None:
    if is_a(candidate, "CVBooster"):
        return Mean(candidate, candidate.boosters)
    if is_a(candidate, "LGBMModel"):
        return LightGBM(candidate)
    return LightGBMBooster(candidate) if is_a(candidate, "Booster") else None


class LightGBM(Model):
    libraries = ("lightgbm", "sklearn")
    has_margin = takes_codes = predicts_slowly = True

    def __init__(self, estimator: Any) -> None:
        super().__init__(estimator)
        if is_a(estimator, "LGBMModel") and not estimator.__sklearn_is_fitted__():
            raise self.not_fitted()

    @property
    def booster(self) -> Any:
        return self.estimator.booster_

    @functools.cached_property
    def _header(self) -> dict[str, str]:
        return reader.read_header(self.booster.model_to_string(num_iteration=1))

    @property
    def link(self) -> Link:
        return reader.read_objective(self._header)[0]

    @property
    def columns(self) -> tuple[str, ...] | None:
        return reader.given_names(self._header["feature_names"].split(" "))

    @property
    def n_columns(self) -> int:
        return int(self.booster.num_feature())

    @property
    def _has_custom_objective(self) -> bool:
        """Then a classifier's ``predict`` and ``predict_proba`` both give margins."""
        return callable(getattr(self.estimator, "objective", None))

    @property
    def is_regressor(self) -> bool:
        return not is_a(self.estimator, "LGBMClassifier")

    def _gives_margins(self, method: str) -> bool:
        return (
            self._has_custom_objective
            and method in ("predict", "predict_proba")
            and not self.is_regressor
        )

    def has(self, method: str) -> bool:
        return super().has(method) and not self._gives_margins(method)

    def method_for(self, response: str) -> str:
        is_margin = response == "auto" and self._gives_margins("predict")
        return "margin" if is_margin else super().method_for(response)

    def bind(self, method: Any) -> None:
        super().bind(method)
        if self._gives_margins(method.__name__):
            self.bound_method = "margin"

    def call(self, method: str, rows: Any) -> Any:
        if method == "margin":
            return self._averaged(self.estimator.predict(rows, raw_score=True))
        if self._gives_margins(method) and method == "predict":
            return self.favoured("margin", rows)
        return super().call(method, rows)

    def _averaged(self, margins: Any) -> Any:
        """In ``rf`` mode the raw score is the trees' sum, though ``predict`` uses their mean."""
        if "average_output" not in self._header:
            return margins
        best = self.booster.best_iteration
        return margins / (best if best > 0 else self.booster.current_iteration())

    def rows_for(self, table: Table) -> Any:
        return for_booster(table, self.structure())

    def takes_device_arrays(self, data_on_gpu: bool) -> bool:
        return False

    def read(self) -> Ensemble:
        text = self.booster.model_to_string()
        vars(self).setdefault("_header", reader.read_header(text))  # it is slow to ask again
        return reader.read(self.estimator, text)

    def margins(self, table: Table) -> np.ndarray:
        threads = {"num_threads": 1} if table.n_rows < _ROWS_WORTH_THREADS else {}
        margins = self.booster.predict(self.rows_for(table), raw_score=True, **threads)
        return as_matrix(self._averaged(margins), table.n_rows)

    def gains(self) -> tuple[np.ndarray, str]:
        return self.booster.feature_importance("gain"), "total gain"


class LightGBMBooster(Booster, LightGBM):
    @property
    def booster(self) -> Any:
        return self.estimator

    @property
    def classes(self) -> list[Any] | None:
        return reader.read_objective(self._header)[1]

    @property
    def predict_gives(self) -> str:
        return "predict_proba" if self.link.kind in ("logistic", "softmax") else "predict"

    def call(self, method: str, rows: Any) -> Any:
        if method == self.predict_gives:
            return self.estimator.predict(rows)
        return (
            LightGBM.call(self, method, rows) if method == "margin" else super().call(method, rows)
        )
