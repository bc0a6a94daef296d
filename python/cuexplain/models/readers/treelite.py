"""Treelite models, and through them cuML's forests."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from cuexplain.kernels.nodes import Nodes, starts_of
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.inputs import Inputs
from cuexplain.models.libraries import class_labels, column_names
from cuexplain.models.links import Link, LinkKind
from cuexplain.models.readers import rounding, unsupported
from cuexplain.models.readers.known import check_known

_LEAF, _CATEGORICAL = 0, 2  # node types
_EQUAL, _BELOW, _AT_MOST, _ABOVE, _AT_LEAST = range(1, 6)  # comparisons
_LINKS: dict[str, LinkKind] = {
    "identity": "identity",
    "identity_multiclass": "probability",
    "sigmoid": "logistic",
    "multiclass_ova": "logistic",
    "softmax": "softmax",
    "exponential": "exp",
    "logarithm_one_plus_exp": "softplus",
    "signed_square": "signed square",
}


def read(model: Any) -> Ensemble:
    is_cuml = hasattr(model, "as_treelite")
    forest = model.as_treelite() if is_cuml else model
    header = forest.get_header_accessor().get_field
    nodes, has_cover = _read_nodes(forest)

    n_classes = int(header("num_class").max())
    n_outputs = int(header("num_target")[0]) * n_classes
    target, label = header("target_id"), header("class_id")
    width = nodes.value.shape[1]
    if n_classes > 1 and ((target < 0) & (label >= 0) & (width > 1)).any():
        raise unsupported(model, "its leaves span several targets for one class")
    output = np.maximum(target, 0).astype(np.int64) * n_classes + np.maximum(label, 0)
    trees_of_output = np.bincount(output, minlength=n_outputs)
    if header("average_tree_output")[0]:
        nodes.value /= np.repeat(trees_of_output[output], np.diff(nodes.starts))[:, None]
    rounds = np.empty(len(output), np.int64)
    rounds[np.argsort(output, kind="stable")] = np.arange(len(output)) - np.sort(
        starts_of(trees_of_output)[output]
    )

    kind = _LINKS.get(header("postprocessor"), "none")
    is_live = is_cuml and hasattr(model, "predict") and not hasattr(model, "score_samples")
    if is_live and hasattr(model, "predict_proba") and kind == "identity":
        kind = "probability"
    inputs = Inputs.plain(forest.num_feature, column_names(model) if is_cuml else None)
    inputs.absent = 0.0 if is_cuml else np.nan
    inputs.rejects += ("NaN", "infinity") if is_live else ()
    inputs.rounds_integers = forest.input_type == "float32"
    return Ensemble(
        nodes,
        inputs,
        output,
        rounds,
        intercept=np.array(header("base_scores")),
        link=Link(kind, float(header("sigmoid_alpha")[0]) if kind == "logistic" else 1.0),
        classes=class_labels(model) if is_cuml else None,
        has_cover=has_cover,
        precision=float(np.finfo(forest.output_type).eps),
    )


def _read_nodes(forest: Any) -> tuple[Nodes, bool]:
    trees = [forest.get_tree_accessor(i) for i in range(forest.num_tree)]

    @functools.cache
    def fields(name: str) -> list[np.ndarray]:
        return [tree.get_field(name) for tree in trees]

    def joined(name: str) -> np.ndarray:
        return np.concatenate(fields(name))

    sizes = [len(kinds) for kinds in fields("node_type")]
    kind, starts = joined("node_type"), starts_of(sizes)

    def runs(name: str, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The items that these nodes have in a tree's shared list, and how many each has."""
        first = np.repeat(starts_of([len(items) for items in fields(name)])[:-1], sizes)[nodes]
        begin, end = (joined(f"{name}_{side}")[nodes].astype(np.int64) for side in ("begin", "end"))
        offsets = np.repeat(first + begin - starts_of(end - begin)[:-1], end - begin)
        return joined(name)[offsets + np.arange(len(offsets))], end - begin

    leaves = np.flatnonzero(kind == _LEAF)
    vectors = (
        runs("leaf_vector", leaves)[0]
        if len(joined("leaf_vector"))
        else joined("leaf_value")[leaves]
    )
    value = np.zeros((len(kind), len(vectors) // len(leaves)))
    value[leaves] = vectors.reshape(len(leaves), -1)

    listing, comparison = np.flatnonzero(kind == _CATEGORICAL), joined("cmp")
    is_numeric = (kind != _LEAF) & (kind != _CATEGORICAL)
    check_known(forest, "kind of split", np.unique(kind).tolist(), range(3))
    check_known(forest, "comparison", np.unique(comparison[is_numeric]).tolist(), range(1, 6))
    if (comparison[is_numeric] == _EQUAL).any():
        raise unsupported(forest, "it tests numbers for equality")
    threshold = np.where(is_numeric, joined("threshold"), 0)
    is_strict = is_numeric & ((comparison == _BELOW) | (comparison == _AT_LEAST))
    never_left = is_strict & (threshold == -np.inf)
    with np.errstate(over="ignore"):
        threshold = np.where(
            is_strict, np.nextafter(threshold, threshold.dtype.type(-np.inf)), threshold
        )
    codes, counts = runs("category_list", listing)
    if threshold.dtype == np.float32:
        threshold, listed = (
            rounding.at_most_as_float32(threshold),
            rounding.float32_range(codes, codes + 1),
        )
    else:
        listed = rounding.code_range(codes)

    recorded = [
        name for name in ("sum_hess", "data_count") if joined(f"{name}_present").sum() == len(kind)
    ]
    nodes = Nodes(
        starts,
        np.where(kind == _LEAF, -1, joined("cleft")),
        joined("cright"),
        feature=joined("split_index"),
        threshold=np.where(never_left, np.inf, threshold),
        missing_left=joined("default_left"),
        cover=joined(recorded[0]) if recorded else np.ones(len(kind)),
        value=value,
        listing_nodes=listing,
        listed_starts=starts_of(counts),
        listed=listed,
    )
    is_reversed = (is_numeric & (comparison >= _ABOVE)) ^ never_left
    is_reversed[listing] = joined("category_list_right_child")[listing]
    nodes.swap_children(is_reversed)
    return nodes, bool(recorded)
