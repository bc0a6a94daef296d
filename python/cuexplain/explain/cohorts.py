"""An explanation split into groups of rows."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from cuexplain.core import wording
from cuexplain.core.errors import InputError, check_count
from cuexplain.data.columns import from_array
from cuexplain.data.rows import per_row
from cuexplain.data.schema import Field

if TYPE_CHECKING:
    from cuexplain.explain.explanation import Explanation

_LEVELS_TRIED = 10  # of a category, the commonest first
_FOR_EACH = ("abs", "mean", "sum", "max", "min", "percentile", "sample", "flip", "identity")


class Cohorts(dict[Any, "Explanation"]):
    """Explanations by label. ``abs``, ``mean``, ``max`` and the like apply to each."""

    @property
    def cohorts(self) -> Cohorts:
        return self

    def _each(self, step: Callable[[Any], Any]) -> Cohorts:
        return Cohorts({label: step(part) for label, part in self.items()})

    def __getattr__(self, name: str) -> Any:
        if name not in _FOR_EACH:
            raise AttributeError(f"Cohorts have no {name!r}. Pick one first: cohorts[label].{name}")
        if name in ("abs", "flip", "identity"):
            return self._each(lambda part: getattr(part, name))
        return lambda *a, **k: self._each(lambda part: getattr(part, name)(*a, **k))

    def __getitem__(self, key: Any) -> Any:
        """One cohort by its label, or a slice of each."""
        is_slice = isinstance(key, slice) or (
            isinstance(key, tuple) and any(isinstance(k, slice) or k is ... for k in key)
        )
        return self._each(lambda part: part[key]) if is_slice else super().__getitem__(key)


def split(explanation: Explanation, by: Any) -> Cohorts:
    if explanation.axes[:1] != ("row",):
        raise InputError("Cohorts are groups of rows. Pass an explanation of many rows.")
    if isinstance(by, numbers.Integral):
        found = _by_tree(explanation.to_host(), check_count("cohorts", by))
        return Cohorts({label: explanation[rows] for label, rows in found.items()})
    column = from_array(per_row(by, len(explanation), "cohorts"), "cohorts").with_levels()
    assert column.levels is not None
    levels = column.levels
    codes = sorted(range(len(levels)), key=lambda c: (isinstance(levels[c], str), levels[c]))
    parts = {levels[code]: explanation[column.values == code] for code in codes}
    if (column.values < 0).any():
        parts[None] = explanation[column.values < 0]
    return Cohorts(parts)


def _by_tree(e: Explanation, count: int) -> dict[str, np.ndarray]:
    """The leaves of a regression tree from the data to the values, named by their conditions."""
    from sklearn.tree import DecisionTreeRegressor

    if e.encoded is None or "feature" not in e.axes or "position" in e.axes:
        raise InputError("Finding cohorts needs the features' values. Pass a label for each row.")
    if count == 1:
        return {"all rows": np.arange(len(e))}
    data = e.encoded.toarray() if hasattr(e.encoded, "toarray") else e.encoded
    fields = e.fields or (Field("float"),) * data.shape[1]
    # Each input of the tree is a feature and either a level to match or the values by rank.
    inputs: list[tuple[int, float | np.ndarray]] = []
    columns = []
    for position, (field, cells) in enumerate(zip(fields, data.T, strict=True)):
        distinct, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
        if field.has_order:
            inputs.append((position, distinct))
            columns.append(np.where(np.isnan(cells), np.nan, np.searchsorted(distinct, cells)))
        for level in distinct[np.argsort(-counts)[: 0 if field.has_order else _LEVELS_TRIED]]:
            inputs.append((position, level))
            columns.append(cells == level)
    matrix = np.array(columns, np.float32).T
    model = DecisionTreeRegressor(max_leaf_nodes=count, random_state=0)
    tree = model.fit(matrix, e.values.reshape(len(e), -1)).tree_
    leaf_of_row = model.apply(matrix)

    def leaves(node: int, conditions: list[str]) -> dict[str, np.ndarray]:
        if tree.children_left[node] < 0:
            return {" & ".join(conditions) or "all rows": np.flatnonzero(leaf_of_row == node)}
        position, points = inputs[tree.feature[node]]
        sides = _sides(e.feature_names[position], fields[position], points, tree.threshold[node])
        if np.isnan(matrix[:, tree.feature[node]]).any() and np.isfinite(tree.threshold[node]):
            sides[not tree.missing_go_to_left[node]] += " or missing"
        left = leaves(tree.children_left[node], [*conditions, sides[0]])
        return left | leaves(tree.children_right[node], [*conditions, sides[1]])

    return leaves(0, [])


def _sides(name: str, field: Field, points: Any, threshold: float) -> list[str]:
    if not np.isfinite(threshold):
        return [f"{name} is known", f"{name} is missing"]
    if not np.ndim(points):
        return [f"{name} {sign} {wording.cell(field.value(points))}" for sign in ("!=", "=")]
    below, above = points[int(threshold) : int(threshold) + 2]
    is_number = field.levels is None and field.time_dtype is None
    cut = wording.cell(field.value((below + above) / 2 if is_number else above))
    return [f"{name} < {cut}", f"{name} >= {cut}"]
