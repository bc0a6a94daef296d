"""Values to ranks, and ranks down the trees."""

from __future__ import annotations

from cuexplain.core.device import Array, Device, cupy
from cuexplain.kernels.cuda.launch import MOST_BLOCKS_ACROSS, blocks_for, launch
from cuexplain.kernels.thresholds import TILE, Edges
from cuexplain.kernels.trees import Trees

__all__ = ["rank_rows", "sum_trees"]


def rank_rows(edges: Edges, matrix: Array, columns: Array) -> Array:
    cp = cupy()
    edges = edges.on(Device.of(matrix))
    n_rows, n_features = len(matrix), len(columns)
    ranks = cp.empty((blocks_for(n_rows, TILE), n_features, TILE), cp.uint32)
    by_column = matrix.flags.f_contiguous
    flat = matrix.T if by_column else cp.ascontiguousarray(matrix)
    steps = (1, n_rows) if by_column else (matrix.shape[1], 1)
    search = (cp.asarray(columns, cp.int64), n_features, edges.starts, edges.values)
    launch(
        "ranks.cu",
        f"rank_rows_{matrix.dtype.name}",
        (len(ranks), min(n_features, MOST_BLOCKS_ACROSS)),
        TILE,
        (flat, n_rows, *steps, *search, edges.missing_range, ranks),
    )
    return ranks


def sum_trees(trees: Trees, ranks: Array, n_rows: int) -> Array:
    trees = trees.on(Device.of(ranks))
    sums = cupy().zeros((n_rows, trees.n_outputs))
    model = (trees.splits, trees.category_bits, trees.starts, trees.output, len(trees.output))
    rows = (ranks, ranks.shape[1], n_rows, trees.n_outputs, sums)
    launch("ranks.cu", "sum_trees", len(ranks), TILE, (*model, *rows))
    return sums
