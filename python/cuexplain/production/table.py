"""Scores, decisions and reasons as columns, for the pipeline and for jobs over files."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.data.columns import as_levels
from cuexplain.decisions.codebook import Codebook
from cuexplain.decisions.reasons import check_top
from cuexplain.production.decisions import Decider, Decisions
from cuexplain.production.values import check_values


class DecisionTable:
    """Makes the columns ``score``, ``decision`` and those of ``reason_codes``. It pickles."""

    def __init__(self, decider: Decider, codebook: Codebook, top: int) -> None:
        self.decider, self.codebook = decider, codebook
        self._top = check_top(top, codebook.n_features)

    def columns(self, decisions: Decisions, values: np.ndarray) -> dict[str, Any]:
        """From ``decider.decide`` on some rows, and their (rows, players, outputs)."""
        decider = self.decider
        check_values(decider.explainer, values, decider.base, decisions.outputs)
        reasons = self.codebook.rank(decisions.direction.pushes(values), self._top)
        columns: dict[str, Any] = {"score": decisions.scores.astype(np.float64)}
        if decider.has_labels:
            is_number = all(type(label) in (int, float, bool) for label in set(decisions.labels))
            columns["decision"] = (np.array if is_number else as_levels)(decisions.labels)
        return columns | self.codebook.columns(reasons, decisions.direction.signs)

    def empty(self) -> dict[str, np.ndarray]:
        """The same columns with no rows. Those of text hold objects."""
        reasons = self.codebook.rank(np.zeros((0, self.codebook.n_features)), self._top)
        columns = {"score": np.zeros(0)}
        if self.decider.labels is not None:
            labels = np.array(self.decider.labels)
            columns["decision"] = labels[:0].astype(
                labels.dtype if labels.dtype.kind in "ifb" else object
            )
        return columns | self.codebook.columns(reasons, np.zeros(0))
