"""Path-dependent TreeSHAP: picks a sweep, and gives it memory and threads."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.core.batching import run_threads
from cuexplain.kernels.cpu.ranks import sum_trees
from cuexplain.kernels.cpu.simd import BLOCK, aligned_zeros
from cuexplain.kernels.cpu.steps import LANES
from cuexplain.kernels.cpu.sweep_few import few_scratch, sweep_few
from cuexplain.kernels.cpu.sweep_pairs import sweep_pairs
from cuexplain.kernels.cpu.sweep_values import sweep_values
from cuexplain.kernels.pairs import Pairs
from cuexplain.kernels.quadrature import Passes, even_ranges
from cuexplain.kernels.trees import Trees

__all__ = ["points_per_pass", "sweep"]

FEW_ROWS = 4  # up to here, one row at a time beats a mostly empty block


def points_per_pass() -> int:
    return LANES


def sweep(
    trees: Trees,
    passes: Passes,
    pairs: Pairs | None,
    ranks: np.ndarray,
    n_rows: int,
    dtype: Any,
    threads: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The credit of each slot, or of each pair slot if ``pairs`` is given, and the sums of leaves.

    Credit is (parts, tiles, slots, rows in a tile), and is to be summed over the parts, into which
    ``threads`` divide the trees. Sums are (rows, outputs). ``dtype`` is the arithmetic inside a
    tree; None is the device's default.
    """
    tiles, _, width = ranks.shape
    n_slots = trees.n_slots if pairs is None else len(pairs.members)
    credit = aligned_zeros((threads, tiles, n_slots, width), np.float64)
    sums = aligned_zeros((threads, tiles, trees.n_outputs, width), np.float64)
    bounds = even_ranges(passes.work, threads) if threads > 1 else (0, len(passes.records))
    edges = 2 * trees.depth + 2

    def sweep_part(part: int) -> None:
        records = passes.records[bounds[part] : bounds[part + 1]]
        model = (trees.splits, trees.category_bits, records)
        if pairs is None and n_rows <= FEW_ROWS:
            few = few_scratch(trees, passes)
            sweep_few(*model, passes.rules, ranks, n_rows, few, credit[part], sums[part])
            return
        real = dtype or np.float64
        followed, reached = np.full((2, edges + 4, width // BLOCK), 2**32 - 1, np.uint32)
        stack = aligned_zeros((edges * LANES * width,), real)
        scratch = (
            followed,
            reached,
            stack,
            np.empty((3, 2, LANES), real),
            np.empty(edges, np.int64),
        )
        inputs = (*model, passes.rules.astype(real), ranks, n_rows, scratch)
        if pairs is None:
            sweep_values(*inputs, credit[part], sums[part])
        else:
            slopes, gradients = np.empty((edges, LANES), real), aligned_zeros((LANES, BLOCK), real)
            sweep_pairs(
                *inputs, (pairs.starts, pairs.slot, pairs.edge, slopes, gradients), credit[part]
            )

    run_threads(sweep_part, range(threads), threads)
    if pairs is not None:
        walked = np.searchsorted(
            trees.starts, passes.records["root"][passes.records["output"] >= 0]
        )
        return credit, sum_trees(trees, ranks, n_rows, walked)
    by_row = (sums[0] if threads == 1 else sums.sum(axis=0)).transpose(0, 2, 1)
    return credit, by_row.reshape(tiles * width, trees.n_outputs)[:n_rows]
