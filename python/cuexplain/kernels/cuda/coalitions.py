"""A model's margins under coalitions, on a GPU. See the CPU twin for the arguments."""

from __future__ import annotations

from cuexplain.core.device import Array, Device, cupy
from cuexplain.kernels.cuda.launch import blocks_for, launch
from cuexplain.kernels.trees import Trees

__all__ = ["coalition_margins"]

_BLOCK = 128


def coalition_margins(
    trees: Trees,
    slot_player: Array,
    ranks: tuple[Array, Array],
    terms: tuple[Array, Array],
    intercept: Array,
    games: tuple[Array, Array, Array],
    members: Array,
    n_pairs: int,
) -> Array:
    trees = trees.on(Device.of(members))
    (n_games, n_players), n_margins = games[2].shape, len(intercept)
    margins = cupy().empty((n_margins, n_games, 2, n_pairs))
    model = (trees.splits, trees.category_bits, trees.starts, trees.output, len(trees.output))
    rows = (*ranks, ranks[0].shape[1], *terms, terms[0].shape[2], intercept, n_margins)
    design = (*games, n_games, n_players, members, members.shape[1], n_pairs)
    grid = blocks_for(n_games * 2 * n_pairs, _BLOCK)
    arguments = (*model, slot_player, *rows, *design, margins)
    launch("coalitions.cu", "coalition_margins", grid, _BLOCK, arguments)
    return margins
