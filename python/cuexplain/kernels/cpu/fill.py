"""Fills the tables of bottom subtrees, for the path-dependent game or for a background.

Each subtree and the path to it become a *stand-in*: a small tree whose splits test the bits of a
key and credit the columns of a line, and whose other leaves are worth nothing.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from cuexplain.core.batching import batches, run_threads
from cuexplain.kernels.cpu.ranks import sum_trees
from cuexplain.kernels.cpu.simd import (
    aligned_zeros,
    count_bits,
    inlined,
    kernel,
    load,
    splat,
    store,
    total,
    transpose,
)
from cuexplain.kernels.cpu.steps import LANES
from cuexplain.kernels.cpu.subtrees import MOST_BITS, QUAD, Targets, find_test
from cuexplain.kernels.cpu.sweep import sweep
from cuexplain.kernels.cpu.tables import Tables
from cuexplain.kernels.jit import OptionalKernels
from cuexplain.kernels.nodes import starts_of
from cuexplain.kernels.pairs import Pairs
from cuexplain.kernels.patterns import Patterns
from cuexplain.kernels.quadrature import Weighting, count_points, gauss_rules, plan_passes
from cuexplain.kernels.thresholds import TILE
from cuexplain.kernels.trees import BRANCH, LEAF, SPLIT, Trees

_BATCH_CELLS = 400_000  # filled by one call: within the cache, and long beside Python's share


@dataclasses.dataclass
class _StandIns:
    """Subtrees whose keys are equally long. Stand-in ``i`` has the slots ``columns[i:i + 2]``."""

    trees: Trees
    pairs: Pairs  # with a single entry for each split if there are no interactions
    source: np.ndarray  # the model's split behind each of theirs
    bits: int
    columns: np.ndarray
    starts: np.ndarray  # of each one's lines, among the cells
    leaf_column: np.ndarray

    def write(self, credit: np.ndarray, leaves: np.ndarray, cells: np.ndarray) -> None:
        _write(credit, leaves.T.copy(), self.columns, self.starts, self.leaf_column, cells)


def fill_by_sweep(
    trees: Trees, pairs: Pairs | None, tables: Tables, weighting: Weighting, threads: int
) -> np.ndarray:
    """The cells for the path-dependent game: the sweep, with every key as a row."""
    cells = aligned_zeros((tables.n_cells,), np.float64)

    def fill(some: _StandIns) -> None:
        model = (some.trees, plan_passes(some.trees, LANES, weighting), pairs and some.pairs)
        credit, leaves = sweep(*model, _every_key(some.bits), 1 << some.bits, None, 1)
        some.write(credit[0], leaves, cells)

    _for_stand_ins(trees, pairs, tables, fill, threads)
    return cells


def fill_from_patterns(
    trees: Trees,
    pairs: Pairs | None,
    tables: Tables,
    patterns: Patterns,
    weighting: Weighting,
    threads: int,
) -> np.ndarray:
    """The cells for a background: a row of them for each of its terms."""
    terms = np.atleast_2d(patterns.weights)
    lists = (patterns.first_split, patterns.starts, patterns.counts, patterns.keys[0])
    cells = aligned_zeros((len(terms), tables.n_cells), np.float64)

    def fill(some: _StandIns) -> None:
        players, width = some.trees.players_on_path.max(), np.diff(some.columns).max()
        scratch = (
            np.empty(some.trees.depth, np.int64),
            np.empty((MOST_BITS, MOST_BITS), np.int64),
            np.empty((MOST_BITS, 2), np.uint32),
            np.empty(1 << some.bits, np.uint32),
            aligned_zeros((1 << players, QUAD), np.float64),
            np.empty((5, 1 << players)),
            aligned_zeros((width << players,), np.float64),
        )
        model = (some.trees.splits, some.trees.starts, some.pairs.starts, some.pairs.slot)
        where = (some.source, some.bits, some.columns, some.starts, pairs is not None)
        leaves = sum_trees(some.trees, _every_key(some.bits), 1 << some.bits)
        for own_cells, weights in zip(cells, terms, strict=True):
            _add_leaves(model, where, (*lists, weights), *_factors(weighting), scratch, own_cells)
        some.write(np.zeros((0, 0, 0)), leaves, cells[0])

    _for_stand_ins(trees, pairs, tables, fill, threads)
    return cells


@functools.cache
def _every_key(bits: int) -> np.ndarray:
    """Ranks of one row for each key, with a feature for each bit."""
    keys = np.arange(max(1 << bits, 32)).reshape(-1, 1, max(32, min(1 << bits, TILE)))
    return (keys >> np.arange(bits)[:, None] & 1).astype(np.uint32)


def _for_stand_ins(
    trees: Trees,
    pairs: Pairs | None,
    tables: Tables,
    fill: Callable[[_StandIns], None],
    threads: int,
) -> None:
    targets, subtrees = Targets.of(trees, pairs), tables.subtrees
    edges = np.zeros(0, np.uint32) if pairs is None else pairs.edge
    model = (trees.splits, trees.category_bits, tables.parent, targets.starts, targets.slots, edges)
    widths = tables.groups["width"][subtrees["group"]]

    def build(chosen: np.ndarray) -> None:
        mine, bits = subtrees[chosen], int(subtrees["bits"][chosen[0]])
        starts = starts_of(mine["size"] + trees.splits["edge"][mine["root"]] // 2)
        count, columns = int(starts[-1]), starts_of(widths[chosen])
        splits, source = np.empty(count, SPLIT), np.empty(count, np.int64)
        slots, last_edges = np.empty((2, count * (1 if pairs is None else bits)), np.uint32)
        entries, leaf_column = np.zeros(count + 1, np.int64), np.empty(len(mine), np.int64)
        scratch = (
            np.empty(tables.n_slots + trees.n_outputs + 1, np.int64),
            np.empty(bits + 1, np.int64),
        )
        plan = (mine, tables.groups, tables.columns, tables.n_slots, starts, columns)
        _stand_in(model, plan, scratch, (splits, source, entries, slots, last_edges, leaf_column))
        numbers = np.arange(columns[-1])
        stand_ins = dataclasses.replace(
            trees,
            splits=splits,
            starts=starts,
            output=numbers[: len(mine)],
            players_on_path=np.maximum.reduceat(splits["position"], starts[:-1]).astype(int) + 1,
            slot_player=numbers,
            expected=np.zeros(len(mine)),
            depth=int(splits["edge"].max()) // 2 + 1,
        )
        their_pairs = Pairs(entries, slots, last_edges, numbers)
        first_cells = mine["start"].copy()
        fill(_StandIns(stand_ins, their_pairs, source, bits, columns, first_cells, leaf_column))

    tasks = []
    for bits in np.unique(subtrees["bits"]):
        alike = np.flatnonzero(subtrees["bits"] == bits)
        at_once = _BATCH_CELLS // (widths[alike].max() << max(bits, 5))
        tasks += [alike[some] for some in batches(len(alike), at_once)]
    run_threads(build, tasks, threads)


@inlined
def _leftward(edge: int, level: int) -> int:
    """A stand-in's number for an edge: its path, which is ``level`` long, always goes left."""
    return edge & ~1 if edge // 2 <= level else edge


@kernel
def _stand_in(model: tuple, plan: tuple, scratch: tuple, results: tuple) -> None:
    splits, bits, parent, target_starts, targets, edges = model
    subtrees, groups, slot_of_column, n_slots, starts, columns = plan
    column_of, seen = scratch
    copies, source, entries, slots, last_edges, leaf_column = results
    for nth in range(len(subtrees)):
        subtree = subtrees[nth]
        group, root = groups[subtree.group], subtree.root
        for column in range(group.width):
            column_of[slot_of_column[group.first_column + column]] = column
        leaf_column[nth] = column_of[n_slots + subtree.output]
        level, tests = np.int64(splits[root].edge // 2), np.int64(0)
        top = starts[nth] + level
        for at in range(top, starts[nth + 1]):
            source[at] = root + at - top
        for at in range(top - 1, starts[nth] - 1, -1):
            source[at] = parent[source[at + 1]]
        for at in range(starts[nth], starts[nth + 1]):
            index = source[at]
            copies[at] = splits[index]
            split, copy = splits[index], copies[at]
            copy.edge = _leftward(np.int64(split.edge), level)
            copy.earlier = _leftward(np.int64(split.earlier), level)
            copy.low = copy.span = copy.words = 0
            if at < top:
                if source[at + 1] != index + 1:
                    copy.share, copy.left_value = 1 - split.share, split.right_value
                copy.feature, copy.left_kind = split.position, BRANCH
                copy.right_kind, copy.right_value = LEAF, 0
            else:
                test = find_test(splits, bits, index, seen, tests)
                if test == tests:
                    seen[tests] = index
                    tests += 1
                copy.feature = splits[root].known + test
                copy.low = split.low != splits[seen[test]].low
                copy.right = split.right + top - root
                if subtree.size == 1 and split.left_kind != LEAF:
                    copy.left_kind, copy.left_value = LEAF, 0
            entry = entries[at]
            for target in range(target_starts[index], target_starts[index + 1]):
                slots[entry] = copy.slot = columns[nth] + column_of[targets[target]]
                if len(edges):
                    last_edges[entry] = _leftward(np.int64(edges[target]), level)
                entry += 1
            entries[at + 1] = entry


@kernel
def _write(
    credit: np.ndarray,
    leaves: np.ndarray,
    columns: np.ndarray,
    starts: np.ndarray,
    leaf_column: np.ndarray,
    cells: np.ndarray,
) -> None:
    n_keys = leaves.shape[1]
    for nth in range(len(starts)):
        first, width = columns[nth], columns[nth + 1] - columns[nth]
        for tile in range(len(credit)):
            origin = starts[nth] + tile * TILE * width
            for key in range(0, min(n_keys, TILE), 2):
                for column in range(0, width, QUAD):
                    at = (tile * credit.shape[1] + first + column) * credit.shape[2] + key
                    step = credit.shape[2]
                    lines = transpose(
                        load(credit, at, 2),
                        load(credit, at + step, 2),
                        load(credit, at + 2 * step, 2),
                        load(credit, at + 3 * step, 2),
                    )
                    store(cells, origin + key * width + column, lines[0])
                    store(cells, origin + (key + 1) * width + column, lines[1])
        for key in range(n_keys):
            cells[np.uint64(starts[nth] + key * width + leaf_column[nth])] = leaves[nth, key]


@functools.cache
def _factors(weighting: Weighting) -> tuple[np.ndarray, np.ndarray]:
    """For ``k`` players, the bounds of its passes among the factors; and for each pass and each
    ``n``, ``t**n`` and the weights ``w (1 - t)**(n - 2)`` over ``t`` and over ``2 t**2``."""
    points = count_points(np.arange(MOST_BITS + 1), weighting).tolist()
    rules = [gauss_rules(count, QUAD, weighting) for count in points]
    t, weight = np.concatenate(rules)[:, :, None].transpose(1, 0, 2, 3)
    n = np.arange(MOST_BITS + 3)[:, None]
    falling = weight * (1 - t) ** (n - 2)
    factors = np.stack([t**n, falling / t, falling / (2 * t * t)], axis=1)
    return starts_of([len(rule) for rule in rules]), factors


@inlined
def _integrate(
    entries: tuple,
    players: int,
    factors: np.ndarray,
    sums: np.ndarray,
    integrals: np.ndarray,
    terms: int,
) -> None:
    """Add one pass of points to the ``integrals``, whose differences are a leaf's credit.

    A row that fails the players ``f`` reaches the leaf with the chance ``(1 - t)**|f|`` times the
    sum of ``weight * t**|g|`` over the patterns ``g`` that are subsets of the other players.
    """
    keys, weights, first, last, own_bit, is_left = entries
    size = 1 << players
    for mask in range(size):
        store(sums, mask * QUAD, splat(sums, 0, QUAD))
    for entry in range(first, last):
        key = np.int64(keys[entry])
        mask = key >> 1 | own_bit * ((key ^ is_left) & 1)
        power = load(factors[0], count_bits(mask) * QUAD, QUAD)
        store(sums, mask * QUAD, load(sums, mask * QUAD, QUAD) + power * weights[entry])
    for player in range(players):
        bit = 1 << player
        for half in range(size // 2):
            without = (half + (half & -bit)) * QUAD
            both = load(sums, without, QUAD) + load(sums, without + bit * QUAD, QUAD)
            store(sums, without + bit * QUAD, both)
    for term in range(terms):
        order, lower = (1, term) if term < 2 else (2, term - 2)
        for mask in range(size):
            factor = load(factors[order], (count_bits(mask) + 2 - lower) * QUAD, QUAD)
            others = load(sums, (size - 1 - mask) * QUAD, QUAD)
            integrals[term, np.uint64(mask)] += total(others * factor)


@inlined
def _leaf_lines(
    integrals: np.ndarray, players: int, column: np.ndarray, leaf: tuple, lines: np.ndarray
) -> None:
    """The leaf's line for each set of failed players."""
    value, width, with_pairs = leaf
    size, step = np.uint64(1 << players), np.uint64(width)
    for cell in range(size * step):
        lines[cell] = 0
    for j in range(players):
        bit, at = np.uint64(1 << j), np.uint64(column[j, j])
        for mask in range(size):
            lines[mask * step + at] = value * (integrals[0, mask] - integrals[1, mask | bit])
        for i in range(j if with_pairs else 0):
            other, at = np.uint64(1 << i), np.uint64(column[j, i])
            for mask in range(size):
                without = integrals[2, mask] - integrals[3, mask | other]
                with_bit = integrals[3, mask | bit] - integrals[4, mask | bit | other]
                lines[mask * step + at] = value * (without - with_bit)


@inlined
def _failed_players(
    splits: np.ndarray, path: np.ndarray, is_left: int, bits: int, out: tuple
) -> None:
    """For every key, the players that it fails on the way to a leaf of the path's last split."""
    by_bit, failed = out
    for bit in range(bits):
        by_bit[bit, 0] = by_bit[bit, 1] = 0
    for level in range(len(path) - 1, -1, -1):
        split = splits[path[level]]
        by_bit[split.feature, np.int64(split.low) ^ is_left] |= 1 << split.position
        is_left = 1 - split.edge % 2
    failed[0] = 0
    for bit in range(bits):
        half, if_clear, if_set = np.uint64(1 << bit), by_bit[bit, 0], by_bit[bit, 1]
        for key in range(half):
            failed[half + key] = failed[key] | if_set
            failed[key] |= if_clear


@kernel
def _add_leaves(
    model: tuple,
    where: tuple,
    lists: tuple,
    passes: np.ndarray,
    factors: np.ndarray,
    scratch: tuple,
    cells: np.ndarray,
) -> None:
    splits, roots, entries, slots = model
    source, bits, columns, starts, with_pairs = where
    first_split, list_starts, counts, keys, weights = lists
    path, column, by_bit, failed, sums, integrals, lines = scratch
    terms = 5 if with_pairs else 2
    for nth in range(len(starts)):
        width, start = columns[nth + 1] - columns[nth], starts[nth]
        for index in range(roots[nth], roots[nth + 1]):
            split, listed = splits[index], source[index] - first_split
            position, level = np.int64(split.position), split.edge // 2
            path[level], players = index, max(np.int64(split.known), position + 1)
            for other in range(position + 1):
                entry = entries[index] + other * with_pairs
                column[position, other] = slots[entry] - columns[nth]
            for is_left in range(2):
                value = split.left_value if is_left else split.right_value
                if (split.left_kind if is_left else split.right_kind) != LEAF or value == 0:
                    continue
                for term in range(terms):
                    for mask in range(np.uint64(1 << players)):
                        integrals[term, mask] = 0
                first, last = list_starts[listed], list_starts[listed] + counts[listed]
                patterns = (keys, weights, first, last, 1 << position, is_left)
                for nth_pass in range(passes[players], passes[players + 1]):
                    _integrate(patterns, players, factors[nth_pass], sums, integrals, terms)
                _leaf_lines(integrals, players, column, (value, width, with_pairs), lines)
                _failed_players(splits, path[: level + 1], is_left, bits, (by_bit, failed))
                for vector in range(width // QUAD):
                    for key in range(1 << bits):
                        at = start + key * width + vector * QUAD
                        line = load(lines, failed[np.uint64(key)] * width + vector * QUAD, QUAD)
                        store(cells, at, load(cells, at, QUAD) + line)


# All that chooses, fills and reads each game's tables is compiled along with these.
PATH_KERNELS, BACKGROUND_KERNELS = OptionalKernels(_write), OptionalKernels(_add_leaves)
