"""Where each slot of a kernel's compact result goes in a row of the user's result."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cuexplain.kernels.resident import Resident


@dataclass
class Layout(Resident):
    """Cell ``cells[c]`` of a flat row is the sum of ``signs * slots`` over ``starts[c:c + 2]``.

    The output runs fastest in a flat row. Cells that are not listed are never touched.
    """

    cells: np.ndarray
    starts: np.ndarray
    slots: np.ndarray
    signs: np.ndarray


def plan_layout(
    player: np.ndarray,
    output: np.ndarray,
    shape: tuple[int, int],
    members: np.ndarray | None = None,
    last_is_complement: bool = False,
) -> Layout:
    """The layout of slots with these players and outputs, in rows of ``shape`` (players, outputs).

    With the ``members`` of pair slots, rows are (players, players, outputs): a pair fills both of
    its cells, and is taken from both diagonal cells so that each line sums to a Shapley value.
    If the outputs have a constant sum, the last one's values are minus the sum of the others'.
    """
    n_players, n_outputs = shape
    if members is None:
        slots, places, signs = np.arange(len(player)), player, np.ones(len(player))
    else:
        i, j = player[members].T
        mixed = np.flatnonzero(i != j)
        slots = np.concatenate([np.arange(len(i)), mixed, mixed, mixed])
        a, b = i[mixed], j[mixed]
        places = np.concatenate([i, b, a, b]) * n_players + np.concatenate([j, a, a, b])
        signs = np.repeat([1.0, -1.0], [len(i) + len(mixed), 2 * len(mixed)])
        output = output[members[slots, 0]]
    cells = places * n_outputs + output
    if last_is_complement:
        cells = np.concatenate([cells, places * n_outputs + n_outputs - 1])
        slots, signs = np.tile(slots, 2), np.concatenate([signs, -signs])
    order = np.lexsort((slots, cells))
    distinct, starts = np.unique(cells[order], return_index=True)
    return Layout(distinct, np.append(starts, len(cells)), slots[order], signs[order])
