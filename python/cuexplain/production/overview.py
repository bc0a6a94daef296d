"""What holds for the model as a whole: typical values, and importances that need no explainer."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from cuexplain.core.device import to_host
from cuexplain.data.background import Background, as_background, sample
from cuexplain.data.players import Players
from cuexplain.data.schema import Schema
from cuexplain.data.table import Table, as_table
from cuexplain.explain.base import BaseExplainer
from cuexplain.models.ensemble import Ensemble
from cuexplain.production.rows import json_value
from cuexplain.production.values import shap_values

_SWAPPED_ROWS = 64
_REFERENCE_ROWS = 100  # explained for the global importances
_MOST_SWAPPED = 2000  # players; each costs a call to the model when the pipeline is made
_log = logging.getLogger("cuexplain")


class Overview:
    """Typical values, and each column's share in the model. Columns are in the model's order."""

    def __init__(self, explainer: BaseExplainer, reference: Any) -> None:
        self._trees: Any = explainer.adapter.structure() if explainer.method == "tree" else None
        self._reference: Any = (
            explainer.background if reference is None else as_background(reference)
        )
        self.rows: Any = self._reference and explainer.features.align(
            self._reference.table, "the reference"
        )
        self._coded = set(self._trees.inputs.levels if self._trees else ())
        self._typical: dict[int, Any] = {}
        self.importances = self._importances(explainer, reference is not None)

    def typical(self, column: int) -> tuple[Any, bool]:
        if self._reference is None:
            return None, False
        if column not in self._typical:
            value, is_category = typical_value(
                self.rows.table, self._reference.weights, column, self._coded
            )
            self._typical[column] = json_value(value), is_category
        return self._typical[column]  # type: ignore[no-any-return]

    def _importances(self, explainer: BaseExplainer, is_reference_given: bool) -> list[float]:
        """Each column's share, worked out now because a fallback has no time for it."""
        rows = self.rows
        if is_reference_given:
            values = shap_values(explainer, as_table(sample(rows.table, _REFERENCE_ROWS)))
            totals = np.zeros(rows.table.n_columns)
            totals[rows.players.first_columns] = abs(values).sum(axis=(0, 2))
        elif self._trees and self._trees.has_cover:
            totals = split_importances(self._trees)
        else:
            if len(rows.players) > _MOST_SWAPPED:
                return []
            try:
                totals = swap_importances(
                    lambda table: explainer.outputs(explainer.features.align(table)),
                    self._reference,
                    rows.table,
                    rows.players,
                )
            except Exception:  # a model that is down for now must not stop a service from starting
                _log.warning("Fallbacks will have no global importances.", exc_info=True)
                return []
        return (totals / totals.sum()).tolist() if totals.any() else []


def typical_value(
    table: Table, weights: np.ndarray, position: int, coded: Collection[int]
) -> tuple[Any, bool]:
    """A column's weighted median, or its commonest value if it has no order; and which it is."""
    table = table.select([position]).on_host()
    schema = Schema.of(table)
    numbers = schema.encode(table)[:, 0]
    known = (numbers == numbers) & (weights > 0)
    if not known.any():
        return None, False
    distinct, which = np.unique(numbers[known], return_inverse=True)
    shares, field = np.bincount(which, weights[known]), schema.fields[0]
    if field.is_categorical or position in coded:
        return field.value(distinct[shares.argmax()]), True
    half = shares.sum() / 2
    lower, upper = distinct[np.searchsorted(shares.cumsum(), [half - 1e-12, half + 1e-12])]
    return field.value((float(lower) + float(upper)) / 2), False


def split_importances(ensemble: Ensemble) -> np.ndarray:
    """How far each column's splits move the expected output, weighted by the data they see."""
    nodes = ensemble.nodes
    first = np.repeat(nodes.starts[:-1], np.diff(nodes.starts))
    left, right = first + nodes.left, first + nodes.right
    levels, level = [], nodes.starts[:-1]
    while len(level := level[nodes.left[level] >= 0]):
        levels.append(level)
        level = np.concatenate([left[level], right[level]])
    mean, totals = nodes.value.copy(), np.zeros(ensemble.inputs.n_columns)
    column = ensemble.inputs.feature_column
    for splits in reversed(levels):
        on_left, on_right = nodes.cover[left[splits]], nodes.cover[right[splits]]
        share = on_left / np.maximum(on_left + on_right, 1e-300)
        gap = mean[left[splits]] - mean[right[splits]]
        mean[splits] = mean[right[splits]] + share[:, None] * gap
        reach = (on_left + on_right) / np.maximum(nodes.cover[first[splits]], 1e-300)
        moved = reach * share * (1 - share) * abs(gap).sum(axis=1)
        totals += np.bincount(column[nodes.feature[splits]], moved, len(totals))
    return totals


def swap_importances(
    predict: Callable[[Table], np.ndarray], background: Background, table: Table, players: Players
) -> np.ndarray:
    """How far the output moves when a player takes another background row's values, at the
    player's first column.

    ``table`` is the background in the column order of ``players``.
    """
    rng = np.random.default_rng(0)
    chosen = rng.permutation(np.flatnonzero(background.weights))[:_SWAPPED_ROWS]
    table, weights = table.rows(chosen), background.weights[chosen]
    schema = Schema.of(table)
    rows = to_host(schema.encode(table))
    others = np.roll(rows, 1, axis=0)
    before, totals = predict(table), np.zeros(table.n_columns)
    first_columns = players.first_columns
    for player in np.unique(players.of_column[(rows != others).any(axis=0)]):
        mixed = as_table(schema.decode(np.where(players.of_column == player, others, rows)))
        totals[first_columns[player]] = weights @ abs(predict(mixed) - before).sum(axis=1)
    return totals
