"""scikit-learn's classic trees: values are cast to float32 and go left if at most the threshold."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core.device import CPU
from cuexplain.data.columns import as_levels, positions_in
from cuexplain.kernels.nodes import Nodes, starts_of
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.inputs import Rejected
from cuexplain.models.libraries import class_labels, column_names, is_a
from cuexplain.models.links import Link
from cuexplain.models.readers import histogram, rounding, unsupported
from cuexplain.models.readers.known import check_known
from cuexplain.models.readers.sklearn_inputs import (
    BITSET,
    HASH,
    NUMERIC,
    SklearnInputs,
    codes_against_missing,
)

_NODE_FIELDS = {
    *("left_child", "right_child", "feature", "threshold", "missing_go_to_left", "impurity"),
    *("n_node_samples", "weighted_n_node_samples", "split_kind", "left_cat_bitset"),
}
_MOST_CATEGORY_BITS = 2**32  # one for each set split and each category of its column
_BYTES_PER_LISTED = 140  # at the peak of compiling, for each category that a split lists


@dataclass
class Part:
    """One fitted tree, and how it counts in its ensemble."""

    tree: Any  # the estimator's tree_
    value: np.ndarray  # (nodes, outputs)
    columns: np.ndarray | None = None  # if it was given only some
    output: int = 0
    round: int | None = None  # by default its own position
    encoder: Any = None  # the tree or forest that turns categories into this tree's codes

    @property
    def categories(self) -> dict[int, np.ndarray]:
        """The names of the codes of each of the tree's own categorical features."""
        is_categorical = getattr(self.encoder, "is_categorical_", None)
        if is_categorical is None:
            return {}
        names = self.encoder._categorical_encoder.categories_
        return dict(zip(np.flatnonzero(is_categorical).tolist(), names, strict=True))

    def column_of(self, feature: Any) -> Any:
        return feature if self.columns is None else self.columns[np.maximum(feature, 0)]


def read(model: Any) -> Ensemble:
    if is_a(model, "BaseHistGradientBoosting"):
        return histogram.read(model)
    if is_a(model, "AdaBoostRegressor"):
        raise unsupported(model, "it predicts the weighted median of its trees, not their sum")
    if is_a(model, "BaseGradientBoosting"):
        return _read_boosting(model)
    if is_a(model, "IsolationForest"):
        return _read_isolation(model)
    if is_a(model, "AdaBoostClassifier"):
        return join(model, *_adaboost(model))
    if is_a(model, "BaggingClassifier") and is_a(_members(model)[0], "AdaBoostClassifier"):
        return _read_bagged_adaboost(model)
    if is_a(model, "BaseDecisionTree", "ForestClassifier", "ForestRegressor", "BaseBagging"):
        parts = _averaged(model)
        if not hasattr(model, "classes_"):
            return join(model, parts, Link())
        ensemble = join(model, parts, Link("probability"))
        ensemble.sums_to_one = ensemble.classes is not None and ensemble.n_outputs > 1
        return ensemble
    raise unsupported(model, "it is not a sum of trees")


def _members(model: Any) -> list[Any]:
    """imbalanced-learn puts a sampler before each, which does nothing when it predicts."""

    def unwrapped(member: Any) -> Any:
        *before, last = (step for _, step in getattr(member, "steps", [(None, member)]))
        return member if any(hasattr(step, "transform") for step in before) else last

    return list(map(unwrapped, model.estimators_))


def _trees_of(model: Any) -> Sequence[Any]:
    members = [model] if is_a(model, "BaseDecisionTree") else _members(model)
    for member in members[:1]:
        if not is_a(member, "BaseDecisionTree"):
            raise unsupported(model, f"its members are {type(member).__name__}, not single trees")
    return members


def _averaged(model: Any) -> list[Part]:
    members, parts = _trees_of(model), []
    subsets = getattr(model, "estimators_features_", [None] * len(members))
    for member, columns in zip(members, subsets, strict=True):
        value = member.tree_.value
        if not hasattr(model, "classes_"):
            value = value[:, :, 0]
        elif value.shape[1] > 1:
            value = np.hstack([value[:, k, :n] for k, n in enumerate(member.n_classes_)])
        elif value.shape[2] < len(model.classes_):  # its sample lacked a class
            value = value[:, 0] @ np.eye(len(model.classes_))[member.classes_.astype(np.intp)]
        else:
            value = value[:, 0]
        encoder = member if is_a(model, "BaseBagging") else model
        parts.append(Part(member.tree_, value / len(members), columns, encoder=encoder))
    return parts


def _read_boosting(model: Any) -> Ensemble:
    parts = [
        Part(member.tree_, member.tree_.value[:, 0] * model.learning_rate, None, output, stage)
        for (stage, output), member in np.ndenumerate(model.estimators_)
    ]
    start, n_outputs = model.init_, model.estimators_.shape[1]
    is_classifier, intercept = hasattr(model, "classes_"), np.zeros(n_outputs)
    if is_a(start, "DummyRegressor", "DummyClassifier") and start.strategy != "stratified":
        intercept = model._raw_predict_init(np.zeros((1, model.n_features_in_), np.float32))[0]
    elif is_a(start, "DecisionTreeRegressor", "ForestRegressor") and not is_classifier:
        parts += [dataclasses.replace(part, round=0) for part in _averaged(start)]
    elif not isinstance(start, str):
        raise unsupported(
            model, f"its init, a {type(start).__name__}, is not a constant or a regression tree"
        )
    if not is_classifier:
        return join(model, parts, Link(), intercept)
    link = (
        Link("softmax")
        if n_outputs > 1
        else Link("logistic", 2 if model.loss == "exponential" else 1)
    )
    return join(model, parts, link, intercept)


def _read_isolation(model: Any) -> Ensemble:
    """Only the mean path length is a sum of trees; the score is a function of it."""
    parts, members = [], model.estimators_
    for member, columns in zip(members, model.estimators_features_, strict=True):
        tree = member.tree_
        length = tree.compute_node_depths() - 1 + mean_path_length(tree.n_node_samples)
        is_subset = len(columns) != model.n_features_in_
        parts.append(Part(tree, length[:, None] / len(members), columns if is_subset else None))
    return join(model, parts, Link("none"))


def mean_path_length(rows: Any) -> np.ndarray:
    """Of an unsuccessful search in a binary tree of this many rows."""
    many = np.maximum(rows, 3.0)
    return np.where(rows > 2, 2 * (np.log(many - 1) + np.euler_gamma - (many - 1) / many), rows - 1)


def _adaboost(model: Any) -> tuple[list[Part], Link]:
    n_classes, parts = len(model.classes_), []
    votes = np.where(np.eye(n_classes), 1, -1 / max(n_classes - 1, 1))
    votes = votes[:, 1:] * 2 if n_classes == 2 else votes * (n_classes > 1)
    weights = model.estimator_weights_ / model.estimator_weights_.sum()
    for member, weight in zip(_trees_of(model), weights, strict=False):  # it may have stopped early
        winner = member.classes_[member.tree_.value[:, 0].argmax(axis=1)]
        value = weight * votes[np.searchsorted(model.classes_, winner)]
        parts.append(Part(member.tree_, value, encoder=member))
    link = Link("logistic") if n_classes == 2 else Link("softmax", 1 / max(n_classes - 1, 1))
    return parts, link


def _read_bagged_adaboost(model: Any) -> Ensemble:
    """Its ``decision_function`` is the mean of its members'. Its probability does not follow."""
    members, parts = _members(model), []
    for member, columns in zip(members, model.estimators_features_, strict=True):
        if len(member.classes_) != len(model.classes_):
            raise unsupported(model, "one of its members saw only some of the classes")
        parts += [
            dataclasses.replace(part, value=part.value / len(members), columns=columns)
            for part in _adaboost(member)[0]
        ]
    return join(model, parts, Link("none"))


def join(
    model: Any,
    parts: list[Part],
    link: Link,
    intercept: Any = None,
    n_columns: int | None = None,
    rejects: tuple[Rejected, ...] | None = None,
) -> Ensemble:
    """The sum of ``parts``. The last two options are for a model that does not say them itself."""

    def joined(name: str, dtype: Any) -> np.ndarray:
        return np.concatenate([getattr(p.tree, name) for p in parts], dtype=dtype, casting="unsafe")

    fields = parts[0].tree.__getstate__()["nodes"].dtype.names
    check_known(model, "tree field", fields, _NODE_FIELDS)
    features = [part.column_of(part.tree.feature) for part in parts]
    nodes = Nodes(
        starts_of([part.tree.node_count for part in parts]),
        joined("children_left", np.int32),
        joined("children_right", np.int32),
        feature=np.concatenate(features, dtype=np.int32, casting="unsafe"),
        threshold=rounding.at_most_as_float32(joined("threshold", np.float64)),
        missing_left=joined("missing_go_to_left", np.bool_),
        cover=joined("weighted_n_node_samples", np.float64),
        value=np.concatenate([part.value for part in parts]),
    )
    if rejects is None and not is_a(model, "IsolationForest"):
        allows_nan = model.__sklearn_tags__().input_tags.allow_nan
        rejects = ("infinity",) if allows_nan else ("NaN", "infinity")
    inputs = SklearnInputs.plain(
        n_columns or model.n_features_in_,
        column_names(model),
        levels=_named_columns(model, parts),
        arrays_hold_codes=False,
        rejects=("dates", "durations", *(rejects or ())),
        rounds_integers=True,
    )
    if "split_kind" in fields:
        kinds = joined("split_kind", np.int8)[nodes.left >= 0]
        check_known(model, "kind of split", np.unique(kinds).tolist(), (NUMERIC, BITSET, HASH))
        if kinds.any():
            _add_set_splits(model, nodes, parts, inputs.levels)
    return Ensemble(
        nodes,
        inputs,
        tree_output=np.array([part.output for part in parts]),
        tree_round=np.array([i if p.round is None else p.round for i, p in enumerate(parts)]),
        intercept=np.zeros(nodes.value.shape[1]) if intercept is None else intercept,
        link=link,
        classes=class_labels(model),
    )


def _named_columns(model: Any, parts: list[Part]) -> dict[int, np.ndarray]:
    """The levels of each column that no tree reads as a number.

    The members of a ``Bagging`` encode on their own, and may disagree about a column.
    """
    if is_a(model, "BaseGradientBoosting") or not any(part.categories for part in parts):
        return {}
    names: dict[int, dict[Any, None]] = {}
    numeric: set[int] = set()
    for part in {id(part.encoder): part for part in parts}.values():
        categories = part.categories
        for feature in range(part.tree.n_features):
            column = int(part.column_of(feature))
            if feature in categories:
                known = [name for name in as_levels(categories[feature]) if name == name]
                names.setdefault(column, {}).update(dict.fromkeys(known))
            else:
                numeric.add(column)
    return {column: as_levels(list(names[column])) for column in sorted(names.keys() - numeric)}


def _add_set_splits(
    model: Any, nodes: Nodes, parts: list[Part], levels: dict[int, np.ndarray]
) -> None:
    """An unseen category is missing, so each split lists those that go the other way."""

    @functools.cache
    def ranges_of_codes(part_index: int) -> tuple[np.ndarray, np.ndarray]:
        """What our matrix holds for each code of each feature, and where each feature starts."""
        part, ranges = parts[part_index], [np.zeros((0, 2))]
        for feature, names in part.categories.items():
            names = names[: part.tree._n_categories[feature]]  # without NaN
            if (column := part.column_of(feature)) in levels:
                ranges.append(rounding.code_range(positions_in(as_levels(names), levels[column])))
            elif is_a(model, "BaseGradientBoosting"):  # it casts before its init encodes
                ranges.append(rounding.float32_range(names, np.nextafter(names, np.inf)))
            else:
                ranges.append(np.stack([names, names], axis=1).astype(np.float64))
        return np.concatenate(ranges), starts_of(np.maximum(part.tree._n_categories, 0))

    sets = [np.flatnonzero((p.tree.split_kind > 0) & (p.tree.children_left >= 0)) for p in parts]
    trees = [(part.tree, splits) for part, splits in zip(parts, sets, strict=True)]
    if sum(t._n_categories[t.feature[splits]].sum() for t, splits in trees) > _MOST_CATEGORY_BITS:
        raise unsupported(model, "its categorical splits times their categories are over 2**32")
    first_with: dict[int, int] = {}
    listed, counts, n_listed, free = [], [], 0, CPU.free_bytes()
    for index, (tree, splits) in enumerate(trees):
        if not len(splits):
            continue
        owner, codes = codes_against_missing(
            *(tree.children_left, tree.children_right, tree.feature, tree.split_kind),
            *(tree._left_cat_bitset, tree.missing_go_to_left, tree._n_categories),
        )
        n_listed += len(codes)
        if (needed := _BYTES_PER_LISTED * n_listed * len(trees) / (index + 1)) > free:
            raise unsupported(model, f"its categorical splits need {needed / 1e9:.1f} GB of memory")
        ranges, starts = ranges_of_codes(first_with.setdefault(id(parts[index].encoder), index))
        listed.append(ranges[starts[tree.feature[owner]] + codes])
        counts.append(np.bincount(owner, minlength=tree.node_count)[splits])
    listing = np.concatenate([s + start for s, start in zip(sets, nodes.starts, strict=False)])
    nodes.listing_nodes, nodes.listed = listing, np.concatenate(listed)
    nodes.listed_starts, nodes.threshold[listing] = starts_of(np.concatenate(counts)), 0
    nodes.swap_children(listing[nodes.missing_left[listing]])
