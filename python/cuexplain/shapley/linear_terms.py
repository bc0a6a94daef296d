"""What a model's linear terms add to its interventional Shapley values."""

from __future__ import annotations

import numpy as np

from cuexplain.core.device import Array, Device, to_host
from cuexplain.data.table import SparseTable, Table
from cuexplain.models.linear import Linear, add_by_owner


class LinearTerms:
    """A term's value is its weight times its feature's distance from the background's mean.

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
        self.expected = self.mean @ linear.coef + linear.intercept

    def add(self, values: Array, table: Table, player_of_column: np.ndarray) -> None:
        """Add to (rows, players, outputs), or to the diagonal of interaction values."""
        device, owner = Device.of(values), player_of_column[self._linear.inputs.feature_column]
        coef, mean = device.put(self._linear.coef), device.put(self.mean)
        with device.active():
            for part, features in self._linear.parts(table):
                terms = (device.put(features) - mean)[:, :, None] * coef
                if values.ndim == 3:
                    add_by_owner(values[part], terms, owner)
                    continue
                totals = device.xp.zeros((len(terms), *values.shape[2:]))
                add_by_owner(totals, terms, owner)
                diagonal = np.arange(values.shape[1])
                values[part, diagonal, diagonal] += totals
