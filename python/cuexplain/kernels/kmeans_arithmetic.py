"""The arithmetic of k-means, compiled into both the CPU loops and the CUDA kernels."""

from __future__ import annotations

from typing import Any

import numba
from numba.extending import register_jitable

# Clusters are summed as integers, so the order in which threads add cannot change a centre.
# Standardised coordinates average at most 1 in size, which leaves room for 2**33 rows.
FIXED_ONE = float(2**30)


@register_jitable(fastmath={"contract"})
def add_squared_gap(total: Any, coordinate: Any, centre: Any) -> Any:
    """Differences, unlike dot products, give exactly zero for a point on its centre."""
    gap = coordinate - centre
    return total + gap * gap


@register_jitable
def nearer(best: Any, label: Any, distance: Any, candidate: Any) -> tuple[Any, Any]:
    """The smaller distance with its label; the earlier centre wins a tie."""
    is_nearer = distance < best
    return (distance if is_nearer else best), (candidate if is_nearer else label)


@register_jitable
def to_fixed(coordinate: Any) -> Any:
    return numba.int64(coordinate * FIXED_ONE)
