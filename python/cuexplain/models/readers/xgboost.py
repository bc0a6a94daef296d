"""XGBoost: values are cast to float32 and go left if below the threshold."""

from __future__ import annotations

import dataclasses
import itertools
import json
from typing import Any

import numpy as np

from cuexplain.core.errors import InputError
from cuexplain.data.columns import as_levels
from cuexplain.data.table import Table
from cuexplain.kernels.nodes import Nodes, corrupt, starts_of
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.inputs import Inputs
from cuexplain.models.libraries import class_labels, is_a
from cuexplain.models.links import Link
from cuexplain.models.readers import rounding, ubjson, unsupported
from cuexplain.models.readers.known import check_known

_LOGISTIC = ("binary:logistic", "reg:logistic")
_EXPONENTIAL = ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft")
_OTHER_LINKS = {
    "binary:logitraw": Link("logistic"),
    "multi:softmax": Link("softmax"),
    "multi:softprob": Link("softmax"),
    **dict.fromkeys(("binary:hinge", "rank:map", "rank:ndcg", "rank:pairwise"), Link("none")),
    **dict.fromkeys(
        f"reg:{name}error"
        for name in ("squared", "squaredlog", "pseudohuber", "absolute", "quantile")
    ),
    "reg:linear": None,
}
_TREE_FIELDS = {
    *("id", "tree_param", "parents", "left_children", "right_children", "default_left"),
    *("split_conditions", "split_indices", "split_type", "loss_changes", "sum_hessian"),
    *("base_weights", "leaf_weights", "leaf_child_counts"),
    *("categories", "categories_nodes", "categories_segments", "categories_sizes"),
}
# The "type" of integer categories. UBJSON has no unsigned arrays wider than a byte.
_CATEGORY_DTYPES = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"), start=9))


@dataclasses.dataclass
class XGBoostInputs(Inputs):
    """XGBoost 3.2 measures names in characters but stores bytes, which garbles any that are not
    ASCII. What it kept is still enough to recognise the very categories of training."""

    cut_names: dict[int, tuple[list[int], bytes]] = dataclasses.field(default_factory=dict)

    def levels_for(self, table: Table) -> dict[int, np.ndarray]:
        levels = dict(self.levels)
        for position, (offsets, text) in self.cut_names.items():
            given = table.column(position).levels
            names = [] if given is None else [str(name) for name in given]
            if list(starts_of([len(name) for name in names])) != offsets or not "".join(
                names
            ).encode().startswith(text):
                raise InputError(
                    "This model's XGBoost garbled the non-ASCII categories of column "
                    f"{table.label(position)!r}. Pass it with the category dtype that it had in "
                    "training, or train again with XGBoost 3.4 or later."
                )
            levels[position] = as_levels(names)
        return levels


def read(model: Any) -> Ensemble:
    is_wrapper = not is_a(model, "Booster")
    booster = model.get_booster() if is_wrapper else model
    document = ubjson.loads(bytes(booster.save_raw("ubj")))
    missing = model.missing if is_wrapper else None
    ensemble = read_document(document, stops_early=is_wrapper, missing=missing, model=model)
    return dataclasses.replace(ensemble, classes=class_labels(model) or ensemble.classes)


def read_document(
    document: dict[str, Any],
    stops_early: bool | None = None,
    missing: Any = None,
    model: Any = None,
) -> Ensemble:
    """Read XGBoost's JSON. A file stops at its best round if a scikit-learn wrapper saved it."""
    learner = document["learner"]
    booster, parameters = learner["gradient_booster"], learner["learner_model_param"]
    if booster["name"] == "gblinear":
        raise unsupported(model, "booster='gblinear' is a linear model")
    check_known(model, "booster", [booster["name"]], ("gbtree", "dart"))
    forest = booster.get("gbtree", booster)["model"]
    n_columns = int(parameters["num_feature"])
    n_outputs = max(int(parameters["num_class"]), int(parameters.get("num_target", 1)))
    if not (0 <= n_columns < 2**28 and 0 < n_outputs < 2**20):
        raise corrupt("its number of columns or outputs is absurd")

    trees, attributes = forest["trees"], learner["attributes"]
    if len(trees) != int(forest["gbtree_model_param"]["num_trees"]):
        raise corrupt("it has another number of trees than it says")
    per_round = n_outputs * int(forest["gbtree_model_param"].get("num_parallel_tree", 1))
    round_starts = forest.get("iteration_indptr", range(0, len(trees) + 1, per_round))
    rounds = np.searchsorted(round_starts, np.arange(len(trees)), "right") - 1
    if stops_early is None:
        stops_early = "scikit_learn" in attributes
    if stops_early and "best_iteration" in attributes:
        trees = trees[: np.count_nonzero(rounds <= int(attributes["best_iteration"]))]
    check_known(model, "tree field", set().union(*trees), _TREE_FIELDS)
    nodes, version = _read_nodes(trees, model), list(document["version"])
    weights = booster.get("weight_drop", forest.get("weight_drop"))
    if weights is not None and len(weights):
        nodes.value *= np.repeat(np.float32(weights[: len(trees)]), np.diff(nodes.starts))[:, None]

    levels, cut_names = _read_levels(forest.get("cats"), version, model)
    kinds = learner.get("feature_types") or ()
    inputs = XGBoostInputs.plain(
        n_columns,
        learner.get("feature_names") or None,
        absent=np.nan,
        levels=levels,
        cut_names=cut_names,
        unseen="an error",
        categories_are_codes=True,
        numeric_columns=frozenset(column for column, kind in enumerate(kinds) if kind != "c"),
        rounds_integers=True,
    )
    if levels:  # a model that records categories holds every column to its dtype in training
        inputs.rejects += ("categories",)
    if missing is not None and not np.isnan(missing):
        sentinel = np.array([missing], np.float32)
        inputs.missing_range[:] = rounding.float32_range(
            sentinel, np.nextafter(sentinel, np.float32(np.inf))
        )
        if np.isinf(missing):
            inputs.missing_range[:] = missing
    link, intercept, classes = read_objective(document, model)
    return Ensemble(
        nodes,
        inputs,
        tree_output=forest["tree_info"][: len(trees)],
        tree_round=rounds[: len(trees)],
        intercept=intercept,
        default_offset=np.ravel(intercept),
        link=link,
        classes=classes,
        has_cover=all(len(tree.get("sum_hessian", ())) for tree in trees),
        precision=float(np.finfo(np.float32).eps),
    )


def read_objective(
    document: dict[str, Any], model: Any
) -> tuple[Link, np.ndarray, list[int] | None]:
    """The link, the intercept and the classes, from a saved model or from its configuration."""
    learner = document["learner"]
    objective, parameters = learner["objective"]["name"], learner["learner_model_param"]
    n_outputs = max(int(parameters["num_class"]), int(parameters.get("num_target", 1)))
    base = np.ravel(np.float32(json.loads(parameters["base_score"]))).astype(np.float64)
    base = np.broadcast_to(base, n_outputs)
    link, intercept = _link_and_intercept(objective, base, list(document["version"]), model)
    is_classifier = objective.startswith(("binary:", "multi:")) and (
        link.kind == "softmax" or n_outputs == 1
    )
    return link, intercept, list(range(max(n_outputs, 2))) if is_classifier else None


def _link_and_intercept(
    objective: str, base: np.ndarray, version: list[int], model: Any
) -> tuple[Link, np.ndarray]:
    """``base_score`` is stored on the scale of the prediction."""
    with np.errstate(divide="ignore", invalid="ignore"):
        if objective in _LOGISTIC:
            share = np.float32(np.clip(base, 1e-6, 1 - 1e-6) if version >= [3, 2] else base)
            return Link("logistic"), -np.log(1 / share - 1, dtype=np.float64)  # odds in float32
        if objective in _EXPONENTIAL:
            return Link("exp"), np.log(base)
    if objective == "reg:quantileerror" and len(base) > 1 and version >= [3, 4]:
        return Link("none"), base  # predict sorts each row's quantiles
    if objective in _OTHER_LINKS:
        return _OTHER_LINKS[objective] or Link(), base
    if objective == "reg:expectileerror":  # later margins are the gaps between expectiles
        gaps = np.maximum(np.diff(base) - 1e-6, 1e-6)
        return Link("none" if len(gaps) else "identity"), np.append(
            base[0], gaps + np.log(-np.expm1(-gaps))
        )
    if model is None:  # a live model would be checked against itself
        raise unsupported(model, f"its objective {objective!r} is unknown")
    return Link("none"), base


def _read_nodes(trees: list[dict[str, Any]], model: Any) -> Nodes:
    def joined(key: str, dtype: Any) -> np.ndarray:
        parts = [tree.get(key, ()) for tree in trees]
        return np.concatenate([np.zeros(0, dtype), *parts], dtype=dtype, casting="unsafe")

    starts = starts_of([len(tree["left_children"]) for tree in trees])
    left, right = joined("left_children", np.int32), joined("right_children", np.int32)
    conditions, is_leaf = joined("split_conditions", np.float32), left < 0
    width = max([int(tree["tree_param"].get("size_leaf_vector", 1)) for tree in trees] + [1])
    if width == 1:
        value = np.where(is_leaf, conditions, 0)[:, None]
    elif "leaf_weights" in trees[0]:  # a leaf's right child names its row
        firsts = starts_of([len(tree["leaf_weights"]) // width for tree in trees])[:-1]
        rows = np.where(is_leaf, right + np.repeat(firsts, np.diff(starts)), 0)
        value = joined("leaf_weights", np.float32).reshape(-1, width)[rows]
    else:
        value = joined("base_weights", np.float32).reshape(-1, width)

    counts = [len(tree.get("categories_nodes", ())) for tree in trees]
    listing = joined("categories_nodes", np.int64) + np.repeat(starts[:-1], counts)
    codes, sizes = joined("categories", np.float32), joined("categories_sizes", np.int64)
    if ((sizes < 0) | (sizes > len(codes))).any() or sizes.sum() != len(codes):
        raise corrupt("a categorical split is malformed")
    kinds = joined("split_type", np.int64)
    if len(kinds):  # it came with categorical splits, in 1.3
        check_known(model, "kind of split", np.unique(kinds[~is_leaf]).tolist(), (0, 1))
        if not np.array_equal(np.flatnonzero((kinds == 1) & ~is_leaf), listing[~is_leaf[listing]]):
            raise corrupt("a categorical split is malformed")
    is_live = ~is_leaf[listing]  # pruning leaves a split's categories behind
    codes, sizes, listing = codes[np.repeat(is_live, sizes)], sizes[is_live], listing[is_live]
    conditions[listing] = 0
    never_left = (conditions == -np.inf) & ~is_leaf
    cover = joined("sum_hessian", np.float32)
    nodes = Nodes(
        starts,
        left,
        right,
        feature=joined("split_indices", np.int32),
        threshold=np.where(never_left, np.inf, rounding.below_as_float32(conditions)),
        missing_left=joined("default_left", np.bool_),
        cover=cover if len(cover) else np.ones(len(left)),  # then has_cover is False
        value=value,
        listing_nodes=listing,
        listed_starts=starts_of(sizes),
        listed=rounding.float32_range(codes, codes + 1),
    )
    nodes.swap_children(np.union1d(listing, np.flatnonzero(never_left)))  # listed codes go right
    return nodes


def _read_levels(
    categories: dict[str, Any] | None, version: list[int], model: Any
) -> tuple[dict[int, np.ndarray], dict[int, tuple[list[int], bytes]]]:
    levels, cut_names = {}, {}
    for column, encoding in enumerate(categories["enc"] if categories else ()):
        key = "utf8_bytes" if "utf8_bytes" in encoding else "values"  # text moved there in 3.5
        values, offsets = np.asarray(encoding[key]), list(encoding.get("offsets", ()))
        if offsets:
            text = values.astype(np.uint8).tobytes()
            names = [text[a:b].decode(errors="replace") for a, b in itertools.pairwise(offsets)]
            levels[column] = as_levels(names)
            if not text.isascii() and (version < [3, 3] or "".join(names).encode() != text):
                cut_names[column] = offsets, text
        elif len(values):
            check_known(model, "type of category", [encoding["type"]], _CATEGORY_DTYPES)
            levels[column] = as_levels(values.astype(_CATEGORY_DTYPES[encoding["type"]]))
    return levels, cut_names
