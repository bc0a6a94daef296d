"""k-means steps in numba.cuda, with a thread per row. Layouts are those of the CPU twin.

Neighbouring threads read neighbouring coordinates, and a warp reads one centre at a time.
"""

from __future__ import annotations

import functools
import math
import sys
import warnings
from typing import Any

import numba
import numpy as np
from numba import cuda

from cuexplain.core.device import Array, cupy
from cuexplain.kernels.code_cache import CodeCache
from cuexplain.kernels.cuda.launch import blocks_for
from cuexplain.kernels.kmeans_arithmetic import add_squared_gap, nearer, to_fixed

__all__ = ["assign", "distances"]

_BLOCK = 128


class _KernelCache(CodeCache):
    @functools.cached_property
    def _format(self) -> Any:
        from numba.cuda.dispatcher import CUDACacheImpl

        return CUDACacheImpl(self._function)


def _kernel(function: Any) -> Any:
    """``cuda.jit``, kept on disk. It has no signature: that would compile it on import."""
    kernel = cuda.jit(function)
    version = getattr(sys.modules.get("numba_cuda"), "__version__", None)
    kernel._cache = _KernelCache(function, {"numba-cuda": version})
    return kernel


@cuda.jit(device=True)
def _distance(points: Array, row: int, centres: Array, centre: int) -> Any:
    total = numba.float32(0)
    for axis in range(points.shape[0]):
        total = add_squared_gap(total, points[axis, row], centres[centre, axis])
    return total


@_kernel
def _distances(points: Array, centres: Array, out: Array) -> None:
    row = cuda.grid(1)
    if row < points.shape[1]:
        for centre in range(centres.shape[0]):
            out[centre, row] = _distance(points, row, centres, centre)


@_kernel
def _assign(points: Array, centres: Array, labels: Array, nearest: Array, sums: Array) -> None:
    row = cuda.grid(1)
    if row < points.shape[1]:
        best, label = numba.float32(math.inf), 0
        for centre in range(centres.shape[0]):
            best, label = nearer(best, label, _distance(points, row, centres, centre), centre)
        labels[row], nearest[row] = label, best
        for axis in range(points.shape[0]):
            cuda.atomic.add(sums, (label, axis), to_fixed(points[axis, row]))


def _launch(kernel: Any, points: Array, *others: Array) -> None:
    """Queue ``kernel`` on CuPy's stream, which orders it with the array work around it."""
    pointer = cupy().cuda.get_current_stream().ptr
    stream = cuda.external_stream(pointer) if pointer else 0
    arrays = [cuda.as_cuda_array(array, sync=False) for array in (points, *others)]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Grid size")  # starts are drawn from small samples
        kernel[blocks_for(points.shape[1], _BLOCK), _BLOCK, stream](*arrays)


def distances(points: Array, centres: Array) -> Array:
    """Squared distances, as (centres, rows)."""
    out = cupy().empty((len(centres), points.shape[1]), np.float32)
    _launch(_distances, points, centres, out)
    return out


def assign(points: Array, centres: Array, n_jobs: int | None) -> tuple[Array, Array, Array]:
    """Each row's nearest centre, its squared distance, and each cluster's fixed-point sum."""
    xp, n_rows = cupy(), points.shape[1]
    labels, nearest = xp.empty(n_rows, np.int32), xp.empty(n_rows, np.float32)
    sums = xp.zeros(centres.shape, np.int64)
    _launch(_assign, points, centres, labels, nearest, sums)
    return labels, nearest, sums
