"""CatBoost: values are cast to float32 and go right if above the border."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from cuexplain.kernels.nodes import Nodes, corrupt, starts_of
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.libraries import class_labels, is_a
from cuexplain.models.links import Link, LinkKind
from cuexplain.models.readers import rounding, unsupported
from cuexplain.models.readers.catboost_inputs import CatBoostInputs
from cuexplain.models.readers.catboost_json import to_document
from cuexplain.models.readers.known import check_known

_LINKS: dict[str, LinkKind] = {
    **dict.fromkeys(("Logloss", "CrossEntropy", "MultiClassOneVsAll", "Focal"), "logistic"),
    **dict.fromkeys(("MultiLogloss", "MultiCrossEntropy"), "logistic"),
    **dict.fromkeys(("Poisson", "Tweedie"), "exp"),
    **dict.fromkeys(
        ("RMSE", "MAE", "MAPE", "Quantile", "MultiQuantile", "Huber", "Lq"), "identity"
    ),
    **dict.fromkeys(
        ("Expectile", "LogCosh", "MultiRMSE", "MultiRMSEWithMissingValues"), "identity"
    ),
    "MultiClass": "softmax",
}


def read(model: Any) -> Ensemble:
    if len(model.get_text_feature_indices()) or len(model.get_embedding_feature_indices()):
        raise unsupported(model, "it has text or embedding features")
    document = to_document(model)
    scale, bias = model.get_scale_and_bias()
    is_oblivious = "oblivious_trees" in document
    trees = document["oblivious_trees" if is_oblivious else "trees"]
    if is_oblivious:
        fields = ("splits", "leaf_values", "leaf_weights")
        check_known(model, "tree field", set().union(*trees), fields)
    tests, (starts, left, right, test, cover, value) = (_oblivious if is_oblivious else _nested)(
        trees
    )

    inputs, feature, border, missing_left = CatBoostInputs.read(document, tests, model)
    nodes = Nodes(
        starts,
        left,
        right,
        feature=feature[test],
        threshold=rounding.at_most_as_float32(border)[test],
        missing_left=missing_left[test],
        cover=cover,
        value=value * scale,
    )
    link, classes = read_objective(model)
    return Ensemble(
        nodes,
        inputs,
        tree_output=np.zeros(len(trees)),
        tree_round=np.arange(len(trees)),
        intercept=np.broadcast_to(bias, value.shape[1]),
        link=link,
        classes=classes,
        has_cover=bool(cover.any()),
    )


def _loss_of(model: Any) -> str:
    parameters = json.loads(model.get_metadata().get("params") or "{}")
    return str(parameters.get("loss_function", {}).get("type", ""))


def read_objective(model: Any) -> tuple[Link, list[Any] | None]:
    """The link, and the classes that training saw."""
    loss = _loss_of(model)
    is_classifier = loss in ("Logloss", "CrossEntropy", "Focal", "MultiClass", "MultiClassOneVsAll")
    is_custom = loss.startswith("PythonUser") and is_a(model, "CatBoostClassifier")
    classes = class_labels(model) if is_classifier or is_custom else None
    if classes and loss.startswith("MultiClass"):
        classes = [classes[position] for position in seen_classes(model)]
    return Link(_LINKS.get(loss, "none")), classes


def seen_classes(model: Any) -> list[int]:
    """The positions in ``model.classes_`` of the classes that training saw.

    The others have no trees, and a margin of minus infinity.
    """
    metadata = dict(model.get_metadata())
    stored = json.loads(metadata.get("class_params") or metadata.get("multiclass_params") or "{}")
    return list(map(int, stored.get("class_to_label") or range(len(model.classes_))))


def _oblivious(trees: list[dict[str, Any]]) -> tuple[list[Any], tuple[np.ndarray, ...]]:
    """Each tree as a heap. Split ``i`` is bit ``i`` of a leaf's number, so the last is the root."""
    tests = [split for tree in trees for split in reversed(tree["splits"] or ())]
    depths = np.array([len(tree["splits"] or ()) for tree in trees], np.int64)
    values = np.concatenate([tree["leaf_values"] for tree in trees], dtype=np.float64)
    if (depths > 30).any() or len(values) % (1 << depths).sum():
        raise corrupt("a tree has another number of leaves than its depth needs")
    sizes = (2 << depths) - 1
    starts = starts_of(sizes)
    node = np.arange(starts[-1]) - np.repeat(starts[:-1], sizes)
    level = np.frexp(node + 1)[1] - 1
    is_leaf = level == np.repeat(depths, sizes)
    value = np.zeros((len(node), len(values) // is_leaf.sum()))
    value[is_leaf] = values.reshape(-1, value.shape[1])
    cover = np.zeros(len(node))
    if all(tree.get("leaf_weights") for tree in trees):
        cover[is_leaf] = np.concatenate([tree["leaf_weights"] for tree in trees])
    for depth in range(depths.max() - 1, -1, -1):
        parents = np.flatnonzero((level == depth) & ~is_leaf)
        first_child = parents + node[parents] + 1
        cover[parents] = cover[first_child] + cover[first_child + 1]
    test = np.where(is_leaf, len(tests), np.repeat(starts_of(depths)[:-1], sizes) + level)
    return tests, (starts, np.where(is_leaf, -1, 2 * node + 1), 2 * node + 2, test, cover, value)


def _nested(trees: list[dict[str, Any]]) -> tuple[list[Any], tuple[np.ndarray, ...]]:
    """Depthwise and Lossguide trees, which the JSON nests and gives cover at leaves only."""
    flat: list[dict[str, Any]] = []
    left: list[int] = []
    sizes = []
    for root in trees:
        queue, first = [root], len(left)
        for node in queue:
            left.append(len(queue) if "split" in node else -1)
            queue += [node["left"], node["right"]] if "split" in node else []
        for node, child in zip(reversed(queue), reversed(left[first:]), strict=True):
            if child >= 0:
                node["weight"] = queue[child].get("weight", 0) + queue[child + 1].get("weight", 0)
        flat += queue
        sizes.append(len(queue))
    check_known(
        None, "tree field", set().union(*flat), ("split", "left", "right", "value", "weight")
    )
    children = np.array(left)
    is_leaf, tests = children < 0, [node["split"] for node in flat if "split" in node]
    leaves = np.array([node["value"] for node in flat if "split" not in node]).reshape(
        is_leaf.sum(), -1
    )
    value = np.zeros((len(flat), leaves.shape[1]))
    value[is_leaf] = leaves
    test = np.where(is_leaf, len(tests), np.cumsum(~is_leaf) - 1)
    cover = np.array([node.get("weight", 0) for node in flat], np.float64)
    return tests, (starts_of(sizes), children, children + 1, test, cover, value)
