"""InterpretML's Explainable Boosting Machines. Each term's table of scores is read as a tree."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core.device import Array
from cuexplain.data.table import SparseTable, Table, as_table
from cuexplain.kernels.nodes import Nodes, starts_of
from cuexplain.models.adapters.sklearn import Estimator
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.inputs import Inputs
from cuexplain.models.libraries import class_labels, column_names
from cuexplain.models.links import Link, LinkKind
from cuexplain.models.model import Model
from cuexplain.models.readers import unsupported
from cuexplain.models.rows import for_sklearn

_LINKS: dict[str, LinkKind] = {
    "identity": "identity",
    "log": "exp",
    "logit": "logistic",
    "vlogit": "logistic",
    "mlogit": "softmax",
}


def adapt(candidate: Any) -> Model | None:
    return Machine(candidate) if hasattr(candidate, "eval_terms") else None


@dataclass
class _Bins(Inputs):
    """The features are bins, which ``binners`` find by the library's own rules: they are machines
    with a term for each feature, whose scores are the numbers of its bins."""

    binners: tuple[Any, ...] = ()

    def matrix(self, table: Table, features: np.ndarray) -> tuple[Array, np.ndarray]:
        table = as_table(table.numbers()) if isinstance(table, SparseTable) else table
        rows = for_sklearn(table, self.names)
        return np.hstack([binner.eval_terms(rows) for binner in self.binners]), features


class Machine(Estimator):
    libraries = ("interpret", "sklearn")

    @property
    def columns(self) -> tuple[str, ...] | None:
        names = column_names(self.estimator) or ()
        is_invented = all(name == f"feature_{i:04}" for i, name in enumerate(names))
        return None if is_invented else names

    def category_columns(self) -> dict[int, Any]:
        kinds = self.estimator.feature_types_in_
        return {position: None for position, kind in enumerate(kinds) if kind != "continuous"}

    def read(self) -> Ensemble:
        model = self.estimator
        if model.link_ not in _LINKS:
            raise unsupported(model, f"it has the link {model.link_!r}")
        if not model.term_features_:
            raise unsupported(model, "it has no terms")
        # A term of several columns has coarser bins, if its columns have such a level.
        terms = [
            [(min(len(model.bins_[column]), len(term)) - 1, column) for column in term]
            for term in model.term_features_
        ]
        n_bins: dict[tuple[int, int], int] = {}
        for term, weights in zip(terms, model.bin_weights_, strict=True):
            n_bins.update(zip(term, weights.shape, strict=True))
        n_bins = dict(sorted(n_bins.items()))
        number = {feature: i for i, feature in enumerate(n_bins)}
        intercept = np.ravel(model.intercept_)
        trees = [
            _tree(
                [number[feature] for feature in term], weights, scores.reshape(-1, len(intercept))
            )
            for term, weights, scores in zip(
                terms, model.bin_weights_, model.term_scores_, strict=True
            )
        ]
        left, feature, threshold, cover, value = map(np.concatenate, zip(*trees, strict=True))
        starts = starts_of([len(tree[0]) for tree in trees])
        inputs = _Bins.plain(
            len(model.bins_),
            self.columns,
            feature_column=np.array([column for _, column in n_bins]),
            is_transformed=True,
            binners=tuple(_binner(model, level, n_bins) for level in sorted(dict(n_bins.keys()))),
        )
        return Ensemble(
            Nodes(starts, left, left + 1, feature, threshold, left < 0, cover, value),
            inputs,
            tree_output=np.zeros(len(trees)),
            tree_round=np.arange(len(trees)),
            intercept=intercept,
            link=Link(_LINKS[model.link_]),
            classes=class_labels(model),
        )


def _binner(model: Any, level: int, n_bins: dict[tuple[int, int], int]) -> Any:
    columns = [column for own, column in n_bins if own == level]
    binner = copy.copy(model)
    binner.bins_ = [copy.deepcopy(own[: level + 1][-1:]) for own in model.bins_]
    binner.term_features_, binner.intercept_ = [(column,) for column in columns], 0.0
    binner.term_scores_ = [np.arange(float(n_bins[level, column])) for column in columns]
    binner.bagged_scores_ = binner.standard_deviations_ = binner.bin_weights_ = None
    return binner


def _tree(features: list[int], weights: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, ...]:
    """Halves a table along one axis after the other, so each node is a run of its flat cells."""
    shape = np.array(weights.shape)
    strides = weights.size // np.cumprod(shape)
    runs, levels, n_nodes = np.array([[0, weights.size]]), [], 0
    while len(runs):
        start, stop = runs.T
        is_split, n_nodes = stop - start > 1, n_nodes + len(runs)
        axis = ((stop - start)[:, None] > strides).argmax(axis=1)
        middle = start + (stop - start) // strides[axis] // 2 * strides[axis]
        left = np.where(is_split, n_nodes + 2 * np.cumsum(is_split) - 2, -1)
        levels.append((left, axis, middle // strides[axis] % shape[axis] - 0.5, start, stop))
        runs = np.stack([start, middle, middle, stop], axis=1)[is_split].reshape(-1, 2)
    left, axis, threshold, start, stop = map(np.concatenate, zip(*levels, strict=True))
    below = np.append(0, np.cumsum(np.maximum(weights, 0)))  # private models' weights are noisy
    return left, np.take(features, axis), threshold, below[stop] - below[start], scores[start]
