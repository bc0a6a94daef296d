"""From a model's outputs to a decision, and from contributions to reasons in plain words."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from cuexplain.core.errors import InputError, listing
from cuexplain.data.players import find_column
from cuexplain.production.rows import json_value
from cuexplain.production.served import Served


class Decision(NamedTuple):
    label: Any
    confidence: float | None
    output: int  # the one that is explained
    sign: int  # of the contributions to that output that push toward the decision


class Decider:
    """See ``ExplanationPipeline`` for the options."""

    def __init__(self, served: Served, labels: Any, threshold: Any, output: Any) -> None:
        is_number = isinstance(threshold, numbers.Real) and not isinstance(threshold, bool)
        if threshold is not None and not (is_number and math.isfinite(threshold)):
            raise InputError(f"threshold must be a finite number, not {threshold!r}.")
        classes, n_outputs = served.classes, len(served.base)
        self._has_probabilities, self._base = served.has_probabilities, served.base.tolist()
        self._is_margin = served.scale == "margin"
        self.output_names = list(map(json_value, classes or range(n_outputs)))[-n_outputs:]
        self._output: int | None = n_outputs - 1  # None where the largest output wins
        if output is not None:
            names = self.output_names
            self._output = (
                names.index(output)
                if output in names
                else find_column(list(map(str, names)), output, "output")
            )
            classes = classes if classes and n_outputs == 1 else None
        elif classes is None and n_outputs > 1:
            raise InputError(
                f"The model has {n_outputs} outputs that are not rival classes. Choose one with "
                "output=."
            )
        elif classes is not None and len(classes) > 2:
            self._output = None
            if threshold is not None:
                raise InputError(
                    f"A threshold cannot decide between {len(classes)} classes. Leave it out, or "
                    "choose the class that it applies to with output=."
                )
        if threshold is not None and self._has_probabilities and not 0 <= threshold <= 1:
            raise InputError(f"threshold is a probability from 0 to 1 here, not {threshold!r}.")
        if classes is None and (threshold is not None or labels is not None):
            if threshold is None and not self._has_probabilities:
                raise InputError("These labels need a threshold= that divides the model's output.")
            classes = [False, True]
        self._labels = None if classes is None else _labels(classes, labels)
        self._is_inclusive = threshold is not None  # without one, a tie goes as in `predict`
        default = 0.5 if self._has_probabilities else 0.0
        self._threshold = default if threshold is None else float(threshold)
        if not served.classes and n_outputs == 1:
            self.output_names = [None]

    @property
    def has_labels(self) -> bool:
        return self._labels is not None

    def decide(self, predictions: list[float], responses: list[float], rounding: float) -> Decision:
        """Responses within ``rounding`` of each other are tied."""
        output, labels = self._output, self._labels
        if output is None:
            assert labels is not None
            best = max(responses)
            best -= rounding * abs(best)
            output = next(k for k, response in enumerate(responses) if response >= best)
            return Decision(labels[output], self._confidence(responses[output]), output, 1)
        response = responses[output]
        if labels is None:
            sign = 1 if predictions[output] >= self._base[output] else -1
            return Decision(response, None, output, sign)
        is_tied = abs(response - self._threshold) <= rounding * abs(self._threshold)
        if self._is_inclusive if is_tied else response > self._threshold:
            return Decision(labels[1], self._confidence(response), output, 1)
        return Decision(labels[0], self._confidence(1 - response), output, -1)

    def _confidence(self, probability: float) -> float | None:
        return min(1.0, max(0.0, probability)) if self._has_probabilities else None

    def pushes(self, answer: np.ndarray, decision: Decision) -> list[float]:
        """How much each player pushed toward the decision."""
        own = answer[2:, decision.output] * decision.sign
        if self._output is None and self._is_margin:
            # Raising a class's margin only helps it if the margins of its rivals rise less.
            rivals = answer[0].copy()
            rivals[decision.output] = -np.inf
            weights = np.exp(rivals - rivals.max())
            own = own - answer[2:] @ (weights / weights.sum())
        return own.tolist()  # type: ignore[no-any-return]


def _labels(classes: list[Any], labels: Any) -> list[Any]:
    if isinstance(labels, Mapping):
        if unknown := [key for key in labels if key not in classes]:
            raise InputError(f"labels has {listing(unknown)}; the classes are {listing(classes)}.")
        labels = [labels.get(name, name) for name in classes]
    elif labels is not None and (np.ndim(labels) != 1 or len(labels) != len(classes)):
        raise InputError(f"labels must hold one label for each of the classes {listing(classes)}.")
    return [json_value(label) for label in (classes if labels is None else labels)]


def describe(name: str, value: Any, typical: Any, is_category: bool) -> str:
    """Such as "income is 21,000, below the typical 48,000"."""
    if isinstance(value, dict):
        return f"{name} ({', '.join(f'{key} is {_shown(v)}' for key, v in value.items())})"
    if typical is None:
        return f"{name} is {_shown(value)}"
    if value == typical:
        return f"{name} is {_shown(value)}, which is typical"
    if is_category or not (_is_number(value) and _is_number(typical)):
        return f"{name} is {_shown(value)} (typically {_shown(typical)})"
    digits = next((d for d in range(4, 17) if _shown(value, d) != _shown(typical, d)), 17)
    side = "above" if value > typical else "below"
    return f"{name} is {_shown(value, digits)}, {side} the typical {_shown(typical, digits)}"


def headline(decision: Decision, has_labels: bool) -> str:
    if not has_labels:
        return f"The prediction is {_shown(decision.label)}"
    if decision.confidence is None:
        return f"The decision is {decision.label}"
    percent = round(100 * decision.confidence)
    sure = "over 99%" if percent == 100 else "under 1%" if percent == 0 else f"{percent}%"
    return f"The decision is {decision.label} (probability {sure})"


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _shown(value: Any, digits: int = 4) -> str:
    if not _is_number(value):
        return "missing" if value is None else str(value)
    if 10 ** (digits - 1) <= abs(value) < 1e15 or type(value) is int:
        return f"{round(value):,}" if abs(value) >= 10_000 else str(round(value))
    return f"{value:.{digits}g}"
