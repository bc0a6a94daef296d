"""LIME's samples around a row.

The kernel ``exp(-distance**2 / (2 * width**2))`` is a product over features. So instead of drawing
widely and giving most samples no weight, each feature is drawn from its weighted distribution, and
every sample counts equally. All rows share the random numbers behind these draws.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from cuexplain.core.device import Array, array_module, to_host
from cuexplain.data.schema import Field
from cuexplain.local.sampling import Marginal, weighted_rows

_RAREST = 0.1  # a yes/no term needs samples on both sides, however rare the row's category is
_LEAST_WHOLE_SPREAD = 0.6  # rounding then still moves four samples in ten


class Neighbourhood:
    """Each cell of an explained row gets a slope or a yes/no term ("as in this row").

    Arrays of samples are (columns, rows, samples), so that every pass runs along a long axis.
    """

    def __init__(
        self,
        background: Array,
        weights: np.ndarray,
        fields: Sequence[Field],
        n_bins: int | None,
        width: float,
        n_samples: int,
        seed: int,
    ) -> None:
        xp = array_module(background)
        self._background, self._weights = weighted_rows(background, weights)
        self._n_bins, self._n_samples, self._seed = n_bins, n_samples, seed
        self._changed_weight = math.exp(-0.5 / width / width)
        self._spread = width / math.hypot(1, width)  # of a unit normal times the kernel
        self._marginals: dict[int, tuple[Marginal, Array]] = {}

        cells = xp.ascontiguousarray(self._background.T, np.float64)
        known = xp.isfinite(cells)
        shares = xp.asarray(weights[weights > 0])
        if bool(known.all()):
            self.low, self.high = cells.min(axis=1), cells.max(axis=1)
            total = xp.ones(len(cells))
        else:
            self.low = xp.where(known, cells, np.inf).min(axis=1)
            self.high = xp.where(known, cells, -np.inf).max(axis=1)
            cells = xp.where(known, cells, xp.where(known.any(axis=1), self.low, 0)[:, None])
            total = xp.maximum(known.astype(np.float64) @ shares, 1e-300)
        self.mean = (cells * known) @ shares / total
        self.std = xp.sqrt(xp.square((cells - self.mean[:, None]) * known) @ shares / total)
        has_middle = ((cells > self.low[:, None]) & (cells < self.high[:, None])).any(axis=1)
        self.is_ordered = to_host(has_middle) & ~np.array([f.is_categorical for f in fields])
        # Samples keep to what a column can hold, so that the model gets the dtypes that it knows.
        self._is_whole = to_host((cells == xp.rint(cells)).all(axis=1))
        with np.errstate(over="ignore"):
            is_single = to_host((cells == cells.astype(np.float32)).all(axis=1))
        is_float = np.array([field.kind == "float" for field in fields])
        self._is_single = is_single & is_float & ~self._is_whole

    def has_slope(self, rows: Array) -> Array:
        """Which cells of (rows, columns) are varied continuously."""
        xp = array_module(rows)
        return xp.isfinite(rows) & xp.asarray(self.is_ordered & (self._n_bins is None))

    @functools.cached_property
    def _steps(self) -> Array:
        """(columns, samples) moves in opposite pairs, which cancels curvature out of the slopes."""
        xp = array_module(self._background)
        shape = len(self.std), -(-self._n_samples // 2)
        steps = xp.asarray(np.random.default_rng([self._seed, 0]).standard_normal(shape))
        spread, is_whole = self.std * self._spread, xp.asarray(self._is_whole)
        steps *= xp.where(is_whole, xp.maximum(spread, _LEAST_WHOLE_SPREAD), spread)[:, None]
        if self._is_whole.any():
            steps[is_whole] = xp.rint(steps[is_whole])
        return xp.concatenate([steps, -steps], axis=1)[:, : self._n_samples]

    def _marginal(self, column: int) -> tuple[Marginal, Array]:
        """A column's distribution, and a uniform number for each sample."""
        if column not in self._marginals:
            points = np.random.default_rng([self._seed, 1, column]).random(self._n_samples)
            if self._n_bins is None and self.is_ordered.any():
                # A pair of samples shares its category, whose effect then leaves the slopes alone.
                half = self._n_samples // 2
                points[-half:] = points[:half]
            self._marginals[column] = (
                Marginal(self._background[:, column], self._weights),
                array_module(self._background).asarray(points),
            )
        return self._marginals[column]

    def draw(self, rows: Array) -> tuple[Array, Array, Array]:
        """Samples, the surrogate's terms for them, and how far each row is from the reference.

        Terms are 0 at the row itself. The last array, (rows, columns), turns the surrogate's
        coefficients into attributions.
        """
        xp = array_module(rows)
        has_slope = self.has_slope(rows)
        if self._n_bins is None and self.is_ordered.any():
            own = xp.where(has_slope, rows, 0).T[:, :, None]
            samples = xp.empty((*own.shape[:2], self._n_samples))
            xp.add(own, self._steps[:, None], out=samples)
            low = xp.minimum(self.low[:, None, None], own)
            xp.clip(samples, low, xp.maximum(self.high[:, None, None], own), out=samples)
            for column in np.flatnonzero(self._is_single).tolist():
                samples[column] = samples[column].astype(np.float32)
            terms = samples - own
        else:
            samples, terms = (xp.empty((*rows.T.shape, self._n_samples)) for _ in range(2))
        reach = rows - self.mean
        for column in np.flatnonzero(to_host(~has_slope.all(axis=0))).tolist():
            chosen = xp.flatnonzero(~has_slope[:, column])
            drawn, is_changed, others = self._draw_classes(column, rows[chosen, column])
            samples[column, chosen] = drawn
            terms[column, chosen] = -is_changed.astype(np.float64)
            reach[chosen, column] = others if self._n_bins is None else 1.0
        return samples, terms, reach

    def _draw_classes(self, column: int, own: Array) -> tuple[Array, Array, Array]:
        """Values in or outside each row's bin or category, which are outside, and their share."""
        xp = array_module(own)
        marginal, points = self._marginal(column)
        start, stop = marginal.below(own), marginal.up_to(own)
        is_binned = xp.isfinite(own) & bool(self._n_bins and self.is_ordered[column])
        if self._n_bins and self.is_ordered[column]:
            edges = self._edges(marginal)
            limits = marginal.up_to(edges)
            bins = xp.clip(xp.searchsorted(edges, own), 1, len(edges) - 1)
            start = xp.where(is_binned, limits[bins - 1], start)
            stop = xp.where(is_binned, limits[bins], stop)
        start, share = start[:, None], (stop - start)[:, None]
        prior = share if self._n_bins else xp.full(share.shape, 0.5)
        stay = prior / xp.maximum(prior + (1 - prior) * self._changed_weight, 1e-300)
        stay = xp.clip(stay, _RAREST, 1 - _RAREST)
        is_changed = (points >= stay) & (share < 1)
        outside = xp.maximum(points - stay, 0) * ((1 - share) / (1 - stay))
        outside += (outside >= start) * share
        inside = start + xp.where(share < 1, points / stay, points) * share
        drawn = marginal.at(xp.where(is_changed, outside, inside))
        is_drawn = is_changed | (is_binned[:, None] & (share > 0))
        return xp.where(is_drawn, drawn, own[:, None]), is_changed, 1 - share[:, 0]

    def _edges(self, marginal: Marginal) -> Array:
        """Bin ``b`` holds the values above edge ``b - 1`` and up to edge ``b``."""
        assert self._n_bins is not None
        xp = array_module(marginal.values)
        inner = marginal.quantiles(np.arange(1, self._n_bins) / self._n_bins)
        ends = xp.asarray([-np.inf, np.finfo(np.float64).max])
        return xp.concatenate([ends[:1], inner, ends[1:]])

    def bin_edges(self, column: int) -> np.ndarray:
        """The inner edges of a column's bins."""
        return to_host(self._edges(self._marginal(column)[0]))[1:-1]
