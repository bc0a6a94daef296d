"""Chooses the bottom subtrees that get a table, by what each choice would cost.

Values are sums over leaves, so a tree may be cut anywhere. All that a subtree's leaves give a row
follows from the row's *key*: a bit for each player above, set if the row fails one of its splits,
and a bit for each distinct test inside. An oblivious tree has one test a level, so it fits whole.

Costs are in processor cycles for one row. They were fitted on Zen 3 with AVX2, and only decide
which of several exact methods runs.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cuexplain.kernels.cpu.chunks import CHUNK_BYTES
from cuexplain.kernels.cpu.simd import BLOCK, inlined, kernel
from cuexplain.kernels.jit import OptionalKernels
from cuexplain.kernels.pairs import Pairs
from cuexplain.kernels.quadrature import Weighting, count_points
from cuexplain.kernels.trees import LEAF, Trees

MOST_BITS = 14  # of a key
MOST_LEVELS = 64  # above a subtree; each one copies its path
GROWTH = 2  # sharing columns with other subtrees makes tables at most this many times larger
QUAD = 4  # a table's lines are whole vectors of this many float64

LOAD_CYCLES = 1.0  # to add one vector of a line
TRANSPOSE_CYCLES = 2.0  # to hand one vector of sums to its slots
_SUBTREE_CYCLES = 1.0
_TEST_CYCLES = 0.1
_MISS_CYCLES = 8.0  # for a vector's first use in a chunk of rows
_CACHED_CELLS = 5000  # a table this large makes each load cost double
_SLOWEST_LOAD = 6.0
_WRITE_CYCLES = 12.0  # for each cell of a table, most of it to map fresh memory
_SETUP_CYCLES = 200.0  # for each split in or above a subtree
_LEAF_CYCLES = 7.0  # to reach a list
_ENTRY_CYCLES = 0.08  # to test one entry of a list
_SURVIVOR_CYCLES = 7.0  # to weigh one that passes
_PASS_CYCLES = 20.0  # for each slot, to go over the rows once more
_SWEEP_SCALE = 0.65 if BLOCK > 8 else 1.0  # AVX-512 speeds up the sweep more than the look-ups
_CYCLES_WORTH_A_SPLIT = 4000  # so that a search that finds nothing costs a few percent
_PLAN_CYCLES = 4e6  # of the Python behind any set of tables


class FillCost(NamedTuple):
    """Cycles to fill one line of a table."""

    split_above: float
    split_inside: float
    vector_inside: float  # for each split inside and each vector of the line


class Targets(NamedTuple):
    """Split ``i`` gives credit to ``slots[starts[i]:starts[i + 1]]``, of ``n_slots`` in all."""

    starts: np.ndarray
    slots: np.ndarray
    n_slots: int

    @staticmethod
    def of(trees: Trees, pairs: Pairs | None) -> Targets:
        if pairs is not None:
            return Targets(pairs.starts, pairs.slot, len(pairs.members))
        return Targets(np.arange(len(trees.splits) + 1), trees.splits["slot"].copy(), trees.n_slots)


@dataclass
class Cut:
    """Arrays by split. A subtree of ``size`` splits starts wherever that is not 0.

    A size of 1 at a split whose left child is no leaf stands for its right leaf alone.
    """

    size: np.ndarray
    cells: np.ndarray  # of the table that starts here
    is_tabled: np.ndarray  # whether a table has the split's leaves
    has_untabled: np.ndarray  # whether any leaf at or below the split has no table
    parent: np.ndarray
    cycles: np.ndarray  # at a root: for its whole tree

    def table_bytes(self, trees: Trees) -> np.ndarray:
        """The most that each tree's tables can take."""
        return np.add.reduceat(self.cells, trees.starts[:-1]) * 8 * GROWTH  # type: ignore[no-any-return]

    def drop(self, splits: np.ndarray) -> None:
        """Give up the tables of these splits, which must be whole trees."""
        self.size[splits] = self.cells[splits] = self.is_tabled[splits] = 0
        self.has_untabled[splits] = True


def repays_planning(trees: Trees, cycles: float, kernels: OptionalKernels) -> bool:
    """Whether to look for tables in a job that would take ``cycles`` without them."""
    if cycles < _PLAN_CYCLES or not kernels.are_due(cycles):
        return False
    splits, roots = trees.splits, trees.starts[:-1]
    forks = roots[splits["right_kind"][roots] != LEAF]
    # Oblivious trees repay their few tables sooner.
    is_alike = splits["feature"][forks + 1] == splits["feature"][splits["right"][forks]]
    return cycles >= _CYCLES_WORTH_A_SPLIT * len(splits) / (4 if is_alike.all() else 1)


def cut_for_paths(
    trees: Trees, pairs: Pairs | None, n_rows: int, weighting: Weighting, dtype: Any, budget: int
) -> Cut:
    """Tables for the whole of each tree where they beat the sweep, and none for the others."""
    points = count_points(trees.players_on_path, weighting)
    split_cycles = (1.3 + 0.9 * points) * (1 if pairs is None else 2.5) * _SWEEP_SCALE
    typical = float(np.minimum(split_cycles, 15).mean())
    fill, sizes = FillCost(2 * typical, typical, 0.0), np.diff(trees.starts)
    cut = _cut_trees(trees, pairs, n_rows, fill, np.full(len(trees.splits), np.inf), budget)
    in_float32 = 0.65 if dtype == np.float32 else 1.0  # only the sweep gains from it
    gains = in_float32 * split_cycles * sizes - cut.cycles[trees.starts[:-1]]
    # Using both methods takes a second pass over the rows.
    second_pass = _PASS_CYCLES * (trees.n_slots if pairs is None else len(pairs.members))
    only_tables, both = gains.sum(), gains[gains > 0].sum() - second_pass
    if max(only_tables, both) * n_rows < _PLAN_CYCLES:
        cut.drop(np.ones(len(trees.splits), bool))
    elif both > only_tables:
        cut.drop(np.repeat(gains <= 0, sizes))
    return cut


def list_cycles(trees: Trees, n_background: int, with_pairs: bool, is_merged: bool) -> np.ndarray:
    """For each split, what its own leaves cost a row that is weighed against their list."""
    costs, chances = np.empty(len(trees.splits)), np.ones((2 * trees.depth + 2, 2))
    _list_cycles(trees.splits, float(n_background), with_pairs, is_merged, chances, costs)
    return costs


@kernel
def _list_cycles(
    splits: np.ndarray,
    n_background: float,
    with_pairs: bool,
    is_merged: bool,
    chances: np.ndarray,
    costs: np.ndarray,
) -> None:
    """Supposes that rows fail players independently, as often as the training data did. An edge's
    ``chances`` are that two rows fail no player in common, and that they fail the same ones."""
    for index in range(len(splits)):
        split, costs[index] = splits[index], 0
        players, before = max(split.known, split.position + 1), max(split.cover, 0.01)
        mixes = chances[split.edge, 0] / (before * (2 - before))
        agrees = chances[split.edge, 1] / (1 - 2 * before * (1 - before))
        for side in range(2):
            cover = max(split.cover * (1 - split.share if side else split.share), 0.01)
            edge = (split.edge | 1) + 1 + side
            chances[edge, 0] = mixes * cover * (2 - cover)
            chances[edge, 1] = agrees * (1 - 2 * cover * (1 - cover))
            if (split.right_kind if side else split.left_kind) == LEAF:
                entries = 1 / (1 / n_background + is_merged * chances[edge, 1] / 3)
                survivor = _SURVIVOR_CYCLES + players * (1 + players * with_pairs) / 2
                costs[index] += _LEAF_CYCLES + entries * (
                    _ENTRY_CYCLES + chances[edge, 0] * survivor
                )


def cut_for_background(
    trees: Trees, pairs: Pairs | None, n_rows: int, terms: int, listed: np.ndarray, budget: int
) -> Cut:
    """Tables for the subtrees where they beat the lists, which cost ``listed`` for each term."""
    # Each leaf under a table first needs its credit for every set of failed players.
    players = np.minimum(np.arange(trees.players_on_path.max() + 1.0), MOST_BITS)
    per_set = 15 + 3 * players * (1 + players / 2 * (pairs is not None))
    splits, per_leaf = trees.splits, (400 + per_set * 2**players) / n_rows
    leaves = (splits["left_kind"] == LEAF).astype(np.uint8) + (splits["right_kind"] == LEAF)
    own_fill = leaves * per_leaf[np.maximum(splits["known"], splits["position"] + 1)]
    cut = _cut_trees(trees, pairs, n_rows, FillCost(1.0, 2.0, 2.5), listed - own_fill, budget)
    cut.cycles[trees.starts[:-1]] += np.add.reduceat(own_fill, trees.starts[:-1])
    if (listed.sum() - cut.cycles[trees.starts[:-1]].sum()) * n_rows * terms < _PLAN_CYCLES:
        cut.drop(np.ones(len(trees.splits), bool))
    return cut


def _cut_trees(
    trees: Trees,
    pairs: Pairs | None,
    n_rows: int,
    fill: FillCost,
    untabled: np.ndarray,
    budget: int,
) -> Cut:
    """The cheapest cut for ``n_rows`` in which no tree's tables take over ``budget`` bytes.

    ``untabled`` is the cost of each split's own leaves if they get no table.
    """
    count, targets = len(trees.splits), Targets.of(trees, pairs)
    row_bytes = 8 * targets.n_slots + 12 * len(trees.edges.features)
    rows = (float(n_rows), float(min(n_rows, CHUNK_BYTES / row_bytes)))
    bits = MOST_BITS
    while True:
        (size, cells), parent = np.zeros((2, count), np.int64), np.full(count, -1)
        is_tabled, has_untabled = np.zeros((2, count), bool)
        cut = Cut(size, cells, is_tabled, has_untabled, parent, np.zeros(count))
        scratch = (
            np.zeros(count, np.int64),
            np.zeros(targets.n_slots, np.int64),
            np.empty(MOST_BITS + 1, np.int64),
        )
        model = (trees.splits, trees.category_bits, targets.starts, targets.slots)
        _cut(model, (*rows, *fill), bits, untabled, scratch, tuple(vars(cut).values()))
        if cut.table_bytes(trees).max() <= budget:
            return cut
        bits -= 1


@inlined
def opposite(split: Any) -> tuple[Any, Any]:
    """The ``low`` and ``span`` of the test that sends every row the other way."""
    low, span = np.int64(split.low), np.int64(split.span)
    if split.words:
        return 1 - low, span
    return (low + span + 1) & 0xFFFFFFFF, 0xFFFFFFFE - span


@inlined
def find_test(
    splits: np.ndarray, bits: np.ndarray, index: int, seen: np.ndarray, count: int
) -> int:
    """Which of the splits ``seen[:count]`` parts the rows as this one does; ``count`` if none."""
    split = splits[index]
    low, span = opposite(split)
    for nth in range(count):
        other = splits[seen[nth]]
        if other.feature != split.feature or other.words != split.words:
            continue
        if split.words:
            is_same = split.words < 255  # a longer set does not record its length
            for word in range(split.words):
                is_same &= bits[split.span + word] == bits[other.span + word]
        else:
            is_same = other.low == split.low and other.span == split.span
            is_same |= other.low == low and other.span == span
        if is_same:
            return nth
    return count


@inlined
def _price(model: tuple, rates: tuple, root: int, size: int, most_bits: int, scratch: tuple) -> Any:
    """The cycles and the cells of one table; no cells if its key is too long."""
    splits, bits, starts, slots = model
    n_rows, chunk_rows, fill_above, fill_inside, fill_vector = rates
    _, stamps, seen = scratch
    known, level = np.int64(splits[root].known), splits[root].edge // 2
    if level > MOST_LEVELS:
        return np.inf, 0
    has_pairs = len(slots) > len(splits)
    columns, tests = 1 + (known * (known + 1) // 2 if has_pairs else known), np.int64(0)
    stamp = 2 * root + 1 + (size > 1)
    for index in range(root, root + size):
        if find_test(splits, bits, index, seen, tests) == tests:
            seen[tests] = index
            tests += 1
        if known + tests > most_bits:
            return np.inf, 0
        for entry in range(starts[index], starts[index + 1]):
            if max(splits[index].position, entry - starts[index]) >= known:
                columns += stamps[slots[entry]] != stamp
                stamps[slots[entry]] = stamp
    lines, vectors = 1 << known + tests, (columns + QUAD - 1) // QUAD
    cells = lines * vectors * QUAD
    load = min(LOAD_CYCLES * (1 + cells / _CACHED_CELLS), _SLOWEST_LOAD) + _MISS_CYCLES * lines / (
        lines + chunk_rows
    )
    look_up = vectors * (load + TRANSPOSE_CYCLES) + (min(level, 2 * known) + tests) * _TEST_CYCLES
    line = level * fill_above + size * (fill_inside + vectors * fill_vector)
    fill = lines * line + cells * _WRITE_CYCLES + (level + size) * _SETUP_CYCLES
    return _SUBTREE_CYCLES + look_up + fill / n_rows, cells


@kernel
def _cut(
    model: tuple, rates: tuple, most_bits: int, untabled: np.ndarray, scratch: tuple, cut: tuple
) -> None:
    splits, below = model[0], scratch[0]  # below: a subtree's splits, or 0 if its key is too long
    size, cells, is_tabled, has_untabled, parent, cycles = cut
    for index in range(len(splits) - 1, -1, -1):
        split, count, fits = splits[index], np.int64(1), True
        if split.right_kind == LEAF:
            cycles[index], own_cells = _price(model, rates, index, count, most_bits, scratch)
            if cycles[index] < untabled[index]:
                size[index], cells[index] = 1, own_cells
            else:
                cycles[index] = untabled[index]
            below[index] = own_cells > 0 and split.left_kind == LEAF
        for side in range(2):
            if (split.right_kind if side else split.left_kind) != LEAF:
                child = np.int64(split.right) if side else index + 1
                parent[child] = index
                cycles[index] += cycles[child]
                count += below[child]
                fits &= below[child] > 0
        if fits and count > 1:
            whole, whole_cells = _price(model, rates, index, count, most_bits, scratch)
            below[index] = count if whole_cells else 0
            if whole < cycles[index]:
                cycles[index], size[index], cells[index] = whole, count, whole_cells
    end = 0
    for index in range(len(splits)):
        if index < end:
            size[index] = cells[index] = 0
        end = max(end, index + size[index])
        is_tabled[index] = index < end
    for index in range(len(splits) - 1, -1, -1):
        has_untabled[index] |= splits[index].right_kind == LEAF and not is_tabled[index]
        if splits[index].edge:
            has_untabled[parent[index]] |= has_untabled[index]
