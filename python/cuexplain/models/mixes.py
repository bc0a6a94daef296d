"""What features of several players become when some of those take a background row's values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from cuexplain.core.batching import CELLS, batches
from cuexplain.core.device import to_host
from cuexplain.core.errors import InputError, InputTypeError
from cuexplain.data.schema import Schema
from cuexplain.data.table import Table, as_table
from cuexplain.models.containers import PoolTable
from cuexplain.models.inputs import CellError, Inputs

_CANDIDATES = 32  # random coalitions from which each next one is picked


def shared_by_several(
    columns_of: Mapping[int, Sequence[int]], player_of_column: np.ndarray
) -> dict[int, tuple[int, ...]]:
    """The players of each feature that has several, given its columns."""
    players = {
        f: sorted(set(player_of_column[list(own)].tolist())) for f, own in columns_of.items()
    }
    return {feature: tuple(own) for feature, own in players.items() if len(own) > 1}


class Mixes:
    """In mix ``m`` of a feature, its ``i``-th player is known if bit ``i`` of ``m`` is set.

    The first and the last mix are the two rows themselves, and are left out.

    Attributes
    ----------
    blocks
        The features, by their number of players.
    n_mixes
        How many mixes all the features have.
    """

    def __init__(
        self,
        inputs: Inputs,
        players_of: Mapping[int, Sequence[int]],
        player_of_column: np.ndarray,
        background: Table,
    ) -> None:
        features, background = np.array(list(players_of)), _with_values(background)
        sizes = np.array([len(players) for players in players_of.values()])
        self.blocks = [features[sizes == size] for size in np.unique(sizes)]
        self.n_mixes = int(((1 << sizes) - 2).sum())
        arguments = (players_of, player_of_column, background)
        self._values = inputs.mixer(*arguments) or _MixedRows(inputs, self.blocks, *arguments)

    def values(self, table: Table, background_rows: slice) -> Iterator[np.ndarray]:
        """For each block, (features, mixes, rows, background rows)."""
        return self._values(_with_values(table), background_rows, self.blocks)


class _MixedRows:
    """Gives the model's inputs rows that are mixed. One serves all the features of a block, so few
    are needed however many those are."""

    def __init__(
        self,
        inputs: Inputs,
        blocks: Sequence[np.ndarray],
        players_of: Mapping[int, Sequence[int]],
        player_of_column: np.ndarray,
        background: Table,
    ) -> None:
        self._inputs, self._schema = inputs, Schema.of(background)
        self._background, self._designs = self._schema.encode(background), []
        for features in blocks:
            sets = np.array([players_of[feature] for feature in features])
            known, shown_by = _cover(sets, int(player_of_column.max()) + 1)
            self._designs.append((known[:, player_of_column], shown_by))

    def __call__(self, table: Table, others: slice, blocks: Sequence[np.ndarray]) -> Iterator[Any]:
        schema = self._schema.widened(table)
        own, other = (
            schema.encode(table).T[:, None, :, None],
            self._background[others].T[:, None, None],
        )
        pairs = (own.shape[2], other.shape[3])
        for features, (masks, shown_by) in zip(blocks, self._designs, strict=True):
            values = np.empty((*shown_by.shape, *pairs))
            width = table.n_columns + len(features) + self._inputs.extra_columns
            for some in batches(len(masks), CELLS // (pairs[0] * pairs[1] * width)):
                mixed = np.where(masks[some].T[:, :, None, None], own, other)
                matrix, places = self._matrix(
                    schema.decode(mixed.reshape(len(own), -1).T), features
                )
                feature, mix = np.nonzero((shown_by >= some.start) & (shown_by < some.stop))
                found = matrix.reshape(-1, *pairs, matrix.shape[1])
                values[feature, mix] = found[
                    shown_by[feature, mix] - some.start, ..., places[feature]
                ]
            yield values

    def _matrix(self, rows: Any, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        try:
            matrix, places = self._inputs.matrix(as_table(rows), features)
        except CellError as error:
            fault = f"The model rejects a mix of a row and a background row. {error.fault}"
            raise InputError(fault) from error
        return to_host(matrix), places


def _with_values(table: Table) -> Table:
    if isinstance(table, PoolTable):
        raise InputTypeError(
            "This model combines columns, so rows must be mixed with the background's, but a Pool "
            "with categories does not give its values back. Pass the table that it was made from."
        )
    return table.on_host()


def _cover(sets: np.ndarray, n_players: int) -> tuple[np.ndarray, np.ndarray]:
    """Few coalitions (coalitions, players), and which of them shows each set's mixes but the first
    and the last. Greedy choice needs about ``2**size * log(sets)``; the seed changes no value."""
    random, bits = np.random.default_rng(0), 1 << np.arange(sets.shape[1])
    shown_by = np.full((len(sets), 1 << sets.shape[1]), -1)
    shown_by[:, [0, -1]] = 0
    chosen: list[np.ndarray] = []
    open_sets = np.arange(len(sets))
    while len(open_sets := open_sets[(shown_by[open_sets] < 0).any(axis=1)]):
        candidates = random.random((_CANDIDATES, n_players)) < 0.5
        candidates[:, sets[open_sets[0]]] = shown_by[open_sets[0]].argmin() & bits > 0
        mixes = candidates[:, sets[open_sets]] @ bits
        is_new = shown_by[open_sets, mixes] < 0
        best = is_new.sum(axis=1).argmax()
        shown_by[open_sets[is_new[best]], mixes[best, is_new[best]]] = len(chosen)
        chosen.append(candidates[best])
    return np.array(chosen), shown_by[:, 1:-1]
