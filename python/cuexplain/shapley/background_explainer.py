"""What the explainers that compare rows with a background share: arguments, columns, results."""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cuexplain.core.batching import batches
from cuexplain.core.device import Array, Device, manages_device
from cuexplain.core.options import float_dtype
from cuexplain.data.background import Background
from cuexplain.data.players import Groups, Players, column_labels, members_of
from cuexplain.data.table import Table, as_table, default_names
from cuexplain.explain.explanation import Explanation, public_expected_value, public_shape
from cuexplain.models import libraries

CELLS = 2**21  # numbers in one working array: 16 MiB


class BackgroundExplainer(abc.ABC):
    """A subclass computes with the columns in the background's order; this class does the rest.

    Attributes
    ----------
    model, background
        The object that was given as the model, and the :class:`Background`.
    method, scale
        What is computed, and in which units.
    """

    method: str
    scale: str
    _expected: np.ndarray  # (outputs,)
    _output_names: list[Any] | None

    def __init__(
        self,
        model: Any,
        background: Background,
        model_columns: tuple[str, ...] | None,
        feature_names: Sequence[Any] | None,
        groups: Groups,
        dtype: Any,
    ) -> None:
        self.model, self.background = model, background
        table = background.table
        if model_columns is not None:
            libraries.match_model_columns(
                table, model_columns, len(model_columns), "the background"
            )
        self._columns = table.names or model_columns
        labels = column_labels(self._columns or default_names(table.n_columns), feature_names)
        self._is_named = self._columns is not None or feature_names is not None
        self._groups = members_of(groups)
        # Groups may name columns as the table does, though feature_names renames them for show.
        self._players = Players.of(labels, _renamed(self._groups, table.names or (), labels))
        self._dtype = np.dtype(float_dtype(dtype) or np.float64)

    @property
    def expected_value(self) -> float | np.ndarray:
        """The mean output over the background: where the values start from."""
        return public_expected_value(self._expected)

    @property
    def feature_names(self) -> list[str]:
        return list(self._players.names)

    @abc.abstractmethod
    def _compute(self, table: Table, **options: Any) -> tuple[Array, Array | None]:
        """(rows, players, outputs) or with two axes of players, and standard errors if any."""

    def _run(self, X: Any, **options: Any) -> tuple[Table, Players, Array, Array | None]:
        table, own = as_table(X), self.background.table
        order = self.background.match(table, self._columns)
        values, errors = self._compute(table if order is None else table.select(order), **options)
        players, taken = self._players.seen_from(order)
        if not self._is_named and table.names is not None:
            players = Players.of(
                table.labels, _renamed(self._groups, default_names(own.n_columns), table.labels)
            )

        def arranged(array: Array) -> Array:
            if taken is not None:
                with Device.of(array).active():  # in place: a result may fill most of the memory
                    for part in batches(len(array), CELLS // math.prod(array.shape[1:])):
                        block = array[part][:, taken]
                        array[part] = block if array.ndim == 3 else block[:, :, taken]
            return table.device.put(array, self._dtype)

        return table, players, arranged(values), None if errors is None else arranged(errors)

    @manages_device
    def _values(self, X: Any, as_list: bool = False, **options: Any) -> Any:
        table, _, values, _ = self._run(X, **options)
        if as_list and values.shape[-1] > 1:
            return [public_shape(values[..., k : k + 1], table) for k in range(values.shape[-1])]
        return public_shape(values, table)

    @manages_device
    def _explanation(self, X: Any, **options: Any) -> Explanation:
        table, players, values, errors = self._run(X, **options)
        return Explanation.of(
            table,
            players,
            values,
            self._expected.astype(self._dtype),
            error_std=errors,
            output_names=self._output_names,
            method=self.method,
            scale=self.scale,
            background_size=len(self.background),
        )


def _renamed(groups: dict[str, list[Any]], old: Sequence[str], new: Sequence[str]) -> Groups:
    name_of: dict[Any, Any] = dict(zip(old, new, strict=False))
    return {g: [name_of.get(m, m) for m in members] for g, members in groups.items()}
