"""The user's model, as the judge of whether rows meet a target."""

from __future__ import annotations

import copy
import functools
from typing import Any

import numpy as np

from cuexplain.core.device import to_host
from cuexplain.data.columns import positions_in
from cuexplain.data.table import Table
from cuexplain.explain.mixer import Mixer
from cuexplain.local.counterfactuals.goal import Goal
from cuexplain.models.libraries import is_a, library_of
from cuexplain.models.predictor import Predictor
from cuexplain.models.ranked import has_own_label_rule


class Judge:
    def __init__(
        self, model: Any, table: Table, response: str, is_gpu_model: bool | None, device: str
    ) -> None:
        make = functools.partial(
            Predictor, is_gpu_model=is_gpu_model, data_on_gpu=table.device.is_gpu
        )
        predictor = make(model, response)
        if predictor.method == "predict" and predictor.classes is not None:
            predictor = make(predictor.estimator, response)  # scores guide better than labels
        predictor.column_order(table, "data")
        self.predictor, self.mixer = predictor, Mixer(predictor, table, device)
        self._labeller = None
        estimator: Any = predictor.estimator
        final = estimator
        while is_a(final, "Pipeline"):
            final = final.steps[-1][1]
        self.is_regressor = (
            predictor.classes is None
            and library_of(final) not in (None, "torch")
            and not is_a(final, "Booster")
        )
        if predictor.classes is not None and (
            predictor.method == "predict" or has_own_label_rule(estimator)
        ):
            self._labeller = make(estimator.predict)
        self.encoded_columns = _encoded_columns(estimator)

    @property
    def has_own_labels(self) -> bool:
        """Whether ``predict`` may give another class than the one with the highest score."""
        return self._labeller is not None

    def widened(self, table: Table) -> Judge:
        judge = copy.copy(self)
        judge.mixer = self.mixer.widened(table)
        return judge

    def _labels(self, rows: Any) -> np.ndarray:
        assert self._labeller is not None
        labels = to_host(self._labeller.unchecked(rows)).ravel()
        return positions_in(labels, self.predictor.classes)[:, None]

    def _predict(self, mixer: Mixer, rows: np.ndarray) -> np.ndarray:
        return to_host(mixer.predict(mixer.device.put(rows)))

    def outputs(self, rows: np.ndarray) -> np.ndarray:
        if self.predictor.method == "predict" and self.predictor.classes is not None:
            labels = self._predict(self.mixer.calling(self._labels), rows)
            return (labels == np.arange(len(self.predictor.classes))).astype(np.float64)
        return self._predict(self.mixer, rows)

    def __call__(
        self, rows: np.ndarray, goal: Goal, *, safely: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The model's outputs, and which rows meet the goal."""
        outputs = self.outputs(rows)
        if goal.label is None or not self.has_own_labels:
            return outputs, goal.is_met(outputs, safely=safely)
        return outputs, self._predict(self.mixer.calling(self._labels), rows)[:, 0] == goal.label


def _encoded_columns(model: Any) -> list[int]:
    """The model's columns that the start of its pipeline reads as categories."""
    first = model.steps[0][1] if is_a(model, "Pipeline") else model
    if is_a(first, "Pipeline"):
        return _encoded_columns(first)
    if is_a(first, "ColumnTransformer"):
        given = first._transformer_to_input_indices
        return [c for name, step, _ in first.transformers_ if _encodes(step) for c in given[name]]
    return list(range(first.n_features_in_)) if _encodes(first) else []


def _encodes(step: Any) -> bool:
    if is_a(step, "Pipeline"):
        parts = [part for _, part in step.steps if not is_a(part, "SimpleImputer")]
        return bool(parts) and _encodes(parts[0])
    return is_a(step, "OneHotEncoder", "OrdinalEncoder", "TargetEncoder")
