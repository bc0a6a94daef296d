"""XGBoost: a ``Booster``, and the scikit-learn wrappers around one."""

from __future__ import annotations

import functools
import json
from typing import Any

import numpy as np

from cuexplain.core.errors import require
from cuexplain.data.table import SparseTable, Table
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.libraries import is_a
from cuexplain.models.links import Link
from cuexplain.models.model import Booster, Model
from cuexplain.models.readers import xgboost as reader
from cuexplain.models.returned import as_matrix
from cuexplain.models.rows import for_booster


def adapt(candidate: Any) -> Model | None:
    if is_a(candidate, "XGBModel"):
        return XGBoost(candidate)
    return XGBoostBooster(candidate) if is_a(candidate, "Booster") else None


class XGBoost(Model):
    libraries = ("xgboost", "sklearn")
    has_margin = takes_codes = True
    absent = np.nan

    def __init__(self, estimator: Any) -> None:
        super().__init__(estimator)
        if is_a(estimator, "XGBModel") and not estimator.__sklearn_is_fitted__():
            raise self.not_fitted()

    @property
    def booster(self) -> Any:
        return self.estimator.get_booster()

    @functools.cached_property
    def _config(self) -> dict[str, Any]:
        return json.loads(self.booster.save_config())  # type: ignore[no-any-return]

    @property
    def _objective(self) -> str:
        return str(self._config["learner"]["objective"]["name"])

    @functools.cached_property
    def _meaning(self) -> tuple[Link, np.ndarray, list[int] | None]:
        return reader.read_objective(self._config, self.estimator)

    @property
    def link(self) -> Link:
        return self._meaning[0]

    @property
    def columns(self) -> tuple[str, ...] | None:
        return tuple(self.booster.feature_names or ()) or None

    @property
    def n_columns(self) -> int:
        return int(self.booster.num_features())

    @property
    def classes(self) -> list[Any] | None:
        has_several_targets = (
            int(self._config["learner"]["learner_model_param"].get("num_target", 1)) > 1
        )
        return None if has_several_targets else super().classes

    @property
    def is_regressor(self) -> bool:
        return not is_a(self.estimator, "XGBClassifier")

    @property
    def decides_by_score(self) -> bool:
        # These objectives give no probability, yet the wrapper cuts what they give at one half.
        return self.is_stock and self._objective in (
            "binary:logistic",
            "multi:softprob",
            "multi:softmax",
        )

    def call(self, method: str, rows: Any) -> Any:
        if self.overridden or method not in ("margin", "predict", "predict_proba"):
            return super().call(method, rows)
        if method == "margin":
            best = self.booster.attr("best_iteration")  # the wrapper stops there
            rounds = 0 if best is None or self._is_linear else int(best) + 1
            missing = np.nan if self.estimator.missing is None else self.estimator.missing
            return self._predict(rows, True, missing, rounds)
        return getattr(self.estimator, method)(rows, validate_features=False)

    @property
    def _is_linear(self) -> bool:
        return bool(self._config["learner"]["gradient_booster"]["name"] == "gblinear")

    def _predict(self, rows: Any, is_margin: bool, missing: float = np.nan, rounds: int = 0) -> Any:
        options = {"iteration_range": (0, rounds), "validate_features": False}
        # Predicting in place warns unless the rows are on the booster's own device.
        is_beside = self.takes_device_arrays(False) == _is_on_gpu(rows)
        if is_beside and not self._is_linear:
            kind = "margin" if is_margin else "value"
            return self.booster.inplace_predict(rows, predict_type=kind, missing=missing, **options)
        matrix = require("xgboost").DMatrix(rows, missing=missing, enable_categorical=True)
        return self.booster.predict(matrix, output_margin=is_margin, **options)

    def rows_for(self, table: Table) -> Any:
        if isinstance(table, SparseTable):  # it takes SciPy's matrices, but not its arrays
            return require("scipy.sparse").csr_matrix(table.native)
        return for_booster(table, self.structure())

    def takes_device_arrays(self, data_on_gpu: bool) -> bool:
        settings = self._config["learner"]["generic_param"]
        return settings.get("device", "cpu") != "cpu" or int(settings.get("gpu_id", -1)) >= 0

    def read(self) -> Ensemble:
        return reader.read(self.estimator)

    def margins(self, table: Table) -> np.ndarray:
        return as_matrix(self.call("margin", self.rows_for(table)), table.n_rows, on_host=True)

    def gains(self) -> tuple[np.ndarray, str]:
        if self._is_linear:
            raise self.no_gains()
        booster, best = self.booster, self.booster.attr("best_iteration")
        if best is not None and booster is not self.estimator:
            booster = booster[: int(best) + 1]
        scores = booster.get_score(importance_type="total_gain")
        names = self.columns or [f"f{position}" for position in range(self.n_columns)]
        return np.array([scores.get(name, 0.0) for name in names]), "total gain"


class XGBoostBooster(Booster, XGBoost):
    @property
    def booster(self) -> Any:
        return self.estimator

    @property
    def classes(self) -> list[Any] | None:
        return self._meaning[2]

    @property
    def decides_by_score(self) -> bool:
        return self.is_stock

    @property
    def predict_gives(self) -> str:
        if self._objective in ("binary:logistic", "reg:logistic", "multi:softprob"):
            return "predict_proba"
        return "margin" if self._objective == "binary:logitraw" else "predict"

    def call(self, method: str, rows: Any) -> Any:
        if method == self.predict_gives and self.overridden:
            return self.estimator.predict(require("xgboost").DMatrix(rows, enable_categorical=True))
        if method in ("margin", self.predict_gives):
            return self._predict(rows, method == "margin")
        return super().call(method, rows)


def _is_on_gpu(rows: Any) -> bool:
    return hasattr(rows, "__cuda_array_interface__") or type(rows).__module__.startswith("cudf")
