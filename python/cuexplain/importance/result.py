"""What every kind of importance returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core.device import Array, to_host
from cuexplain.data.frames import make_frame

_FEATURES_SHOWN = 12


@dataclass(frozen=True, repr=False, eq=False)
class Importance:
    """How important each feature or group is, in the order of the table's columns.

    Attributes
    ----------
    method, scale : str
        What was computed, and its unit, in words.
    feature_names : list of str
        The names of the features and groups.
    importances_mean : array of shape (features,)
        The importance, which can be negative.
    importances_std, importances : array or None
        The standard deviation, and each (features, repeats) value, if there are repeats.
    baseline_score : float or None
        The score with every feature intact, if the importance is a fall in score.
    """

    method: str
    scale: str
    feature_names: list[str]
    importances_mean: Array
    importances_std: Array | None = None
    importances: Array | None = None
    baseline_score: float | None = None

    def _columns(self) -> dict[str, Any]:
        spread = {} if self.importances_std is None else {"std": self.importances_std}
        return {"importance": self.importances_mean, **spread}

    def to_frame(self, library: str | None = None) -> Any:
        """Convert the importances to a data frame.

        Parameters
        ----------
        library : str, optional
            ``"pandas"``, ``"polars"``, ``"pyarrow"`` or ``"cudf"``. By default, the first
            installed.

        Returns
        -------
        data frame
            A row for each feature, in the order of ``feature_names``.
        """
        return make_frame({"feature": list(self.feature_names), **self._columns()}, library)

    def __repr__(self) -> str:
        means = to_host(self.importances_mean)
        # A fall in score below zero is noise; a negative coefficient is not.
        sizes = abs(means) if self.baseline_score is None else means
        shown = np.argsort(-sizes, kind="stable")[:_FEATURES_SHOWN]
        width = max((len(self.feature_names[at]) for at in shown), default=0)
        lines = [f"{type(self).__name__}({self.method}: {self.scale})"]
        for at in shown.tolist():
            std = self.importances_std
            spread = "" if std is None else f" +/- {float(std[at]):.2g}"
            lines.append(f"  {self.feature_names[at]:<{width}}  {means[at]: .4g}{spread}")
        if len(means) > len(shown):
            lines.append(f"  and {len(means) - len(shown):,} more")
        return "\n".join(lines)
