"""A structure behind a pipeline's steps.

For scikit-learn's own column-wise steps, each feature's column is known from the step. For any
other it is left to ``models.probing``.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core.device import Array
from cuexplain.data.table import Table, as_table
from cuexplain.models.ensemble import Ensemble
from cuexplain.models.inputs import Combination, Inputs
from cuexplain.models.libraries import is_a
from cuexplain.models.rows import for_sklearn
from cuexplain.models.structures import Structure

_ONE_TO_ONE = (
    *("Binarizer", "MaxAbsScaler", "MinMaxScaler", "OrdinalEncoder", "PowerTransformer"),
    *("QuantileTransformer", "RobustScaler", "StandardScaler"),
)


@dataclass
class PipelineInputs(Inputs):
    """The pipeline's own steps make the features; we only need to know where each came from."""

    steps: tuple[Any, ...] = ()
    final: Inputs | None = None

    def transformed(self, table: Table) -> Table:
        rows = for_sklearn(table, self.names)
        may_change = self.unknown_steps or any(map(_may_work_in_place, self.steps))
        rows = rows.copy() if may_change else rows
        for step in self.steps:
            rows = step.transform(rows)
        return as_table(rows)

    def matrix(self, table: Table, features: np.ndarray) -> tuple[Array, np.ndarray]:
        assert self.final is not None
        return self.final.matrix(self.transformed(table), features)


def _may_work_in_place(step: Any) -> bool:
    return any(
        name.endswith("copy") and value is False for name, value in step.get_params().items()
    )


def behind_steps(
    structure: Structure, steps: list[Any], names: tuple[str, ...] | None, n_columns: int
) -> Structure:
    """``structure``, on the columns that enter ``steps``."""
    steps = copy.deepcopy(steps)  # a refit must not put new steps before old trees
    try:
        origin = _through(steps, np.arange(n_columns))
        unknown: tuple[type, ...] = ()
    except _UnknownStep as error:
        origin, unknown = np.zeros(0, np.intp), error.args

    def wrapped(final: Inputs) -> Inputs:
        own = unknown + final.unknown_steps
        if not own and len(origin) != final.n_columns:
            own = tuple(map(type, steps))
        n_features = len(final.feature_column)
        return PipelineInputs(
            n_columns,
            names,
            np.zeros(n_features, np.intp) if own else origin[final.feature_column],
            final.missing_range,
            extra_columns=2 * min(final.n_columns, 50 * n_columns),  # anything wider is sparse
            is_transformed=True,
            unknown_steps=own,
            sources=[set() for _ in range(n_features)] if own else None,
            combinations={} if own else _combinations(final, origin),
            steps=tuple(steps),
            final=final,
        )

    structure = dataclasses.replace(structure, inputs=wrapped(structure.inputs))
    if isinstance(structure, Ensemble) and (linear := structure.linear):
        structure.linear = dataclasses.replace(linear, inputs=wrapped(linear.inputs))
    return structure


def _combinations(final: Inputs, origin: np.ndarray) -> dict[int, Combination]:
    renamed = {feature: each.renamed(origin) for feature, each in final.combinations.items()}
    return {feature: each for feature, each in renamed.items() if len(each.columns) > 1}


class _UnknownStep(Exception):
    """Holds the class of a step that does not tell which column makes which feature."""


def _through(steps: list[Any], origin: np.ndarray) -> np.ndarray:
    return functools.reduce(lambda origin, step: _origins(step, origin), steps, origin)


def _active(named_steps: list[Any]) -> list[Any]:
    """Samplers act only in training, and have no transform."""
    return [step for _, step in named_steps if hasattr(step, "transform") or is_a(step, "Pipeline")]


def _origins(step: Any, origin: np.ndarray) -> np.ndarray:
    """The original column behind each output of ``step``, given that behind each input."""
    # A subclass may do anything, so only scikit-learn's own classes are known by name.
    name = type(step).__name__ if type(step).__module__.startswith("sklearn.") else None
    if isinstance(step, str):
        return origin if step == "passthrough" else origin[:0]
    if name in _ONE_TO_ONE:
        return origin
    if name == "FrozenEstimator":
        return _origins(step.estimator, origin)
    if name == "FunctionTransformer" and _is_element_wise(step.func):
        return origin
    if name == "Pipeline":
        return _through(_active(step.steps), origin)
    if name == "FeatureUnion":
        return np.concatenate([_origins(part, origin) for _, part in step.transformer_list])
    if name == "ColumnTransformer":
        return np.concatenate(
            [_branch_origins(step, key, part, origin) for key, part, _ in step.transformers_]
        )
    if name and is_a(step, "SelectorMixin"):
        return origin[step.get_support()]
    if name == "OneHotEncoder":
        return np.repeat(origin, step._n_features_outs)
    if name == "KBinsDiscretizer":
        return origin if step.encode == "ordinal" else np.repeat(origin, step.n_bins_)
    if name in ("SplineTransformer", "TargetEncoder"):
        return np.repeat(origin, len(step.get_feature_names_out()) // len(origin))
    if name == "MissingIndicator":
        return origin[step.features_]
    if name == "SimpleImputer":  # it drops the columns that were empty in training
        kept = origin if step.keep_empty_features else origin[step.statistics_ == step.statistics_]
        return (
            np.concatenate([kept, _origins(step.indicator_, origin)])
            if step.add_indicator
            else kept
        )
    raise _UnknownStep(type(step))


def _branch_origins(parent: Any, name: str, step: Any, origin: np.ndarray) -> np.ndarray:
    given, place = origin[parent._transformer_to_input_indices[name]], parent.output_indices_[name]
    if place.stop == place.start or len(set(given)) == 1:  # one column has none to mix with
        return np.repeat(given[:1], place.stop - place.start)
    return _origins(step, given)


def _is_element_wise(function: Any) -> bool:
    return function is None or (
        isinstance(function, np.ufunc) and function.nin == 1 and not function.signature
    )
