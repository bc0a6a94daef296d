"""The answers for one row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core.device import Array
from cuexplain.data.frames import make_frame


@dataclass(repr=False, eq=False)
class Counterfactuals:
    """Changed copies of one row that meet a target, nearest first. ``len`` counts them.

    Attributes
    ----------
    rows : table
        A table like ``X`` with one row per answer. Empty if none was found.
    predictions : array
        The model's own response for each answer: that of the target class, or of the output that
        the range is for.
    original_prediction : float
        The same response for the unchanged row.
    distances : array
        L1 distance in standard deviations, times any ``costs``. A changed category or a filled-in
        value counts 1.
    changes : list of dict
        For each answer, ``{column: (old, new)}``.
    plausibility : array
        For each answer, the percentage of real rows that are at least as far from their nearest
        real neighbour. Near 0, the answer is unlike anything in the data.
    proved : bool
        Whether the search proved that no allowed row is nearer than the first answer, or, if there
        is no answer, that none exists.
    reason : str or None
        Why there are fewer answers than were asked for, else None.
    target : object
        The class or range that was asked for.
    """

    rows: Any
    predictions: Array
    original_prediction: float
    distances: Array
    changes: list[dict[str, tuple[Any, Any]]]
    plausibility: Array
    proved: bool
    reason: str | None
    target: Any

    def __len__(self) -> int:
        return len(self.changes)

    @property
    def optimal(self) -> bool:
        """Whether there is an answer, and the first is proved to be the nearest."""
        return self.proved and len(self) > 0

    def to_frame(self, library: str | None = None) -> Any:
        """Convert the answers to a data frame.

        Parameters
        ----------
        library : str, optional
            ``"pandas"``, ``"polars"``, ``"pyarrow"`` or ``"cudf"``. By default, the first
            installed.

        Returns
        -------
        data frame
            One row for each answer: its changes in words, and its figures.
        """
        columns = {
            "changes": np.array([_in_words(change) for change in self.changes], str),
            "n_changed": np.array([len(change) for change in self.changes], np.int64),
            "prediction": self.predictions,
            "distance": self.distances,
            "plausibility": self.plausibility,
        }
        return make_frame(columns, library)

    def __repr__(self) -> str:
        lines = [f"Counterfactuals for target {self.target!r} (now {self.original_prediction:.4g})"]
        for i, change in enumerate(self.changes):
            proof = ", proved nearest" if self.proved and i == 0 else ""
            lines += [
                f"  {i + 1}. {_in_words(change)}",
                f"     prediction {float(self.predictions[i]):.4g}, "
                f"plausibility {float(self.plausibility[i]):.0f}%, "
                f"distance {float(self.distances[i]):.3g}{proof}",
            ]
        return "\n".join(lines + [f"  {self.reason}"] * bool(self.reason))


def _in_words(change: dict[str, tuple[Any, Any]]) -> str:
    parts = [
        f"change {name} from {_shown(*pair)} to {_shown(*pair[::-1])}"
        for name, pair in change.items()
    ]
    return "; ".join(parts) or "no change"


def _shown(value: Any, other: Any) -> str:
    if not isinstance(value, float):
        return "missing" if value is None else str(value)
    looks_alike = isinstance(other, float) and f"{value:.7g}" == f"{other:.7g}"
    return repr(value) if looks_alike else f"{value:.7g}"
