"""CatBoost. A declared class that training never saw has no trees, and is left out throughout."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from cuexplain.core.errors import require
from cuexplain.data.table import Table
from cuexplain.models.containers import PoolTable
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.libraries import is_a
from cuexplain.models.links import Link
from cuexplain.models.model import Booster, Model
from cuexplain.models.readers import catboost as reader
from cuexplain.models.readers.catboost_inputs import CatBoostInputs, to_pool
from cuexplain.models.returned import as_matrix

_ROWS_WORTH_THREADS = 1024


def adapt(candidate: Any) -> Model | None:
    if not is_a(candidate, "CatBoost"):
        return None
    model = CatBoost(candidate)
    is_bare_classifier = model.classes is not None and not is_a(candidate, "CatBoostClassifier")
    return BareClassifier(candidate) if is_bare_classifier else model


class CatBoost(Model):
    libraries = ("catboost",)
    has_margin = True

    def __init__(self, estimator: Any) -> None:
        super().__init__(estimator)
        if not estimator.is_fitted():
            raise self.not_fitted()

    @functools.cached_property
    def _meaning(self) -> tuple[Link, list[Any] | None]:
        return reader.read_objective(self.estimator)

    @property
    def link(self) -> Link:
        return self._meaning[0]

    @property
    def classes(self) -> list[Any] | None:
        return self._meaning[1]

    @property
    def columns(self) -> tuple[str, ...] | None:
        return tuple(map(str, self.estimator.feature_names_ or ())) or None

    @property
    def n_columns(self) -> int:
        return len(self.estimator.feature_names_)

    def category_columns(self) -> dict[int, Sequence[Any] | None]:
        return dict.fromkeys(self.estimator.get_cat_feature_indices())

    @property
    def is_regressor(self) -> bool:
        return self.classes is None and not is_a(self.estimator, "CatBoostClassifier")

    @property
    def probability_threshold(self) -> float | None:
        has_threshold = is_a(self.estimator, "CatBoostClassifier") and len(self.classes or ()) == 2
        return self.estimator.get_probability_threshold() if has_threshold else None

    @property
    def decides_by_score(self) -> bool:
        return self.is_stock and self.probability_threshold in (None, 0.5)

    def call(self, method: str, rows: Any) -> Any:
        if method == "margin":
            return self._seen(self._margins(rows, -1))
        returned = Model.call(self, method, rows)
        return self._seen(returned) if method.endswith("proba") else returned

    def _margins(self, rows: Any, threads: int) -> Any:
        predict = require("catboost").CatBoost.predict  # a ranker's own takes no prediction_type
        return predict(self.estimator, rows, prediction_type="RawFormulaVal", thread_count=threads)

    def _seen(self, scores: Any) -> Any:
        has_absent = self.classes is not None and np.shape(scores)[1:] > (len(self.classes),)
        return scores[:, reader.seen_classes(self.estimator)] if has_absent else scores

    def rows_for(self, table: Table) -> Any:
        inputs = getattr(self.structure(), "inputs", None)
        return to_pool(table, inputs) if isinstance(inputs, CatBoostInputs) else table.native

    def takes_device_arrays(self, data_on_gpu: bool) -> bool:
        return False

    def read(self) -> Ensemble:
        return reader.read(self.estimator)

    def margins(self, table: Table) -> np.ndarray:
        threads = 1 if table.n_rows < _ROWS_WORTH_THREADS else -1
        if isinstance(table, PoolTable):  # a ranker's Pool cannot be cut within a group
            margins = self._margins(table.pool, threads)[table.positions]
        else:
            margins = self._margins(self.rows_for(table), threads)
        return as_matrix(self._seen(margins), table.n_rows)

    def link_to(self, method: str) -> Link | None:
        is_margin = method == "predict" and not is_a(
            self.estimator, "CatBoostRegressor", "CatBoostClassifier"
        )
        return Link() if is_margin and self.classes is None else super().link_to(method)

    def gains(self) -> tuple[np.ndarray, str]:  # it keeps none
        change = self.estimator.get_feature_importance(type="PredictionValuesChange")
        return np.nan_to_num(change), "prediction change"


class BareClassifier(Booster, CatBoost):
    """The base class ``CatBoost``, as a loaded file gives it, with a classifier's loss."""

    predict_gives = "margin"

    def call(self, method: str, rows: Any) -> Any:
        return (
            CatBoost.call(self, method, rows) if method == "margin" else super().call(method, rows)
        )
