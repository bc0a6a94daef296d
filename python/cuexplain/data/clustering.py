"""k-means on standardised points: restarts on a sample, then a few passes over all rows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from cuexplain.core.batching import MIB, Advance, batches, progress
from cuexplain.core.device import Array, Device, to_host
from cuexplain.core.errors import DeviceError
from cuexplain.kernels import twin
from cuexplain.kernels.kmeans_arithmetic import FIXED_ONE

_HELD_BYTES = 96 * MIB  # rows past this are labelled in batches but do not move the centres
_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CENTRE = 4096, 64
_RESTARTS = 4
_TRIALS = 16  # candidates for each start; with fewer, well-separated clusters get missed
_PASSES = 30
_LEAST_GAIN = 2e-4  # a pass that lowers the inertia by a smaller share is the last


def check_kernels(device: Device) -> None:
    """Raise unless the kernels run on ``device``."""
    if not device.is_gpu:
        return
    with device.active():
        point = device.xp.ones((1, 1), np.float32)
        try:
            to_host(twin("kmeans", device).assign(point, point, 1)[0])
        except Exception as error:  # numba raises many kinds, on import, compilation or launch
            cause = " ".join(str(error).split())[:300]
            raise DeviceError(
                f"k-means on a GPU needs numba.cuda, which cannot run a kernel here "
                f"({type(error).__name__}: {cause}). Install numba-cuda with numpy below 2.5, as "
                "cuexplain's [cuda12] and [cuda13] extras do. Or pass device='cpu'."
            ) from error


class Clustering:
    """Labels ``n_rows`` rows, whose (dimensions, rows) float32 points come from ``embed(rows)``."""

    def __init__(
        self,
        embed: Callable[[Any], Array],
        n_rows: int,
        device: Device,
        rng: np.random.Generator,
        n_jobs: int | None,
    ) -> None:
        self.embed, self.n_rows, self.rng, self.n_jobs = embed, n_rows, rng, n_jobs
        self.device, self.xp, self.kernels = device, device.xp, twin("kmeans", device)
        self.n_dimensions = len(embed(slice(1)))
        self.batch_rows = max(1, _HELD_BYTES // (4 * self.n_dimensions))

    def labels(self, k: int, silent: bool) -> Array:
        """Each row's cluster. There are fewer than ``k`` if there are fewer distinct rows."""
        n_held = max(self.batch_rows, 4 * k)
        n_sampled = min(n_held, max(_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CENTRE * k))
        with self.device.active(), progress(_RESTARTS + _PASSES, silent, "passes") as advance:
            sample, tries = self._points(self._some(self.n_rows, n_sampled)), []
            for _ in range(_RESTARTS):
                centres = self._seeded(sample, self._at(sample, [0])[:0], k)
                tries.append(self._settled(sample, centres, lambda done: None))
                advance(1)
                if tries[-1][2] == 0:
                    break
            centres = min(tries, key=lambda tried: tried[2])[0]
            del sample
            while len(centres) < k:  # the sample had too few distinct rows; the rest may have more
                labels, nearest = self._label_all(centres)
                apart = to_host(self.xp.flatnonzero(nearest))
                if not len(apart):
                    return labels
                others = self._points(apart[self._some(len(apart), n_sampled)])
                centres = self._seeded(others, centres, k)
            held = self._some(self.n_rows, n_held)
            centres, labels, _ = self._settled(self._points(held), centres, advance)
            return labels if isinstance(held, slice) else self._label_all(centres)[0]

    def _some(self, total: int, count: int) -> slice | np.ndarray:
        if count >= total:
            return slice(None)
        return np.sort(self.rng.choice(total, count, replace=False))

    def _points(self, rows: slice | np.ndarray) -> Array:
        return self.device.put(self.embed(rows))

    def _at(self, points: Array, rows: Any) -> Array:
        return self.xp.ascontiguousarray(points[:, rows].T)

    def _seeded(self, points: Array, known: Array, k: int) -> Array:
        """Greedy k-means++: ``known`` with centres added until there are ``k`` or none is apart."""
        xp = self.xp
        if not len(known):
            known = self._at(points, [int(self.rng.integers(points.shape[1]))])
        centres, nearest = [known], self.kernels.assign(points, known, 1)[1]
        for _ in range(k - len(known)):
            mass = xp.cumsum(nearest, dtype=np.float64)
            if float(mass[-1]) == 0:
                break
            draws = xp.asarray(1 - self.rng.random(_TRIALS)) * mass[-1]
            candidates = self._at(points, xp.searchsorted(mass, draws))
            left = xp.minimum(self.kernels.distances(points, candidates), nearest)
            best = left.sum(axis=1, dtype=np.float64).argmin(keepdims=True)  # stays on the device
            centres.append(candidates[best])
            nearest = left[best][0]
        return xp.concatenate(centres)

    def _settled(
        self, points: Array, centres: Array, advance: Advance
    ) -> tuple[Array, Array, float]:
        """Lloyd's passes. Returns centres, with the labels and the inertia that they give."""
        xp, before = self.xp, np.inf
        for passes_left in reversed(range(_PASSES)):
            labels, nearest, sums = self.kernels.assign(points, centres, self.n_jobs)
            inertia = float(nearest.sum(dtype=np.float64))
            sizes = xp.bincount(labels, minlength=len(centres))
            empty = xp.flatnonzero(sizes == 0)
            is_settled = inertia >= before * (1 - _LEAST_GAIN) and not len(empty)
            advance(1)
            if is_settled or inertia == 0 or not passes_left:
                break
            centres = (sums / (xp.maximum(sizes, 1)[:, None] * FIXED_ONE)).astype(np.float32)
            if len(empty):
                centres = self._seeded(points, centres[sizes > 0], len(centres))
            before = inertia
        return centres, labels, inertia

    def _label_all(self, centres: Array) -> tuple[Array, Array]:
        labels = self.xp.empty(self.n_rows, np.int32)
        nearest = self.xp.empty(self.n_rows, np.float32)
        for rows in batches(self.n_rows, self.batch_rows):
            assigned = self.kernels.assign(self._points(rows), centres, self.n_jobs)
            labels[rows], nearest[rows] = assigned[:2]
        return labels, nearest
