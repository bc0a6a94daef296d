"""How the tree kernels fill a GPU, and where each block keeps its working state."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core.batching import MIB
from cuexplain.core.device import Array, Device, cupy
from cuexplain.kernels.cuda.launch import SHARED_BYTES, blocks_for
from cuexplain.kernels.quadrature import even_ranges
from cuexplain.kernels.thresholds import TILE

_BLOCKS_PER_PROCESSOR = 16  # several waves, so that the last one wastes little
_PARTS_BYTES = 256 * MIB
_SPILL_BYTES = 256 * MIB


@functools.cache
def _processors(device: Device, library: Any) -> int:
    return int(library.cuda.runtime.getDeviceProperties(device.gpu)["multiProcessorCount"])


@dataclass
class Grid:
    """A block takes one tile of rows and one part of the trees at a time.

    Each part has its own credit, so every cell has one writer and two runs give the same bits.
    A block's stack, then its credit, go in shared memory as far as they fit.
    """

    blocks: int
    shared_bytes: int
    credit: Array
    arguments: tuple[Any, ...]  # those of the TILE_PARAMETERS in cpp_kernels/trees.cuh


def plan_grid(ranks: Array, work: np.ndarray, n_slots: int, stack_bytes: int) -> Grid:
    """``work`` is cumulative over the items to divide, and ``stack_bytes`` is for one thread."""
    cp = cupy()
    tiles, n_features, _ = ranks.shape
    wanted = _processors(Device.of(ranks), cp) * _BLOCKS_PER_PROCESSOR
    credit_bytes = n_slots * TILE * 8
    affordable = _PARTS_BYTES // (tiles * credit_bytes + 1)
    parts = max(1, min(blocks_for(wanted, tiles), len(work) - 1, affordable))
    blocks = tiles * parts

    stack_bytes = blocks_for(stack_bytes * TILE, 32) * 32
    stack_fits = stack_bytes <= SHARED_BYTES
    shared_bytes = stack_bytes * stack_fits
    credit_fits = shared_bytes + credit_bytes <= SHARED_BYTES
    if not stack_fits:
        blocks = max(1, min(blocks, _SPILL_BYTES // stack_bytes))
    spill = cp.empty(1 if stack_fits else blocks * stack_bytes, cp.uint8)
    credit = cp.empty((parts, tiles, n_slots, TILE))
    shapes = (parts, tiles, n_features, n_slots, stack_bytes, int(stack_fits), int(credit_fits))
    arguments = (ranks, cp.asarray(even_ranges(work, parts)), *shapes, spill, credit)
    return Grid(blocks, shared_bytes + credit_bytes * credit_fits, credit, arguments)
