"""k-means steps with rows in the vector lanes.

``points`` is float32 (dimensions, rows) and ``centres`` is float32 (centres, dimensions).
"""

from __future__ import annotations

import numpy as np

from cuexplain.core.batching import batches, run_threads
from cuexplain.core.device import Array
from cuexplain.kernels.jit import jit
from cuexplain.kernels.kmeans_arithmetic import add_squared_gap, nearer, to_fixed

__all__ = ["assign", "distances"]

_TILE = 256  # rows; at 20 dimensions they stay in the first-level cache for every centre
_TASK_STEPS = 2**24  # enough multiply-adds to repay handing a task to a thread


@jit(fastmath={"contract"})
def _tile_distances(points: Array, start: int, centre: Array, out: Array) -> None:
    count, stop = len(out), start + len(out)
    for row in range(count):
        out[row] = 0
    # Four dimensions a step, so that the running total is loaded and stored a quarter as often.
    whole = len(centre) // 4 * 4
    for axis in range(0, whole, 4):
        first, second = points[axis, start:stop], points[axis + 1, start:stop]
        third, fourth = points[axis + 2, start:stop], points[axis + 3, start:stop]
        at = centre[axis], centre[axis + 1], centre[axis + 2], centre[axis + 3]
        for row in range(count):
            total = add_squared_gap(out[row], first[row], at[0])
            total = add_squared_gap(total, second[row], at[1])
            total = add_squared_gap(total, third[row], at[2])
            out[row] = add_squared_gap(total, fourth[row], at[3])
    for axis in range(whole, len(centre)):
        line, position = points[axis, start:stop], centre[axis]
        for row in range(count):
            out[row] = add_squared_gap(out[row], line[row], position)


@jit
def _distances(points: Array, centres: Array, out: Array) -> None:
    for start in range(0, points.shape[1], _TILE):
        for centre in range(len(centres)):
            _tile_distances(points, start, centres[centre], out[centre, start : start + _TILE])


@jit
def _assign(
    points: Array, centres: Array, first: int, last: int, labels: Array, nearest: Array
) -> Array:
    sums = np.zeros(centres.shape, np.int64)
    scratch = np.empty(_TILE, np.float32)
    for start in range(first, last, _TILE):
        stop = min(start + _TILE, last)
        distance, best, label = scratch[: stop - start], nearest[start:stop], labels[start:stop]
        best[:] = np.inf
        label[:] = 0
        for centre in range(len(centres)):
            _tile_distances(points, start, centres[centre], distance)
            candidate = np.int32(centre)
            for row in range(len(distance)):
                best[row], label[row] = nearer(best[row], label[row], distance[row], candidate)
        for axis in range(len(points)):
            line = points[axis, start:stop]
            for row in range(len(line)):
                sums[np.uint32(label[row]), axis] += to_fixed(line[row])
    return sums


def distances(points: Array, centres: Array) -> Array:
    """Squared distances, as (centres, rows)."""
    out = np.empty((len(centres), points.shape[1]), np.float32)
    _distances(points, centres, out)
    return out


def assign(points: Array, centres: Array, n_jobs: int | None) -> tuple[Array, Array, Array]:
    """Each row's nearest centre, its squared distance, and each cluster's fixed-point sum."""
    n_rows = points.shape[1]
    labels, nearest = np.empty(n_rows, np.int32), np.empty(n_rows, np.float32)
    sums = run_threads(
        lambda rows: _assign(points, centres, rows.start, rows.stop, labels, nearest),
        batches(n_rows, max(_TILE, _TASK_STEPS // centres.size, n_rows // 64)),
        n_jobs,
    )
    return labels, nearest, sum(sums)
