"""Calls the user's model on candidate rows, and tells which of them meet a goal."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core.device import to_host
from cuexplain.data.columns import positions_in
from cuexplain.explain.mixer import Mixer
from cuexplain.local.counterfactuals.goal import Goal


@dataclass(frozen=True)
class Evaluator:
    mixer: Mixer

    @property
    def has_own_labels(self) -> bool:
        """Whether ``predict`` may give another class than the one with the highest score."""
        predictor = self.mixer.predictor
        model = predictor.model
        return model.decisions is not None and (
            predictor.gives_labels or not model.decides_by_score
        )

    def _labels(self, rows: np.ndarray) -> np.ndarray:
        """(rows, 1): the position of each row's class."""
        model = self.mixer.predictor.model

        def positions(rows: Any) -> np.ndarray:
            return positions_in(model.decide(rows), model.decisions)[:, None]

        return to_host(self.mixer.calling(positions).predict(self.mixer.device.put(rows)))

    def outputs(self, rows: np.ndarray) -> np.ndarray:
        """The model's (rows, outputs). One that gives only labels scores 1 for its class."""
        predictor = self.mixer.predictor
        if predictor.gives_labels:
            classes = np.arange(len(predictor.model.decisions or ()))
            return (self._labels(rows) == classes).astype(np.float64)  # type: ignore[no-any-return]
        return to_host(self.mixer.predict(self.mixer.device.put(rows)))

    def __call__(
        self, rows: np.ndarray, goal: Goal, *, safely: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The model's outputs, and which rows meet the goal."""
        outputs = self.outputs(rows)
        if goal.label is None or not self.has_own_labels:
            return outputs, goal.is_met(outputs, safely=safely)
        return outputs, self._labels(rows)[:, 0] == goal.label
