"""LightGBM: values are compared as float64, after tiny ones have become 0."""

from __future__ import annotations

import dataclasses
import json
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cuexplain.core.device import Array
from cuexplain.core.errors import InputError, listing
from cuexplain.data.columns import as_levels
from cuexplain.data.table import ArrayTable, FrameTable, Table
from cuexplain.kernels.nodes import Nodes, corrupt, starts_of
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.inputs import Inputs
from cuexplain.models.libraries import class_labels
from cuexplain.models.links import Link, LinkKind
from cuexplain.models.readers import rounding, unsupported
from cuexplain.models.readers.known import check_known

_TINY = float(np.float32(1e-35))
_CATEGORICAL, _DEFAULT_LEFT = 1, 2  # bits of decision_type; the next two are the missing type
_NAN_IS_ZERO, _ZERO_IS_MISSING = 0, 1
_LINKS: dict[str, LinkKind] = {
    **dict.fromkeys(("binary", "multiclassova", "cross_entropy"), "logistic"),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), "exp"),
    **dict.fromkeys(("regression", "regression_l1", "huber", "fair"), "identity"),
    **dict.fromkeys(("quantile", "mape"), "identity"),
    "multiclass": "softmax",
    "cross_entropy_lambda": "softplus",
    "xentropy": "logistic",  # the names before 2.3
    "xentlambda": "softplus",
}
_TREE_FIELDS = {
    *("num_leaves", "num_cat", "shrinkage", "is_linear", "cat_boundaries", "cat_threshold"),
    *("split_feature", "split_gain", "threshold", "decision_type", "left_child", "right_child"),
    *("leaf_value", "leaf_weight", "leaf_count", "leaf_parent"),
    *("internal_value", "internal_weight", "internal_count"),
}
_IMPOSSIBLE, _POSSIBLE, _SPANNED = range(3)  # how a column's values fit the codes of some levels


@dataclass
class LightGBMInputs(Inputs):
    """LightGBM stores the levels of a frame's category columns, but not which columns they are.

    Its ``predict`` gives them to the category columns of each frame in order, and so do we.
    ``levels`` serves other tables, if the model leaves no doubt about the columns.

    Attributes
    ----------
    stored_levels
        The levels of each category column of training, in order.
    ranges
        What the model says of each column's values in training.
    """

    stored_levels: list[np.ndarray] = field(default_factory=list)
    ranges: list[str] = field(default_factory=list)

    @property
    def unplaced_levels(self) -> list[np.ndarray]:
        """The stored levels, if only a table's dtypes can say whose they are."""
        return [] if self.levels else self.stored_levels

    def levels_for(self, table: Table) -> dict[int, np.ndarray]:
        stored = self.stored_levels
        if not stored:
            return {}
        columns = table.label_columns()
        if len(columns) == len(stored):
            given = dict(zip(columns, stored, strict=True))
            if given.keys() == self.levels.keys():
                return given
            misfits = [p for p in given if _fit(self.ranges[p], given[p]) == _IMPOSSIBLE]
            if not misfits:
                return given
            columns = misfits
        if self.levels:
            return self.levels
        raise InputError(
            f"The model was trained on {len(stored)} category columns, which are not this table's "
            f"({listing(map(table.label, columns)) or 'it has none'}). "
            "Give the columns the dtypes that they had in training."
        )

    def _rounds_integers(self, table: Table) -> bool:
        return not isinstance(table, FrameTable)

    def _with_rounded_integers(self, table: Table, matrix: Array, held: np.ndarray) -> Array:
        is_whole = isinstance(table, ArrayTable) and table.native.dtype.kind in "iu"
        return table.native[:, held].astype(np.float32) if is_whole else matrix

    def _is_ready(self, table: Table) -> bool:
        return super()._is_ready(table) and not (
            self.unplaced_levels and isinstance(table, FrameTable)
        )


def read(model: Any, text: str | None = None) -> Ensemble:
    """``text`` is the model's ``model_to_string()``, if that is at hand."""
    ensemble = read_text(text or getattr(model, "booster_", model).model_to_string(), model)
    return dataclasses.replace(ensemble, classes=class_labels(model) or ensemble.classes)


def read_header(text: str) -> dict[str, str]:
    return _fields(text.partition("\nTree=")[0])


def given_names(names: list[str]) -> tuple[str, ...] | None:
    """None if LightGBM made the names up."""
    invented = all(name == f"Column_{position}" for position, name in enumerate(names))
    return None if invented else tuple(names)


def read_objective(header: dict[str, str]) -> tuple[Link, list[int] | None]:
    """The link and the classes."""
    objective, *options = header.get("objective", "custom").split(" ")
    sigmoid = dict(option.partition(":")[::2] for option in options).get("sigmoid", 1)
    kind = _LINKS.get(objective, "none")
    kind = "signed square" if kind == "identity" and "sqrt" in options else kind
    classes = list(range(max(int(header["num_tree_per_iteration"]), 2)))
    is_classifier = objective in ("binary", "multiclass", "multiclassova")
    return Link(kind, float(sigmoid)), classes if is_classifier else None


def _fields(block: str) -> dict[str, str]:
    parts = [line.partition("=") for line in block.split("\n") if line]
    return {key: value for key, _, value in parts}


def read_text(text: str, model: Any = None) -> Ensemble:
    body, ended, tail = text.partition("\nend of trees")
    if not ended and "\nversion=v2\n" in text[:100]:  # the first of these mark no end
        body, ended, tail = text.partition("\nfeature importances:")
    if not ended:
        raise corrupt("it ends before its last tree does")
    header, *trees = (_fields(block) for block in re.split(r"\nTree=\d*", body))
    check_known(model, "format version", [header["version"]], ("v2", "v3", "v4"))
    if len(trees) != len(header.get("tree_sizes", "0 " * len(trees)).split()):
        raise corrupt("it has another number of trees than it says")
    if any(tree.get("is_linear") == "1" for tree in trees):
        raise unsupported(model, "with linear_tree=True its leaves are not constants")
    check_known(model, "tree field", set().union(*trees), _TREE_FIELDS)
    names, n_outputs = header["feature_names"].split(" "), int(header["num_tree_per_iteration"])
    if int(header["max_feature_idx"]) + 1 != len(names) or not 0 < n_outputs < 2**20:
        raise corrupt("its number of columns or outputs is wrong")

    nodes, has_cover = _read_nodes(trees, len(names), model)
    if "average_output" in header:
        nodes.value /= max(len(trees) // n_outputs, 1)
    # A second set of features, on the same columns, serves the splits that treat 0 as missing.
    copies = 2 if (nodes.feature >= len(names)).any() else 1
    inputs = LightGBMInputs.plain(
        len(names),
        given_names(names),
        feature_column=np.tile(np.arange(len(names)), copies),
    )
    inputs.missing_range[len(names) :] = -_TINY, _TINY
    inputs.ranges = header["feature_infos"].split(" ")
    if len(inputs.ranges) != len(names):
        raise corrupt("its number of columns or outputs is wrong")
    _read_levels(inputs, tail, may_be_bare=header["version"] == "v2")

    rounds, outputs = np.divmod(np.arange(len(trees)), n_outputs)
    link, classes = read_objective(header)
    return Ensemble(
        nodes, inputs, outputs, rounds, np.zeros(n_outputs), link, classes, has_cover=has_cover
    )


def _read_levels(inputs: LightGBMInputs, tail: str, may_be_bare: bool) -> None:
    """The parameters are absent from old files, and from whatever was loaded from one."""
    _, found, stored = tail.rpartition("\npandas_categorical:")
    _, has_ended, rest = tail.rpartition("\nend of parameters")
    is_bare = may_be_bare and "\nparameters:" not in tail
    if not (found or is_bare or (has_ended and not rest.strip())):
        raise corrupt("its end is missing")
    lists = json.loads(stored) if found else None  # None if it was not trained on a frame
    inputs.categories_are_codes = True
    if lists is not None or not found:  # without that line there is no telling what the codes were
        inputs.rejects += ("categories",)
    declared = re.search(r"\[categorical_feature: ([\d,]+)\]", tail)
    columns = {column for column, seen in enumerate(inputs.ranges) if seen[:1] not in "[n"}
    columns |= {int(column) for column in declared[1].split(",")} if declared else set()
    inputs.numeric_columns = frozenset(range(inputs.n_columns)) - columns
    inputs.stored_levels = [as_levels(names) for names in lists or ()]
    if len(columns) == len(inputs.stored_levels):
        placed = dict(zip(sorted(columns), inputs.stored_levels, strict=True))
        others = [inputs.ranges[column] for column in inputs.numeric_columns]
        if all(_is_owner(inputs.ranges[c], levels, others) for c, levels in placed.items()):
            inputs.levels = placed


def _fit(seen: str, levels: np.ndarray) -> int:
    """``seen`` is ``[low:high]`` for numbers, ``-1:2:0:1`` for categories, or ``none``."""
    if seen == "none":
        return _POSSIBLE
    values = [float(value) for value in seen.strip("[]").split(":")]
    values = values if seen.startswith("[") else [value for value in values if value >= 0]
    if not all(value.is_integer() and 0 <= value < len(levels) for value in values):
        return _IMPOSSIBLE
    return _SPANNED if {0, len(levels) - 1} <= set(values) else _POSSIBLE


def _is_owner(seen: str, levels: np.ndarray, others: list[str]) -> bool:
    """Whether ``levels`` belong to a column with categorical splits, and not to one of ``others``.

    A category column that is ordered, or not named in ``categorical_feature``, is split as numbers.
    """
    fit = _fit(seen, levels)
    if fit == _IMPOSSIBLE or levels.tolist() == list(range(len(levels))):
        return fit != _IMPOSSIBLE
    rival = max((_fit(other, levels) for other in others if other != "none"), default=_IMPOSSIBLE)
    is_text = any(isinstance(level, str) for level in levels)  # then a mistake cannot pass unseen
    return rival <= fit if is_text else rival < fit


def _read_nodes(trees: list[dict[str, str]], n_columns: int, model: Any) -> tuple[Nodes, bool]:
    """A tree's splits come first, then its leaves, which the text numbers -1, -2 and so on.

    Also returns whether the trees record their cover.
    """

    def joined(key: str, dtype: Any) -> np.ndarray:
        text = " ".join([tree.get(key, "") for tree in trees]).strip()
        return np.fromstring(text, dtype, sep=" ")

    n_leaves = joined("num_leaves", np.int64)
    leaf_values = joined("leaf_value", np.float64)
    if n_leaves.sum() != len(leaf_values) or (n_leaves < 1).any():
        raise corrupt("a tree has another number of leaves than it says")
    starts, n_splits = starts_of(2 * n_leaves - 1), n_leaves - 1
    is_split = np.repeat(
        np.tile([True, False], len(trees)), np.stack([n_splits, n_leaves], 1).ravel()
    )
    splits, first_leaf = np.flatnonzero(is_split), np.repeat(n_splits, n_splits)

    def spread(at_splits: np.ndarray, at_leaves: Any) -> np.ndarray:
        values = np.empty(len(is_split), at_splits.dtype)
        values[splits], values[~is_split] = at_splits, at_leaves
        return values

    def children(key: str) -> np.ndarray:
        child = joined(key, np.int64)
        return spread(np.where(child < 0, first_leaf + ~child, child), -1)

    decision, threshold = joined("decision_type", np.int64), joined("threshold", np.float64)
    check_known(model, "kind of split", np.unique(decision).tolist(), range(12))
    is_categorical, missing_type = decision & _CATEGORICAL > 0, decision >> 2 & 3
    missing_left = np.where(
        missing_type == _NAN_IS_ZERO, threshold >= 0, decision & _DEFAULT_LEFT > 0
    )
    zero_is_missing = (missing_type == _ZERO_IS_MISSING) & ~is_categorical
    feature = joined("split_feature", np.int64)
    if ((feature < 0) | (feature >= n_columns)).any():
        raise corrupt("a split is on a feature that does not exist")
    folded = np.where(
        threshold >= 0,
        np.maximum(threshold, _TINY),
        np.minimum(threshold, np.nextafter(-_TINY, -1)),
    )
    for tree in trees:
        if tree["num_leaves"] == "1":  # a lone leaf may have no count, and needs none
            tree["leaf_count"] = tree.get("leaf_count") or "0"
    counts = joined("internal_count", np.float64), joined("leaf_count", np.float64)
    has_cover = all("leaf_count" in tree for tree in trees) and (counts[0].any() or not len(splits))

    n_sets = joined("num_cat", np.int64)
    sets = (
        threshold[is_categorical].astype(np.int64)
        + np.repeat(starts_of(n_sets)[:-1], n_splits)[is_categorical]
    )
    lengths = np.diff(joined("cat_boundaries", np.int64))
    lengths = np.delete(lengths, starts_of(n_sets[n_sets > 0] + 1)[1:-1] - 1)  # between two trees
    words = joined("cat_threshold", np.uint32)
    if not np.array_equal(sets, np.arange(n_sets.sum())) or lengths.sum() != len(words):
        raise corrupt("a categorical split is malformed")
    occupied = np.flatnonzero(words)
    word, bit = np.nonzero(words[occupied, None] >> np.arange(32, dtype=np.uint32) & 1)
    word_starts = starts_of(lengths)
    owner = np.searchsorted(word_starts, occupied[word], "right") - 1
    listed = rounding.code_range(32.0 * (occupied[word] - word_starts[owner]) + bit)
    listed[listed[:, 0] == 0, 0] = np.nextafter(-1.0, 0)  # codes are truncated toward zero
    nodes = Nodes(
        starts,
        children("left_child"),
        children("right_child"),
        feature=spread(feature + n_columns * zero_is_missing, 0),
        threshold=spread(folded, 0),
        missing_left=spread(missing_left & ~is_categorical, False),
        cover=spread(*counts) if has_cover else np.ones(len(is_split)),
        value=spread(np.zeros(len(splits)), leaf_values)[:, None],
        listing_nodes=splits[is_categorical],
        listed_starts=np.searchsorted(owner, np.arange(len(sets) + 1)),
        listed=listed,
    )
    return nodes, bool(has_cover)
