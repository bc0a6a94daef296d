"""NGBoost, which boosts one sum of trees for each parameter of a distribution."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from cuexplain.data.table import Table, as_table
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.heads import Called
from cuexplain.models.libraries import class_labels, is_a
from cuexplain.models.links import Link
from cuexplain.models.model import Decomposition, Model
from cuexplain.models.output import UNKNOWN
from cuexplain.models.readers import unsupported
from cuexplain.models.readers.sklearn import Part, join


def adapt(candidate: Any) -> Model | None:
    return NGBoost(candidate) if is_a(candidate, "NGBoost") else None


class NGBoost(Model):
    """The margins are the parameters behind ``predict``, or all of them for ``pred_param``."""

    libraries = ("ngboost",)

    def __init__(self, estimator: Any) -> None:
        super().__init__(estimator)
        if not estimator.base_models:
            raise self.not_fitted()
        self._n_classes = getattr(estimator.Dist, "K_", 0)
        self.has_margin = self._n_classes > 0

    @property
    def n_columns(self) -> int:
        return int(self.estimator.n_features)

    @property
    def classes(self) -> list[Any] | None:
        return class_labels(self.estimator) or list(range(self._n_classes)) or None

    @property
    def is_regressor(self) -> bool:
        return not self._n_classes

    @functools.cached_property
    def _meaning(self) -> tuple[np.ndarray, Link]:
        """The (parameters, margins) matrix between those two, and the margins' link."""
        every = np.eye(np.size(self.estimator.init_params))
        if self.bound_method == "pred_param":
            return every, UNKNOWN
        if self._n_classes > 2:  # the first class has no trees
            return np.pad(every, ((0, 0), (1, 0))), Link("softmax")
        if self._n_classes:
            return every, Link("logistic")
        tried = np.random.default_rng(0).uniform(1, 2, (8, len(every)))
        means = np.reshape(self._mean(tried), (len(tried), -1))
        for link in Link(), Link("exp"):
            if np.allclose(means, link(tried[:, : means.shape[1]]), rtol=1e-9, atol=0):
                return every[:, : means.shape[1]], link
        return every, UNKNOWN

    def _mean(self, parameters: np.ndarray) -> Any:
        return self.estimator.Manifold(parameters.T).predict()

    def rows_for(self, table: Table) -> Any:
        return table.on_host().numbers()

    def takes_device_arrays(self, data_on_gpu: bool) -> bool:
        return False

    def call(self, method: str, rows: Any) -> Any:
        if method in ("margin", "pred_param"):
            return self.margins(as_table(rows))
        return super().call(method, rows)

    def margins(self, table: Table) -> np.ndarray:
        return self.estimator.pred_param(self.rows_for(table)) @ self._meaning[0]  # type: ignore[no-any-return]

    def read(self) -> Ensemble:
        model, (chosen, link), parts = self.estimator, self._meaning, []
        stages = zip(model.base_models, model.scalings, model.col_idxs, strict=True)
        for stage, (members, scaling, columns) in enumerate(stages):
            for parameter, output in zip(*np.nonzero(chosen), strict=True):
                if not is_a(member := members[parameter], "DecisionTreeRegressor"):
                    raise unsupported(model, f"its members are {type(member).__name__}, not trees")
                value = -model.learning_rate * scaling * member.tree_.value[:, 0]
                parts.append(Part(member.tree_, value, np.asarray(columns), output, stage))
        start = np.ravel(model.init_params) @ chosen
        trees = join(model, parts, link, start, self.n_columns, rejects=("infinity",))
        trees.classes = None if self.bound_method == "pred_param" else self.classes
        return trees

    def link_to(self, method: str) -> Link | None:
        return Link() if method == "pred_param" else super().link_to(method)

    def decomposition(self, method: str) -> Decomposition:
        if method == "predict" and self.is_regressor and self.link == UNKNOWN:
            return self.trees(), (Called(self._mean),)
        return super().decomposition(method)
