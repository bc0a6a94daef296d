"""The conditions from which anchors are built, and samples that meet a rule."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from cuexplain.data.schema import Field
from cuexplain.kernels.cpu import rules as kernel
from cuexplain.local.rules import within
from cuexplain.local.sampling import Marginal, weighted_rows

# Where thresholds are tried: even steps, and finer ones in the tails, where rare classes live.
_SHARES = np.array(
    [1 / 256, 1 / 128, 1 / 64, *np.arange(1, 32) / 32, 63 / 64, 127 / 128, 255 / 256]
)
_POOL_ROWS = 4096, 8192  # the least and the most on which the first search runs
_SWAPPED = 0.3  # the share of cells redrawn in the rows that fill up a small pool

# (column, low, high, value to use if no background row lies in that range), with None for NaN so
# that equal rules compare equal.
Rule: TypeAlias = tuple[tuple[int, float | None, float | None, float | None], ...]


class Pool(NamedTuple):
    """Samples as (columns, samples), their responses, and bitsets for the kernel."""

    cells: np.ndarray
    responses: np.ndarray
    grid: np.ndarray
    members: np.ndarray


class Candidates:
    """Slot ``2 * column`` holds a column's lower limits and the next slot its upper limits.

    Each runs from loose to tight, and ends at the explained row's own value.
    """

    def __init__(
        self, background: np.ndarray, weights: np.ndarray, fields: Sequence[Field]
    ) -> None:
        self._positions = np.flatnonzero(weights)
        background, self._weights = weighted_rows(background, weights)
        self._cells = np.ascontiguousarray(background.T)
        self._marginals = [Marginal(column, self._weights) for column in self._cells]
        self._is_ordered = np.array([not field.is_categorical for field in fields])
        self._limits = np.full((len(fields), 2, len(_SHARES)), np.nan)
        self._precisions = np.zeros(len(fields))
        for column in np.flatnonzero(self._is_ordered).tolist():
            cuts = self._marginals[column].quantiles(_SHARES)
            # Limits are rounded before use, so that the printed rule is the one that was tested.
            gap = np.diff(cuts).min() if len(cuts) > 1 else 0
            gap = gap if fields[column].kind == "float" else 0
            self._precisions[column] = gap / 100
            sides = np.stack([cuts, -cuts[::-1]])
            self._limits[column, :, : len(cuts)] = _rounded_down(sides, np.float64(gap / 2))

    def first_samples(self, rng: np.random.Generator) -> np.ndarray:
        """Background rows to search on; if there are few, also copies with some cells redrawn."""
        n_rows, (least, most) = self._cells.shape[1], _POOL_ROWS
        if self._weights is None and least <= n_rows <= most:
            return self._cells
        cells, _ = self.base_samples(rng, most if n_rows > most else least)
        kept = n_rows if self._weights is None else 4 * n_rows
        if self._weights is None and n_rows < least:
            cells[:, :n_rows] = self._cells
        for column, marginal in zip(cells[:, kept:], self._marginals, strict=True):
            points = rng.random(len(column)) / _SWAPPED
            column[points < 1] = marginal.at(points[points < 1])
        return cells

    def base_samples(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Independent draws of background rows, and where they stand in the background."""
        chosen = rng.choice(self._cells.shape[1], count, p=self._weights)
        return self._cells.take(chosen, axis=1), self._positions[chosen]

    def force(self, cells: np.ndarray, rule: Rule, points: np.ndarray) -> np.ndarray:
        """Redraw each cell that breaks the rule from its column's values that meet it.

        Returns which samples changed.
        """
        is_changed = np.zeros(cells.shape[1], bool)
        for column, low, high, fallback in rule:
            if low is None or high is None:
                low = high = fallback = np.nan
            broken = np.flatnonzero(~within(cells[column], low, high))
            is_changed[broken] = True
            if fallback is None:
                marginal = self._marginals[column]
                start, stop = marginal.below(low), marginal.up_to(high)
                cells[column, broken] = marginal.at(start + points[column, broken] * (stop - start))
            else:
                cells[column, broken] = fallback
        return is_changed

    def pool(self, cells: np.ndarray, responses: np.ndarray) -> Pool:
        members = _packed(np.ones(len(responses), bool))
        grid = np.zeros((len(cells), 2, len(_SHARES), len(members)), np.uint64)
        for column in np.flatnonzero(self._is_ordered):
            values = cells[column].astype(np.float64, copy=False)
            grid[column, 0] = _packed(values >= self._limits[column, 0, :, None])
            grid[column, 1] = _packed(values <= -self._limits[column, 1, :, None])
        return Pool(cells, responses, grid.reshape(-1, *grid.shape[2:]), members)

    def _own_limits(self, row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each slot's tightest limit (upper limits negated), and the level that it has."""
        is_range = (self._is_ordered & np.isfinite(row))[:, None]
        own = _rounded_down(np.stack([row, -row], axis=1), self._precisions[:, None])
        tops = np.where(is_range, 1 + (self._limits < own[:, :, None]).sum(axis=2), [1, 0])
        return own, tops

    def propose(
        self,
        row: np.ndarray,
        pool: Pool,
        is_kept: np.ndarray,
        start: np.ndarray,
        allowed: float,
        most_conditions: int,
    ) -> np.ndarray:
        """Each slot's level in the best rule for ``row`` that is at least as tight as ``start``."""
        own, tops = self._own_limits(row)
        meets = np.stack([pool.cells >= own[:, :1], pool.cells <= -own[:, 1:]], axis=1)
        for column in np.flatnonzero(tops[:, 1] == 0):
            meets[column, 0] = within(pool.cells[column], row[column], row[column])
        bitsets = _packed(meets.reshape(2 * len(row), -1)), tops.ravel(), pool.members
        levels, is_found = kernel.search(
            pool.grid, *bitsets, _packed(~is_kept), start, allowed, most_conditions
        )
        if is_found:
            return levels
        # The pool says nothing about a value that it lacks, such as a new category, or about a
        # prediction that it never gets. Then move toward the row, where the prediction is certain.
        counts, tops = meets.sum(axis=2).ravel(), tops.ravel()
        rarest = np.argsort(counts, kind="stable")
        rarest = rarest[(start < tops)[rarest]]
        chosen = rarest[counts[rarest] == 0]
        if not len(chosen) and not is_kept.any():
            chosen = rarest[:2]
        chosen = chosen[: most_conditions - np.count_nonzero(start)]
        if len(chosen):
            levels = start.copy()
            levels[chosen] = tops[chosen]
        return levels

    def rule(self, row: np.ndarray, levels: np.ndarray) -> Rule:
        own, tops = self._own_limits(row)
        levels, parts = levels.reshape(-1, 2), []
        for column in np.flatnonzero(levels.any(axis=1)).tolist():
            value, limits = float(row[column]), [-np.inf, -np.inf]
            if value != value:
                parts.append((column, None, None, None))
                continue
            for side, level in enumerate(levels[column]):
                if level == tops[column, side]:
                    limits[side] = own[column, side]
                elif level:
                    limits[side] = self._limits[column, side, level - 1]
            low, high = float(limits[0]) + 0.0, 0.0 - float(limits[1])
            marginal = self._marginals[column]
            is_empty = marginal.below(low) == marginal.up_to(high)
            parts.append((column, low, high, value if is_empty else None))  # type: ignore[arg-type]
        return tuple(parts)


def _rounded_down(values: np.ndarray, precision: np.ndarray | np.float64) -> np.ndarray:
    """Short decimals at most ``precision`` below ``values``; a precision of 0 changes nothing."""
    with np.errstate(all="ignore"):
        digits = np.ceil(-np.log10(precision))
        up, down = 10 ** np.maximum(digits, 0), 10 ** np.maximum(-digits, 0)
        steps = np.rint(values * up / down)
        steps -= steps * down / up > values
        rounded = steps * down / up
    return np.where(rounded <= values, rounded, values)


def _packed(flags: np.ndarray) -> np.ndarray:
    """Booleans along the last axis as 64-bit words."""
    octets = np.packbits(flags, axis=-1)
    words = np.zeros((*flags.shape[:-1], -(-flags.shape[-1] // 64)), np.uint64)
    words.view(np.uint8)[..., : octets.shape[-1]] = octets
    return words
