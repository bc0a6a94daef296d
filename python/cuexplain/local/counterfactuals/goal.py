"""What a target asks of a model's outputs."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core.errors import InputError, listing
from cuexplain.local.counterfactuals.constraints import read_range
from cuexplain.models.output import find_output
from cuexplain.models.predictor import Predictor

# How far inside the target an answer must lie for rounding in another batch not to undo it.
_CLEARANCE = 1e-6
_TINY = 1e-12


@dataclass(frozen=True)
class Goal:
    """Output ``output`` leads all others if ``leads``, else lies from ``low`` to ``high``.

    ``label`` is the class's position if the target is a class, which leaves the ends open.
    """

    output: int
    low: float = -np.inf
    high: float = np.inf
    leads: bool = False
    label: int | None = None
    is_probability: bool = False
    unit: float = 1.0

    def _gap(self, outputs: np.ndarray, low: Any, high: Any) -> np.ndarray:
        own = outputs[:, self.output]
        if self.leads:
            return own - np.delete(outputs, self.output, axis=1).max(axis=1)
        return np.minimum(own - low, high - own)

    def is_met(self, outputs: np.ndarray, *, safely: bool = False) -> np.ndarray:
        gap = self._gap(outputs, self.low, self.high)
        clearance = min(_CLEARANCE * self.unit, (self.high - self.low) / 4) if safely else 0
        if self.label is not None:
            return gap > clearance
        if self.is_probability:  # nothing can round past 0 or 1
            ends = (self.low if self.low > 0 else -1, self.high if self.high < 1 else 2)
            gap = self._gap(outputs, *ends)
        return (gap > clearance) | (gap == 0)

    def progress(self, outputs: np.ndarray) -> np.ndarray:
        """Rises toward the target. Probabilities count as log-odds, which do not level off."""
        if not self.is_probability:
            return self._gap(outputs, self.low, self.high)
        low = _log_odds(self.low) if self.low > 0 else -100.0
        return self._gap(_log_odds(outputs), low, _log_odds(self.high) if self.high < 1 else 100.0)


def _log_odds(probability: Any) -> Any:
    probability = np.clip(probability, _TINY, 1 - _TINY)
    return np.log(probability / (1 - probability))


def read_goal(target: Any, output: Any, predictor: Predictor, sample: np.ndarray) -> Goal:
    """``sample`` holds the model's outputs on some real rows."""
    width, classes = sample.shape[1], predictor.model.decisions
    given, is_regressor = predictor.output(width), predictor.model.is_regressor
    is_margin = not given.is_probability and given.link.kind != "identity"
    is_probability = not is_margin and not is_regressor and 0 <= sample.min() <= sample.max() <= 1
    if isinstance(target, (tuple, list)) or (isinstance(target, np.ndarray) and target.ndim):
        low, high = read_range(target, "The target range")
        if given.is_probability and (low > 1 or high < 0):
            raise InputError(
                f"The model cannot produce the target {target!r}: its response is a probability. "
                "Give a range within 0 to 1, or use response='raw'."
            )
        names = classes if predictor.gives_labels and classes else given.labels
        if output is None and width > 1 and (width > 2 or is_regressor):
            raise InputError(
                f"The model has several outputs. Say which the range is for: pass one of "
                f"{listing(names)} as output=."
            )
        column = width - 1 if output is None else find_output(names, output)
        unit = 1.0 if is_probability else float(np.abs(sample[:, column]).mean())
        return Goal(column, low, high, is_probability=given.is_probability, unit=unit)

    if output is not None:
        raise InputError("output= goes with a target range. Leave it out for a class.")
    if classes is None and width == 1 and not (is_probability or is_margin or is_regressor):
        labels = np.unique(sample)
        if not (labels % 1).any():  # a function that returns classes
            value = labels[_position(labels.astype(int).tolist(), target)]
            return Goal(0, value, value)
        is_regressor = True
    if is_regressor:
        raise InputError(
            f"The model predicts numbers, not classes, so target cannot be {target!r}. "
            "Pass a range (low, high); None leaves an end open."
        )
    label = _position(classes or list(range(max(2, width))), target)
    if width > 1:
        return Goal(min(label, width - 1), leads=True, label=label, is_probability=is_probability)
    middle = 0.0 if is_margin else 0.5
    ends = (middle, np.inf) if label else (-np.inf, middle)
    return Goal(0, *ends, label=label, is_probability=is_probability)


def _position(names: list[Any], wanted: Any) -> int:
    if isinstance(wanted, (str, bytes, numbers.Real, np.generic)) and wanted in names:
        return names.index(wanted)
    raise InputError(
        f"The model cannot produce the class {wanted!r}. Choose from {listing(names)}."
    )
