"""What holds for the model as a whole: typical values, and importances that need no explainer."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from cuexplain.core.device import to_host
from cuexplain.data.background import Background
from cuexplain.data.players import Players
from cuexplain.data.schema import Schema
from cuexplain.data.table import Table, as_table
from cuexplain.models.ensemble import Ensemble

_SWAPPED_ROWS = 64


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
