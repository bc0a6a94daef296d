"""Where each slot of a kernel's compact result goes in a row of the user's result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cuexplain.kernels.nodes import starts_of
from cuexplain.kernels.resident import Resident


@dataclass
class Layout(Resident):
    """Cell ``cells[c]`` of a flat row is the sum of ``signs * slots`` over ``starts[c:c + 2]``.

    The output runs fastest in a flat row. Cells that are not listed are never touched. A slot's
    signs are 1 or -1, divided by the number of players or pairs that share it.
    """

    cells: np.ndarray
    starts: np.ndarray
    slots: np.ndarray
    signs: np.ndarray


@dataclass
class Sharing:
    """The trees' player ``p`` stands for the result's ``players[starts[p]:starts[p + 1]]``."""

    starts: np.ndarray
    players: np.ndarray

    @staticmethod
    def among(n_players: int, sets: Sequence[Sequence[int]] = ()) -> Sharing:
        """Each of ``n_players`` stands for itself, and one more player for each of ``sets``."""
        sizes = np.concatenate([np.ones(n_players), list(map(len, sets))])
        return Sharing(starts_of(sizes), np.concatenate([np.arange(n_players), *sets]))

    def sizes(self, owners: np.ndarray) -> np.ndarray:
        return self.starts[owners + 1] - self.starts[owners]  # type: ignore[no-any-return]

    def expand(self, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each player that one of ``owners`` stands for: that one's position, and itself."""
        sizes = self.sizes(owners)
        which = np.repeat(np.arange(len(owners)), sizes)
        shift = self.starts[owners] - starts_of(sizes)[:-1]
        return which, self.players[np.arange(len(which)) + shift[which]]

    def expand_pairs(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, ...]:
        """As :meth:`expand`, with each player of ``first[i]`` beside each of ``second[i]``."""
        outer, i = self.expand(first)
        inner, j = self.expand(second[outer])
        return outer[inner], i[inner], j


def plan_layout(
    player: np.ndarray,
    output: np.ndarray,
    shape: tuple[int, int],
    members: np.ndarray | None = None,
    last_is_complement: bool = False,
    sharing: Sharing | None = None,
) -> Layout:
    """The layout of slots with these players and outputs, in rows of ``shape`` (players, outputs).

    With the ``members`` of pair slots, rows are (players, players, outputs): a pair fills both of
    its cells, and is taken from both diagonal cells so that each line sums to a Shapley value.
    If the outputs have a constant sum, the last one's values are minus the sum of the others'.
    With ``sharing``, what a player or a pair gets is split evenly among those that it stands for.
    """
    n_players, n_outputs = shape
    sharing = sharing or Sharing.among(n_players)
    if members is None:
        slots, places = sharing.expand(player)
        signs = 1 / sharing.sizes(player)[slots]
    else:
        first, second = player[members].T
        slots, i, j = sharing.expand_pairs(first, second)
        is_kept = (first == second)[slots] == (i == j)
        slots, i, j = slots[is_kept], i[is_kept], j[is_kept]
        shares = 1 / (sharing.sizes(first) * np.where(first == second, 1, sharing.sizes(second)))
        mixed, a, b = slots[i != j], i[i != j], j[i != j]
        places = np.concatenate([i, b, a, b]) * n_players + np.concatenate([j, a, a, b])
        signs = np.repeat([1.0, -1.0], [len(i) + len(mixed), 2 * len(mixed)])
        slots = np.concatenate([slots, mixed, mixed, mixed])
        signs, output = signs * shares[slots], output[members[:, 0]]
    output = output[slots]
    cells = places * n_outputs + output
    if last_is_complement:
        cells = np.concatenate([cells, places * n_outputs + n_outputs - 1])
        slots, signs = np.tile(slots, 2), np.concatenate([signs, -signs])
    order = np.lexsort((slots, cells))
    distinct, starts = np.unique(cells[order], return_index=True)
    return Layout(distinct, np.append(starts, len(cells)), slots[order], signs[order])
