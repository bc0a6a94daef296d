"""What features of several players become when some of those take a background row's values."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cuexplain.core.batching import MIB, batches
from cuexplain.core.errors import InputError, InputTypeError
from cuexplain.data.schema import Schema
from cuexplain.data.table import Table, as_table
from cuexplain.kernels.nodes import starts_of
from cuexplain.models.containers import PoolTable
from cuexplain.models.inputs import CellError

_BATCH_BYTES = 16 * MIB
_CANDIDATES = 32  # random coalitions from which each next one is picked

# Gives (rows, features) for a table and the numbers of some features.
Evaluate = Callable[[Table, np.ndarray], np.ndarray]


def shared_by_several(
    columns_of: Mapping[int, Sequence[int]], player_of_column: np.ndarray
) -> dict[int, tuple[int, ...]]:
    """The players of each feature that has several, given its columns."""
    players = {
        f: sorted(set(player_of_column[list(own)].tolist())) for f, own in columns_of.items()
    }
    return {feature: tuple(own) for feature, own in players.items() if len(own) > 1}


@dataclass
class _Design:
    """Coalitions that between them show every mix of some features. Line ``lines[i]`` is feature
    ``features[feature[i]]`` under coalition ``coalition[i]``."""

    features: np.ndarray
    masks: np.ndarray  # (coalitions, columns)
    lines: np.ndarray
    coalition: np.ndarray
    feature: np.ndarray


class Mixes:
    """In mix ``m`` of a feature, its ``i``-th player is known if bit ``i`` of ``m`` is set.

    Each mix but the first and the last, which are the two rows themselves, has a *line*. One
    mixed row serves all the features of one size, so few are needed however many those are.

    Attributes
    ----------
    first_line
        For each feature, the line of its mix 1.
    """

    def __init__(
        self,
        players_of: Mapping[int, Sequence[int]],
        player_of_column: np.ndarray,
        background: Table,
    ) -> None:
        self._schema = Schema.of(_with_values(background))
        self._background = self._schema.encode(background.on_host())
        features = np.array(list(players_of))
        sizes = np.array([len(players) for players in players_of.values()])
        starts = starts_of((1 << sizes) - 2)
        self.first_line = dict(zip(players_of, starts.tolist(), strict=False))
        self.n_lines, self._designs = int(starts[-1]), []
        for size in np.unique(sizes):
            own = features[sizes == size]
            sets = np.array([players_of[feature] for feature in own])
            known, shown_by = _cover(sets, int(player_of_column.max()) + 1)
            feature, mix = np.indices(shown_by.shape).reshape(2, -1)
            lines = starts[:-1][sizes == size][feature] + mix
            masks = known[:, player_of_column]
            self._designs.append(_Design(own, masks, lines, shown_by.ravel(), feature))

    @property
    def n_coalitions(self) -> int:
        """How many mixed rows each pair of rows needs."""
        return sum(len(design.masks) for design in self._designs)

    def fill(
        self, table: Table, background_rows: slice, evaluate: Evaluate, out: np.ndarray
    ) -> None:
        """Write the lines of the rows of ``table`` to ``out`` (rows, lines, background rows)."""
        table = _with_values(table)
        schema = self._schema.widened(table)
        rows, background = schema.encode(table), self._background[background_rows]
        pairs = (len(rows), len(background))
        for design in self._designs:
            coalition_bytes = 8 * pairs[0] * pairs[1] * (table.n_columns + len(design.features))
            for some in batches(len(design.masks), _BATCH_BYTES // coalition_bytes):
                masks = design.masks[some].T[:, :, None, None]
                mixed = np.where(masks, rows.T[:, None, :, None], background.T[:, None, None])
                mixed = as_table(schema.decode(mixed.reshape(table.n_columns, -1).T))
                try:
                    found = evaluate(mixed, design.features)
                except CellError as error:
                    raise InputError(
                        f"The model rejects a mix of a row and a background row. {error.fault}"
                    ) from error
                found = found.T.reshape(len(design.features), -1, *pairs)
                shown = (design.coalition >= some.start) & (design.coalition < some.stop)
                lines = found[design.feature[shown], design.coalition[shown] - some.start]
                out[:, design.lines[shown]] = lines.swapaxes(0, 1)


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
