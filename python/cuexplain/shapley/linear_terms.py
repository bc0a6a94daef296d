"""What a model's linear terms add to its interventional Shapley values."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import numpy as np

from cuexplain.core.batching import CELLS, batches
from cuexplain.core.device import Array, Device, to_host
from cuexplain.core.memo import Memo
from cuexplain.data.table import SparseTable, Table
from cuexplain.kernels.patterns import chances_known
from cuexplain.kernels.quadrature import Weighting
from cuexplain.models.linear import Linear, add_by_owner
from cuexplain.models.mixes import Mixes, shared_by_several


class LinearTerms:
    """A term's value is its weight times its feature's distance from the background's mean.

    A feature of several players is a small game among those, which is enumerated.

    Attributes
    ----------
    mean, expected
        The background's mean of each feature, and of each margin.
    """

    def __init__(self, linear: Linear, background: Table, weights: np.ndarray) -> None:
        self._linear, self.mean = linear, np.zeros(len(linear.coef))
        is_sparse = isinstance(background, SparseTable) and not linear.inputs.is_transformed
        if is_sparse and np.isfinite(background.native.data).all():
            self.mean = background.native.T @ weights
        else:
            for part, features in linear.parts(background):
                with (device := Device.of(features)).active():
                    self.mean += to_host(device.put(weights[part]) @ features)
        self._background, self._weights, self._mixes = background, weights, Memo(1)
        self.expected = self.mean @ linear.coef + linear.intercept

    def add(
        self,
        values: Array,
        table: Table,
        player_of_column: np.ndarray,
        weighting: Weighting = "shapley",
    ) -> None:
        """Add to (rows, players, outputs), or to interaction values."""
        linear, device = self._linear, Device.of(values)
        columns = {f: own.columns for f, own in linear.inputs.combinations.items()}
        sets = shared_by_several(columns, player_of_column)
        owner, coef = player_of_column[linear.inputs.feature_column], linear.coef.copy()
        coef[list(sets)] = 0
        coef, mean = device.put(coef), device.put(self.mean)
        with device.active():
            for part, features in linear.parts(table):
                terms = (device.put(features) - mean)[:, :, None] * coef
                if values.ndim == 3:
                    add_by_owner(values[part], terms, owner)
                    continue
                totals = device.xp.zeros((len(terms), *values.shape[2:]))
                add_by_owner(totals, terms, owner)
                diagonal = np.arange(values.shape[1])
                values[part, diagonal, diagonal] += totals
            if sets:
                self._add_games(values, table.on_host(), sets, player_of_column, weighting)

    def _add_games(
        self,
        values: Array,
        table: Table,
        sets: dict[int, tuple[int, ...]],
        player_of_column: np.ndarray,
        weighting: Weighting,
    ) -> None:
        linear, with_pairs = self._linear, values.ndim == 4
        mixes = self._mixes.get(
            (player_of_column.tobytes(), *sets.items()),
            lambda: Mixes(linear.inputs, sets, player_of_column, self._background),
        )
        row_cells = mixes.n_mixes + len(linear.coef) + math.prod(values.shape[1:])
        for part in batches(table.n_rows, CELLS // row_cells):
            rows = table.rows(part)
            own, means = to_host(linear.features(rows)), self._mean_mixes(mixes, rows)
            found = np.zeros((rows.n_rows, *values.shape[1:]))
            for feature, players in sets.items():
                middle = means[feature].T
                worth = np.column_stack([middle, own[:, feature]]) - self.mean[feature]
                shares = np.tensordot(worth, _shares(len(players), with_pairs, weighting)[1:], 1)
                cells: Any = (slice(None), *np.ix_(*[players] * (1 + with_pairs)))
                found[cells] += shares[..., None] * linear.coef[feature]
            values[part] += Device.of(values).put(found)

    def _mean_mixes(self, mixes: Mixes, table: Table) -> dict[int, np.ndarray]:
        """Each feature's (mixes, rows), averaged over the background."""
        means: dict[int, np.ndarray] = {}
        pairs = CELLS // max(mixes.n_mixes, len(self._linear.coef))
        for rows in batches(table.n_rows, pairs // len(self._weights)):
            for others in batches(len(self._weights), pairs):
                for nth, values in enumerate(mixes.values(table.rows(rows), others)):
                    total = means.setdefault(nth, np.zeros((*values.shape[:2], table.n_rows)))
                    total[..., rows] += values @ self._weights[others]
        features = np.concatenate(mixes.blocks).tolist()
        return dict(zip(features, itertools.chain(*means.values()), strict=True))


@functools.cache
def _shares(size: int, with_pairs: bool, weighting: Weighting) -> np.ndarray:
    """What the worth of each coalition of ``size`` players gives each player, or each pair."""
    chance = chances_known(size, weighting)
    side = np.arange(2**size)[:, None] >> np.arange(size) & 1
    known = side.sum(axis=1, keepdims=True)
    shares = (2 * side - 1) * chance[2 + known - side, 1 + size - known + side]
    if not with_pairs:
        return shares  # type: ignore[no-any-return]
    both, known, is_own = side[:, :, None] + side[:, None], known[..., None], np.eye(size)
    pairs = np.where(both == 1, -0.5, 0.5) * chance[2 + known - both, size - known + both]
    pairs *= 1 - is_own
    return pairs + is_own * (shares - pairs.sum(axis=2))[..., None]  # type: ignore[no-any-return]
