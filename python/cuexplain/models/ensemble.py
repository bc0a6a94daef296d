"""The one form into which every tree model is read."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.kernels.nodes import Nodes, corrupt
from cuexplain.models.inputs import Combination, Inputs
from cuexplain.models.linear import Linear
from cuexplain.models.links import Link


@dataclass
class Ensemble:
    """A model whose margin is ``intercept`` plus one leaf of each tree.

    Attributes
    ----------
    tree_output
        The first output that each tree adds to; a vector leaf adds to the following ones too.
    tree_round
        The boosting round of each tree, which ``tree_limit`` counts.
    classes
        A classifier's labels. A boosted binary classifier has two labels and one output.
    sums_to_one
        Whether the outputs of every leaf have the same sum, as a forest's probabilities do.
    has_cover
        Whether the model recorded how much training data reached each node.
    linear
        Linear terms that add to the trees' margins, in a combination of models. Code that reads
        only the trees must refuse such a model.
    default_offset
        The part of ``intercept`` that a row's own offset replaces, as it does in XGBoost.
    precision
        The rounding of the library's own margins.
    """

    nodes: Nodes
    inputs: Inputs
    tree_output: np.ndarray
    tree_round: np.ndarray
    intercept: np.ndarray
    link: Link
    classes: list[Any] | None = None
    sums_to_one: bool = False
    has_cover: bool = True
    precision: float = float(np.finfo(np.float64).eps)
    linear: Linear | None = None
    default_offset: Any = 0.0

    def __post_init__(self) -> None:
        self.intercept = np.asarray(self.intercept, np.float64).ravel()
        self.tree_output = np.asarray(self.tree_output, np.int64)
        self.tree_round = np.asarray(self.tree_round, np.int64)
        self.nodes.check(len(self.inputs.feature_column))
        last = self.tree_output + self.nodes.value.shape[1]
        if not len(self.tree_output) == len(self.tree_round) == self.nodes.n_trees:
            raise corrupt("it has another number of trees than it says")
        if (self.tree_output < 0).any() or (last > self.n_outputs).any() or not self.n_outputs:
            raise corrupt("a tree adds to an output that does not exist")
        if not np.isfinite(self.intercept).all():
            raise corrupt("its intercept is not a finite number")
        columns = self.inputs.feature_column
        if ((columns < 0) | (columns >= self.inputs.n_columns)).any():
            raise corrupt("a feature has no column")
        if self.inputs.names is not None and len(self.inputs.names) != self.inputs.n_columns:
            raise corrupt("it has another number of columns than of names")

    @property
    def n_outputs(self) -> int:
        return len(self.intercept)

    @property
    def used_features(self) -> np.ndarray:
        """The features that any tree splits on."""
        return np.flatnonzero(np.bincount(self.nodes.feature[self.nodes.left >= 0]))

    @property
    def combinations(self) -> dict[int, Combination]:
        """The features of several columns that some split is on."""
        known = self.inputs.combinations
        used = self.used_features.tolist() if known else ()
        return {feature: known[feature] for feature in used if feature in known}

    def has_trees_of(self, other: Ensemble) -> bool:
        """Whether the two have equal splits and leaves, and one intercept."""
        mine, theirs = ([*vars(own.nodes).values(), own.intercept] for own in (self, other))
        return all(np.array_equal(*pair, equal_nan=True) for pair in zip(mine, theirs, strict=True))

    def digest(self) -> str | None:
        """The same text for equal trees in any process; None if a part of them does not pickle."""
        import joblib

        try:
            return joblib.hash(self, "sha1")  # type: ignore[no-any-return]
        except Exception:  # an object's own pickling code may raise anything
            return None
