"""Spark ML's trees: float64 values go left if at most the threshold, and NaN goes right."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from cuexplain.kernels.nodes import Nodes, starts_of
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.inputs import Inputs
from cuexplain.models.libraries import is_a
from cuexplain.models.links import Link
from cuexplain.models.readers import unsupported
from cuexplain.models.readers.known import check_known

_NODE_FIELDS = {
    *("id", "prediction", "impurity", "impurityStats", "rawCount", "gain"),
    *("leftChild", "rightChild", "split"),
}


def read(model: Any) -> Ensemble:
    if not is_a(model, "_DecisionTreeModel", "_TreeEnsembleModel"):
        raise unsupported(model, "it is not one of Spark ML's tree models")
    is_single, is_boosted = is_a(model, "_DecisionTreeModel"), "GBT" in type(model).__name__
    trees = _node_records(model._java_obj, is_single)
    records = [record for tree in trees for record in tree]
    check_known(model, "tree field", records[0], _NODE_FIELDS)
    sizes, n_classes = list(map(len, trees)), getattr(model, "numClasses", None)
    statistics = np.array([record["impurityStats"] for record in records], np.float64)
    if n_classes and not is_boosted:  # the weight of each class
        cover = statistics.sum(axis=1)
        value, link = statistics / np.maximum(cover, 1e-300)[:, None], Link("probability")
    else:
        cover, value = statistics[:, 0], np.array([[record["prediction"]] for record in records])
        link = Link("logistic", 2) if n_classes else Link()
    weights = model.treeWeights if is_boosted else np.full(len(trees), 1 / len(trees))

    splits = [record["split"] for record in records]
    listing = [n for n, split in enumerate(splits) if split["numCategories"] > 0]
    # Spark keeps the smaller side of a set split, so a value outside both goes with the larger.
    sets = [
        (set(splits[n]["leftCategoriesOrThreshold"]), splits[n]["numCategories"]) for n in listing
    ]
    lists_right = np.array([len(left) > count // 2 for left, count in sets], bool)
    listed = [
        sorted(set(range(count)) - left if is_right else left)
        for (left, count), is_right in zip(sets, lists_right, strict=True)
    ]
    codes = np.concatenate([np.zeros(0), *listed])
    thresholds = [(split["leftCategoriesOrThreshold"] or [0])[0] for split in splits]
    nodes = Nodes(
        starts_of(sizes),
        np.array([record["leftChild"] for record in records]),
        np.array([record["rightChild"] for record in records]),
        feature=np.array([max(split["featureIndex"], 0) for split in splits]),
        threshold=np.array(thresholds, np.float64),
        missing_left=np.zeros(len(records), bool),
        cover=cover,
        value=value * np.repeat(weights, sizes)[:, None],
        listing_nodes=np.array(listing),
        listed_starts=starts_of(list(map(len, listed))),
        listed=np.stack([codes, codes], axis=1),
    )
    nodes.swap_children(nodes.listing_nodes[lists_right])
    nodes.missing_left[nodes.listing_nodes] = False
    return Ensemble(
        nodes,
        Inputs.plain(model.numFeatures, None),
        tree_output=np.zeros(len(trees)),
        tree_round=np.arange(len(trees)),
        intercept=np.zeros(value.shape[1]),
        link=link,
        classes=list(range(n_classes)) if n_classes else None,
        sums_to_one=link.kind == "probability",
    )


def _node_records(model: Any, is_single: bool) -> list[list[dict[str, Any]]]:
    """Each tree's nodes as Spark would save them. A call to the JVM for each node is too slow."""
    from pyspark import SparkContext

    def scala(name: str) -> Any:
        return getattr(getattr(SparkContext._jvm, f"{name}$"), "MODULE$")

    build = scala("org.apache.spark.ml.tree.DecisionTreeModelReadWrite$NodeData").build
    write, formats = (
        scala("org.json4s.jackson.Serialization").write,
        scala("org.json4s.DefaultFormats"),
    )
    trees = [model] if is_single else model.trees()
    return [json.loads(write(build(tree.rootNode(), 0)._1(), formats)) for tree in trees]
