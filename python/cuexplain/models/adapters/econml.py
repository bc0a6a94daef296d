"""EconML's trees and forests, for those of their methods that are means of leaves."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.data.table import Table
from cuexplain.kernels.nodes import Nodes, starts_of
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.inputs import Inputs
from cuexplain.models.libraries import is_a
from cuexplain.models.links import Link
from cuexplain.models.model import Model
from cuexplain.models.readers import unsupported
from cuexplain.models.returned import as_matrix

# Each class's methods that are means of leaves. The first is explained unless another is passed.
_MEANS = {
    "RegressionForest": ("predict", "predict_tree_average"),
    "BaseGRF": ("", "predict_tree_average"),
    "GRFTree": ("predict",),
    "PolicyForest": ("predict_proba", "predict_value"),
    "PolicyTree": ("predict_proba", "predict_value"),
}


def adapt(candidate: Any) -> Model | None:
    return Forest(candidate) if is_a(candidate, *_MEANS) else None


class Forest(Model):
    libraries = ("econml",)

    def __init__(self, estimator: Any) -> None:
        super().__init__(estimator)
        if not (hasattr(estimator, "estimators_") or hasattr(estimator, "tree_")):
            raise self.not_fitted()

    @property
    def _method(self) -> str:
        methods = next(own for name, own in _MEANS.items() if is_a(self.estimator, name))
        return self.bound_method if self.bound_method in methods else methods[0]  # type: ignore[return-value]

    @property
    def n_columns(self) -> int:
        return int(self.estimator.n_features_)

    def rows_for(self, table: Table) -> Any:
        return table.on_host().numbers()

    def takes_device_arrays(self, data_on_gpu: bool) -> bool:
        return False

    def margins(self, table: Table) -> np.ndarray:
        return as_matrix(self.call(self._method, self.rows_for(table)), table.n_rows)

    def link_to(self, method: str) -> Link | None:
        return Link() if method == self._method else None

    def read(self) -> Ensemble:
        model = self.estimator
        if not self._method:
            raise unsupported(
                model,
                "it solves an equation in the sums of its trees (their plain mean, "
                "model.predict_tree_average, can be explained)",
            )
        trees = [member.tree_ for member in getattr(model, "estimators_", [model])]

        def joined(name: str) -> np.ndarray:
            return np.concatenate([getattr(tree, name) for tree in trees])

        value, left = joined("value")[:, :, 0], joined("children_left")
        is_vote = self._method == "predict_proba"
        value = np.eye(value.shape[1])[value.argmax(axis=1)] if is_vote else value
        nodes = Nodes(
            starts_of([tree.node_count for tree in trees]),
            left,
            joined("children_right"),
            feature=joined("feature"),
            threshold=joined("threshold"),
            missing_left=np.zeros(len(left), bool),
            cover=joined("weighted_n_node_samples"),
            value=np.where(left[:, None] < 0, value / len(trees), 0),
        )
        return Ensemble(
            nodes,
            Inputs.plain(self.n_columns, None, rejects=("NaN", "infinity", "dates", "durations")),
            tree_output=np.zeros(len(trees)),
            tree_round=np.arange(len(trees)),
            intercept=np.zeros(value.shape[1]),
            link=Link("probability" if is_vote else "identity"),
        )
