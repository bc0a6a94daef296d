"""scikit-learn's HistGradientBoosting: float64 comparisons, after it has encoded categories."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.data.columns import as_levels
from cuexplain.kernels.nodes import Nodes, starts_of
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.libraries import class_labels, column_names
from cuexplain.models.links import Link, LinkKind
from cuexplain.models.readers.known import check_known
from cuexplain.models.readers.sklearn_inputs import SklearnInputs

_LINKS: dict[str, LinkKind] = {
    "IdentityLink": "identity",
    "LogLink": "exp",
    "LogitLink": "logistic",
    "MultinomialLogit": "softmax",
}
_NODE_FIELDS = {
    *("value", "count", "gain", "depth", "is_leaf", "left", "right", "feature_idx"),
    *("num_threshold", "bin_threshold", "missing_go_to_left", "is_categorical", "bitset_idx"),
}


def read(model: Any) -> Ensemble:
    trees = [tree for stage in model._predictors for tree in stage]
    records = np.concatenate([tree.nodes for tree in trees])
    check_known(model, "tree field", records.dtype.names or (), _NODE_FIELDS)
    sizes = [len(tree.nodes) for tree in trees]
    is_leaf = records["is_leaf"] > 0
    listing = np.flatnonzero((records["is_categorical"] > 0) & ~is_leaf)
    first_set = np.repeat(starts_of([len(tree.raw_left_cat_bitsets) for tree in trees])[:-1], sizes)
    sets = np.concatenate([tree.raw_left_cat_bitsets for tree in trees]).astype("<u4")
    sets = sets[(first_set + records["bitset_idx"])[listing]]
    owner, codes = np.nonzero(np.unpackbits(sets.view(np.uint8), axis=1, bitorder="little"))
    nodes = Nodes(
        starts_of(sizes),
        np.where(is_leaf, -1, records["left"].astype(np.int32)),
        records["right"],
        feature=records["feature_idx"],
        threshold=records["num_threshold"],
        missing_left=records["missing_go_to_left"],
        cover=records["count"],
        value=records["value"][:, None],
        listing_nodes=listing,
        listed_starts=np.searchsorted(owner, np.arange(len(listing) + 1)),
        listed=np.stack([codes, codes], axis=1),
    )

    inputs = SklearnInputs.plain(
        model.n_features_in_,
        column_names(model),
        arrays_hold_codes=False,
        rejects=("dates", "durations"),
    )
    if model.is_categorical_ is not None:  # the trees see the categorical columns first
        inputs.feature_column = np.argsort(~model.is_categorical_, kind="stable")
        categories = model._preprocessor.named_transformers_["encoder"].categories_
        columns = np.flatnonzero(model.is_categorical_).tolist()
        inputs.levels = dict(zip(columns, map(as_levels, categories), strict=True))
    rounds, outputs = np.divmod(np.arange(len(trees)), model.n_trees_per_iteration_)
    return Ensemble(
        nodes,
        inputs,
        outputs,
        rounds,
        intercept=model._baseline_prediction,
        link=Link(_LINKS.get(type(model._loss.link).__name__, "none")),
        classes=class_labels(model),
    )
