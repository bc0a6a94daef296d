"""LIME's samples around a row.

The kernel ``exp(-distance**2 / (2 * width**2))`` is a product over features. So instead of drawing
widely and giving most samples no weight, each feature is drawn from its weighted distribution, and
every sample counts equally. All rows share the random numbers behind these draws.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from cuexplain.core.device import Array, array_module, to_host
from cuexplain.data.schema import Field
from cuexplain.local.sampling import Marginal, weighted_rows

_RAREST = 0.1  # a yes/no term needs samples on both sides, however rare the row's category is
_LEAST_WHOLE_SPREAD = 0.6  # rounding then still moves four samples in ten
_LEAST_STEP = 1e-9  # of a value; a float64 still holds seven digits of such a step
_LARGE = 1e100
_MOST_KEPT_NORMALS = 2**18  # 2 MiB
_FIRST_ROWS = 16

Change: TypeAlias = tuple[int, Array, Array]  # a column, some rows, and which samples leave theirs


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

        cells = xp.array(self._background.T, np.float64, order="C")
        known, shares = xp.isfinite(cells), xp.asarray(weights[weights > 0])
        is_complete = bool(known.all())
        if is_complete:
            self.low, self.high = cells.min(axis=1), cells.max(axis=1)
        else:
            self.low = xp.where(known, cells, np.inf).min(axis=1)
            self.high = xp.where(known, cells, -np.inf).max(axis=1)
            cells = xp.where(known, cells, xp.where(known.any(axis=1), self.low, 0)[:, None])
        has_middle = ((cells > self.low[:, None]) & (cells < self.high[:, None])).any(axis=1)
        self.is_ordered = to_host(has_middle) & ~np.array([f.is_categorical for f in fields])
        # Samples keep to what a column can hold, so that the model gets the dtypes that it knows.
        self._is_whole = _is_unchanged(cells, xp.rint)
        with np.errstate(over="ignore"):
            is_single = _is_unchanged(cells, lambda some: some.astype(np.float32))
        is_float = np.array([field.kind == "float" for field in fields])
        self._is_single = is_single & is_float & ~self._is_whole

        # Tiny and huge columns are measured in a unit of their own, as their squares have no float.
        sizes = xp.where(known.any(axis=1), xp.maximum(abs(self.low), abs(self.high)), 0)
        is_extreme = (sizes > _LARGE) | ((sizes > 0) & (sizes < 1 / _LARGE))
        self._units = xp.where(is_extreme, sizes, 1)
        cells /= self._units[:, None]

        def mean(array: Array) -> Array:
            if is_complete:
                return array @ shares
            return (array * known) @ shares / xp.maximum(known.astype(np.float64) @ shares, 1e-300)

        centres = mean(cells)
        cells -= centres[:, None]
        self.mean = centres * self._units
        self.std = xp.sqrt(mean(xp.square(cells, out=cells))) * self._units

    def has_slope(self, rows: Array) -> Array:
        """Which cells of (rows, columns) are varied continuously."""
        xp = array_module(rows)
        return xp.isfinite(rows) & xp.asarray(self.is_ordered & (self._n_bins is None))

    @functools.cached_property
    def _steps(self) -> Array:
        """(columns, pairs) moves. Each is made both ways, which cancels curvature out of slopes."""
        xp = array_module(self._background)
        shape = len(self.std), -(-self._n_samples // 2)
        normals = _normals if math.prod(shape) <= _MOST_KEPT_NORMALS else _normals.__wrapped__
        spread, is_whole = self.std * self._spread, xp.asarray(self._is_whole)
        spread = xp.where(is_whole, xp.maximum(spread, _LEAST_WHOLE_SPREAD), spread)
        steps = xp.asarray(normals(self._seed, shape)) * spread[:, None]
        if self._is_whole.any():
            steps[is_whole] = xp.rint(steps[is_whole])
        return steps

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

    def draw(self, rows: Array) -> tuple[Array, list[Change], Array]:
        """Samples, which of them change a yes/no term, and how far each row is from the reference.

        The last array, (rows, columns), turns the surrogate's coefficients into attributions.
        """
        xp = array_module(rows)
        has_slope, samples = self.has_slope(rows), xp.empty((*rows.T.shape, self._n_samples))
        if self._n_bins is None and self.is_ordered.any():
            own, steps = xp.where(has_slope, rows, 0).T[:, :, None], self._steps[:, None]
            least, spread = abs(own) * _LEAST_STEP, self.std[:, None, None]
            is_far = (least > spread) & (
                (own < self.low[:, None, None]) | (own > self.high[:, None, None])
            )
            if bool(is_far.any()):  # so far outside the background that its steps would round away
                steps = steps / xp.where(is_far, spread, 1) * xp.where(is_far, least, 1)
            half = steps.shape[2]
            xp.add(own, steps, out=samples[:, :, :half])
            xp.subtract(own, steps[:, :, : self._n_samples - half], out=samples[:, :, half:])
            low = xp.minimum(self.low[:, None, None], own)
            xp.clip(samples, low, xp.maximum(self.high[:, None, None], own), out=samples)
            for column in np.flatnonzero(self._is_single).tolist():
                samples[column] = samples[column].astype(np.float32)
        reach, changes = rows - self.mean, []
        for column in np.flatnonzero(to_host(~has_slope.all(axis=0))).tolist():
            chosen = xp.flatnonzero(~has_slope[:, column])
            drawn, is_changed, others = self._draw_classes(column, rows[chosen, column])
            samples[column, chosen] = drawn
            changes.append((column, chosen, is_changed))
            reach[chosen, column] = others if self._n_bins is None else 1.0
        return samples, changes, reach

    def terms(self, rows: Array, samples: Array, changes: list[Change]) -> tuple[Array, Array]:
        """The surrogate's terms, which are 0 at the row and overwrite ``samples``, and their
        (rows, columns) units."""
        xp = array_module(rows)
        has_slope = self.has_slope(rows)
        own = xp.where(has_slope, rows, 0)
        units = xp.where(has_slope, self._units, 1)
        units = xp.where(abs(own) / _LARGE > units, abs(own), units)
        if self._n_bins is None:
            samples -= own.T[:, :, None]
        if bool((units != 1).any()):
            samples /= units.T[:, :, None]
        for column, chosen, is_changed in changes:
            samples[column, chosen] = -is_changed.astype(np.float64)
        return samples, units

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


@functools.lru_cache(maxsize=2)
def _normals(seed: int, shape: tuple[int, int]) -> np.ndarray:
    """Kept for the next explainer, as drawing them costs as much as explaining a row."""
    return np.random.default_rng([seed, 0]).standard_normal(shape)


def _is_unchanged(cells: Array, change: Callable[[Array], Array]) -> np.ndarray:
    """For each of (columns, rows) on the host. Most columns show a change in their first rows."""
    first = cells[:, :_FIRST_ROWS]
    found = to_host((first == change(first)).all(axis=1))
    rest = cells[array_module(cells).asarray(np.flatnonzero(found))]
    found[np.flatnonzero(found)] = to_host((rest == change(rest)).all(axis=1))
    return found
