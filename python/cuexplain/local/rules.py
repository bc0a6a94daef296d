"""IF-THEN rules: their conditions, and the result that the anchor explainer returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cuexplain.core.device import Array, array_module
from cuexplain.data.features import Features
from cuexplain.data.frames import make_frame
from cuexplain.data.schema import Field, Schema
from cuexplain.data.table import Table, as_table
from cuexplain.local.quantities import Quantities


def within(values: Array, low: float, high: float) -> Array:
    """Which values lie from ``low`` to ``high``; limits of NaN ask for the missing ones."""
    values = values.astype(np.float64, copy=False)  # or the limits would be rounded to float32
    return values != values if low != low else (values >= low) & (values <= high)


@dataclass(frozen=True)
class Condition:
    """One feature lies from ``low`` to ``high``, both included.

    A category is the range of its one code, and limits of NaN mean that the value is missing.
    The limits of nanosecond times and of integers past 2**53 are codes too; ``str`` shows them.
    """

    feature: str
    position: int
    low: float
    high: float
    field: Field = field(repr=False, compare=False)

    def __str__(self) -> str:
        if self.low != self.low:
            return f"{self.feature} is missing"
        if self.low == self.high:
            return f"{self.feature} = {self._shown(self.low)}"
        if self.low == -np.inf:
            return f"{self.feature} <= {self._shown(self.high)}"
        if self.high == np.inf:
            return f"{self.feature} >= {self._shown(self.low)}"
        return f"{self._shown(self.low)} <= {self.feature} <= {self._shown(self.high)}"

    def _shown(self, number: float) -> str:
        value = self.field.value(number)
        return str(value).removesuffix(".0") if isinstance(value, float) else str(value)

    def holds(self, table: Table, position: int) -> Array:
        """Whether each row of ``table`` meets this, where ``position`` is the feature's there."""
        column = table.select([position])
        schema = Schema(column, (self.field,)).widened(column)
        quantities = Quantities(schema.fields)
        low, high = quantities.measured(np.array([[self.low], [self.high]]))[:, 0].tolist()
        return within(quantities.measured(schema.encode(column))[:, 0], low, high)


@dataclass(frozen=True, repr=False)
class Anchor:
    """A rule that a row meets, under which the model's prediction seldom changes.

    Attributes
    ----------
    conditions : tuple of Condition
        All of them must hold. With none, the rule covers every row.
    prediction : object
        The model's class or number for the row.
    outcome : str
        What the rule promises, in words.
    precision, precision_lower_bound : float
        The share of samples under the rule that kept the prediction, and its lower confidence
        bound. Those samples played no part in finding the rule.
    n_samples : int
        How many such samples there were.
    confirmed : bool
        Whether that bound reaches the precision that was asked for. If not, do not rely on the
        rule.
    coverage, background_precision : float
        The share of the background that meets the rule, and the share of those real rows that get
        the same prediction (NaN if there are none).
    """

    conditions: tuple[Condition, ...]
    prediction: Any
    outcome: str
    precision: float
    precision_lower_bound: float
    target_precision: float
    n_samples: int
    coverage: float
    background_precision: float
    columns: tuple[str, ...] | None
    n_columns: int

    @property
    def confirmed(self) -> bool:
        return self.precision_lower_bound >= self.target_precision

    @property
    def features(self) -> list[str]:
        return [condition.feature for condition in self.conditions]

    @property
    def rule(self) -> str:
        """The conditions in words."""
        return " AND ".join(map(str, self.conditions)) or "anything"

    def covers(self, table: Any) -> Array:
        """Find the rows that meet the rule.

        Parameters
        ----------
        table : table
            Rows with the model's columns.

        Returns
        -------
        array of bool
            For each row, whether it meets every condition.
        """
        table = as_table(table, "table")
        order = Features(self.columns, self.n_columns).order(table, "table")
        with table.device.active():
            covered = table.device.xp.ones(table.n_rows, bool)
            for condition in self.conditions:
                position = condition.position if order is None else int(order[condition.position])
                covered &= array_module(covered).asarray(condition.holds(table, position))
        return covered

    def to_frame(self, library: str | None = None) -> Any:
        """Convert the rule to a data frame.

        Parameters
        ----------
        library : str, optional
            ``"pandas"``, ``"polars"``, ``"pyarrow"`` or ``"cudf"``. By default, the first
            installed.

        Returns
        -------
        data frame
            One row, with the rule and its figures.
        """
        return Anchors([self]).to_frame(library)

    def __str__(self) -> str:
        figures = f"precision {self.precision:.1%}, coverage {100 * self.coverage:.3g}%"
        if not self.confirmed:
            figures += f"; NOT CONFIRMED at the asked precision of {100 * self.target_precision:g}%"
        return f"IF {self.rule} THEN {self.outcome} ({figures})"

    def __repr__(self) -> str:
        return f"Anchor({self})"


class Anchors(list[Anchor]):
    """A list of one ``Anchor`` for each explained row.

    Attributes
    ----------
    row_index : object
        The index of the explained frame, or None.
    """

    row_index: Any = None

    def to_frame(self, library: str | None = None) -> Any:
        """Convert the rules to a data frame.

        Parameters
        ----------
        library : str, optional
            ``"pandas"``, ``"polars"``, ``"pyarrow"`` or ``"cudf"``. By default, the first
            installed.

        Returns
        -------
        data frame
            Each explained row's rule and figures.
        """
        names = (
            *("rule", "prediction", "outcome", "precision", "precision_lower_bound"),
            *("confirmed", "coverage", "background_precision"),
        )
        columns = {name: [getattr(anchor, name) for anchor in self] for name in names}
        return make_frame(columns, library, self.row_index)

    def __repr__(self) -> str:
        lines = [repr(anchor) for anchor in self[:20]]
        lines += [f"and {len(self) - 20:,} more"] * (len(self) > 20)
        return "[" + ",\n ".join(lines) + "]"
