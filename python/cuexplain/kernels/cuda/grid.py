"""How the kernels that follow steps fill a GPU, and where each block keeps its working state."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core.batching import MIB
from cuexplain.core.device import Array, Device, cupy
from cuexplain.kernels.cuda.launch import blocks_for
from cuexplain.kernels.cuda.programs import Program
from cuexplain.kernels.quadrature import even_ranges
from cuexplain.kernels.thresholds import TILE
from cuexplain.kernels.trees import Trees

# A block's credit in shared memory. More would leave too few blocks on a multiprocessor.
SHARED_BYTES = 8 * 1024
_RESIDENT_BLOCKS = 8
_WAVES = 4  # of blocks, so that the last one wastes little
_STEPS_FOR_A_SLOT = 16  # in a part, to repay its own float64 credit
_PARTS_BYTES = 256 * MIB
_SPILL_BYTES = 256 * MIB


@functools.cache
def _processors(device: Device, library: Any) -> int:
    return int(library.cuda.runtime.getDeviceProperties(device.gpu)["multiProcessorCount"])


@dataclass
class Grid:
    """A block takes one tile of rows and one part of the runs at a time.

    Each part has its own credit, so every cell has one writer and two runs give the same bits.
    """

    blocks: int
    threads: int
    shared_bytes: int
    credit: Array
    macros: dict[str, object]  # those of cpp_kernels/steps.cuh
    arguments: tuple[Any, ...]  # its GRID_PARAMETERS


def real_name(real: np.dtype) -> str:
    return "float" if real == np.float32 else "double"


def plan_grid(
    trees: Trees,
    program: Program,
    ranks: Array,
    real: np.dtype,
    stack_lines: int,
    may_be_plain: bool,
) -> Grid:
    """A line is one ``real`` number for each row of a tile."""
    cp, device = cupy(), Device.of(ranks)
    tiles, n_features, _ = ranks.shape
    n_slots, line_bytes = len(program.slot_of_line), TILE * real.itemsize
    resident = _processors(device, cp) * _RESIDENT_BLOCKS
    # A part has its own float64 credit. That is cheap while the GPU is under half full.
    worthwhile = int(program.work[-1]) // (n_slots + 1)
    parts = max(
        min(blocks_for(resident // 2, tiles), worthwhile),
        min(blocks_for(resident * _WAVES, tiles), worthwhile // _STEPS_FOR_A_SLOT),
    )
    affordable = _PARTS_BYTES // (tiles * n_slots * TILE * 8 + 1)
    parts = max(1, min(parts, len(program.runs), affordable))

    shared_lines = min(program.most_lines, SHARED_BYTES // line_bytes)
    is_plain = may_be_plain and shared_lines == program.most_lines and not program.has_categories
    scratch_lines = 1 + stack_lines + (0 if is_plain else program.most_lines)
    affordable = max(1, _SPILL_BYTES // (scratch_lines * line_bytes))
    blocks = min(tiles * parts, 2 * _WAVES * resident, affordable)

    credit = cp.zeros((parts, tiles, n_slots, TILE))
    model, on = trees.on(device), program.on(device)
    arguments = (
        *(ranks, tiles, n_features, model.splits, model.category_bits, on.steps, on.runs),
        *(cp.asarray(even_ranges(program.work, parts)), parts, on.slot_of_line, n_slots),
        *(shared_lines, stack_lines, scratch_lines),
        *(cp.zeros((blocks, scratch_lines, TILE), real), credit),
    )
    rows = 8 // real.itemsize  # of a thread: two share the cost of reading each step
    macros = {"REAL": real_name(real), "ROWS": rows, "PLAIN": int(is_plain)}
    return Grid(blocks, TILE // rows, shared_lines * line_bytes, credit, macros, arguments)
