"""TreeSHAP on the arrays that shap has parsed, in place of its C extension.

shap still checks the arguments and shapes the result, for every kind of model that it can parse.
"""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import numpy as np
from shap.explainers import _tree

from cuexplain.accel.dispatch import attempt, need
from cuexplain.core.memo import Memo
from cuexplain.kernels.nodes import Nodes
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.inputs import Inputs
from cuexplain.models.links import Link
from cuexplain.shapley.tree import TreeExplainer

# Each of shap's transforms, as a link and a model_output.
_TRANSFORMS = {
    _tree.output_transform_codes["identity"]: (Link(), "raw"),
    _tree.output_transform_codes["logistic"]: (Link("logistic"), "probability"),
    _tree.output_transform_codes["logistic_nlogloss"]: (Link("logistic"), "log_loss"),
    _tree.output_transform_codes["squared_loss"]: (Link(), "log_loss"),
}
_explainers: dict[int, Memo] = {}  # by the id of a model's leaf values, for as long as they live


class _Call(NamedTuple):
    """The arguments of ``dense_tree_shap``. The trees are (trees, nodes) arrays, padded with -1."""

    left: np.ndarray
    right: np.ndarray
    default: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    threshold_types: np.ndarray
    values: np.ndarray
    cover: np.ndarray
    max_depth: int
    X: np.ndarray
    X_missing: np.ndarray
    y: Any
    data: np.ndarray | None
    data_missing: np.ndarray | None
    tree_limit: int
    base_offset: np.ndarray
    out: np.ndarray  # each axis of features ends in a cell for the expected value
    perturbation: int
    transform: int
    interactions: bool
    experimental: bool = False  # another algorithm for the same values

    @property
    def is_interventional(self) -> bool:
        return bool(self.perturbation == _tree.feature_perturbation_codes["interventional"])


class Extension:
    """Stands in for the module ``shap._cext``."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def dense_tree_shap(self, *arguments: Any) -> None:
        if attempt(lambda: _fill(_Call(*arguments))) is None:
            self._original.dense_tree_shap(*arguments)


def _fill(call: _Call) -> np.ndarray:
    need(
        not (call.interactions and call.is_interventional),
        "shap defines no interaction values against a background",
    )
    explainer, (n_rows, n_columns) = _explainer(call), call.X.shape
    is_loss, n_outputs = explainer.model_output == "log_loss", call.out.shape[-1]
    if call.interactions:
        found = explainer.shap_interaction_values(call.X, silent=True)
        call.out[:, :-1, :-1] = found.reshape(n_rows, n_columns, n_columns, n_outputs)
        call.out[:, -1, -1] = explainer.expected_value
    else:
        found = explainer.shap_values(call.X, call.y if is_loss else None, silent=True)
        call.out[:, :-1] = found.reshape(n_rows, n_columns, n_outputs)
        call.out[:, -1] = 0 if is_loss else explainer.expected_value  # shap reads none of a loss
    return call.out


def _explainer(call: _Call) -> TreeExplainer:
    if id(call.values) not in _explainers:
        _explainers[id(call.values)] = Memo(1)
        weakref.finalize(call.values, _explainers.pop, id(call.values), None)
    arrays = (*call[:6], call.cover, call.data)  # kept with the explainer, so no id is reused
    options = (call.X.shape[1], call.tree_limit, call.perturbation, call.transform)
    key = (*map(id, arrays), *options, np.asarray(call.base_offset).tobytes())
    return _explainers[id(call.values)].get(key, lambda: (_build(call), arrays))[0]


def _build(call: _Call) -> TreeExplainer:
    link, model_output = _TRANSFORMS[call.transform]
    n_trees, n_outputs = call.tree_limit, call.values.shape[-1]
    need(n_trees > 0, "tree_limit leaves no trees")
    need(n_outputs == 1 or model_output != "log_loss", "it asks for the loss of several outputs")
    need(not (call.threshold_types > 0).any(), "the trees that shap parsed split on categories")
    nodes = Nodes(
        np.arange(n_trees + 1) * call.left.shape[1],
        left=call.left[:n_trees].flatten(),
        right=call.right[:n_trees].flatten(),
        feature=call.features[:n_trees].flatten(),
        threshold=call.thresholds[:n_trees].flatten(),
        missing_left=(call.default == call.left)[:n_trees].ravel(),
        cover=call.cover[:n_trees].flatten(),
        value=call.values[:n_trees].reshape(-1, n_outputs).copy(),
    )
    if not call.is_interventional:
        need(_covers_add_up(nodes), "the weights of some node's children do not add up to its own")
    leaf_sums = nodes.value[nodes.cover > 0].sum(axis=1) * n_trees
    is_forest = n_outputs > 1 and not np.any(call.base_offset) and nodes.value.min() >= 0
    ensemble = Ensemble(
        nodes,
        Inputs.plain(call.X.shape[1], None),
        tree_output=np.zeros(n_trees),
        tree_round=np.arange(n_trees),
        intercept=np.broadcast_to(call.base_offset, n_outputs),
        link=link,
        sums_to_one=is_forest and np.allclose(leaf_sums, 1, rtol=0, atol=1e-12),
    )
    data = np.asarray(call.data, np.float64) if call.is_interventional else None
    return TreeExplainer(ensemble, data, model_output)


def _covers_add_up(nodes: Nodes) -> bool:
    """shap divides a child's cover by its parent's, and cuexplain by both children's."""
    splits = np.flatnonzero(nodes.left >= 0)
    roots = splits - splits % nodes.starts[1]
    children = nodes.cover[roots + nodes.left[splits]] + nodes.cover[roots + nodes.right[splits]]
    return bool(np.allclose(children, nodes.cover[splits], rtol=1e-5, atol=0))
