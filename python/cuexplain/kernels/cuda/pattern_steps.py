"""The steps of cpp_kernels/patterns.cu.

Each split is one step, in pre-order. It is passed, looked up in its table, or weighed against its
list. A table's row that is longer than a group of cells takes a step for each further group.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cuexplain.kernels.cuda.programs import ADDITIONS, STEP, Lines, Program, put_step
from cuexplain.kernels.jit import jit
from cuexplain.kernels.nodes import starts_of
from cuexplain.kernels.pairs import Pairs
from cuexplain.kernels.patterns import Piece
from cuexplain.kernels.resident import Resident
from cuexplain.kernels.trees import LEAF, Trees

PASS, LOOK_UP, LOOK_UP_MORE, WEIGH, EMPTY = range(5)
GROUP = 8
_ENTRIES_FOR_AN_ADDITION = 8  # most of a list clashes with any one row


@dataclass
class Owners(Resident):
    """Where a piece's credit goes. Position ``j`` of its split ``i`` has the line
    ``lines[owners[starts[i] + j]]``; its pair with an earlier position ``k`` is ``k`` further on.
    """

    starts: np.ndarray
    owners: np.ndarray
    lines: np.ndarray


def list_steps(
    trees: Trees, piece: Piece, pairs: Pairs | None, lines: Lines, is_float32: bool
) -> tuple[Program, Owners]:
    roots = trees.starts[piece.trees.start : piece.trees.stop + 1]
    first, last = roots[0], roots[-1]
    splits = trees.splits[first:last]
    players = np.maximum(splits["known"], splits["position"] + np.int64(1))
    players *= splits["right_kind"] == LEAF
    if pairs is None:
        cells, entry, slots = players, np.arange(len(splits)), splits["slot"].copy()
    else:
        cells, entry = players * (players + 1) // 2, pairs.starts[first:last] - pairs.starts[first]
        slots = pairs.slot[pairs.starts[first] : pairs.starts[last]]
    groups = np.where(piece.table_cells > 0, -(-cells // GROUP), 0)
    additions = np.where(groups > 0, 1, piece.capacity // _ENTRIES_FOR_AN_ADDITION + 1) * is_float32

    owner_starts = starts_of(players)
    owners = np.empty(owner_starts[-1], np.int64)
    # Room for the worst case. Pages that stay unwritten are never mapped.
    steps = np.empty(len(splits) + groups.sum() + cells.sum() * is_float32, STEP)
    step_starts = np.zeros(len(trees.starts), np.int64)
    _list_steps(
        (splits, roots - first, first, groups, additions),
        (entry, slots, lines.of_slot, pairs is not None),
        (owner_starts, owners, steps, step_starts[piece.trees.start :]),
        np.empty(trees.depth, np.int64),
    )
    tree = np.arange(piece.trees.start, piece.trees.stop)
    program = lines.program(trees, tree, trees.output[tree], steps, step_starts)
    return program, Owners(owner_starts, owners, lines.of_slot[slots].astype(np.uint32))


@jit
def _list_steps(trees: tuple, targets: tuple, results: tuple, path: np.ndarray) -> None:
    splits, roots, first, groups, additions = trees
    entry, slots, line_of, with_pairs = targets
    owner_starts, owners, steps, step_starts = results
    added, n = np.zeros(len(line_of), np.int64), 0
    for tree in range(len(roots) - 1):
        for i in range(roots[tree], roots[tree + 1]):
            split, players = splits[i], owner_starts[i + 1] - owner_starts[i]
            if split.position == split.known:
                path[split.position] = entry[i]
            action = LOOK_UP if groups[i] else WEIGH if players else PASS
            n = put_step(steps, n, action, first + i, 0, first + min(i + 1, roots[tree + 1] - 1))
            for group in range(1, groups[i]):
                n = put_step(steps, n, LOOK_UP_MORE, first + i, group, first + i)
            for j in range(players):
                owners[owner_starts[i] + j] = path[j]
                for k in range((j + 1 if with_pairs else 1) if additions[i] else 0):
                    slot = slots[path[j] + k]
                    added[slot] += additions[i]
                    if added[slot] >= ADDITIONS:
                        added[slot] = 0
                        n = put_step(steps, n, EMPTY, first + i, line_of[slot], first + i)
        step_starts[tree + 1] = n
