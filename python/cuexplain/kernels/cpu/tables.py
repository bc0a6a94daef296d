"""Tables of credit for bottom subtrees: a row's values are the sum of one line of each.

Subtrees that credit nearly the same slots form a *group* and share its columns, so that their
lines add up in registers. Each sum is then transposed into the credit, four rows at a time.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core.batching import run_threads
from cuexplain.kernels.cpu.ranks import block_goes_left
from cuexplain.kernels.cpu.simd import (
    BLOCK,
    aligned_zeros,
    inlined,
    item,
    kernel,
    load,
    prefetch,
    select,
    splat,
    store,
    transpose,
    where_greater,
    widen,
)
from cuexplain.kernels.cpu.subtrees import (
    GROWTH,
    LOAD_CYCLES,
    MOST_BITS,
    QUAD,
    TRANSPOSE_CYCLES,
    Cut,
    Targets,
    find_test,
    opposite,
)
from cuexplain.kernels.pairs import Pairs
from cuexplain.kernels.quadrature import even_ranges
from cuexplain.kernels.thresholds import TILE
from cuexplain.kernels.trees import Trees

_RUN_CELLS = 32_768  # of the tables that all rows go through before the next ones, for the L2 cache
_MOST_IN_GROUP = 16

SUBTREE = np.dtype(
    [
        ("root", "i8"),
        ("size", "i8"),
        ("output", "i8"),
        ("bits", "i8"),
        ("first_test", "i8"),
        ("last_test", "i8"),
        ("has_categories", "i8"),
        ("group", "i8"),
        ("start", "i8"),  # of its lines, among the cells
    ]
)
GROUP = np.dtype(
    [("first", "i8"), ("last", "i8"), ("first_column", "i8"), ("width", "i8"), ("cells", "i8")]
)
# A row that does not go left gets ``bit`` in its key. The other fields are a split's.
TEST = np.dtype([("feature", "u4"), ("low", "u4"), ("span", "u4"), ("words", "u2"), ("bit", "u2")])


@dataclass
class Tables:
    """Where the lines of some subtrees lie in an array of ``n_cells``; see ``fill`` for that array.

    Column ``n_slots + output`` holds the leaf that a row reaches, and the one after those pads.
    """

    subtrees: np.ndarray
    groups: np.ndarray
    tests: np.ndarray
    ranges: np.ndarray  # the numeric tests once more: see _signed_ranges
    columns: np.ndarray
    runs: np.ndarray  # bounds among the groups
    parent: np.ndarray  # of each of the model's splits
    n_slots: int
    n_cells: int

    @property
    def steps(self) -> int:
        """An estimate of one row's time, in steps of the sweep."""
        return len(self.columns) // 2 + 2 * len(self.subtrees)


def lay_out(trees: Trees, pairs: Pairs | None, cut: Cut, some: slice) -> Tables:
    """The tables of the trees in ``some``, still to be filled."""
    targets = Targets.of(trees, pairs)
    first, last = trees.starts[some.start], trees.starts[some.stop]
    roots = first + np.flatnonzero(cut.size[first:last])
    subtrees, groups = np.zeros(len(roots), SUBTREE), np.zeros(len(roots) + 1, GROUP)
    subtrees["root"], subtrees["size"] = roots, cut.size[roots]
    subtrees["output"] = trees.output[np.searchsorted(trees.starts, roots, "right") - 1]
    levels = trees.splits["edge"][roots].astype(np.int64) // 2
    tests = np.empty(int((levels + MOST_BITS).sum()), TEST)
    seen = np.empty(MOST_BITS + 1, np.int64)
    _list_tests(trees.splits, trees.category_bits, cut.parent, subtrees, tests, seen)

    padding = targets.n_slots + trees.n_outputs
    columns = np.full(int((cut.cells[roots] >> subtrees["bits"]).sum()), padding, np.uint32)
    scratch = (np.full((2, padding), -1), np.empty(padding, np.int64))
    model = (cut.parent, targets.starts, targets.slots, targets.n_slots)
    groups = groups[: _group(*model, subtrees, groups, columns, *scratch)]
    ends = np.cumsum(groups["cells"])
    runs = np.append(np.unique(ends // _RUN_CELLS, return_index=True)[1], len(groups))
    used = columns[: groups["width"].sum()]
    tests = tests[: subtrees["last_test"].max(initial=0)]
    ranges = _signed_ranges(trees, tests)
    return Tables(
        subtrees,
        groups,
        tests,
        ranges,
        used,
        runs,
        cut.parent,
        targets.n_slots,
        int(groups["cells"].sum()),
    )


def _signed_ranges(trees: Trees, tests: np.ndarray) -> np.ndarray:
    """A row fails test ``i`` if ``rank + ranges[i, 0] > ranges[i, 1]`` as signed integers, and
    gets the bit ``ranges[i, 2]``. That takes the fewest instructions, on 16 bits if ranks fit."""
    bits = 16 if np.diff(trees.edges.starts).max() < 2**16 - 2 else 32
    sign = np.uint32(1 << bits - 1)
    fields = (sign - tests["low"], sign + tests["span"], tests["bit"] * (tests["words"] == 0))
    return np.stack(fields, axis=1).astype(f"uint{bits}")


@inlined
def _note_test(test: Any, split: Any, is_opposite: bool, bit: int) -> None:
    test.feature, test.words, test.bit = split.feature, split.words, 1 << bit
    test.low, test.span = (
        opposite(split) if is_opposite else (np.int64(split.low), np.int64(split.span))
    )


@kernel
def _list_tests(
    splits: np.ndarray,
    bits: np.ndarray,
    parent: np.ndarray,
    subtrees: np.ndarray,
    tests: np.ndarray,
    seen: np.ndarray,
) -> None:
    end = 0
    for subtree in subtrees:
        subtree.first_test, child = end, subtree.root
        while splits[child].edge:
            split, test = splits[parent[child]], tests[end]
            _note_test(test, split, splits[child].edge % 2 == 1, np.int64(split.position))
            is_implied = False  # by a narrower range further down
            for nth in range(subtree.first_test, end):
                later = tests[nth]
                if later.feature == test.feature and not (later.words or test.words):
                    is_implied |= np.uint32(later.low - test.low) + later.span <= test.span
            end += not is_implied
            child = parent[child]
        known, count = np.int64(splits[subtree.root].known), np.int64(0)
        for index in range(subtree.root, subtree.root + subtree.size):
            if find_test(splits, bits, index, seen, count) == count:
                _note_test(tests[end], splits[index], count < 0, known + count)
                seen[count] = index
                count += 1
                end += 1
        subtree.bits, subtree.last_test = known + count, end
        for nth in range(subtree.first_test, end):
            subtree.has_categories |= tests[nth].words


@inlined
def _padded(columns: int) -> int:
    return (columns + QUAD - 1) // QUAD * QUAD


@kernel
def _group(
    parent: np.ndarray,
    starts: np.ndarray,
    slots: np.ndarray,
    n_slots: int,
    subtrees: np.ndarray,
    groups: np.ndarray,
    columns: np.ndarray,
    stamps: np.ndarray,
    wanted: np.ndarray,
) -> Any:
    """Put each subtree in the last group if that saves time, else in a new one; count them."""
    latest_subtree, latest_group = stamps[0], stamps[1]
    last = used = lines = own_cells = np.int64(0)
    for nth in range(len(subtrees)):
        subtree, group = subtrees[nth], groups[last]
        wanted[0], count = n_slots + subtree.output, 1
        index = subtree.root + subtree.size - 1
        while index >= 0:
            for entry in range(starts[index], starts[index + 1]):
                if latest_subtree[slots[entry]] != nth:
                    latest_subtree[slots[entry]], wanted[count] = nth, slots[entry]
                    count += 1
            index = index - 1 if index > subtree.root else parent[index]
        joint = used
        for column in range(count):
            joint += latest_group[wanted[column]] != last
        members, own_lines = group.last - group.first, 1 << subtree.bits
        cost = members * LOAD_CYCLES + TRANSPOSE_CYCLES
        apart = group.width * cost + _padded(count) * (LOAD_CYCLES + TRANSPOSE_CYCLES)
        room = min(GROWTH * (own_cells + own_lines * _padded(count)), _RUN_CELLS)
        is_worse = _padded(joint) * (cost + LOAD_CYCLES) > apart
        if nth and (
            is_worse or members == _MOST_IN_GROUP or (lines + own_lines) * _padded(joint) > room
        ):
            last += 1
            used = lines = own_cells = np.int64(0)
            groups[last].first, groups[last].first_column = nth, group.first_column + group.width
            group = groups[last]
        for column in range(count):
            if latest_group[wanted[column]] != last:
                latest_group[wanted[column]] = last
                columns[group.first_column + used] = wanted[column]
                used += 1
        lines, own_cells = lines + own_lines, own_cells + own_lines * _padded(count)
        subtree.group, group.last, group.width = last, nth + 1, _padded(used)
        group.cells = lines * group.width
    start = 0
    for subtree in subtrees:
        subtree.start = start
        start += groups[subtree.group].width << subtree.bits
    return last + (len(subtrees) > 0)


def look_up(
    trees: Trees, tables: Tables, cells: np.ndarray, ranks: np.ndarray, n_rows: int, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """Credit as from ``sweep``, with some spare slots, and the sums of the tabled leaves."""
    tiles, n_features, width = ranks.shape
    leaves = slice(tables.n_slots, tables.n_slots + trees.n_outputs)
    credit = aligned_zeros((threads, tiles, leaves.stop + 1, width), np.float64)
    narrow = aligned_zeros((tiles, n_features, TILE), tables.ranges.dtype)
    narrow[..., :width] = ranks
    tests = (tables.tests, tables.ranges, trees.category_bits)
    plan = (tables.subtrees, tables.groups, tests, tables.columns * np.uint32(width))
    bounds = even_ranges(tables.runs, threads) if threads > 1 else (0, len(tables.runs))

    def look_up_part(part: int) -> None:
        runs = tables.runs[bounds[part] : bounds[part + 1] + 1]
        scratch = (aligned_zeros((_MOST_IN_GROUP, TILE), np.uint32), np.empty(TILE, narrow.dtype))
        _look_up(*plan, runs, cells, ranks, narrow, n_rows, *scratch, credit[part])

    run_threads(look_up_part, range(threads), threads)
    sums = credit[:, :, leaves].sum(axis=0).transpose(0, 2, 1)
    return credit, sums.reshape(tiles * width, trees.n_outputs)[:n_rows]


@inlined
def _keys(
    subtree: Any, all_tests: tuple, ranks: np.ndarray, narrow: np.ndarray, spare: np.ndarray
) -> Any:
    """The keys of a tile of rows."""
    tests, ranges, bits = all_tests
    first, last = np.uint64(subtree.first_test), np.uint64(subtree.last_test)
    keys = splat(narrow, 0, TILE)
    if subtree.has_categories:
        store(spare, 0, keys)
        for nth in range(first, last):
            test = tests[nth]
            for row in range(0, ranks.shape[1] if test.words else 0, BLOCK):
                left, so_far = block_goes_left(test, bits, ranks, row), load(spare, row, BLOCK)
                store(spare, row, select(left, so_far, so_far | test.bit))
        keys = load(spare, 0, TILE)
    for nth in range(first, last):
        at = tests[nth].feature * TILE
        shifted = load(narrow, at, TILE) + ranges[nth, 0]
        keys = keys | where_greater(shifted, ranges[nth, 1], ranges[nth, 2])
    return keys


def _adder(lanes: int) -> Any:
    @inlined
    def add_lines(cells: np.ndarray, lines: np.ndarray, where: tuple, out: tuple) -> None:
        """Sum ``lanes`` columns of four rows' lines, and add each column to its slot."""
        members, row, column = where
        credit, columns, first_column = out
        at, end = row, row + members * lines.shape[1]
        a = load(cells, item(lines, at) + column, lanes)
        b = load(cells, item(lines, at + 1) + column, lanes)
        c = load(cells, item(lines, at + 2) + column, lanes)
        d = load(cells, item(lines, at + 3) + column, lanes)
        at += lines.shape[1]
        while (
            at != end
        ):  # in this form LLVM does not unroll it, which would cost more than it saves
            a += load(cells, item(lines, at) + column, lanes)
            b += load(cells, item(lines, at + 1) + column, lanes)
            c += load(cells, item(lines, at + 2) + column, lanes)
            d += load(cells, item(lines, at + 3) + column, lanes)
            at += lines.shape[1]
        sums = transpose(a, b, c, d)
        for lane in range(0, lanes, QUAD):
            first = first_column + column + lane
            one, two = item(columns, first) + row, item(columns, first + 1) + row
            three, four = item(columns, first + 2) + row, item(columns, first + 3) + row
            # Slots lie multiples of 1 KiB apart, so a load after a store would often wait for it.
            new = (
                load(credit, one, QUAD) + sums[lane],
                load(credit, two, QUAD) + sums[lane + 1],
                load(credit, three, QUAD) + sums[lane + 2],
                load(credit, four, QUAD) + sums[lane + 3],
            )
            store(credit, one, new[0])
            store(credit, two, new[1])
            store(credit, three, new[2])
            store(credit, four, new[3])

    return add_lines


_add_four, _add_eight = _adder(QUAD), _adder(2 * QUAD)


@kernel
def _look_up(
    subtrees: np.ndarray,
    groups: np.ndarray,
    tests: tuple,
    columns: np.ndarray,
    runs: np.ndarray,
    cells: np.ndarray,
    ranks: np.ndarray,
    narrow: np.ndarray,
    n_rows: int,
    lines: np.ndarray,
    spare: np.ndarray,
    credit: np.ndarray,
) -> None:
    for run in range(len(runs) - 1):
        first, last = groups[runs[run]].first, groups[runs[run + 1] - 1].last - 1
        start = subtrees[first].start
        end = subtrees[last].start + (groups[subtrees[last].group].width << subtrees[last].bits)
        if end - start < 8 * n_rows * (last + 1 - first):  # most lines will be needed
            for cell in range(start, end, 8):
                prefetch(cells, cell)
        for tile in range(len(ranks)):
            count = min(TILE, n_rows - tile * TILE)
            for nth in range(runs[run], runs[run + 1]):
                group = groups[nth]
                members, width = group.last - group.first, group.width
                for member in range(members):
                    subtree = subtrees[group.first + member]
                    keys = _keys(subtree, tests, ranks[tile], narrow[tile], spare)
                    store(lines, member * TILE, widen(keys) * width + subtree.start)
                out = (credit[tile], columns, group.first_column)
                for column in range(0, width - QUAD, 2 * QUAD):
                    for row in range(0, count, QUAD):
                        _add_eight(cells, lines, (members, row, column), out)
                for row in range(0, count if width & QUAD else 0, QUAD):
                    _add_four(cells, lines, (members, row, width - QUAD), out)
