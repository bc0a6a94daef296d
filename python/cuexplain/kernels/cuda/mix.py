"""Rows mixed from two sources, on a GPU. See the CPU twin for what each function returns."""

from __future__ import annotations

from cuexplain.core.device import Array, cupy
from cuexplain.kernels.cuda.launch import blocks_for, launch

__all__ = ["coalitions", "cross", "paired"]

_BLOCK = 256
_ROWS_PER_THREAD = 8  # spreads a thread's division and its read of the mask over several stores
_MOST_GRID_ROWS = 2**16 - 1


def _bits(matrix: Array) -> Array:
    return matrix.view(f"u{matrix.itemsize}")


def cross(
    first: Array, second: Array, second_rows: Array, masks: Array, n_jobs: int | None
) -> Array:
    (n_first, width), n_entries = first.shape, len(second_rows)
    mixed = cupy().empty((n_first * n_entries, width), first.dtype)
    grid_rows = min(blocks_for(n_first, _ROWS_PER_THREAD), _MOST_GRID_ROWS)
    sources = [_bits(first), _bits(second), second_rows, masks]
    launch(
        "mix.cu",
        f"cross_{first.itemsize}",
        (blocks_for(n_entries * width, _BLOCK), grid_rows),
        _BLOCK,
        [*sources, n_first, n_entries, width, _bits(mixed)],
    )
    return mixed


def paired(
    first: Array,
    second: Array,
    masks: Array,
    first_rows: Array,
    second_rows: Array,
    mask_rows: Array,
    n_jobs: int | None,
) -> Array:
    mixed = cupy().empty((len(first_rows), first.shape[1]), first.dtype)
    sources = [_bits(first), _bits(second), masks, first_rows, second_rows, mask_rows]
    launch(
        "mix.cu",
        f"paired_{first.itemsize}",
        blocks_for(mixed.size, _BLOCK),
        _BLOCK,
        [*sources, *mixed.shape, _bits(mixed)],
    )
    return mixed


def coalitions(
    first: Array,
    second: Array,
    first_rows: Array,
    second_rows: Array,
    seats: Array,
    members: Array,
    pairs: slice,
    n_jobs: int | None,
) -> Array:
    (n_games, width), n_pairs = seats.shape, pairs.stop - pairs.start
    mixed = cupy().empty((n_games * n_pairs * 2, width), first.dtype)
    sources = [_bits(first), _bits(second), first_rows, second_rows, seats, members]
    launch(
        "mix.cu",
        f"coalitions_{first.itemsize}",
        blocks_for(mixed.size // 2, _BLOCK),
        _BLOCK,
        [*sources, members.shape[1], pairs.start, n_games, n_pairs, width, _bits(mixed)],
    )
    return mixed
