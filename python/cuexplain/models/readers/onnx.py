"""ONNX graphs that are one tree ensemble. Values are compared in the type of the graph's input."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from cuexplain.core.errors import UnsupportedModelError, require
from cuexplain.kernels.nodes import Nodes, corrupt, starts_of
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.inputs import Inputs
from cuexplain.models.links import Link, LinkKind
from cuexplain.models.readers import rounding

_MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER", "LEAF")  # numbered as TreeEnsemble does
_LEQ, _LT, _GTE, _GT, _EQ, _NEQ, _MEMBER, _LEAF = range(8)
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_LINKS: dict[str, LinkKind] = {"NONE": "identity", "SOFTMAX": "softmax", "LOGISTIC": "logistic"}
_FLOAT, _DOUBLE = 1, 11  # of TensorProto.DataType


def read_bytes(data: bytes) -> Ensemble:
    onnx = require("onnx", "onnx")
    try:
        model = onnx.load_model_from_string(data)
    except require("google.protobuf.message").DecodeError as error:
        raise corrupt(f"it is not valid ONNX ({error})") from error
    return read(model)


def read(model: Any) -> Ensemble:
    graph = model.graph
    found = [node for node in graph.node if node.op_type.startswith("TreeEnsemble")]
    if len(found) != 1:
        raise _unsupported(f"it has {len(found)} tree ensembles, not one")
    fields = _attributes(node := found[0])
    n_columns, is_single = _input(graph, node.input[0])
    if node.op_type == "TreeEnsemble":
        fields = _as_node_lists(fields)
    aggregate = fields.get("aggregate_function", "SUM")
    if aggregate not in ("SUM", "AVERAGE"):
        raise _unsupported(f"it takes the {aggregate} of its trees")
    labels = fields.get("classlabels_strings", fields.get("classlabels_int64s"))
    nodes, outputs, n_outputs = _trees(fields, is_single, labels)
    nodes.value /= nodes.n_trees if aggregate == "AVERAGE" else 1
    link = Link(_LINKS.get(fields.get("post_transform", "NONE"), "none"))
    if labels is not None and link == Link():
        are_shares = (nodes.value >= 0).all() and not np.any(fields.get("base_values", 0))
        link = Link("probability" if are_shares else "none")
    intercept = np.array(fields.get("base_values", [0]), np.float64)[:n_outputs]
    trees = Ensemble(
        nodes,
        Inputs.plain(n_columns or int(nodes.feature.max()) + 1, None),
        outputs,
        np.arange(nodes.n_trees) // (n_outputs if nodes.value.shape[1] == 1 else 1),
        np.broadcast_to(intercept, n_outputs),
        link,
        classes=None if labels is None else labels.tolist(),
        has_cover=False,
        precision=float(np.finfo(np.float32).eps),
    )
    return _through_later_steps(graph, node.output[-1], trees)


def _unsupported(reason: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"This ONNX model cannot be explained from its trees: {reason}. Use "
        "cuexplain.Explainer(function, background), with a function that runs it."
    )


def _array(tensor: Any) -> np.ndarray:
    if tensor.external_data:
        raise _unsupported("it keeps some of its numbers in another file")
    return require("onnx.numpy_helper").to_array(tensor)  # type: ignore[no-any-return]


def _attributes(node: Any) -> dict[str, Any]:
    """Lists as arrays, and names without the suffix that marks a tensor."""
    fields = {}
    for attribute in node.attribute:
        value = require("onnx.helper").get_attribute_value(attribute)
        if attribute.HasField("t"):
            value = _array(value).ravel()
        elif isinstance(value, bytes):
            value = value.decode()
        elif isinstance(value, list):
            value = np.array([own.decode() for own in value] if attribute.strings else value)
        if np.size(value):
            name = attribute.name.removesuffix("_as_tensor")
            fields[name.replace("class_", "target_")] = value
    return fields


def _input(graph: Any, name: str) -> tuple[int, bool]:
    """The number of columns (0 if it is not stated), and whether they pass through float32."""
    types: list[int] = []
    for node in reversed(graph.node):  # a graph lists its nodes in order
        if name in node.output:
            if node.op_type not in ("Identity", "Cast"):
                raise _unsupported(f"its rows first pass through a {node.op_type}")
            name, types = (
                node.input[0],
                types + [own.i for own in node.attribute if own.name == "to"],
            )
    if not {_FLOAT, _DOUBLE} >= set(types):
        raise _unsupported("it casts its rows to something other than floats")
    tensor = {own.name: own for own in graph.input}[name].type.tensor_type
    n_columns = tensor.shape.dim[-1].dim_value if tensor.shape.dim else 0
    return n_columns, _FLOAT in (*types, tensor.elem_type) or _DOUBLE not in (
        *types,
        tensor.elem_type,
    )


def _through_later_steps(graph: Any, name: str, trees: Ensemble) -> Ensemble:
    """Converters add a few steps after the scores, such as the division of a forest's sum."""
    constants, scores = {own.name: own for own in graph.initializer}, {name}
    for node in graph.node:
        if not scores.intersection(node.input):
            continue
        scores.update(node.output)
        kind, is_margin = node.op_type, trees.link == Link()
        if kind in ("Mul", "Div") and node.input[1] in constants:
            factor = np.unique(_array(constants[node.input[1]])).astype(np.float64)
            if len(factor) == 1 and (is_margin or factor == 1):
                factor = factor if kind == "Mul" else 1 / factor
                trees.nodes.value *= factor
                trees = dataclasses.replace(trees, intercept=trees.intercept * factor)
                continue
        if kind == "Exp" and is_margin:
            trees.link = Link("exp")
        elif kind not in ("Identity", "Cast", "ZipMap", "Reshape"):
            raise _unsupported(f"its scores pass through a {kind}")
    return trees


def _as_node_lists(fields: dict[str, Any]) -> dict[str, Any]:
    """``TreeEnsemble``'s attributes as those of the older operators, which list leaves as nodes."""
    n_splits = len(fields["nodes_modes"])
    children = np.stack(
        [
            fields[f"nodes_{s}nodeids"] + n_splits * fields[f"nodes_{s}leafs"]
            for s in ("true", "false")
        ]
    )
    # Leaves may be shared, so each visit makes a node of its own.
    level, tree = fields["tree_roots"], np.arange(len(fields["tree_roots"]))
    levels, n_nodes = [], 0
    while len(level):
        is_split, n_nodes = level < n_splits, n_nodes + len(level)
        if n_nodes > 2 * n_splits + len(fields["tree_roots"]):
            raise corrupt("a node has two parents or is its own ancestor")
        levels.append((level, tree, n_nodes + 2 * np.cumsum(is_split) - 2))
        level, tree = children[:, level[is_split]].T.ravel(), np.repeat(tree[is_split], 2)
    source, tree, first_child = map(np.concatenate, zip(*levels, strict=True))
    leaves, split = np.flatnonzero(source >= n_splits), np.minimum(source, n_splits - 1)
    modes = np.where(source < n_splits, fields["nodes_modes"][split], _LEAF)
    listed = fields.get("membership_values", np.zeros(0))
    sets = [own[own == own] for own in np.split(listed, np.flatnonzero(listed != listed))]
    set_of_split = np.cumsum(fields["nodes_modes"] == _MEMBER) - 1
    tracks = fields.get("nodes_missing_value_tracks_true", np.zeros(n_splits))
    return {
        "aggregate_function": _AGGREGATES[fields.get("aggregate_function", 1)],
        "post_transform": _TRANSFORMS[fields.get("post_transform", 0)],
        "n_targets": fields["n_targets"],
        "nodes_treeids": tree,
        "nodes_nodeids": np.arange(n_nodes),
        "nodes_truenodeids": first_child,
        "nodes_falsenodeids": first_child + 1,
        "nodes_featureids": fields["nodes_featureids"][split],
        "nodes_values": fields["nodes_splits"][split],
        "nodes_modes": np.take(_MODES, modes),
        "nodes_missing_value_tracks_true": tracks[split],
        "members": {
            node: sets[set_of_split[split[node]]] for node in np.flatnonzero(modes == _MEMBER)
        },
        "target_treeids": tree[leaves],
        "target_nodeids": leaves,
        "target_ids": fields["leaf_targetids"][source[leaves] - n_splits],
        "target_weights": fields["leaf_weights"][source[leaves] - n_splits],
    }


def _trees(fields: dict[str, Any], is_single: bool, labels: Any) -> tuple[Nodes, np.ndarray, int]:
    """The nodes, each tree's first output, and the number of outputs."""
    order = np.argsort(fields["nodes_treeids"], kind="stable")  # each tree's root comes first
    tree_ids, tree = np.unique(fields["nodes_treeids"][order], return_inverse=True)
    starts, ids = starts_of(np.bincount(tree)), fields["nodes_nodeids"][order]
    keys = tree * (int(ids.max()) + 1) + ids
    by_key = np.argsort(keys)

    def find(trees: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        wanted = trees * (int(ids.max()) + 1) + nodes
        found = by_key[np.minimum(np.searchsorted(keys, wanted, sorter=by_key), len(keys) - 1)]
        if (ids[found] != nodes).any() or (tree[found] != trees).any():
            raise corrupt("a node's child does not exist")
        return found  # type: ignore[no-any-return]

    names, mode = np.unique(fields["nodes_modes"][order], return_inverse=True)
    mode = np.array([_MODES.index(name.removeprefix("BRANCH_")) for name in names])[mode]
    is_split, children = mode != _LEAF, np.full((2, len(ids)), -1)
    for side, name in zip(children, ("nodes_truenodeids", "nodes_falsenodeids"), strict=True):
        side[is_split] = (
            find(tree[is_split], fields[name][order][is_split]) - starts[tree[is_split]]
        )

    target, n_outputs = fields["target_ids"], fields["n_targets"] if labels is None else len(labels)
    if labels is not None and n_outputs == 2 and np.ptp(target) == 0:  # the second class's score
        target, n_outputs = 0 * target, 1
    if target.min() < 0 or target.max() >= n_outputs:
        raise corrupt("a tree adds to an output that does not exist")
    leaf = find(np.searchsorted(tree_ids, fields["target_treeids"]), fields["target_nodeids"])
    outputs = np.zeros(len(tree_ids), np.int64)
    outputs[tree[leaf]] = target
    has_vectors = bool((outputs[tree[leaf]] != target).any())
    value = np.zeros((len(ids), n_outputs if has_vectors else 1))
    np.add.at(value, (leaf, target * has_vectors), fields["target_weights"])

    numbers = fields["nodes_values"][order].astype(np.float64)
    tracks = fields.get("nodes_missing_value_tracks_true", np.zeros(len(ids)))[order] != 0
    is_strict = np.isin(mode, (_LT, _GTE))
    threshold = np.where(is_strict, np.nextafter(numbers, -np.inf), numbers)
    threshold = rounding.at_most_as_float32(threshold) if is_single else threshold
    listing = np.flatnonzero(np.isin(mode, (_EQ, _NEQ, _MEMBER)))
    sets = [
        fields.get("members", {}).get(order[node], numbers[node : node + 1]) for node in listing
    ]
    listed = np.concatenate([np.zeros(0), *sets])
    low = high = listed
    if is_single:
        low = np.nextafter(rounding.at_most_as_float32(np.nextafter(listed, -np.inf)), np.inf)
        high = rounding.at_most_as_float32(listed)
    threshold[listing] = 0
    nodes = Nodes(
        starts,
        left=children[0],
        right=children[1],
        feature=fields["nodes_featureids"][order] * is_split,
        threshold=threshold,
        missing_left=tracks | (mode == _NEQ),
        cover=np.ones(len(ids)),
        value=value,
        listing_nodes=listing,
        listed_starts=starts_of(list(map(len, sets))),
        listed=np.stack([low, high], axis=1),
    )
    nodes.swap_children(np.isin(mode, (_GTE, _GT, _NEQ)))
    return nodes, outputs * (not has_vectors), n_outputs
