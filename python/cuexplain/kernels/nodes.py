"""Trees as plain arrays: what a reader produces and :mod:`kernels.trees` compiles."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from cuexplain.core.errors import ModelError

_DTYPES = {
    "starts": np.int64,
    "left": np.int32,
    "right": np.int32,
    "feature": np.int32,
    "threshold": np.float64,
    "missing_left": np.bool_,
    "cover": np.float64,
    "value": np.float64,
    "listing_nodes": np.int64,
    "listed_starts": np.int64,
    "listed": np.float64,
}


@dataclass
class Nodes:
    """The nodes of all trees, end to end. Tree ``t`` has ``starts[t]:starts[t + 1]``, root first.

    A float64 value goes left if it is ``<= threshold``; at a categorical split, if it lies in one
    of the split's listed ranges. Readers fold their library's rounding into both, so there is no
    other rule. NaN follows ``missing_left``. Nodes that the root does not lead to are ignored.
    """

    starts: np.ndarray
    left: np.ndarray  # a position within the tree, or negative at a leaf
    right: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    missing_left: np.ndarray
    cover: np.ndarray  # the training weight that reached the node
    value: np.ndarray  # (nodes, outputs of one tree); read at leaves only
    # The categorical splits. The i-th has the closed ranges listed[listed_starts[i]:...[i + 1]].
    listing_nodes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    listed_starts: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int64))
    listed: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))

    def __post_init__(self) -> None:
        for name, dtype in _DTYPES.items():
            setattr(self, name, np.require(getattr(self, name), dtype, ["C", "W"]))

    @property
    def n_trees(self) -> int:
        return len(self.starts) - 1

    def swap_children(self, which: np.ndarray) -> None:
        """For splits whose library sends right what is sent left here. NaN keeps its way."""
        self.left[which], self.right[which] = self.right[which], self.left[which]
        self.missing_left[which] ^= True

    def check(self, n_features: int) -> None:
        """Raise unless every index is in range. Compiling finds cycles."""
        count, sizes = len(self.left), np.diff(self.starts)
        per_node = (
            self.right,
            self.feature,
            self.threshold,
            self.missing_left,
            self.cover,
            self.value,
        )
        _demand(all(len(array) == count for array in per_node), "its arrays differ in length")
        _demand(self.starts[0] == 0 and self.starts[-1] == count, "its arrays differ in length")
        _demand((sizes > 0).all(), "a tree has no nodes")
        is_leaf, size = self.left < 0, np.repeat(sizes.astype(np.int32), sizes)
        linked = (self.left < size) & (self.right >= 0) & (self.right < size)
        _demand((is_leaf | linked).all(), "a node's child does not exist")
        known = (self.feature >= 0) & (self.feature < n_features)
        _demand((is_leaf | known).all(), "a split is on a feature that does not exist")
        _demand((is_leaf | ~np.isnan(self.threshold)).all(), "a threshold is NaN")
        _demand(np.isfinite(self.value).all(), "a leaf value is NaN or infinite")
        _demand(np.isfinite(self.cover).all(), "a cover is NaN or infinite")
        nodes, starts = self.listing_nodes, self.listed_starts
        _demand(
            ((nodes >= 0) & (nodes < count)).all()
            and not is_leaf[nodes].any()
            and (len(starts), starts[0], starts[-1]) == (len(nodes) + 1, 0, len(self.listed))
            and (np.diff(starts) >= 0).all()
            and (self.listed[:, 0] <= self.listed[:, 1]).all(),
            "a categorical split is malformed",
        )


def corrupt(fault: str) -> ModelError:
    return ModelError(
        f"The model is corrupt or truncated: {fault}. Save it again from its library."
    )


def _demand(holds: object, fault: str) -> None:
    if not holds:
        raise corrupt(fault)


def starts_of(sizes: object) -> np.ndarray:
    """Where each of several runs starts, and where the last ends."""
    return np.concatenate([[0], np.cumsum(np.asarray(sizes, np.int64))])
