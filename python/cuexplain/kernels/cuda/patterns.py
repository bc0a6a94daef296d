"""Interventional TreeSHAP from the patterns of a background."""

from __future__ import annotations

import numpy as np

from cuexplain.core.device import Array, Device, cupy
from cuexplain.kernels.cuda.launch import launch
from cuexplain.kernels.cuda.tiles import plan_grid
from cuexplain.kernels.pairs import Pairs
from cuexplain.kernels.patterns import Patterns
from cuexplain.kernels.thresholds import TILE
from cuexplain.kernels.trees import Trees

__all__ = ["apply_patterns", "fill_tables"]


def _lists(trees: Trees, patterns: Patterns, device: Device) -> tuple:
    """The LIST_PARAMETERS of cpp_kernels/patterns.cu."""
    on = patterns.on(device)
    entries = (on.starts, on.counts, on.keys, *on.keys.shape, on.weights, on.table_starts)
    rule = (on.coefficients, len(on.coefficients), int(on.with_pairs))
    return (trees.on(device).splits, on.first_split, *entries, *rule)


def fill_tables(trees: Trees, patterns: Patterns, threads: int) -> Array:
    cp = cupy()
    tables = cp.zeros(max(int(patterns.table_starts[-1]), 1))
    tabled = np.flatnonzero(np.diff(patterns.table_starts))
    lists = _lists(trees, patterns, Device.of(tables))
    launch("patterns.cu", "fill_tables", len(tabled), TILE, (*lists, cp.asarray(tabled), tables))
    cp.cuda.get_current_stream().synchronize()  # other streams will read them
    return tables


def apply_patterns(
    trees: Trees,
    patterns: Patterns,
    tables: Array,
    pairs: Pairs | None,
    ranks: Array,
    n_rows: int,
    row_weights: Array | None,
    threads: int,
) -> Array:
    cp, device = cupy(), Device.of(ranks)
    roots = trees.starts[patterns.trees.start : patterns.trees.stop + 1]
    n_slots = trees.n_slots if pairs is None else len(pairs.members)
    # Per thread: a key and a position for each level, and the split that brought in each position.
    grid = plan_grid(ranks, roots, n_slots, 4 * trees.depth * (len(patterns.keys) + 2))
    resident = trees.on(device)
    model = (
        resident.category_bits,
        resident.starts[patterns.trees.start :],
        resident.output[patterns.trees],
        trees.depth,
    )
    if pairs is None:
        targets = (cp.empty(1, cp.int64), cp.empty(1, cp.uint32))
    else:
        targets = (pairs.on(device).starts, pairs.on(device).slot)
    apart = (cp.empty(1), 0) if row_weights is None else (row_weights, row_weights.shape[2])
    arguments = (
        *grid.arguments,
        *_lists(trees, patterns, device),
        tables,
        *model,
        *targets,
        *apart,
        n_rows,
    )
    launch("patterns.cu", "apply_patterns", grid.blocks, TILE, arguments, grid.shared_bytes)
    return grid.credit
