"""Slots for interaction values: one for each pair of players that share a path."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cuexplain.kernels.jit import jit
from cuexplain.kernels.nodes import starts_of
from cuexplain.kernels.resident import Resident
from cuexplain.kernels.trees import Trees


@dataclass
class Pairs(Resident):
    """For split ``i`` and each position ``j`` on its path, entry ``starts[i] + j`` has the ``slot``
    of that player's pair with the split's own, and the last ``edge`` on that player.

    A player paired with itself holds its whole Shapley value.
    """

    starts: np.ndarray
    slot: np.ndarray
    edge: np.ndarray
    members: np.ndarray  # (pair slots, 2): the two slots of ``Trees`` in each


def list_pairs(trees: Trees) -> Pairs:
    splits = trees.splits
    starts = starts_of(np.maximum(splits["known"], splits["position"] + 1))
    keys, edge = np.empty(starts[-1], np.int64), np.zeros(starts[-1], np.uint32)
    _list_partners(splits, starts, trees.n_slots, keys, edge, np.empty(trees.depth, np.int64))
    distinct = np.unique(keys)
    members = np.stack(np.divmod(distinct, max(trees.n_slots, 1)), axis=1)
    return Pairs(starts, np.searchsorted(distinct, keys).astype(np.uint32), edge, members)


@jit(_nrt=False)
def _list_partners(
    splits: np.ndarray,
    starts: np.ndarray,
    n_slots: int,
    keys: np.ndarray,
    edge: np.ndarray,
    path: np.ndarray,
) -> None:
    for i in range(len(splits)):
        own, depth = np.int64(splits[i].slot), splits[i].edge // 2
        path[depth] = i
        keys[starts[i] + splits[i].position] = own * n_slots + own
        for level in range(depth):
            above = splits[path[level]]
            other = np.int64(above.slot)
            keys[starts[i] + above.position] = min(own, other) * n_slots + max(own, other)
            edge[starts[i] + above.position] = splits[path[level + 1]].edge
