"""Path-dependent TreeSHAP."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.core.device import Array, Device
from cuexplain.kernels.cuda.launch import launch
from cuexplain.kernels.cuda.ranks import sum_trees
from cuexplain.kernels.cuda.tiles import plan_grid
from cuexplain.kernels.pairs import Pairs
from cuexplain.kernels.quadrature import Passes
from cuexplain.kernels.thresholds import TILE
from cuexplain.kernels.trees import Trees

__all__ = ["points_per_pass", "sweep"]

_POINTS = 4  # as in cpp_kernels/sweep.cu: one 128-bit access, and enough for depth 8


def points_per_pass() -> int:
    return _POINTS


def sweep(
    trees: Trees,
    passes: Passes,
    pairs: Pairs | None,
    ranks: Array,
    n_rows: int,
    dtype: Any,
    threads: int,
) -> tuple[Array, Array]:
    device, real = Device.of(ranks), np.dtype(dtype or np.float32)
    levels = max(trees.depth - 1, 0)  # the deepest splits stay in registers
    n_slots = trees.n_slots if pairs is None else len(pairs.members)
    grid = plan_grid(ranks, passes.work, n_slots, levels * (2 * _POINTS * real.itemsize + 4))
    resident, walks = trees.on(device), passes.on(device)
    arguments = (
        *grid.arguments,
        resident.splits,
        resident.category_bits,
        walks.records,
        walks.rules,
        levels,
    )
    kernel = f"sweep_values_{real.name}"
    if pairs is not None:
        pairs = pairs.on(device)
        kernel, arguments = (
            f"sweep_pairs_{real.name}",
            (*arguments, pairs.starts, pairs.slot, pairs.edge),
        )
    launch("sweep.cu", kernel, grid.blocks, TILE, arguments, grid.shared_bytes)
    return grid.credit, sum_trees(trees, ranks, n_rows)
