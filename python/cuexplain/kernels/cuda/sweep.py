"""Path-dependent TreeSHAP."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.core.device import Array, Device
from cuexplain.kernels.cuda.grid import plan_grid
from cuexplain.kernels.cuda.launch import Variant, launch
from cuexplain.kernels.cuda.programs import kept_with
from cuexplain.kernels.cuda.ranks import sum_trees
from cuexplain.kernels.cuda.sweep_steps import list_steps
from cuexplain.kernels.pairs import Pairs
from cuexplain.kernels.quadrature import Passes
from cuexplain.kernels.trees import Trees

__all__ = ["points_per_pass", "sweep"]

_POINTS = 4  # RULE in cpp_kernels/sweep.cu: one 128-bit access, and enough for depth 8


def points_per_pass() -> int:
    return _POINTS


def sweep_macros(real: np.dtype, points: int, with_pairs: bool) -> dict[str, Any]:
    """The form of the kernel. Only float32 is worth several."""
    is_float32 = real == np.float32
    return {
        "KERNEL": f"sweep_{'pairs' if with_pairs else 'values'}_{real.name}",
        "POINTS": max(points, 2 + with_pairs) if is_float32 else _POINTS,
        "HEIGHT": 4 if is_float32 and not with_pairs else 3,
        "WITH_PAIRS": int(with_pairs),
        "RESIDENT": 8 if is_float32 else 3,
    }


def sweep(
    trees: Trees,
    passes: Passes,
    pairs: Pairs | None,
    ranks: Array,
    n_rows: int,
    dtype: Any,
    threads: int,
) -> tuple[Array, Array]:
    real, with_pairs = np.dtype(dtype or np.float32), pairs is not None
    form = sweep_macros(real, int(passes.records["points"].max(initial=0)), with_pairs)
    height = form["HEIGHT"]
    program = kept_with(
        passes, (with_pairs, height), lambda: list_steps(trees, passes, pairs, height)
    )
    stack_lines = max(trees.depth - 1, 0) * (2 * form["POINTS"] + 3)
    grid = plan_grid(trees, program, ranks, real, stack_lines, height == 4)
    source = Variant("sweep.cu", tuple((grid.macros | form).items()))
    arguments = (*grid.arguments, passes.on(Device.of(ranks)).rules.astype(real))
    launch(source, form["KERNEL"], grid.blocks, grid.threads, arguments, grid.shared_bytes)
    return grid.credit, sum_trees(trees, ranks, n_rows)
