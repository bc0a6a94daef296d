"""How attributions change with the baseline."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.core.device import to_host
from cuexplain.core.errors import InputError
from cuexplain.data.frames import make_frame
from cuexplain.explain.explanation import Explanation


class BaselineComparison:
    """The same rows explained against several baselines.

    Parameters
    ----------
    explanations : dict of Explanation
        At least two explanations of the same rows, by baseline.
    tolerance : float
        The share of a row's largest value below which a value has no sign.

    Attributes
    ----------
    explanations : dict of Explanation
        An ``Explanation`` for each baseline, by its name or position.
    flips : numpy.ndarray of bool
        Shaped as one explanation's values: True where a value is positive under one baseline and
        negative under another, in both cases by more than the error of the integral.
    flipped : list of str
        The names of the features that flip in any row, output or position.
    """

    def __init__(self, explanations: dict[Any, Explanation], tolerance: float) -> None:
        if len(explanations) < 2:
            raise InputError("A comparison needs at least two baselines. Pass them as baselines=.")
        self.explanations = explanations
        first = next(iter(explanations.values()))
        inner = tuple(p for p, axis in enumerate(first.axes) if axis in ("feature", "position"))
        positive, negative = np.zeros(first.shape, bool), np.zeros(first.shape, bool)
        for explanation in explanations.values():
            values = to_host(explanation.values)
            # Relative to the largest value: against their sum, no pixel of an image would count.
            error = tolerance * abs(values).max(inner, keepdims=True)
            positive |= values > error
            negative |= values < -error
        self.flips = positive & negative
        self._names = first.feature_names
        by_feature = np.moveaxis(self.flips, first.axes.index("feature"), 0)
        self._shares = by_feature.sum(tuple(range(1, self.flips.ndim))) / max(by_feature[0].size, 1)
        self.flipped = [self._names[position] for position in np.flatnonzero(self._shares)]

    def to_frame(self, library: str | None = None) -> Any:
        """Convert the comparison to a data frame.

        Parameters
        ----------
        library : str, optional
            ``"pandas"``, ``"polars"``, ``"pyarrow"`` or ``"cudf"``. By default, the first
            installed.

        Returns
        -------
        data frame
            Each ``feature`` with its ``flip_share``: the share of its values whose sign flips.
        """
        return make_frame({"feature": self._names, "flip_share": self._shares}, library)

    def __repr__(self) -> str:
        return f"BaselineComparison({len(self.explanations)} baselines, flipped={self.flipped})"
