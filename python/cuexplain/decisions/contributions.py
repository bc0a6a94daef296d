"""An explanation as plain rows of contributions, with what its outputs mean."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from cuexplain.core.batching import CELLS, batches
from cuexplain.core.device import to_host
from cuexplain.core.errors import InputError, InputTypeError, listing
from cuexplain.explain.explanation import Explanation
from cuexplain.models.output import Output, find_output, of_class

_TABLES = {("feature",), ("feature", "output"), ("row", "feature"), ("row", "feature", "output")}


class Contributions:
    """One number for each row, feature and output, read in blocks on the host.

    Attributes
    ----------
    names, index
        The features' names, and the rows' labels or None.
    base
        (rows, outputs): where each row starts from.
    output, labels
        The scale with its classes, and each output's class, name or position.
    """

    def __init__(self, explanation: Any, what: str = "explanation") -> None:
        if not isinstance(explanation, Explanation):
            raise InputTypeError(
                f"{what} must be an Explanation, not {type(explanation).__name__}. "
                "Call the explainer itself, as in explainer(X), and not its shap_values."
            )
        if explanation.axes not in _TABLES:
            raise InputError(
                f"{what} must have one value for each row and feature, but its axes are "
                f"{explanation.axes}. Pass the result of explainer(X)."
            )
        self._what, has_rows = what, "row" in explanation.axes
        self._values = explanation.values if has_rows else explanation.values[None]
        self.n_rows, count = explanation.size("row"), explanation.size("output")
        self.names = [str(name) for name in explanation.feature_names]
        index: Any = explanation.index if has_rows else None
        self.index = index.to_pandas() if hasattr(index, "to_pandas") else index
        self.base = np.zeros((self.n_rows, count))
        if explanation.base_values is not None:
            self.base[:] = to_host(explanation.base_values).reshape(self.n_rows, count)
        self.classes = explanation.classes
        self.output = Output.from_scale(explanation.scale, count, self.classes)
        self.labels = self.output.labels
        if "output" in explanation.axes:
            self.labels = explanation.output_labels
        elif explanation.output_names is not None:  # one output, cut from several
            self.labels = np.atleast_1d(np.array(explanation.output_names, object)).tolist()
        elif self.classes:
            unit = self.output.unit
            named = [label for label in self.classes if of_class(unit, label) == explanation.scale]
            self.labels = named or self.labels
        self.has_labels = bool(count > 1 or self.classes or explanation.output_names is not None)
        if self.output.classes is not None and self.labels != self.output.labels:
            # The first of two classes was cut out, or the classes were put in another order.
            rest = [label for label in self.output.classes if label not in self.labels]
            self.output = dataclasses.replace(self.output, classes=rest + self.labels)

    def scale(self, output: int) -> str:
        """The unit, with the class of one output."""
        unit = self.output.unit
        return of_class(unit, self.labels[output]) if self.classes else unit

    def blocks(self, size: int | None = None) -> Iterator[tuple[slice, np.ndarray]]:
        """Some rows at a time, with their float64 (rows, features, outputs)."""
        size = size or CELLS // max(1, len(self.names) * self.output.count)
        return ((part, self.take(part)) for part in batches(self.n_rows, size))

    def take(self, rows: slice) -> np.ndarray:
        block = self._values[rows]
        block = block.toarray() if hasattr(block, "toarray") else to_host(block)
        if not np.isfinite(block).all():
            raise InputError(f"The values of {self._what} hold NaN or infinity. Drop those rows.")
        shape = len(block), len(self.names), self.output.count
        return block.astype(np.float64, copy=False).reshape(shape)  # type: ignore[no-any-return]

    def one_output(self, key: Any) -> int:
        """The position that ``output=`` means; by default the only one, or the second of two."""
        if key is not None:
            return find_output(self.labels, key)
        if self.output.count > 1 and not self.output.is_binary:
            raise InputError(
                f"{self._what} has {self.output.count} outputs. Choose with output=, one of "
                f"{listing(self.labels)}."
            )
        return self.output.count - 1


def positions_of(labels: Any, among: Any) -> np.ndarray | None:
    """Where each of the row ``labels`` stands in ``among``, if that pandas index has them in
    another order; else None."""
    if not hasattr(among, "get_indexer") or labels is None or not among.is_unique:
        return None
    if len(labels) != len(among) or among.equals(labels):
        return None
    found = among.get_indexer(labels)
    return found if (found >= 0).all() else None
